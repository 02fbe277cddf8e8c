"""Choosing each learner's best cell on some seeds, to report it on others."""

import copy
import math
from collections.abc import Iterable
from typing import TypeVar, cast

from levis_jax._host.scalars import check_count
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.comparisons import by_problem
from levis_jax.study.analysis.notes import metric_name
from levis_jax.study.analysis.results import Study, require_study
from levis_jax.study.analysis.statistics import column, mean_interval
from levis_jax.study.errors import StudyError
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import CURVES

Shown = TypeVar("Shown")


def tune(study: Study, seeds: int | None = None, *, metric: str = "gap_regret") -> Study:
    """A view with each learner's best cell on each problem, and only the seeds that did not choose it.

    A learner's cells are those with its label. The best has the least mean at the last episode, and a cell
    with a seed that did not finish is the worst. The view works wherever a study does.

    Args:
        study: from `load` or `run`.
        seeds: the seed numbers under this one choose. The default is the spec's `tune`, or else half of all.
        metric: "gap_regret" or "regret".

    Raises:
        StudyError: some cell lacks the seeds that choose, or a chosen one has no others.
    """
    require_study(study)
    if study.cells[0]._tuning:
        raise StudyError("This study is tuned already, and the seeds that chose its cells are out of view.")
    if seeds is None:
        seeds = study.manifest["spec"].get("tune") or max(min(cell.count for cell in study.cells) // 2, 1)
    check_count("seeds", seeds, at_most=2**32)
    seeds, metric, view = int(seeds), match(metric, CURVES, "metric"), copy.copy(study)
    view.cells = tuple(cell._from(seeds) for cell in best_cells(study.cells, seeds, metric))
    if bare := [cell for cell in view.cells if not cell.requested and not study.manifest["undecided"]]:
        raise StudyError(
            f"{bare[0]._record.title} has no seeds besides the {seeds:,} that chose it. Tune on fewer, or "
            "run more."
        )
    for cell in view.cells:
        cell._tuning = (
            f"Each learner's settings were chosen by mean {metric_name(metric)} on the first {seeds:,} "
            "seeds, and are reported on the others."
        )
    return view


def viewed(source: Shown, seeds: int | None) -> Shown:
    """What a report shows: a study that was run with `tune` is tuned once it can be, unless `seeds` is 0."""
    if not isinstance(source, Study):
        if seeds:
            raise StudyError("Only a whole study can be tuned, and these are some of its cells.")
        return source
    if seeds is None and not (source.manifest["undecided"] or source.cells[0]._tuning):
        seeds = source.manifest["spec"].get("tune")
    return cast(Shown, tune(source, seeds)) if seeds else source


def best_cells(cells: Iterable[Cell], seeds: int, metric: str) -> list[Cell]:
    def score(cell: Cell) -> float:
        chosen = cell._within(range(seeds))
        if chosen.count < seeds:
            raise StudyError(
                f"Tuning needs the seeds 0:{seeds} of every cell, and {cell._record.title} has "
                f"{chosen.count:,} of them."
            )
        return tuning_score(chosen, metric)

    return [
        min((cell for cell in group if cell.learner == label), key=score)
        for group in by_problem(cells)
        for label in dict.fromkeys(cell.learner for cell in group)
    ]


def tuning_score(cell: Cell, metric: str = "gap_regret", index: int = -1) -> float:
    """The mean at a checkpoint, which is infinite unless every seed got there."""
    mean = float(mean_interval(column(cell.values(metric), index)).value)
    return math.inf if math.isnan(mean) or cell.count < cell.requested else mean
