"""Checks of users' arrays. Each names the cause and where it lies."""

import decimal
import fractions
import math
import numbers
from typing import Any

import numpy as np

from levis_jax._host.scalars import check_count, check_number
from levis_jax.problems.printing import TOLERANCE, unprinted

ROUNDING32, ROUNDING64 = 2.0**-24, 2.0**-53


def listing(items: Any, *, most: int = 12) -> str:
    """The first few numbers of a list, for a message."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown}, ... ({len(items):,} in all)"


def place(axes: dict[str, int | None], index: Any) -> str:
    """An index in words, such as "state 3, action 1"."""
    return ", ".join(f"{axis} {at}" for axis, at in zip(axes, index, strict=True))


def floats(name: str, given: Any) -> np.ndarray:
    """`given` as a float64 array. It may share the caller's memory."""
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from error
    if array.dtype == object and all(isinstance(x, numbers.Real | decimal.Decimal) for x in array.flat):
        return array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype} ({type(given).__name__})")
    return array.astype(np.float64, copy=False)


def shaped(name: str, array: np.ndarray, **axes: int | None) -> np.ndarray:
    """Check one length for each named axis. None admits any length but 0."""
    fits = array.ndim == len(axes) and all(
        length > 0 if wanted is None else length == wanted
        for length, wanted in zip(array.shape, axes.values(), strict=True)
    )
    if not fits:
        layout = ", ".join(axis if wanted is None else f"{axis}={wanted}" for axis, wanted in axes.items())
        raise ValueError(f"{name} must have shape [{layout}], not {list(array.shape)}")
    return array


def finite(name: str, given: Any, **axes: int | None) -> np.ndarray:
    """`given` as a float64 array with the named axes, and with no NaN or infinity."""
    array = shaped(name, floats(name, given), **axes)
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0])
        raise ValueError(f"{name} must be finite, but is {spelled(array[index])} at {place(axes, index)}")
    return array


def spelled(value: float) -> str:
    """A number for a message."""
    return "NaN" if math.isnan(value) else f"{value:.10g}"


def integers(name: str, given: Any) -> np.ndarray:
    """`given` as an int64 array. Whole floats are accepted, since tables are often read as floats."""
    array = floats(name, given)
    wrong = ~(np.abs(array) < 2**53) | (array != np.round(array))
    if wrong.any():
        raise ValueError(f"{name} must hold whole numbers, not {spelled(array[wrong][0])}")
    return array.astype(np.int64)


def distributions(name: str, given: Any, **axes: int | None) -> np.ndarray:
    """A copy of `given` whose last axis holds distributions, with rounding in their sums removed."""
    array = finite(name, given, **axes)
    if array.min() < -TOLERANCE:
        index = np.unravel_index(array.argmin(), array.shape)
        raise ValueError(f"{name} is negative ({array[index]:.10g}) at {place(axes, index)}")
    rows = np.arange(array.size) // array.shape[-1]
    array = unprinted(np.maximum(array, 0.0).ravel(), rows).reshape(array.shape)
    sums = array.sum(axis=-1, keepdims=True)
    worst = np.unravel_index(np.abs(sums - 1).argmax(), sums.shape)
    if abs(sums[worst] - 1) > TOLERANCE:
        where = f" at {place(dict.fromkeys(list(axes)[:-1]), worst[:-1])}" if array.ndim > 1 else ""
        raise ValueError(f"{name} must be a distribution, but sums to {sums[worst]:.10g}{where}")
    return np.where(np.abs(sums - 1) > 8 * ROUNDING64, array / sums, array)


def count(name: str, given: Any, least: int) -> int:
    """`given` as an int of at least `least`."""
    check_count(name, given, at_least=least, at_most=2**63 - 1)
    return int(given)


def number(name: str, given: Any, *, least: float = 0.0, most: float = math.inf) -> float:
    """`given` as a finite float from `least` to `most`."""
    given = float(given) if isinstance(given, fractions.Fraction | decimal.Decimal) else given
    check_number(name, given, at_least=least, at_most=most)
    return float(given)


def rounding(array: np.ndarray) -> float:
    """The relative rounding that the digits of a float64 array show: float32's, or float64's.

    Numbers of 12 bits or fewer, such as 0.25, fit in a float32 without having been rounded to one.
    """
    mantissa = np.frexp(array)[0]
    rounded = not np.any(mantissa * 2.0**24 % 1) and np.any(mantissa * 2.0**12 % 1)
    return ROUNDING32 if rounded else ROUNDING64
