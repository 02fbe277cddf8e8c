"""Telling someone at a terminal or in a notebook that compilation is what they are waiting for."""

import contextlib
import contextvars
import shutil
import sys
from collections.abc import Callable, Iterator

Display = Callable[[str], contextlib.AbstractContextManager[object]]


@contextlib.contextmanager
def _line(text: str) -> Iterator[None]:
    """A line that goes away again. A pipe or a log gets nothing."""
    stream = sys.stderr
    if type(stream).__module__.startswith("ipykernel"):
        from IPython.display import display

        shown = display({"text/plain": text}, raw=True, display_id=True)
        try:
            yield
        finally:
            shown.update({"text/plain": ""}, raw=True)
    elif stream is not None and stream.isatty():
        text = text[: shutil.get_terminal_size().columns - 1]
        print(text, end="\r", file=stream, flush=True)
        try:
            yield
        finally:
            print(" " * len(text), end="\r", file=stream, flush=True)
    else:
        yield


_display: contextvars.ContextVar[Display] = contextvars.ContextVar("display", default=_line)


@contextlib.contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Give the notices to something else that has the screen, such as a progress bar."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


@contextlib.contextmanager
def compiling(what: str) -> Iterator[None]:
    with _display.get()(f"Compiling {what}..."), shown_by(contextlib.nullcontext):
        yield
