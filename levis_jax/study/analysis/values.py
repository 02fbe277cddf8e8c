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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(np.concatenate(list(self.blocks()) or [np.empty(self.shape)]), dtype)


def as_values(values: "Values | ArrayLike") -> Values:
    """`values` as float64 blocks of shape [seeds] or [seeds, N]."""
    if isinstance(values, Values):
        return Values(values.shape, lambda: (np.asarray(block, float) for block in values.blocks()))
    array = np.asarray(values, float)
    if array.ndim not in (1, 2):
        raise ValueError(f"The values must have shape [seeds] or [seeds, N], not {array.shape}.")
    return Values(array.shape, lambda: iter([array]))
