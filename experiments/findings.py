"""What an analysis returns, and how its numbers are written in Markdown tables."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from experiments.measures import share_interval, standard_error
from levis_jax import study


class Findings(NamedTuple):
    tables: list[str]
    figure: Figure | None = None


def mean_text(values: ArrayLike) -> str:
    """Mean ± standard error of values[seeds], down to the error's second digit or to whole numbers."""
    values = np.asarray(values, float)
    if missing := np.isnan(values).sum():
        return f"undefined: {missing:,} of {len(values):,} seeds did not get here"
    error = float(standard_error(values))
    if values.mean() >= 1e9:
        unit = 10 ** math.floor(math.log10(values.mean() + 3 * error))
        return f"({mean_text(values / unit)})×{power_text(unit)}"
    digits = max(0, 1 - math.floor(math.log10(error))) if error > 1e-9 else 0
    return f"{values.mean():,.{digits}f} ± {error:,.{digits}f}".replace("-", "−")


def power_text(number: int) -> str:
    """A power of ten, as in 10¹²."""
    return "10" + str(round(math.log10(number))).translate(str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹"))


def rough_text(number: float) -> str:
    """Two digits of a large number, as in 8.7×10⁹."""
    digits, power = f"{number:.1e}".split("e")
    return f"{digits}×{power_text(10 ** int(power))}"


def slope_text(slope: study.Slope) -> str:
    return slope.note or f"{slope.value:.3f} [{slope.low:.3f}, {slope.high:.3f}]".replace("-", "−")


def share_text(count: int | None, seeds: int) -> str:
    if count is None:
        return "n/a"
    low, high = share_interval(count, seeds)
    return f"{count:,} of {seeds:,} [{math.floor(1000 * low) / 10:g}%, {math.ceil(1000 * high) / 10:g}%]"


def trouble_text(cells: Iterable[study.Cell]) -> str:
    """The truncated, invalid, unconverged, empty-set and overshot runs of these cells."""
    found = [study.counts(cell).named_trouble for cell in cells]
    kinds = dict.fromkeys(kind for each in found for kind in each)
    totals = [f"{sum(each.get(kind, 0) for each in found):,} {kind}" for kind in kinds]
    return ", ".join(totals) or "none"
