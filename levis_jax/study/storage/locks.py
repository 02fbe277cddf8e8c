"""Keeping a second writer out of a study's folder."""

import contextlib
import errno
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import filelock

from levis_jax.study.errors import StudyError

T = TypeVar("T")
_GATE_SECONDS = 120
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextlib.contextmanager
def locked(folder: Path, team: str, member: int, enter: Callable[[], T]) -> Iterator[T]:
    """Hold the folder against other teams. `enter` runs first, while even teammates wait.

    The system frees the locks of a process that dies. A lock that is only a file would outlive it, so a file
    system without locks gets none.
    """
    locks = folder / "locks"
    with contextlib.ExitStack() as held:
        try:
            locks.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as gate:
                try:
                    gate.enter_context(_lock(locks / "gate", _GATE_SECONDS))
                    for path in locks.glob("*.lock"):
                        if not path.name.startswith(f"{team}."):
                            _lock(path, 0).acquire().lock.release()
                    held.enter_context(_lock(locks / f"{team}.{member}.lock", 0))
                except OSError as error:
                    if error.errno not in _NO_LOCKS:
                        raise
                    warnings.warn(
                        f"The file system of {folder} has no locks (Lustre needs the flock mount option), so "
                        "nothing keeps a second job out. Make sure that only one writes to this folder.",
                        stacklevel=1,
                    )
                entered = enter()
        except filelock.Timeout as error:
            raise StudyError(
                f"Another process is writing to {folder}. Wait for it to end, or give each job its own "
                "folder (--out) and join them with `levis-jax merge`."
            ) from error
        except OSError as error:
            raise StudyError(f"Cannot write to {folder}: {error.strerror}.") from error
        yield entered


def _lock(path: Path, seconds: float) -> filelock.BaseFileLock:
    return filelock.FileLock(path, timeout=seconds, fallback_to_soft=False)
