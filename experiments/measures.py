"""Numbers that the analyses take from cells."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from levis_jax import study


def at(cell: study.Cell, episode: int | None = None, metric: str = "gap_regret") -> np.ndarray:
    """[seeds], at a checkpoint. The default is the last."""
    return np.asarray(cell.values(metric))[:, cell.checkpoints.tolist().index(episode or cell.episodes)]


def finals(cells: Sequence[study.Cell]) -> np.ndarray:
    """The last gap regret, [seeds, cells]. Cells share their seeds' draws, so a row is the unit."""
    return np.column_stack([at(cell) for cell in cells])


def exponent(x: Sequence[float], values: np.ndarray) -> study.Slope:
    """The log-log slope over all of x."""
    return study.loglog_slope(x, values, window=(min(x), max(x)))


def standard_error(values: ArrayLike, *, runs: int | None = None) -> np.ndarray:
    """Of the mean over the first axis, or of a mean of `runs` draws with the same spread."""
    values = np.asarray(values)
    return values.std(axis=0, ddof=1) / np.sqrt(runs or len(values))


def share_interval(count: int, seeds: int) -> tuple[float, float]:
    """The exact (Clopper–Pearson) 95% interval, which does not collapse when every seed counts."""
    low, high = stats.binomtest(count, seeds).proportion_ci()
    return low, high
