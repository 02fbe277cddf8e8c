"""The warnings and errors that several layers give."""

import inspect
import os
import traceback
import warnings

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_BLAMED = "This came from"


class LevisWarning(UserWarning):
    """The input is usable, but breaks an assumption behind the paper's guarantees."""


class StudyError(ValueError):
    """A spec, a folder or a file cannot be used. The message names the cause and what to do."""


def blame(error: BaseException, learner: object, seed: int, steps: int) -> None:
    """Note where a learner in plain Python was, on an error that is to be shown with its traceback."""
    error.add_note(f"{_BLAMED} {type(learner).__name__} in seed {seed}, after {steps:,} steps.")


def is_blamed(error: BaseException) -> bool:
    return any(note.startswith(_BLAMED) for note in getattr(error, "__notes__", ()))


def warn(message: str) -> None:
    """Give a `LevisWarning` that points at the caller's line."""
    # Python 3.11 cannot skip frames by file, so count those that belong to the package.
    frames = traceback.walk_stack(inspect.currentframe())
    depth = sum(frame.f_code.co_filename.startswith(_PACKAGE) for frame, _ in frames)
    warnings.warn(message, LevisWarning, stacklevel=depth + 1)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the study. Its work is saved, and the same call resumes it."""

    def __init__(self, signal: int) -> None:
        super().__init__("Stopped. The work so far is saved: run the same command again to resume.")
        self.signal = signal
