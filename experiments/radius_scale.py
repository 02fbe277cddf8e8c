"""A sweep of the radius scale, with its coverage."""

import numpy as np

from docs.tables import table
from experiments.drawing import legend_below, panels, tick_at
from experiments.findings import Findings, mean_text, share_text, trouble_text
from experiments.measures import at, finals, share_interval
from levis_jax import study

SPECS = ("radius_scale",)


def coverage(cells: list[study.Cell]) -> study.Estimate:
    """The percentage of covered seeds in each cell."""
    found = [(int(cell.runs.covered.sum()), cell.count) for cell in cells]
    value, low, high = (
        100 * np.array([(count / seeds, *share_interval(count, seeds)) for count, seeds in found]).T
    )
    return study.Estimate(
        value, low, high, np.zeros(len(cells), int), cells[0].count, "95% interval on the mean"
    )


def analyse(results: study.Study) -> Findings:
    zero, nearest = results.select(on_empty="zero"), results.select(on_empty="nearest")
    scales = [cell["radius_scale"] for cell in zero]
    rows = [
        {
            "Scale": f"{cell['radius_scale']:g}",
            "Gap regret": mean_text(at(cell)),
            "Covered": share_text(study.counts(cell).covered, cell.count),
            "Trouble": trouble_text([cell]),
            'Gap regret, `"nearest"`': mean_text(at(other)),
            'Trouble, `"nearest"`': trouble_text([other]),
        }
        for cell, other in zip(zero, nearest, strict=True)
    ]

    figure, (regret, covered) = panels("(a) Regret", "(b) Coverage, the same under both rules", height=3.6)
    for cells in (zero, nearest):
        label = f'on_empty = "{cells[0]["on_empty"]}": mean of {cells[0].count:,} seeds at each scale'
        study.plot_estimate(scales, study.mean_interval(finals(cells)), ax=regret, label=label, marker="o")
    regret.set(xscale="log", yscale="log", ylabel=f"Gap regret at $K$ = {zero[0].episodes:,}")
    empty = [100 * study.counts(cell).empty / cell.count for cell in zero]
    covered.plot(scales, empty, "s:", color="black", label="Seeds that met an empty set")
    study.plot_estimate(
        scales, coverage(zero), ax=covered, label="Covered seeds", color="#009E73", marker="^"
    )
    covered.set(xscale="log", ylabel="Share of seeds (%)")
    for ax in (regret, covered):
        tick_at(ax, [0.02, 0.05, 0.1, 0.2, 0.5, 1])
        ax.set_xlabel("Radius scale")
    return Findings([table(rows)], legend_below(figure))
