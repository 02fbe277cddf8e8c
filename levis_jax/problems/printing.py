"""Probabilities that were printed with few digits, and so do not quite sum to 1."""

import numpy as np

TOLERANCE = 1e-6  # how far any probability, or a sum of them, may be off. It admits data rounded to float32.
FEWEST_DIGITS, MOST_DIGITS = 4, 7  # with fewer, a slip of the hand would pass for rounding
MOST_ERROR = 0.99e-3  # of a sum, however many entries it has
ADVICE = f"Rounded probabilities need at least {FEWEST_DIGITS} digits"


def unprinted(weight: np.ndarray, row: np.ndarray | None = None) -> np.ndarray:
    """weight[E], scaled to sum to 1 in each row[E] where the printing of its numbers explains the error.

    Other rows keep their bits, whether they are within `TOLERANCE` or wrong.
    """
    row = np.zeros(len(weight), int) if row is None else row
    sums = np.bincount(row, weight)
    error = np.abs(sums - 1)
    at = np.flatnonzero(((error > TOLERANCE) & (error <= MOST_ERROR))[row] & (weight > 0))
    if not at.size:
        return weight
    room = np.bincount(row[at], half_units(weight[at], row[at]), len(sums))
    explained = (error > TOLERANCE) & (error <= np.minimum(room + TOLERANCE / 4, MOST_ERROR))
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
