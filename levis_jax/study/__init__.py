"""Regret studies: from a spec to files, statistics and figures.

Plotting, terminal and dataframe libraries load only when a function needs them.
"""

from levis_jax.study.comparisons import Counts, counts, paired_difference
from levis_jax.study.devices import configure, distributed
from levis_jax.study.errors import Interrupted, StudyError
from levis_jax.study.figures import save_figure, write_figures
from levis_jax.study.merging import merge
from levis_jax.study.plots import plot_difference, plot_estimate, plot_regret, plot_sweep
from levis_jax.study.reports import report
from levis_jax.study.results import Cell, Study, load
from levis_jax.study.runner import run
from levis_jax.study.schedules import Schedule, prepare
from levis_jax.study.spec import write_example
from levis_jax.study.statistics import Estimate, Slope, loglog_slope, mean_interval, quantile_band
from levis_jax.study.values import Values

__all__ = [
    "Cell",
    "Counts",
    "Estimate",
    "Interrupted",
    "Schedule",
    "Slope",
    "Study",
    "StudyError",
    "Values",
    "configure",
    "counts",
    "distributed",
    "load",
    "loglog_slope",
    "mean_interval",
    "merge",
    "paired_difference",
    "plot_difference",
    "plot_estimate",
    "plot_regret",
    "plot_sweep",
    "prepare",
    "quantile_band",
    "report",
    "run",
    "save_figure",
    "write_example",
    "write_figures",
]
