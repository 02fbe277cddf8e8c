"""Choosing cells on some seeds, to report them on the others: the best settings, and the worst problems."""

import collections
import copy
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar, cast

from levis_jax._host.errors import StudyError, warn
from levis_jax._host.scalars import check_count
from levis_jax.study.analysis.cells import Cell, Selection
from levis_jax.study.analysis.notes import metric_name
from levis_jax.study.analysis.results import Study, require_study
from levis_jax.study.analysis.statistics import column, mean_interval
from levis_jax.study.spelling import match, show
from levis_jax.study.storage.identity import summary
from levis_jax.study.storage.store import REGRETS

Shown = TypeVar("Shown")


def tune(study: Study, seeds: int | None = None, *, metric: str = "gap_regret") -> Study:
    """A view with each learner's best cell on each problem, and only the seeds that did not choose it.

    A learner's cells are those with its label. The best has the least mean at the last episode, and a cell
    with a seed that did not finish is the worst. Where a problem has `worst` values, each setting is judged
    at its own worst. The view works wherever a study does.

    Args:
        study: from `load` or `run`.
        seeds: the seed numbers under this one choose. The default is the spec's `tune` or `held_out`, or else
            half of all.
        metric: "gap_regret" or "regret".

    Raises:
        StudyError: some cell lacks the seeds that choose, or a chosen one has no others.
    """
    require_study(study)
    if seeds is None:
        seeds = study.cells[0]._choosing or max(min(cell.count for cell in study.cells) // 2, 1)
    view = _view(study, seeds, match(metric, REGRETS, "metric"), tuned=True)
    warn_of_ends(view.cells)
    return view


def viewed(source: Shown, seeds: int | None) -> Shown:
    """What a report shows: the cells that the spec chooses, once they can be known, unless `seeds` is 0."""
    if not isinstance(source, Study):
        if seeds:
            raise StudyError("Only a whole study can be tuned, and these are some of its cells.")
        return source
    tuned = bool(seeds or source.manifest["spec"].get("tune"))
    if seeds is None and not (source.manifest["undecided"] or source.cells[0]._selection):
        seeds = source.cells[0]._choosing
    return cast(Shown, _view(source, seeds, "gap_regret", tuned=tuned)) if seeds else source


def for_sweep(source: Shown, names: Collection[str | None]) -> Shown:
    """The view of a report, unless one of these parameters is among those that it chooses."""
    view = viewed(source, None)
    if isinstance(view, Study):
        chosen = {key for cell in view.cells if cell._selection for key in cell._selection.keys}
        if {str(name).rpartition(".")[2] for name in names} & chosen:
            return source
    return view


def _view(study: Study, seeds: int, metric: str, *, tuned: bool) -> Study:
    if study.cells[0]._selection:
        raise StudyError("This study is tuned already, and the seeds that chose its cells are out of view.")
    check_count("seeds", seeds, at_most=2**32)
    seeds, view = int(seeds), copy.copy(study)
    view.cells = tuple(cell._from(seeds) for cell in chosen_cells(study.cells, seeds, metric, tuned=tuned))
    if bare := [cell for cell in view.cells if not cell.requested and not study.manifest["undecided"]]:
        raise StudyError(
            f"{bare[0]._record.title} has no seeds besides the {seeds:,} that chose it. Tune on fewer, or "
            "run more."
        )
    return view


def chosen_cells(cells: Iterable[Cell], seeds: int, metric: str, *, tuned: bool) -> list[Cell]:
    """Each setting of a learner at its worst problem, and if `tuned` only the best of those, relabelled."""
    groups: dict[Any, dict[str, list[Cell]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    scores = {}
    for cell in cells:
        problem = cell._record.problem
        key = problem.chosen_title or problem.title, cell.episodes, cell.learner if tuned else cell.label
        groups[key][cell.label].append(cell)
        if (first := cell._within(range(seeds))).count < seeds:
            raise StudyError(
                f"Tuning needs the seeds 0:{seeds} of every cell, and {cell._record.title} has "
                f"{first.count:,} of them."
            )
        scores[cell] = tuning_score(first, metric)

    searched = any(cell._record.problem.worst for cell in scores)
    what = ["settings"] if tuned else []
    what += ["worst problems"] if searched else []
    how = (
        f"Each learner's {' and '.join(what)} were chosen by mean {metric_name(metric)} on the first "
        f"{seeds:,} seeds, and are reported on the others."
    )
    found = []
    for settings in groups.values():
        worst = [max(own, key=scores.__getitem__) for own in settings.values()]
        best = min(worst, key=scores.__getitem__)
        tried = [*_ranges("learner", worst), *_ranges("problem", settings[best.label])]
        found.append(_relabelled(best, how, tried, tuned=tuned))
    return found


def _ranges(role: str, cells: list[Cell]) -> Iterator[tuple[str, str, list[Any]]]:
    """The role, the key and the values of each parameter that the spec varies among these cells."""
    parts = [getattr(cell._record, role) for cell in cells]
    for key in dict.fromkeys(key for part in parts for key in part.given):
        values = [part.parameters.get(key) for part in parts]
        if any(value != values[0] for value in values):
            yield role, key, values


def _relabelled(cell: Cell, how: str, tried: list[tuple[str, str, list[Any]]], *, tuned: bool) -> Cell:
    """Under its problem's title without the worst values, which go into the learner's."""
    problem, learner, ends = cell._record.problem, cell._record.learner, []
    for role, key, values in tried:
        if all(type(each) in (int, float) for each in values):
            own = cell.parameters[f"{role}.{key}"]
            if own in (min(values), max(values)):
                ends.append(
                    f"{key} = {show(own)} is the {'least' if own == min(values) else 'largest'} tried"
                )
    title = (tuned and learner.chosen_title) or learner.title
    at = [f"{key} = {show(problem.parameters[key])}" for key in problem.worst if key not in problem.unshown]
    titles = {"learner": f"{title}, at {', '.join(at)}" if at else title}
    titles["problem"] = problem.chosen_title or problem.title
    parts = {role: getattr(cell._record, role).model_copy(update={"title": x}) for role, x in titles.items()}
    unshown = [(learner, key) for key in learner.unshown if tuned] + [(problem, x) for x in problem.unshown]
    left_out = tuple(f"{key} = {show(part.parameters[key])}" for part, key in unshown)

    view = copy.copy(cell)
    view._record, view.label, view.problem_label = cell._record.model_copy(update=parts), *titles.values()
    view._selection = Selection(how, tuple(key for _, key, _ in tried), tuple(ends), left_out)
    return view


def warn_of_ends(cells: Iterable[Cell]) -> None:
    if ends := [f"{x._record.title}: {end}" for x in cells if x._selection for end in x._selection.ends]:
        warn(f"A chosen value is at an end of its range, and the optimum may lie beyond it. {summary(ends)}.")


def tuning_score(cell: Cell, metric: str = "gap_regret", index: int = -1) -> float:
    """The mean at a checkpoint, which is infinite unless every seed got there."""
    mean = float(mean_interval(column(cell.values(metric), index)).value)
    return math.inf if math.isnan(mean) or cell.count < cell.requested else mean
