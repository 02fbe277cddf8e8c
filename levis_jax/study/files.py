"""Files that are either whole or absent."""

import contextlib
import errno
import io
import os
import uuid
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from levis_jax.study.errors import StudyError

PathLike = str | os.PathLike[str]
UNFINISHED = ".*.unfinished"


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once all of it is on the disk."""
    scratch = path.with_name(UNFINISHED.replace("*", uuid.uuid4().hex))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "the disk is full. Free some space and run again" if full else error.strerror or error
        raise StudyError(f"Cannot write {path}: {cause}. What was saved before is intact.") from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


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
