"""A study's results, read from its files alone, and the view of them that tuning gives."""

import copy
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from levis_jax._host.errors import StudyError, warn
from levis_jax._host.files import PathLike
from levis_jax._host.scalars import check_count
from levis_jax.simulation import Runs
from levis_jax.study.analysis.cells import Cell, as_cell, stored_cell
from levis_jax.study.analysis.comparisons import by_problem
from levis_jax.study.analysis.notes import metric_name
from levis_jax.study.analysis.statistics import column, mean_interval
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import CURVES, Store

if TYPE_CHECKING:
    import pandas
    import xarray

Shown = TypeVar("Shown")


class Study:
    """The cells of a study, finished or not.

    Attributes:
        folder: where its files are.
        cells: by problem, then by episodes, then by learner.
        retired: the cells that are on disk but in no report, since the spec or their code has changed.
        manifest: the contents of manifest.json.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.folder: Path = store.folder
        self.manifest: dict[str, Any] = store.manifest.model_dump(mode="json")
        shown, retired = store.manifest.shown, store.manifest.retired
        every = tuple(stored_cell(store, index, slot) for index, slot in enumerate(shown + retired))
        self.cells, self.retired = every[: len(shown)], every[len(shown) :]

    def __repr__(self) -> str:
        return (
            f"<Study in {self.folder}: {len(self.cells)} cells, {'complete' if self.complete else 'partial'}>"
        )

    @property
    def requested(self) -> int:
        """How many seeds each cell has when the study is complete. If cells differ, the most."""
        return max(cell.requested for cell in self.cells)

    @property
    def complete(self) -> bool:
        """Whether every cell has all of its seeds."""
        return not self.manifest["undecided"] and all(cell.count >= cell.requested for cell in self.cells)

    def select(self, where: dict[str, Any] | None = None, /, **equal: Any) -> list[Cell]:
        """The cells with these labels and parameters, as in `select(learner="LEVIS", d=5)`.

        Names with a dot go in the dict. A selection that matches nothing is an error.
        """
        cells = list(self.cells)
        for name, value in ((where or {}) | equal).items():
            named = [cell._named(name) for cell in cells]
            name = match(name, dict.fromkeys(key for each in named for key in each), "parameter")
            cells = [cell for cell, each in zip(cells, named, strict=True) if each.get(name, ...) == value]
            if not cells:
                seen = ", ".join(dict.fromkeys(repr(each[name]) for each in named if name in each))
                raise StudyError(f"No cell has {name} = {value!r}. The values are: {seen}.")
        return cells

    def cell(self, where: dict[str, Any] | None = None, /, **equal: Any) -> Cell:
        """The one cell that `select` finds."""
        first, *others = self.select(where, **equal)
        if others:
            raise StudyError(f"{len(others) + 1} cells match, such as {first!r} and {others[0]!r}.")
        return first

    def to_pandas(self) -> "pandas.DataFrame":
        """A tidy table, with one row for each cell, seed and checkpoint."""
        from levis_jax.study.analysis.exports import to_pandas

        self._warn_if_partial()
        return to_pandas(self.cells, self.folder)

    def to_xarray(self) -> "xarray.Dataset":
        """Arrays over (cell, seed, episode). What a cell does not have is NaN."""
        from levis_jax.study.analysis.exports import to_xarray

        return to_xarray(self.cells, self.manifest)

    def to_csv(self, path: PathLike) -> None:
        """Write the table of `to_pandas`, one chunk at a time, so that any size fits in memory."""
        from levis_jax.study.analysis.exports import to_csv

        to_csv(self.cells, self.folder, Path(path))
        self._warn_if_partial()

    def _warn_if_partial(self) -> None:
        if not self.complete:
            warn("The study is partial, and the table holds only its finished seeds.")


def load(folder: PathLike) -> Study:
    """The study in `folder`. It may be partial, or still running.

    Raises:
        StudyError: the folder has no study, or one that is damaged or of a newer format.
    """
    return Study(Store(folder))


def require_study(study: Any) -> None:
    if not isinstance(study, Study):
        raise StudyError(
            f"Expected a study, and got {type(study).__name__}. Open a folder with load(folder)."
        )


def cells_of(source: Study | Cell | Iterable[Cell] | Mapping[str, Runs]) -> list[Cell]:
    """Those of a study, those that were given, or one for each label."""
    given: Any = source.cells if isinstance(source, Study) else source
    if isinstance(given, Mapping) and all(isinstance(label, str) for label in given):
        given = [as_cell(runs, label, index) for index, (label, runs) in enumerate(given.items())]
    cells = list(given) if isinstance(given, Iterable) else [given]
    if not cells or not all(isinstance(cell, Cell) for cell in cells):
        raise StudyError(
            f"Expected a study or some of its cells, and got {type(source).__name__}. Open a folder with "
            'load(folder), or label results of simulate, as in {"Mine": runs}.'
        )
    return cells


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
