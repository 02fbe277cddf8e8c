"""Checks of users' input. Each names the cause and where it lies, and allows for printed probabilities."""

import contextlib
import decimal
import fractions
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from levis_jax._host.files import PathLike
from levis_jax._host.scalars import check_count, check_number
from levis_jax.limits import require_memory

PAIR_BYTES = 128  # at the peak of construction, for each state and action of a tabular problem
ROUNDING32, ROUNDING64 = 2.0**-24, 2.0**-53
TOLERANCE = 1e-6  # how far any probability, or a sum of them, may be off. It admits data rounded to float32.
# For probabilities that were printed with few digits, and so do not quite sum to 1:
FEWEST_DIGITS, MOST_DIGITS = 4, 7  # with fewer, a slip of the hand would pass for rounding
MOST_ERROR = 0.99e-3  # of a sum, however many entries it has
ADVICE = f"Rounded probabilities need at least {FEWEST_DIGITS} digits"


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Put the file's name before any error about its content, which begins with its line or row if any."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"{path}: it is not UTF-8 text. Save it as that") from error
    except ValueError as error:
        error.args = (f"{path}: {error}",)
        raise


def listing(items: Any, word: Callable[[Any], str] = str) -> str:
    """The first few items of a list, each as a `word`, for a message."""
    shown = ", ".join(map(word, items[:12]))
    return shown if len(items) <= 12 else f"{shown}, ... ({len(items):,} in all)"


def counted(number: int, noun: str) -> str:
    """Such as "1 action" or "2 actions"."""
    return f"{number:,} {noun}s" if number > 1 else f"{number} {noun}"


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


def require_pairs(states: int, actions: int) -> None:
    require_memory(PAIR_BYTES * states * actions, f"A problem of {states:,} states and {actions:,} actions")


def rounding(array: np.ndarray) -> float:
    """The relative rounding that the digits of a float64 array show: float32's, or float64's.

    Numbers of 12 bits or fewer, such as 0.25, fit in a float32 without having been rounded to one.
    """
    mantissa = np.frexp(array)[0]
    rounded = not np.any(mantissa * 2.0**24 % 1) and np.any(mantissa * 2.0**12 % 1)
    return ROUNDING32 if rounded else ROUNDING64


def unprinted(weight: np.ndarray, row: np.ndarray | None = None, allowed: float = 0.0) -> np.ndarray:
    """weight[E], scaled to sum to 1 in each row[E] where the printing of its numbers explains the error.

    So is a row whose error a format has `allowed`. Others keep their bits, whether they are
    within `TOLERANCE` or wrong.
    """
    row = np.zeros(len(weight), int) if row is None else row
    sums = np.bincount(row, weight)
    error = np.abs(sums - 1)
    at = np.flatnonzero(((error > TOLERANCE) & (error <= MOST_ERROR))[row] & (weight > 0))
    if not at.size:
        return weight
    room = np.bincount(row[at], half_units(weight[at], row[at]), len(sums))
    explained = (error > TOLERANCE) & (error <= np.clip(room + TOLERANCE / 4, allowed + 1e-12, MOST_ERROR))
    return weight / np.where(explained, sums, 1)[row]


def half_units(weight: np.ndarray, row: np.ndarray) -> np.ndarray:
    """[E]: how far printing can have moved each weight, at as many decimals or digits as its row shows."""
    weight = np.where(weight > 0, weight, 0.1)
    exponent = np.floor(np.log10(weight) + 1e-7)
    digits = np.full(len(weight), 17.0)
    for count in range(MOST_DIGITS, 0, -1):
        scaled = weight / 10.0**exponent * 10.0 ** (count - 1)
        digits[np.abs(scaled - np.rint(scaled)) <= 1e-7 * scaled] = count  # they may be stored in float32
    most_digits, most_decimals = np.full((2, row.max() + 1), float(FEWEST_DIGITS))
    np.maximum.at(most_digits, row, digits)
    np.maximum.at(most_decimals, row, digits - 1 - exponent)
    return 10.0 ** np.maximum(-most_decimals[row], exponent + 1 - most_digits[row]) / 2
