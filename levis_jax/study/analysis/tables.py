"""A table of means for a paper, in LaTeX, Markdown or CSV."""

import csv
import io
import itertools
import math
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from levis_jax._host.errors import StudyError
from levis_jax._host.scalars import check_number
from levis_jax.simulation import Runs
from levis_jax.study.analysis import notes
from levis_jax.study.analysis.cells import PLANS, Cell
from levis_jax.study.analysis.choices import viewed
from levis_jax.study.analysis.comparisons import by_problem, counts, dominating, side_by_side, usual_metric
from levis_jax.study.analysis.markup import plus_minus, power, spreadsheet, typeset, written
from levis_jax.study.analysis.results import Study, cells_of
from levis_jax.study.analysis.statistics import mean_interval, median_interval, settling
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import INFO, OPTIONAL, REGRETS

FORMATS = ("markdown", "latex", "csv")
_STYLES = {  # bold, raised and italic
    "markdown": ("**%s**", "<sup>%s</sup>", "*%s*"),
    "latex": (r"\textbf{%s}", r"\textsuperscript{%s}", r"\emph{%s}"),
}
_TOTALS = ("steps", *PLANS, "seconds", *OPTIONAL)  # of a whole run


class Column(NamedTuple):
    metric: str
    episode: int | None  # None for each cell's last
    title: str
    epsilon: float | None = None  # for the episodes until the policy gap stays under it


class Entry(NamedTuple):
    mean: float
    low: float
    high: float
    text: str
    best: bool = False


Entries = dict[Column, dict[Cell, Entry]]  # without the cells that have no such number


def table(
    source: Study | Iterable[Cell] | Mapping[str, Runs],
    *,
    format: str = "markdown",
    metrics: str | Sequence[str] | None = None,
    episodes: int | Sequence[int] | None = None,
    level: float = 0.95,
    tune: int | None = None,
    epsilon: float | None = None,
) -> str:
    """Each learner's mean and its interval, problem by problem, with notes on any seeds that met trouble.

    The least regret is bold only if its paired difference from every other learner is significant, and
    its mean is not dominated by a few seeds.

    Args:
        source: a study, some of its cells, or results of `simulate` by their labels.
        format: "markdown", "latex" (a booktabs `tabular` and its notes), or "csv" (in full digits).
        metrics: of "regret", "gap_regret", "static_regret", "policy_gap", "info.<name>", "steps", "plans" (or
            "epochs"), "seconds", "covered" and "optimistic". The default is "regret", or "gap_regret" for
            leaps, or a goal's.
        episodes: the checkpoints to show. The default is the last.
        level: of the intervals, and of the differences.
        tune: for a study, the seeds that choose each learner's best cell. The default is the spec's.
            With 0, every cell and seed is shown.
        epsilon: adds the median number of episodes until the policy gap stays under it.

    Raises:
        StudyError: an unknown format or metric, an episode that was not recorded, or no finished seed.
    """
    cells, format = cells_of(viewed(source, tune)), match(format, FORMATS, "format")
    if not any(cell.count for cell in cells):
        raise StudyError("There are no finished seeds to put in a table yet.")
    columns = _columns(cells, metrics or usual_metric(cells), episodes)
    if epsilon is not None:
        check_number("epsilon", epsilon, above=0)
        columns.append(
            Column(f"median_episodes_to_{epsilon:g}", None, f"Episodes to gap < {epsilon:g}", epsilon)
        )
    groups, entries = by_problem(cells), {which: _entries(cells, which, level) for which in columns}
    return _as_csv(groups, entries) if format == "csv" else _as_text(groups, entries, format, level)


def _columns(
    cells: list[Cell], metrics: str | Sequence[str], episodes: int | Sequence[int] | None
) -> list[Column]:
    reported = [INFO + name for cell in cells for name, shape in cell.info.items() if not shape]
    known = dict.fromkeys([*REGRETS, "policy_gap", *reported, *_TOTALS])
    names = [match(name, known, "metric") for name in ([metrics] if isinstance(metrics, str) else metrics)]
    horizons = [] if episodes is None else np.ravel(episodes).tolist()
    for episode in horizons:
        reach = min(episode, max(cell.episodes for cell in cells))
        if lacking := [cell for cell in cells if cell.episodes >= reach and episode not in cell.checkpoints]:
            near = sorted(sorted(lacking[0].checkpoints.tolist(), key=lambda each: abs(each - episode))[:2])
            raise StudyError(
                f"{lacking[0]._record.title} has no checkpoint at {episode:,}. The nearest: "
                f"{' and '.join(f'{each:,}' for each in near)}."
            )
    at: list[int | None] = [*map(int, horizons)] or [None]
    titles = {
        x: x.removeprefix(INFO) if x in reported else notes.metric_name(x, cells).capitalize() for x in names
    }
    return list(dict.fromkeys(Column(x, None if x in _TOTALS else k, titles[x]) for x in names for k in at))


def _entries(cells: list[Cell], which: Column, level: float) -> dict[Cell, Entry]:
    entries = {cell: entry for cell in cells if (entry := _entry(cell, which, level))}
    for rivals in by_problem(entries) if which.metric in REGRETS else ():
        if len(rivals) > 1 and not np.isnan(means := [entries[cell].mean for cell in rivals]).any():
            best = rivals.pop(np.argmin(means))
            if not dominating(best, which.episode) and all(_beats(best, x, which, level) for x in rivals):
                entries[best] = entries[best]._replace(best=True)
    return entries


def _beats(cell: Cell, other: Cell, which: Column, level: float) -> bool:
    gain = side_by_side([cell, other], which.metric, which.episode).map((), lambda x: x[:, 1] - x[:, 0])
    return bool(mean_interval(gain, level=level).low > 0)


def _entry(cell: Cell, which: Column, level: float) -> Entry | None:
    """None if the cell has no such number."""
    metric = which.metric
    if not cell.count or (which.episode or 0) > cell.episodes or (metric in PLANS and cell._record.by_steps):
        return None
    if metric.startswith(INFO) and cell.info.get(metric.removeprefix(INFO)) != ():
        return None
    if metric in OPTIONAL:
        return _share(cell, getattr(counts(cell), metric))
    if which.epsilon is not None:
        return _settled(cell, which.epsilon, level)
    mean, half = mean_interval(cell._at(metric, which.episode), level=level)._last()
    return Entry(mean, mean - half, mean + half, "undefined" if math.isnan(mean) else plus_minus(mean, half))


def _settled(cell: Cell, epsilon: float, level: float) -> Entry:
    episodes = settling(cell.checkpoints, cell.values("policy_gap"), epsilon)
    found = median_interval(episodes, level, cell._record.looks)
    median, low, high = (power(int(x)) if x < math.inf else f"over {power(cell.episodes)}" for x in found)
    return Entry(*found, f"{median} [{low}, {high}], {np.isfinite(episodes).sum():,} of {cell.count:,} seeds")


def _share(cell: Cell, count: int | None) -> Entry | None:
    if count is None:
        return None
    text = notes.marked(f"{count:,}/{cell.count:,}", notes.STEPWISE, cell._record.by_steps)
    return Entry(count / cell.count, math.nan, math.nan, text)


def _as_csv(groups: list[list[Cell]], entries: Entries) -> str:
    write = csv.writer(text := io.StringIO(), lineterminator="\n").writerow
    write(["problem", "learner", "seeds", "metric", "episode", "mean", "low", "high", "best", "notes"])
    for cell in itertools.chain(*groups):
        said = [*_trouble(cell, entries), *notes.method([cell], math=False)]
        who = spreadsheet(cell.problem_label), spreadsheet(cell.label), cell.count
        for which, column in entries.items():
            if entry := column.get(cell):
                numbers = ["" if math.isnan(x) else x for x in entry[:3]]
                note = "; ".join(["at checkpoints only", *said] if notes.STEPWISE in entry.text else said)
                write([*who, which.metric, which.episode or cell.episodes, *numbers, entry.best, note])
    return text.getvalue()


def _as_text(groups: list[list[Cell]], entries: Entries, format: str, level: float) -> str:
    cells, (bold, raised, italic) = list(itertools.chain(*groups)), _STYLES[format]
    one_count = len({cell.count for cell in cells}) == 1
    sections, marks = [], dict[str, str]()  # a footnote's mark for each kind of trouble
    for group in groups:
        sections.append([[italic % written(_heading(group[0]), format)]] if len(groups) > 1 else [])
        for cell in group:
            name = written(notes.label_of(cell._record.learner), format)
            if trouble := ", ".join(_trouble(cell, entries)):
                name += marks.setdefault(trouble, raised % _mark(len(marks)))
            own = [column.get(cell) for column in entries.values()]
            texts = [(bold if x.best else "%s") % written(x.text, format) if x else "" for x in own]
            sections[-1].append([name, *texts] if one_count else [name, f"{cell.count:,}", *texts])

    said = [f"{_heading(cells[0])}."] if len(groups) == 1 else []
    said = [written(sentence, format) for sentence in [*said, *_key(cells, entries, level)]]
    said += [f"{mark} {written(f'Seeds: {x}. None is left out.', format)}" for x, mark in marks.items()]
    front = ["Learner"] if one_count else ["Learner", "Seeds"]
    titles = [_title(which, format) for which in entries]
    return typeset(front + titles, sections, " ".join(said), format, _spans(entries, len(front), format))


def _trouble(cell: Cell, columns: Iterable[Column]) -> list[str]:
    shown = {each.episode or cell.episodes for each in columns if each.metric in REGRETS}
    return notes.trouble([cell], at=shown.intersection(cell._record.checkpoints))


def _heading(cell: Cell) -> str:
    horizon = f"{power(cell.episodes)} episodes"
    return f"{notes.label_of(cell._record.problem)}, {horizon}" if cell.problem else horizon


def _mark(index: int) -> str:
    return string.ascii_lowercase[index % 26] * (index // 26 + 1)


def _key(cells: list[Cell], entries: Entries, level: float) -> list[str]:
    shown = [entry for column in entries.values() for entry in column.values()]
    seeds = notes.seed_count([cell.count for cell in cells])
    sentences = [f"Means of {seeds}, ± the {100 * level:g}% interval."]
    if any(entry.best for entry in shown):
        sentences.append("Bold: lower than every other learner, by paired differences.")
    if any(math.isnan(entry.mean) for entry in shown):
        sentences.append("Undefined: some seed did not get that far.")
    if any(notes.STEPWISE in entry.text for entry in shown):
        sentences.append(notes.STEPWISE_NOTE)
    if any(which.epsilon for which in entries):
        sentences.append(
            "Episodes: the first checkpoint from which V of the policy stays that close to V*. "
            "It is the median, with its interval and the seeds that got there. The others count as never."
        )
    return [*sentences, *notes.comparators(cells, [x.metric for x in entries]), *notes.method(cells)]


def _title(which: Column, format: str) -> str:
    if which.episode and format == "latex":  # `_spans` names the metric
        return f"$K$ = {written(power(which.episode), format)}"
    return written(f"{which.title}, K = {power(which.episode)}" if which.episode else which.title, format)


def _spans(columns: Iterable[Column], front: int, format: str) -> list[str]:
    """The lines of LaTeX that put each metric's name over its checkpoints, after `front` other columns."""
    above, rules, place = [""] * front, "", front
    for _, (first, *others) in itertools.groupby(columns, lambda which: which.metric):
        width, title = 1 + len(others), written(first.title, format)
        above.append(rf"\multicolumn{{{width}}}{{c}}{{{title}}}" if first.episode else "")
        rules += rf"\cmidrule(l){{{place + 1}-{place + width}}}" if first.episode else ""
        place += width
    return [" & ".join(above) + r" \\", rules] if rules else []
