"""Showing how far a study has come."""

import contextlib
import datetime
import math
import time
from collections.abc import Callable, Iterator

from levis_jax._compilation import notice

Progress = Callable[[str, float], object]
_LOG_SECONDS, _SILENT_SECONDS = 2.0, 30.0  # between lines: the least, and the most


@contextlib.contextmanager
def reporter(progress: bool | Progress) -> Iterator[Progress]:
    """The caller's own function, or a bar on stderr, which in a log file becomes lines."""
    if progress is not True:
        yield progress or (lambda title, fraction: None)
        return
    from rich import progress as rich
    from rich.console import Console
    from rich.table import Column

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not (console.is_terminal or console.is_jupyter):
        yield _lines(console.print)
        return
    text = rich.TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True))
    columns = rich.BarColumn(20), rich.TaskProgressColumn("{task.percentage:5.1f}%"), rich.TimeElapsedColumn()
    with rich.Progress(*columns, text, console=console, expand=True, transient=True) as bar:
        task = bar.add_task("", total=1.0)

        @contextlib.contextmanager
        def saying(text: str) -> Iterator[None]:
            before = bar.tasks[0].description
            bar.update(task, description=text, refresh=True)
            yield
            bar.update(task, description=before)

        with notice.shown_by(saying):
            yield lambda title, fraction: bar.update(task, description=title, completed=fraction)


def _lines(write: Callable[[str], None]) -> Progress:
    began, last_time, last_line = time.monotonic(), -math.inf, ""
    first: list[float] = []  # the time and the fraction from which the speed is measured

    def report(title: str, fraction: float) -> None:
        nonlocal last_time, last_line
        line, now = f"{fraction:6.1%}  {title}", time.monotonic()
        if not first or fraction <= first[1]:
            first[:] = now, fraction
        pause = now - last_time
        if (line != last_line and (fraction == 1 or pause >= _LOG_SECONDS)) or pause >= _SILENT_SECONDS:
            speed = (fraction - first[1]) / max(now - first[0], 1e-9)
            left = f", about {_clock((1 - fraction) / speed)} left" if speed > 0 and fraction < 1 else ""
            write(f"{line}  ({_clock(now - began)} elapsed{left})")
            last_time, last_line = now, line

    return report


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e12))))
