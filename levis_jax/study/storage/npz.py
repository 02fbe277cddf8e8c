"""Writing NPZ files whole, and reading them with their checksums verified."""

import io
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from levis_jax._host.files import atomic
from levis_jax.study.errors import StudyError


def write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with atomic(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_arrays(path: Path, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays of an NPZ file, or those among `names` that it has. Reading verifies their checksums."""
    try:
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            for entry in archive.namelist():
                # Opening checks the entry's name, and reading it to the end checks its header too.
                with archive.open(entry) as member:
                    if (name := entry.removesuffix(".npy")) in (names or [name]):
                        arrays[name] = np.load(io.BytesIO(member.read()), allow_pickle=False)
        return arrays
    except (FileNotFoundError, PermissionError):
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError, RuntimeError) as error:
        raise damaged(path, str(error)) from error


def damaged(path: Path, cause: str) -> StudyError:
    return StudyError(
        f"{path} is damaged ({cause}). Restore it, or delete it and run the study again to redo its seeds."
    )
