"""Statistics over seeds.

The seed is the unit of every interval, because the checkpoints of one seed are not independent.
No seed is dropped: where any seed has NaN, so does the statistic, and `missing` counts those seeds.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

_PIECE = 2**16  # numbers
_QUANTILE_BYTES = 2**29  # of columns held at once: each further share reads every file again


@dataclasses.dataclass(frozen=True)
class Values:
    """A field of a cell, [seeds, ...], read block by block. Index it like an array, or use `np.asarray`."""

    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[np.ndarray]]  # consecutive rows
    looks: int = 1  # at how many counts a goal could have stopped the seeds. Intervals allow for them all.

    def map(self, shape: tuple[int, ...], change: Callable[[np.ndarray], np.ndarray]) -> "Values":
        """The same seeds, with `change` applied to each block. `shape` is that of one seed's new row."""
        return Values((self.shape[0], *shape), lambda: map(change, self.blocks()), self.looks)

    def pieces(self) -> Iterator[np.ndarray]:
        """The blocks, cut to a size that stays in the processor's cache. None is empty."""
        rows = max(_PIECE // max(math.prod(self.shape[1:]), 1), 1)
        return (block[i : i + rows] for block in self.blocks() for i in range(0, len(block), rows))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (row for block in self.blocks() for row in block)

    def __getitem__(self, index: Any) -> Any:
        """`values[:, -1]` holds only its result in memory. An index that picks seeds reads all of them."""
        if isinstance(index, tuple) and index and isinstance(index[0], slice) and index[0] == slice(None):
            parts = [block[index].copy() for block in self.blocks()]
            return np.concatenate(parts or [np.asarray(self)[index]])
        return np.asarray(self)[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.concatenate(list(self.blocks()) or [np.empty(self.shape)]), dtype)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A statistic with its band. Each array is [N], or a scalar for values of shape [seeds]."""

    value: np.ndarray
    low: np.ndarray  # NaN when there is only one seed
    high: np.ndarray
    missing: np.ndarray  # the seeds that have NaN here
    seeds: int
    band: str  # what low and high are, for a legend

    def _last(self) -> tuple[float, float]:
        """The last value, and how far the band reaches above it."""
        value, high = float(np.ravel(self.value)[-1]), float(np.ravel(self.high)[-1])
        return value, high - value


@dataclasses.dataclass(frozen=True)
class Slope:
    """The exponent of a power law, with its confidence interval."""

    value: float
    low: float
    high: float
    window: tuple[float, float]  # the first and the last x that were fitted
    points: int
    note: str  # why the value or the interval is NaN, or ""


@np.errstate(invalid="ignore")  # an infinite value gives an infinite mean, and no interval
def mean_interval(values: Values | ArrayLike, *, level: float = 0.95) -> Estimate:
    """The mean over seeds of values [seeds] or [seeds, N], with Student's t interval at each point.

    Args:
        values: an array, or `cell.values(name)`.
        level: the interval's confidence.

    Raises:
        ValueError: the level is not between 0 and 1.
    """
    data = as_values(values)
    if not 0 < level < 1:
        raise ValueError(f"The level must be between 0 and 1, not {level}.")
    count, missing = 0, np.zeros(data.shape[1:], int)
    total = squares = np.zeros(data.shape[1:])
    for block in data.pieces():  # the squares about each block's mean pool without cancellation
        own = block.sum(0)
        weight = count * len(block) / (count + len(block))
        between = weight * (own / len(block) - total / max(count, 1)) ** 2
        squares = squares + between + np.einsum("i...,i...->...", *[block - own / len(block)] * 2)
        count, total = count + len(block), total + own
        missing = missing + (np.isnan(block).sum(0) if np.isnan(own).any() else 0)
    mean = total / (count or math.nan)
    half = _quantile(data, level) * np.sqrt(squares / (count * (count - 1) or math.nan))
    return Estimate(mean, mean - half, mean + half, missing, count, f"{100 * level:g}% interval on the mean")


def _quantile(data: Values, level: float) -> float:
    """Student's t. Each look of a goal gets an equal share of the error, so any rule for stopping is safe."""
    return special.stdtrit(data.shape[0] - 1, 1 - (1 - level) / (2 * data.looks))


def dominant_seeds(values: np.ndarray) -> int:
    """How many of values[seeds] >= 0 dominate their mean, or 0 if none do.

    They are the fewest without which the mean would be under half of what it is, if that takes at most a
    twentieth of the seeds, or just one. The mean and its interval are then mostly luck.
    """
    if len(values) < 3 or not np.isfinite(values).all():
        return 0
    ranked, most = np.sort(values), math.ceil(len(values) / 20)
    left = len(values) - np.arange(1, most + 1)
    halved = np.cumsum(ranked)[left - 1] / left < ranked.mean() / 2
    return int(halved.argmax()) + 1 if halved.any() else 0


def quantile_band(values: Values | ArrayLike, *, low: float = 0.1, high: float = 0.9) -> Estimate:
    """The median over seeds, between two quantiles. It shows how seeds spread, not an error of the mean.

    Args:
        values: [seeds] or [seeds, N].
        low, high: the quantiles.

    Raises:
        ValueError: unless 0 <= low < high <= 1.
    """
    if not 0 <= low < high <= 1:
        raise ValueError(f"The quantiles need 0 <= low < high <= 1, not {low} and {high}.")
    data = as_values(values)
    count, width = data.shape[0], math.prod(data.shape[1:])
    found, missing = np.full((3, width), math.nan), np.zeros(width, int)
    step = max(1, _QUANTILE_BYTES // (8 * max(count, 1)))
    for first in range(0, width if count else 0, step):
        columns, row = slice(first, min(first + step, width)), 0
        held = np.empty((columns.stop - first, count))
        for block in data.pieces():
            held[:, row : row + len(block)] = block.reshape(len(block), width)[:, columns].T
            row += len(block)
        held.sort(axis=1)  # NaN comes last. It is vectorised, and the partition in np.quantile is not.
        missing[columns] = [count - np.searchsorted(each, np.nan) for each in held]
        for row, place in enumerate(np.array([0.5, low, high]) * (count - 1)):
            under, over = held[:, math.floor(place)], held[:, math.ceil(place)]  # both may be infinite
            rise = np.subtract(over, under, where=over > under, out=np.zeros_like(over))
            found[row, columns] = np.where(missing[columns], np.nan, under + place % 1 * rise)
    if count < 2:
        found[1:] = math.nan
    median, lower, upper = found.reshape(3, *data.shape[1:])
    band = f"{100 * low:g}–{100 * high:g}% of seeds"
    return Estimate(median, lower, upper, missing.reshape(data.shape[1:])[()], count, band)


def settling(checkpoints: np.ndarray, gaps: Values, epsilon: float) -> np.ndarray:
    """[seeds]: the first checkpoint from which gaps[seeds, N] stay under `epsilon`. Infinite if none."""
    settled = gaps.map((), lambda x: np.cumprod(x[:, ::-1] < epsilon, axis=1).sum(axis=1))
    return np.append(checkpoints, np.inf)[len(checkpoints) - np.asarray(settled, int)]


def median_interval(values: np.ndarray, level: float, looks: int = 1) -> tuple[float, float, float]:
    """The upper median of values[seeds] >= 0, between order statistics that hold it for any distribution."""
    count, ranked = len(values), np.concatenate([[0], np.sort(values), [np.inf]])
    rank = np.sum(special.bdtr(np.arange(count), count, 0.5) <= (1 - level) / (2 * looks))
    return ranked[count // 2 + 1], ranked[rank], ranked[count + 1 - rank]


def loglog_slope(
    x: ArrayLike,
    values: Values | ArrayLike,
    *,
    window: tuple[float, float] | None = None,
    level: float = 0.95,
) -> Slope:
    """The least-squares slope of log(mean over seeds) against log(x), for x [N] and values [seeds, N].

    Every x in the window, ends included, is fitted. The default window is the last factor of ten.
    If the mean is missing or not positive at any of them, the slope is NaN and `note` says why.

    Args:
        window: the first and the last x to fit.
        level: the interval's confidence.

    Raises:
        ValueError: the shapes differ, or the window is not positive and in order.
    """
    x, whole = np.asarray(x, float), as_values(values)
    if x.ndim != 1 or whole.shape[1:] != x.shape:
        raise ValueError(f"x must be [N] and the values [seeds, N], not {x.shape} and {whole.shape}.")
    start, stop = window or (x.max() / 10, x.max())
    if not 0 < start <= stop:
        raise ValueError(f"The window needs 0 < start <= stop, not {start:g} and {stop:g}.")
    inside = (start <= x) & (x <= stop)
    points = int(inside.sum())
    ends = (float(x[inside].min()), float(x[inside].max())) if points else (start, stop)
    data = dataclasses.replace(whole, blocks=whole.pieces).map((points,), lambda block: block[:, inside])
    mean = mean_interval(data, level=level)
    if note := _obstacle(mean, ends if points else (0, 0)):
        return Slope(math.nan, math.nan, math.nan, ends, points, note)
    centred = np.log(x[inside]) - np.log(x[inside]).mean()

    def slope(means: np.ndarray) -> np.ndarray:
        return np.log(means) @ centred / (centred @ centred)

    value, half = float(slope(mean.value)), math.nan
    if mean.seeds < 2:
        note = "one seed gives no interval"
    elif (mean.low <= 0).any():
        note = "the mean is within its error of 0"
    else:
        with np.errstate(invalid="ignore", divide="ignore"):
            half = float(_half_width(data, mean.value, slope, level))
        note = "" if math.isfinite(half) else "the mean is positive through one seed alone"
    return Slope(value, value - half, value + half, ends, points, note)


def _obstacle(mean: Estimate, ends: tuple[float, float]) -> str:
    if not mean.seeds:
        return "there are no seeds"
    if ends[0] == ends[1]:
        return "the window holds fewer than two points"
    if mean.missing.any():
        return f"{mean.missing.max():,} of {mean.seeds:,} seeds are missing in the window"
    if (mean.value <= 0).any():
        return f"the mean is not positive at {(mean.value <= 0).sum()} of {mean.value.size} points"
    return ""


def _half_width(
    data: Values, mean: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray], level: float
) -> np.ndarray:
    """The jackknife's t interval for a function of the mean: it leaves out one whole seed at a time.

    For the mean itself this is exactly Student's interval. Unlike a percentile bootstrap it keeps its
    level with a handful of seeds, draws no random numbers, and reads the seeds block by block.
    """
    count, centre = data.shape[0], statistic(mean)
    total = squares = np.zeros_like(centre)
    for block in data.pieces():
        change = statistic(mean + (mean - block) / (count - 1)) - centre
        total, squares = total + change.sum(0), squares + (change**2).sum(0)
    variance = (count - 1) / count * np.maximum(squares - total**2 / count, 0)
    return _quantile(data, level) * np.sqrt(variance)


def as_values(values: Values | ArrayLike, looks: int = 1) -> Values:
    """`values` as float64 blocks of shape [seeds] or [seeds, N]."""
    if isinstance(values, Values):
        return values.map(values.shape[1:], lambda block: np.asarray(block, float))
    array = np.asarray(values, float)
    if array.ndim not in (1, 2):
        raise ValueError(f"The values must have shape [seeds] or [seeds, N], not {array.shape}.")
    return Values(array.shape, lambda: iter([array]), looks)


def column(values: Values, index: int = -1) -> Values:
    """[seeds], from one checkpoint of values[seeds, N]. It is read once, and held."""
    return as_values(values[:, index], values.looks)
