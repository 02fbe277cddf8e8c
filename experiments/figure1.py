"""The paper's Figure 1 to 10¹² episodes, with its local slope and Theorem 6.1."""

import numpy as np

from docs.tables import table
from experiments.bounds import cell_bound
from experiments.drawing import THEORY, legend_below, panels
from experiments.findings import Findings, mean_text, power_text, rough_text, slope_text, trouble_text
from experiments.measures import at
from levis_jax import study

SPECS = ("figure1",)


def analyse(results: study.Study) -> Findings:
    levis, uniform = results.cell(learner="LEVIS"), results.cell(learner="Uniform random")
    episodes, runs = levis.checkpoints, levis.runs
    bounds = cell_bound(levis)
    bound, random = bounds.mean(axis=0), uniform.runs.gap_regret.mean(axis=0)
    ends = episodes[episodes >= 100]
    slopes = [study.loglog_slope(episodes, runs.gap_regret, window=(end / 10, end)) for end in ends]
    rows = [
        {
            "K": power_text(end),
            "Gap regret": mean_text(at(levis, end)),
            "Slope over the last decade": slope_text(slope),
            "Theorem 6.1": rough_text(bound[episodes == end][0]),
        }
        for end, slope in zip(ends.tolist(), slopes, strict=True)
        if end >= 1000 and np.log10(end).is_integer()
    ]
    summary = {
        "The bound is under random play's regret from": f"K = {rough_text(episodes[bound < random][0])}",
        "Largest realised regret / bound, of any seed and K": f"{(runs.regret / bounds).max():.4f}",
        "Epochs": mean_text(runs.epochs),
        "Trouble": trouble_text(results.cells),
    }

    figure, (total, local) = panels(
        "(a) Gap regret", "(b) Slope over the last decade, with its 95% interval", height=3.8
    )
    study.plot_regret([levis, uniform], ax=total, metric="gap_regret", log=True)
    total.plot(episodes, bound, label="Theorem 6.1", **THEORY)
    total.set(yscale="log", xlim=(100, episodes[-1]), ylim=(30, 3e10))
    value, low, high = (
        np.array([getattr(each, name) for each in slopes]) for name in ("value", "low", "high")
    )
    (line,) = local.plot(ends, value, color=total.lines[0].get_color())
    local.fill_between(ends, low, high, color=line.get_color(), alpha=0.22, linewidth=0)
    earlier = np.interp(np.log10(ends / 10), np.log10(episodes), np.log10(bound))
    local.plot(ends, np.log10(bound[episodes >= 100]) - earlier, label="Theorem 6.1", **THEORY)
    local.set(xscale="log", xlim=(100, episodes[-1]), ylim=(0, 1.15), xlabel="Episodes, $K$", ylabel="Slope")
    return Findings([table(rows), table([summary])], legend_below(figure))
