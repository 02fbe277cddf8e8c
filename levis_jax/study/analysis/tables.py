"""A table of means for a paper, in LaTeX, Markdown or CSV."""

import csv
import io
import math
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from levis_jax._host.errors import StudyError
from levis_jax._host.scalars import check_number
from levis_jax.simulation import Runs
from levis_jax.study.analysis import notes
from levis_jax.study.analysis.cells import PLANS, Cell
from levis_jax.study.analysis.choices import viewed
from levis_jax.study.analysis.comparisons import by_problem, counts, dominating, usual_metric
from levis_jax.study.analysis.markup import Label, markdown_table, plus_minus, power, spreadsheet, written
from levis_jax.study.analysis.results import Study, cells_of
from levis_jax.study.analysis.statistics import (
    Values,
    as_values,
    column,
    mean_interval,
    median_interval,
    settling,
)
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


class Row(NamedTuple):
    cell: Cell
    entries: list[Entry | None]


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
    groups = []
    for group in by_problem(cells):
        entries = zip(*(_entries(group, each, level) for each in columns), strict=True)
        groups.append([Row(cell, list(own)) for cell, own in zip(group, entries, strict=True)])
    if format == "csv":
        return _as_csv([row for group in groups for row in group], columns)
    return _typeset(groups, columns, format, level)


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


def _entries(cells: list[Cell], which: Column, level: float) -> list[Entry | None]:
    if which.metric in OPTIONAL:
        return [_share(cell, getattr(counts(cell), which.metric)) for cell in cells]
    if which.epsilon is not None:
        return [_settled(cell, which.epsilon, level) if cell.count else None for cell in cells]
    values = [_values(cell, which) for cell in cells]
    entries = [None if each is None else _mean(each, level) for each in values]
    rivals = [index for index, each in enumerate(entries) if each]
    means = [each.mean for each in entries if each]
    if which.metric not in REGRETS or len(rivals) < 2 or np.isnan(means).any():
        return entries
    best = rivals[int(np.argmin(means))]
    at = cells[best].checkpoints.tolist().index(which.episode or cells[best].episodes)

    def beaten(other: int) -> bool:
        _, own, theirs = np.intersect1d(cells[best].seeds, cells[other].seeds, return_indices=True)
        gain = np.asarray(values[other])[theirs] - np.asarray(values[best])[own]
        looks = max(cells[index]._record.looks for index in (best, other))
        return bool(mean_interval(as_values(gain, looks), level=level).low > 0)

    wins = not dominating(cells[best], at) and all(beaten(other) for other in rivals if other != best)
    return [each and each._replace(best=wins and index == best) for index, each in enumerate(entries)]


def _values(cell: Cell, which: Column) -> Values | None:
    """[seeds], or None if the cell has no such number."""
    episode, metric = which.episode or cell.episodes, which.metric
    if not cell.count or episode > cell.episodes or (metric in PLANS and cell._record.by_steps):
        return None
    if metric in _TOTALS:
        return cell.values(metric)
    if metric.startswith(INFO) and cell.info.get(metric.removeprefix(INFO)) != ():
        return None
    return column(cell.values(metric), cell.checkpoints.tolist().index(episode))


def _mean(values: Values, level: float) -> Entry:
    mean, half = mean_interval(values, level=level)._last()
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


def _as_csv(rows: list[Row], columns: list[Column]) -> str:
    lines: list[list[Any]] = []
    for cell, entries in rows:
        said = [*_trouble(cell, columns), *map(str, notes.method([cell], math=False))]
        who = spreadsheet(cell.problem_label), spreadsheet(cell.label), cell.count
        for which, entry in zip(columns, entries, strict=True):
            if entry:
                numbers = ["" if math.isnan(x) else x for x in entry[:3]]
                note = "; ".join(["at checkpoints only", *said] if notes.STEPWISE in entry.text else said)
                lines.append([*who, which.metric, which.episode or cell.episodes, *numbers, entry.best, note])
    header = "problem", "learner", "seeds", "metric", "episode", "mean", "low", "high", "best", "notes"
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *lines])
    return text.getvalue()


def _typeset(groups: list[list[Row]], columns: list[Column], format: str, level: float) -> str:
    cells = [row.cell for group in groups for row in group]
    bold, raised, italic = _STYLES[format]
    troubles = {cell: ", ".join(_trouble(cell, columns)) for cell in cells}
    marks = {text: _mark(index) for index, text in enumerate(dict.fromkeys(filter(None, troubles.values())))}
    one_count = len({cell.count for cell in cells}) == 1

    sections = []
    for group in groups:
        lines = [[italic % written(_heading(group[0].cell), format)]] if len(groups) > 1 else []
        for cell, entries in group:
            name = written(notes.label_of(cell._record.learner), format)
            line = [name + raised % marks[troubles[cell]] if troubles[cell] else name]
            if not one_count:
                line.append(f"{cell.count:,}")
            line += [(bold if x.best else "%s") % written(x.text, format) if x else "" for x in entries]
            lines.append(line)
        sections.append(lines)

    said = [written(sentence, format) for sentence in _key(groups, cells, columns, level)]
    said += [
        f"{raised % mark} {written(f'Seeds: {x}. None is left out.', format)}" for x, mark in marks.items()
    ]
    front, key = ["Learner"] if one_count else ["Learner", "Seeds"], " ".join(said)
    if format == "latex":
        return latex_table(_latex_heading(front, columns), sections, len(front) + len(columns), key)
    titles = [
        written(each.title + (f", K = {power(each.episode)}" if each.episode else ""), format)
        for each in columns
    ]
    body = markdown_table([front + titles, *(line for lines in sections for line in lines)], text_columns=1)
    return f"{body}\n\n{key}\n"


def _trouble(cell: Cell, columns: list[Column]) -> list[str]:
    shown = {each.episode or cell.episodes for each in columns if each.metric in REGRETS}
    return notes.trouble([cell], at=np.flatnonzero(np.isin(cell.checkpoints, list(shown))))


def _heading(cell: Cell) -> Label:
    horizon = f"{power(cell.episodes)} episodes"
    return notes.label_of(cell._record.problem) + f", {horizon}" if cell.problem else Label(horizon)


def _mark(index: int) -> str:
    return string.ascii_lowercase[index % 26] * (index // 26 + 1)


def _key(
    groups: list[list[Row]], cells: list[Cell], columns: list[Column], level: float
) -> list[Label | str]:
    entries = [entry for group in groups for row in group for entry in row.entries if entry]
    sentences: list[Label | str] = [_heading(cells[0]) + "."] if len(groups) == 1 else []
    seeds = notes.seed_count([cell.count for cell in cells])
    sentences.append(f"Means of {seeds}, ± the {100 * level:g}% interval.")
    if any(entry.best for entry in entries):
        sentences.append("Bold: lower than every other learner, by paired differences.")
    if any(math.isnan(entry.mean) for entry in entries):
        sentences.append("Undefined: some seed did not get that far.")
    if any(notes.STEPWISE in entry.text for entry in entries):
        sentences.append(notes.STEPWISE_NOTE)
    if columns[-1].epsilon is not None:
        sentences.append(
            "Episodes: the first checkpoint from which V of the policy stays that close to V*. "
            "It is the median, with its interval and the seeds that got there. The others count as never."
        )
    return [*sentences, *notes.comparators(cells, [x.metric for x in columns]), *notes.method(cells)]


def _latex_heading(front: list[str], columns: list[Column]) -> list[str]:
    lines, spans = [], dict[str, list[int]]()
    for place, each in enumerate(columns, len(front) + 1):
        spans.setdefault(each.metric, []).append(place)
    titles = [written(each.title, "latex") for each in columns]
    if any(each.episode for each in columns):
        above, rules = [""] * len(front), ""
        for places in spans.values():
            if columns[(index := places[0] - len(front) - 1)].episode:
                above.append(rf"\multicolumn{{{len(places)}}}{{c}}{{{titles[index]}}}")
                rules += rf"\cmidrule(l){{{places[0]}-{places[-1]}}}"
            else:
                above.append("")
        lines += [" & ".join(above) + r" \\", rules]
        titles = [
            f"$K$ = {written(power(x.episode), 'latex')}" if x.episode else title
            for x, title in zip(columns, titles, strict=True)
        ]
    return [*lines, " & ".join(front + titles) + r" \\"]


def latex_table(heading: list[str], sections: list[list[list[str]]], width: int, key: str) -> str:
    """A booktabs table with its notes below. A row of one entry spans all columns."""
    lines = [rf"\begin{{tabular}}{{@{{}}l{'r' * (width - 1)}@{{}}}}", r"\toprule", *heading]
    for section in sections:
        lines.append(r"\midrule")
        for row in section:
            whole = rf"\multicolumn{{{width}}}{{@{{}}l}}{{{row[0]}}}"
            lines.append((" & ".join(row) if len(row) > 1 else whole) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}", r"\par\smallskip", rf"{{\footnotesize {key}\par}}"]
    return "\n".join(lines) + "\n"
