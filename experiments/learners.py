"""All learners side by side, on the hard instance and on the gridworld."""

from collections.abc import Sequence

import numpy as np

from experiments.drawing import legend_below, panels
from experiments.findings import Findings, mean_text, share_text, table, trouble_text
from experiments.measures import at
from levis_jax import study

SPECS = ("learners_hard", "learners_hard_radii", "learners_grid")


def comparison(cells: Sequence[study.Cell], decades: int = 3) -> str:
    """Gap regret at the last episode and at tenths of it, and the coverage."""
    episodes = [cells[0].episodes // 10**power for power in reversed(range(decades))]
    rows = [
        {
            "Learner": cell.learner,
            "Seeds": f"{cell.count:,}",
            **{f"K = {episode:,}": mean_text(at(cell, episode)) for episode in episodes},
            "Median, last K": f"{np.median(at(cell)):,.0f}",
            "Covered": share_text(study.counts(cell).covered, cell.count),
            "Trouble": trouble_text([cell]),
        }
        for cell in cells
    ]
    return table(rows)


def analyse(hard: study.Study, radii: study.Study, grid: study.Study) -> Findings:
    on_hard = {cell.learner: cell for cell in (*hard.cells, *radii.cells)}
    groups = [on_hard[cell.learner] for cell in grid.cells], grid.cells
    figure, axes = panels("(a) The hard instance", "(b) The 3×4 grid", height=4.8)
    for ax, cells in zip(axes, groups, strict=True):
        for cell in cells:
            label = f"{cell.learner}, {trouble_text([cell])}".removesuffix(", none")
            mean = study.mean_interval(cell.values("gap_regret"))
            study.plot_estimate(cell.checkpoints, mean, ax=ax, label=label)
        ax.set(xscale="log", yscale="log", xlabel="Episodes, $K$", ylabel="Mean gap regret")
        ax.set(xlim=(10, None), ylim=(3, None))
    return Findings([comparison(cells) for cells in groups], legend_below(figure))
