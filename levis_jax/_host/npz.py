"""Reading NPZ files of plain arrays, with their checksums verified."""

import io
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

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
                        arrays[name] = np.lib.format.read_array(io.BytesIO(member.read()), allow_pickle=False)
        except _UNREADABLE as error:
            raise damaged(str(error)) from error
    return arrays
