"""The strongest learners side by side: likelihood sets, sampling with features, and betting."""

from experiments.drawing import legend_below, panels
from experiments.findings import Findings
from experiments.learners import comparison
from levis_jax import study

SPECS = ("baselines_hard", "baselines_grid", "baselines_tabular")


def analyse(hard: study.Study, grid: study.Study, tabular: study.Study) -> Findings:
    figure, axes = panels("(a) The hard instance", "(b) The 3×4 grid", height=4.4)
    groups = hard.cells, grid.cells + tabular.cells
    for ax, cells in zip(axes, groups, strict=True):
        study.plot_regret(cells, ax=ax, metric="gap_regret", band="mean", legend="short")
        ax.set(xscale="log", xlim=(10, None), ylim=(0, None))
    axes[1].set(yscale="log", ylim=(1, None))
    tables = [comparison(groups[0], [10**4, 10**5, 10**6, 10**9]), comparison(groups[1], [10**3, 10**4])]
    return Findings(tables, legend_below(figure))
