"""All learners side by side, on the hard instance and on the gridworld."""

from collections.abc import Sequence

from docs.tables import table
from experiments.drawing import legend_below, panels
from experiments.findings import Findings, mean_text, power_text, share_text, trouble_text
from experiments.measures import at
from levis_jax import study

SPECS = ("learners_hard", "learners_hard_radii", "learners_grid", "learners_posterior")


def comparison(cells: Sequence[study.Cell], episodes: Sequence[int]) -> str:
    """Gap regret at those of `episodes` that each cell reaches, and the coverage."""
    rows = [
        {
            "Learner": cell.label,
            "Seeds": f"{cell.count:,}",
            **{
                f"K = {power_text(k)}": mean_text(at(cell, k)) if k <= cell.episodes else "" for k in episodes
            },
            "Covered": share_text(study.counts(cell).covered, cell.count),
            "Trouble": trouble_text([cell]),
        }
        for cell in cells
    ]
    return table(rows)


def analyse(hard: study.Study, radii: study.Study, grid: study.Study, posterior: study.Study) -> Findings:
    on_hard = {cell.learner: cell for cell in (*hard.cells, *radii.cells)}
    groups = (
        [*(on_hard[cell.learner] for cell in grid.cells), posterior.cells[0]],
        [*grid.cells, posterior.cells[1]],
    )
    figure, axes = panels("(a) The hard instance", "(b) The 3×4 grid", height=4.8)
    for ax, cells in zip(axes, groups, strict=True):
        for cell in cells:
            label = f"{cell.learner}, {trouble_text([cell])}".removesuffix(", none")
            mean = study.mean_interval(cell.values("gap_regret"))
            study.plot_estimate(cell.checkpoints, mean, ax=ax, label=label)
        ax.set(xscale="log", yscale="log", xlabel="Episodes, $K$", ylabel="Mean gap regret")
        ax.set(xlim=(10, None), ylim=(3, 1e10))
    return Findings(
        [comparison(cells, [10**3, 10**5, 10**7, 10**9, 10**12]) for cells in groups], legend_below(figure)
    )
