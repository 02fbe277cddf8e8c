"""Files that are either whole or absent."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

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
