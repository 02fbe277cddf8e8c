"""A study's results, read from its files alone: as cells, or as pandas, xarray and CSV."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from levis_jax._host.errors import StudyError, warn
from levis_jax._host.files import PathLike, atomic
from levis_jax.simulation import Runs
from levis_jax.status import Status
from levis_jax.study.analysis.cells import Cell, as_cell, stored_cell
from levis_jax.study.analysis.markup import spreadsheet
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import COUNTS, CURVES, FAILURES, INFO, OPTIONAL, Arrays, Store

if TYPE_CHECKING:
    import pandas
    import xarray

_SEEDS_AT_ONCE = 1024
_WIDEST = 64  # the most columns for one array that a learner reports
_BY_SEED = (*COUNTS, *OPTIONAL, *FAILURES)  # the fields that have no checkpoints
_NULLABLE = dict.fromkeys(OPTIONAL, "boolean") | dict.fromkeys(FAILURES, "Int64")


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
        import pandas

        return pandas.concat(list(self._frames(self._labels())), ignore_index=True)

    def to_xarray(self) -> "xarray.Dataset":
        """Arrays over (cell, seed, episode). What a cell does not have is NaN."""
        import xarray

        seeds = np.unique(np.concatenate([cell.seeds for cell in self.cells]))
        episodes = np.unique(np.concatenate([cell.checkpoints for cell in self.cells]))
        axes, shape = ("cell", "seed", "episode"), (len(self.cells), len(seeds), len(episodes))
        arrays = {x: np.full(shape[:2] if x in _BY_SEED else shape, np.nan) for x in self._columns()}
        for place, cell in enumerate(self.cells):
            for runs in cell.chunks():
                rows, columns = np.searchsorted(seeds, runs.seeds), np.searchsorted(episodes, runs.episodes)
                for name, values in _fields(runs, arrays).items():
                    arrays[name][place][rows if name in _BY_SEED else np.ix_(rows, columns)] = values
        labels = {name: ("cell", column.to_numpy()) for name, column in self._labels().items()}
        return xarray.Dataset(
            {name: (axes[: array.ndim], array) for name, array in arrays.items()},
            coords=labels | {"seed": seeds, "episode": episodes},
            attrs={"dtype": self.manifest["dtype"], "spec": json.dumps(self.manifest["spec"])},
        )

    def to_csv(self, path: PathLike) -> None:
        """Write the table of `to_pandas`, one chunk at a time, so that any size fits in memory."""
        if (path := Path(path)).suffix.lower() != ".csv":
            raise StudyError(f"The name of the table must end in .csv, and {path} does not.")
        with atomic(path) as file:
            for index, frame in enumerate(self._frames(self._labels().map(spreadsheet))):
                frame.to_csv(file, header=index == 0, index=False, encoding="utf-8", lineterminator="\r\n")

    def _labels(self) -> "pandas.DataFrame":
        """One row for each cell: its labels and parameters. A list becomes its JSON text."""
        import pandas

        return pandas.DataFrame(
            {"cell": cell.index, "problem": cell.problem, "learner": cell.learner, "label": cell.label}
            | {key: json.dumps(x) if isinstance(x, list | dict) else x for key, x in cell.parameters.items()}
            | {"value_bound_from_b_star": "learner.value_bound" in cell.derived}
            for cell in self.cells
        )

    def _columns(self) -> list[str]:
        """The fields that any cell has, with each entry of what the learners report."""
        reported = dict.fromkeys(item for cell in self.cells for item in cell.info.items())
        if wide := [name for name, shape in reported if math.prod(shape) > _WIDEST]:
            warn(f"The table leaves out the info {wide}, of over {_WIDEST} entries. Use `cell.runs.info`.")
        curves = dict.fromkeys(name for cell in self.cells for name in cell._record.curves)
        return [*CURVES, *_BY_SEED, *curves, *(title for item in reported for title in _entries(*item))]

    def _frames(self, labels: "pandas.DataFrame") -> Iterator["pandas.DataFrame"]:
        """The tidy table, some seeds at a time."""
        import pandas

        if not any(cell.count for cell in self.cells):
            raise StudyError(f"{self.folder} has no finished seeds yet.")
        if not self.complete:
            warn("The study is partial, and the table holds only its finished seeds.")
        text, names = labels.select_dtypes(exclude=["number", "bool"]).columns, self._columns()
        labels = labels.astype(dict.fromkeys(text, "category"))
        for place, cell in enumerate(self.cells):
            for runs in cell.chunks():
                for first in range(0, len(runs.seeds), _SEEDS_AT_ONCE):
                    last = min(first + _SEEDS_AT_ONCE, len(runs.seeds))
                    row, column = (each.ravel() for each in np.mgrid[first:last, : len(runs.episodes)])
                    data: dict[str, Any] = {"seed": runs.seeds[row], "episode": runs.episodes[column]}
                    data |= dict.fromkeys(names, np.full(len(row), np.nan))
                    for name, values in _fields(runs, names).items():
                        data[name] = values[row] if name in _BY_SEED else values[row, column]
                    data |= {name: pandas.array(data[name], dtype) for name, dtype in _NULLABLE.items()}
                    data["status"] = pandas.Categorical.from_codes(data["status"], [x.name for x in Status])
                    yield labels.iloc[np.full(len(row), place)].reset_index(drop=True).assign(**data)


def _entries(name: str, shape: tuple[int, ...]) -> dict[str, tuple[Any, ...]]:
    """By its column, the index of each entry of a reported number or array."""
    indices = np.ndindex(shape) if math.prod(shape) <= _WIDEST else ()
    return {INFO + name + (str(list(index)) if index else ""): (..., *index) for index in indices}


def _fields(runs: Runs, columns: Iterable[str]) -> Arrays:
    """Those of the columns that these runs have, each [seeds] or [seeds, N]."""
    found = {name: values for name in columns if (values := getattr(runs, name, None)) is not None}
    for name, values in runs.info.items():
        found |= {title: values[index] for title, index in _entries(name, values.shape[2:]).items()}
    return found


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
