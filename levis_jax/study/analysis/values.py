"""Arrays with one row for each seed, which may be too large to hold at once."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Values:
    """A field of a cell, [seeds, ...], read block by block. `np.asarray` reads all of it."""

    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[np.ndarray]]  # consecutive rows
    looks: int = 1  # at how many counts a goal could have stopped the seeds. Intervals allow for them all.

    def map(self, shape: tuple[int, ...], change: Callable[[np.ndarray], np.ndarray]) -> "Values":
        """The same seeds, with `change` applied to each block. `shape` is that of one seed's new row."""
        return Values((self.shape[0], *shape), lambda: map(change, self.blocks()), self.looks)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.concatenate(list(self.blocks()) or [np.empty(self.shape)]), dtype)


def as_values(values: "Values | ArrayLike") -> Values:
    """`values` as float64 blocks of shape [seeds] or [seeds, N]."""
    if isinstance(values, Values):
        return values.map(values.shape[1:], lambda block: np.asarray(block, float))
    array = np.asarray(values, float)
    if array.ndim not in (1, 2):
        raise ValueError(f"The values must have shape [seeds] or [seeds, N], not {array.shape}.")
    return Values(array.shape, lambda: iter([array]))


def column(values: Values, index: int = -1) -> Values:
    """[seeds], from one checkpoint of values[seeds, N]. It is read once, and held."""
    held = np.asarray(values.map((), lambda block: block[:, index].copy()), float)
    return Values(held.shape, lambda: iter([held]), values.looks)
