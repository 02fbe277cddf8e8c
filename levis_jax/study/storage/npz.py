"""Writing NPZ files whole, and reading them with their checksums verified."""

import functools
from collections.abc import Collection
from pathlib import Path

import numpy as np

from levis_jax._host.files import atomic
from levis_jax._host.npz import read_npz
from levis_jax.study.errors import StudyError


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with atomic(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_arrays(path: Path, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays of an NPZ file, or those among `names` that it has. Reading verifies their checksums."""
    return read_npz(path, functools.partial(damaged, path), names=names)


def damaged(path: Path, cause: str) -> StudyError:
    return StudyError(
        f"{path} is damaged ({cause}). Restore it, or delete it and run the study again to redo its seeds."
    )
