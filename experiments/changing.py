"""What a switch of θ* costs LEVIS, and O-REPS under costs that change in every episode."""

import numpy as np

from docs.tables import table
from experiments import problems
from experiments.bounds import o_reps_bound
from experiments.drawing import legend_below, panels
from experiments.findings import Findings, mean_text, power_text, share_text, slope_text, trouble_text
from experiments.measures import at, exponent
from levis_jax import study

SPECS = ("switch", "tolls")


def analyse(switch: study.Study, tolls: study.Study) -> Findings:
    rows = [
        {"Learner": cell.label, "Up to the switch": mean_text(at(cell, cell.episodes // 2))}
        | {"After it": mean_text(at(cell) - at(cell, cell.episodes // 2))}
        | {"Last policy gap": mean_text(at(cell, metric="policy_gap"))}
        | {"Covered": share_text(study.counts(cell).covered, cell.count), "Trouble": trouble_text([cell])}
        for cell in switch.cells
    ]
    figure, (regret, gap) = panels("(a) Regret", "(b) The policy in use", height=4.2)
    study.plot_regret(switch.cells, ax=regret, metric="gap_regret")
    regret.set_yscale("log")
    for cell in switch.cells:
        gap.plot(cell.checkpoints, study.mean_interval(cell.values("policy_gap")).value)
    gap.set(xlabel="Episodes, $K$", ylabel=r"Mean policy gap, $V^\pi - V^*$")
    return Findings([table(rows), table(_static(tolls))], legend_below(figure))


def _static(tolls: study.Study) -> list[dict[str, str]]:
    rows, horizons = [], sorted({cell.episodes for cell in tolls.cells})
    for name in ("O-REPS", "Uniform random"):
        cells = tolls.select(learner=name)
        # Gap regret in place of regret keeps the mean, and has less noise.
        last = np.column_stack(
            [at(x, metric="static_regret") - at(x, metric="regret") + at(x) for x in cells]
        )
        means = {f"K = {power_text(k)}": mean_text(x) for k, x in zip(horizons, last.T, strict=True)}
        rest = {"Slope": slope_text(exponent(horizons, last)), "Trouble": trouble_text(cells)}
        rows.append({"Static regret": name} | means | rest)
    bounds = {f"K = {power_text(k)}": f"{o_reps_bound(problems.tolls(k), k):,.0f}" for k in horizons}
    return [*rows, {"Static regret": "The bound of O-REPS"} | bounds]
