"""The cache's folder: private, bounded, and never a reason for a run to fail.

An entry is loaded as code, so only the user's own files are read. It appears by a rename, and begins with a
checksum of its name and content, so a killed or a concurrent writer can cause nothing worse than a miss.
"""

import contextlib
import functools
import hashlib
import logging
import os
import tempfile
from pathlib import Path

import jax
import platformdirs

VARIABLE = "LEVIS_JAX_CACHE"
MAX_BYTES = 2**30
_BLOCK = 4096  # the least that a file takes of a disk
_CHECKSUM_BYTES = 32


def root() -> Path | None:
    """The folder that LEVIS_JAX_CACHE names, or else one in the user's cache folder. None if it is off."""
    named = os.environ.get(VARIABLE, "").strip()
    if named.lower() == "off":
        return None
    return Path(os.path.expanduser(named)).absolute() if named else platformdirs.user_cache_path("levis-jax")


def folder() -> Path | None:
    """Where this user's programs are kept. Without LEVIS_JAX_CACHE, it follows JAX's settings for a cache."""
    if (base := root()) is None or os.name != "posix":
        return None
    if not os.environ.get(VARIABLE, "").strip():
        if not jax.config.values["jax_enable_compilation_cache"]:
            return None
        theirs = str(jax.config.values["jax_compilation_cache_dir"] or "")
        if theirs and "://" not in theirs and Path(theirs) != base / "xla":
            base = Path(theirs).absolute()
    return base / f"programs-{os.getuid()}"


def read(place: Path | None, name: str) -> bytes | None:
    """What was written under `name`, if all of it is there."""
    if place is None:
        return None
    try:
        with (place / name).open("rb") as file:
            if not _private(os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(place / name)
    return content if checksum == _checksum(name, content) else None


def write(place: Path | None, name: str, content: bytes) -> None:
    """Keep `content` if the folder allows, and delete what was used least recently, down to `MAX_BYTES`."""
    if place is None:
        return
    try:
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _private(place.stat()):
            raise PermissionError("it is open to other users, or is not yours")
        handle, scratch = tempfile.mkstemp(dir=place, suffix=".unfinished")
        try:
            with open(handle, "wb") as file:
                file.write(_checksum(name, content) + content)
            os.replace(scratch, place / name)
        finally:
            Path(scratch).unlink(missing_ok=True)
        _trim(place)
    except OSError as error:
        _say_once(place, error.strerror or str(error))


def _trim(place: Path) -> None:
    found, total = [], 0
    for entry in place.iterdir():
        with contextlib.suppress(FileNotFoundError):  # other jobs trim too
            found.append((entry.lstat(), entry))
    for status, entry in sorted(found, key=lambda pair: -pair[0].st_mtime_ns):
        if (total := total + max(status.st_size, _BLOCK)) > MAX_BYTES:
            entry.unlink(missing_ok=True)


def _private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


@functools.cache
def _say_once(place: Path, cause: str) -> None:
    """Not a warning, which a study would record as a fault of its cell, and a filter could make an error."""
    logging.getLogger("levis_jax").warning(
        f"levis_jax cannot keep compiled programs in {place} ({cause}), so each process will compile its "
        f"own. Set {VARIABLE} to another folder, or to off."
    )
