"""Showing how far a study has come."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

Progress = Callable[[str, float], None]
_LOG_SECONDS = 2.0


@contextlib.contextmanager
def reporter(progress: bool | Progress) -> Iterator[Progress]:
    """The caller's own function, or a bar on stderr, which in a log file becomes lines."""
    if not isinstance(progress, bool):
        yield progress
        return
    if not progress:
        yield lambda title, share: None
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
        task = bar.add_task("Compiling", total=1.0)
        yield lambda title, share: bar.update(task, description=title, completed=share)


def _lines(write: Callable[[str], None]) -> Progress:
    last_time, last_line = -math.inf, ""

    def report(title: str, share: float) -> None:
        nonlocal last_time, last_line
        line = f"{share:6.1%}  {title}"
        if line != last_line and (share == 1 or time.monotonic() - last_time >= _LOG_SECONDS):
            write(line)
            last_time, last_line = time.monotonic(), line

    return report
