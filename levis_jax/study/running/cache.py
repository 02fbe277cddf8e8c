"""Keeping JAX's own compilation cache sound and bounded, for a user who has one.

JAX writes an entry in place and never overwrites it, so a killed job can leave one that fails for good. Its
own bound needs a second file for each entry, which a kill can lose too.
"""

import contextlib
import os
import time
import zlib
from pathlib import Path

import zstandard

MAX_BYTES = 2**30
_ENTRIES, _MARK = "*-cache", ".levis-jax-checked"
_CLOCK_SKEW = 60  # seconds, between this host and a file server


def drop_broken(folder: Path) -> None:
    """Delete the entries that end early, among those written since the last call."""
    mark, began = folder / _MARK, time.time()
    with contextlib.suppress(OSError):  # the folder may be absent or read-only, and other jobs tidy it too
        since = mark.stat().st_mtime - _CLOCK_SKEW if mark.exists() else 0
        for entry in folder.glob(_ENTRIES):
            if entry.stat().st_mtime >= since and not _whole(entry.read_bytes()):
                entry.unlink()
        mark.touch()
        os.utime(mark, (began, began))


def trim(folder: Path) -> None:
    """Delete the entries that were used least recently, down to `MAX_BYTES`."""
    with contextlib.suppress(OSError):
        entries, size = {entry: entry.stat() for entry in folder.glob(_ENTRIES)}, 0
        for entry, found in sorted(
            entries.items(), key=lambda item: -max(item[1].st_atime, item[1].st_mtime)
        ):
            if (size := size + found.st_size) > MAX_BYTES:
                entry.unlink()


def _whole(data: bytes) -> bool:
    """JAX compresses with Zstandard where that is installed, and with zlib elsewhere."""
    zstd = data.startswith(zstandard.FRAME_HEADER)
    stream = zstandard.ZstdDecompressor().decompressobj() if zstd else zlib.decompressobj()
    try:
        stream.decompress(data)
    except (zlib.error, zstandard.ZstdError):
        return False
    return stream.eof
