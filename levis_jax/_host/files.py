"""Files that are either whole or absent, and NPZ files of plain arrays, read with their checksums."""

import contextlib
import errno
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from levis_jax._host.errors import StudyError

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


# What zipfile and NumPy raise on bytes that are not what they should be.
_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
)


def read_npz(
    path: Path,
    damaged: Callable[[str], Exception],
    *,
    names: Collection[str] | None = None,
    allow: Callable[[int], None] = lambda nbytes: None,
) -> dict[str, np.ndarray]:
    """All the arrays, or those among `names`. `allow` may refuse their size, before any is read."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except _UNREADABLE as error:
            raise damaged(str(error)) from error
        allow(sum(entry.file_size for entry in archive.infolist()))
        arrays = {}
        try:
            for entry in archive.namelist():
                # Opening checks the name. Only a read to the end checks the CRC, and NumPy may stop short.
                with archive.open(entry) as member:
                    if (name := entry.removesuffix(".npy")) in (names or [name]):
                        arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
                        member.read()
        except _UNREADABLE as error:
            raise damaged(str(error)) from error
    return arrays
