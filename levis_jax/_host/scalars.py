"""Checks on scalar arguments. Traced values pass: under `jit`, failure is a status."""

import math
from collections.abc import Collection
from typing import Any

import jax
import numpy as np


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def check_number(
    name: str,
    value: Any,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = math.inf,
    below: float = math.inf,
) -> None:
    """Require one finite number within the limits."""
    if np.shape(value) != ():
        raise ValueError(f"{name} must be one number, and has the shape {np.shape(value)}.")
    if is_traced(value):
        return
    numeric = np.asarray(value).dtype.kind in "iuf" or type(value) is int
    if not (numeric and at_least <= value <= at_most and above < value < below):
        limits = {"at least": at_least, "above": above, "at most": at_most, "below": below}
        wanted = " and ".join(f"{word} {limit:,}" for word, limit in limits.items() if math.isfinite(limit))
        raise ValueError(f"{name} must be a finite number {wanted}, and is {value!r}.")


def check_count(name: str, value: Any, *, at_least: int = 1, at_most: int = 2**31 - 1) -> None:
    """Require a whole number within the limits. A float such as 1e5 counts."""
    check_number(name, value, at_least=at_least, at_most=at_most)
    if not is_traced(value) and value != int(value):
        raise ValueError(f"{name} must be a whole number, and is {value!r}.")


def whole_numbers(name: str, values: Any, least: int, most: int) -> np.ndarray:
    """A flat sequence of them, as int64."""
    array = np.asarray(values)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a flat sequence of whole numbers that is not empty.")
    sound = (array >= least) & (array <= most) & (array == np.floor(array))
    if not sound.all():
        raise ValueError(
            f"{name} must be whole numbers from {least} to {most:,}, and one is {array[~sound][0]}."
        )
    return array.astype(np.int64)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, and is {value!r}.")
