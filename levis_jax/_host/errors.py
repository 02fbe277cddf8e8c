"""The warnings and errors that several layers give."""

import inspect
import os
import traceback
import warnings

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class LevisWarning(UserWarning):
    """The input is usable, but breaks an assumption behind the paper's guarantees."""


class StudyError(ValueError):
    """A spec, a folder or a file cannot be used. The message names the cause and what to do."""


def warn(message: str) -> None:
    """Give a `LevisWarning` that points at the caller's line."""
    # Python 3.11 cannot skip frames by file, so count those that belong to the package.
    frames = traceback.walk_stack(inspect.currentframe())
    depth = sum(frame.f_code.co_filename.startswith(_PACKAGE) for frame, _ in frames)
    warnings.warn(message, LevisWarning, stacklevel=depth + 1)
