"""The paper's Figure 1, and the slope of regret in K."""

from experiments.drawing import legend_below, panels
from experiments.findings import Findings, mean_text, slope_text, table, trouble_text
from experiments.measures import at
from levis_jax import study

SPECS = ("figure1",)


def analyse(results: study.Study) -> Findings:
    levis, uniform = results.cell(learner="LEVIS"), results.cell(learner="Uniform random")
    gaps = levis.values("gap_regret")
    ends = [levis.episodes // 10**power for power in (3, 2, 1, 0)]
    slopes = [study.loglog_slope(levis.checkpoints, gaps, window=(end / 10, end)) for end in ends]
    rows = [
        {"Episodes": f"{end // 10:,} to {end:,}", "Slope of LEVIS": slope_text(slope)}
        for end, slope in zip(ends, slopes, strict=True)
    ]
    last = {f"LEVIS at K = {levis.episodes:,}": mean_text(at(levis)), "Trouble": trouble_text(results.cells)}

    figure, (total, average, logs) = panels("(a) Regret", "(b) Average regret", "(c) Gap regret", height=3.6)
    study.plot_regret(results.cells, ax=total)
    total.set_ylim(-0.12 * at(levis).mean(), 2.5 * at(levis).mean())
    total.ticklabel_format(scilimits=(0, 0), useMathText=True)
    study.plot_regret(results.cells, ax=average, average=True)
    average.set_ylim(-0.15, 1.3)
    study.plot_regret([levis, uniform], ax=logs, metric="gap_regret", log=True)
    logs.set(xlim=(100, None), ylim=(30, None))
    return Findings([table(rows), table([last])], legend_below(figure))
