"""The one type of result behind tables and figures: a cell, from a study's files or from `simulate`."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from levis_jax._host.errors import StudyError
from levis_jax.simulation import MAX_SEED, Runs
from levis_jax.simulation.request import STEPPED_EPISODES
from levis_jax.simulation.runs import rows_of
from levis_jax.study.analysis.statistics import Values, column
from levis_jax.study.spelling import match
from levis_jax.study.storage import ranges
from levis_jax.study.storage.manifest import CellRecord, Part
from levis_jax.study.storage.store import (
    COUNTS,
    CURVES,
    EXTRA_CURVES,
    FAILURES,
    INFO,
    OPTIONAL,
    SECONDS,
    Arrays,
    Store,
    shape_of,
)

PLANS = ("epochs", "plans")  # two names of one field
_NEEDS = {
    "static_regret": " It needs a problem of which only the costs change.",
    "policy_gap": " Pass policy_gap=True to simulate, or set policy_gap = true in the spec.",
}
Reader = Callable[[range, list[str] | None], Arrays]  # some fields of the seeds of one file, or all


class Selection(NamedTuple):
    """How a cell came to stand for several."""

    how: str  # a sentence
    keys: tuple[str, ...]  # the parameters that were chosen
    ends: tuple[str, ...]  # a clause for each of them that is at an end of its range
    unshown: tuple[str, ...]  # "key = value", for each that the label leaves out


class Cell:
    """One learner on one problem for one number of episodes, with the seeds that had finished at loading.

    Attributes:
        index: its place in `Study.cells`.
        learner, problem: the labels of the spec's tables.
        label, problem_label: the same, with the values that set this cell apart, as legends show them.
        episodes: K. `checkpoints` [N] are the recorded episodes, and the last one is K.
        parameters: "episodes", "max_steps", "problem.<name>" and "learner.<name>", defaults included.
            `cell["d"]` gives one by its short name.
        derived: the parameters that the spec left out and that were taken from the true problem.
        engine, dtype: those that ran it.
        optimal_value, b_star: V* of the start state, and B*.
        truths: how many problems its seeds meet. With several, V* is their mean, and B* their largest.
        misfit: as in `SSP`.
        info: the shape of each number that the learner reports.
        warnings: what was said about the problem and the learner when the cell was built.
    """

    def __init__(
        self, record: CellRecord, index: int, files: list[range], read: Reader, choosing: int = 0
    ) -> None:
        self._record, self._read, self._asked = record, read, record.requested
        self._parts = {file: file for file in files}  # for the seeds in view, those of their whole file
        self._choosing = choosing  # the spec's `tune` or `held_out`
        self._selection: Selection | None = None
        self.index, self.engine, self.dtype = index, record.engine, record.dtype
        self.learner, self.label = record.learner.label, record.learner.title
        self.problem, self.problem_label = record.problem.label, record.problem.title
        self.episodes, self.checkpoints = record.episodes, np.array(record.checkpoints)
        self.optimal_value, self.b_star = record.optimal_value, record.b_star
        self.truths, self.misfit = record.truths, record.misfit
        self.info = {name: tuple(shape) for name, shape in record.info.items()}
        self.derived = tuple(f"learner.{name}" for name in record.learner.derived)
        self.warnings = tuple(record.warnings)
        self.parameters: dict[str, Any] = {"episodes": record.episodes, "max_steps": record.max_steps}
        for role, part in (("problem", record.problem), ("learner", record.learner)):
            self.parameters |= {f"{role}.{name}": value for name, value in part.parameters.items()}

    def __repr__(self) -> str:
        return f"<Cell {self.index}: {self._record.title}, {self.count:,} seeds>"

    def __getitem__(self, name: str) -> Any:
        found = self._named(name)
        if name not in found:
            raise KeyError(f"{self!r} has no parameter {name!r}. It has: {', '.join(self.parameters)}.")
        return found[name]

    def _named(self, wanted: str) -> dict[str, Any]:
        """Labels and parameters by their full and their short names."""
        named = self.parameters | {"learner": self.learner, "problem": self.problem, "label": self.label}
        if wanted not in named and {f"problem.{wanted}", f"learner.{wanted}"} <= named.keys():
            raise StudyError(f"{wanted!r} is ambiguous. Write 'problem.{wanted}' or 'learner.{wanted}'.")
        return {name.rpartition(".")[2]: value for name, value in named.items()} | named

    def _within(self, seeds: range) -> "Cell":
        """The same cell, with only these seeds in view."""
        view = copy.copy(self)
        view._parts = {kept: x for part, x in self._parts.items() if (kept := ranges.common(part, seeds))}
        view._asked = [ranges.common(part, seeds) for part in self._asked]
        return view

    def _from(self, seed: int) -> "Cell":
        return self._within(range(seed, MAX_SEED))

    @property
    def requested(self) -> int:
        """How many seeds have been asked of it."""
        return ranges.size(self._asked)

    @property
    def count(self) -> int:
        """How many seeds have finished."""
        return ranges.size(self._parts)

    @property
    def seeds(self) -> np.ndarray:
        """Their numbers, in rising order."""
        return np.concatenate([np.arange(part.start, part.stop) for part in self._parts] or [np.arange(0)])

    @property
    def runs(self) -> Runs:
        """All finished seeds, in memory, as `simulate` returns them. Each access reads the files."""
        if not self._parts:
            raise StudyError(f"{self!r} has no finished seeds yet.")
        return Runs.concatenate(list(self.chunks()))

    def chunks(self) -> Iterator[Runs]:
        """The same seeds, one file at a time."""
        return self._chunks(None)

    def _chunks(self, fields: list[str] | None) -> Iterator[Runs]:
        """With None in place of the fields that are left out."""
        for part, file in self._parts.items():
            rows = slice(part.start - file.start, part.stop - file.start)
            yield rows_of(Runs.from_arrays(self._read(file, fields), stepwise=self._record.by_steps), rows)

    def values(self, field: str = "regret", *, seeds: ArrayLike | None = None) -> Values:
        """A field of `Runs`, for all seeds or for some in rising order, to be read only as it is needed.

        A number that the learner reports is "info.<name>". "plans" is "epochs", and "seconds" is each seed's
        part of the time that its chunk ran for, without compilation.
        """
        reported = [INFO + name for name in self.info]
        field = match(
            field,
            [*CURVES, *EXTRA_CURVES, *COUNTS, *OPTIONAL, *FAILURES, SECONDS, "plans", *reported],
            "field",
        )
        field = "epochs" if field in PLANS else field
        chosen = None if seeds is None else np.unique(seeds)
        if chosen is not None:
            ends = np.searchsorted(chosen, [(part.start, part.stop) for part in self._parts] or [(0, 0)])
            if np.diff(ends).sum() < len(chosen):
                raise StudyError(f"{self!r} has only the seeds {ranges.describe(self._parts)}.")

        def blocks() -> Iterator[np.ndarray]:
            for index, (part, file) in enumerate(self._parts.items()):
                rows: Any = slice(part.start - file.start, part.stop - file.start)
                if chosen is not None:
                    rows = chosen[slice(*ends[index])] - file.start
                    if not rows.size:
                        continue
                if field in FAILURES:
                    arrays = vars(Runs.from_arrays(self._read(file, [field, FAILURES[field]])))
                else:
                    arrays = self._read(file, [field])
                if arrays.get(field) is None:
                    raise StudyError(f"{self.label} does not record {field!r}.{_NEEDS.get(field, '')}")
                yield arrays[field][rows]

        count = self.count if chosen is None else len(chosen)
        return Values(shape_of(self._record, field, count), blocks, self._record.looks)

    def _at(self, field: str, episode: int | None = None, seeds: ArrayLike | None = None) -> Values:
        """[seeds]: a curve at a checkpoint, by default the last, or else a number of the whole run."""
        values = self.values(field, seeds=seeds)
        index = self._record.checkpoints.index(episode) if episode else -1
        return column(values, index) if len(values.shape) > 1 else values


Source = Cell | Runs


def stored_cell(store: Store, index: int, slot: int) -> Cell:
    read, spec = functools.partial(store.held, slot), store.manifest.spec
    choosing = spec.get("tune") or spec.get("held_out") or 0
    return Cell(store.manifest.cells[slot], index, store.listed("runs", slot), read, choosing)


def as_cell(source: Source, label: str = "", index: int = 0) -> Cell:
    """A cell as it is, or a result of `simulate` as a cell with this label and no parameters."""
    if isinstance(source, Cell):
        return source
    if not isinstance(source, Runs):
        raise StudyError(f"Expected a cell or a result of simulate, and got {type(source).__name__}.")
    seeds, order = np.unique(source.seeds, return_index=True)
    if len(seeds) < len(source.seeds):
        raise StudyError("Some runs hold a seed twice, which would count as two.")
    runs = source if np.array_equal(seeds, source.seeds) else rows_of(source, order)
    stretches = np.split(seeds, 1 + np.flatnonzero(np.diff(seeds) > 1))
    problem, learner = (Part(name="", label=x, title=x, parameters={}, given=[]) for x in ("", label))
    unknown: Any = {"max_steps": 0, "max_steps_given": False, "optimal_value": np.nan, "b_star": np.nan}
    record = CellRecord(
        problem=problem,
        learner=learner,
        episodes=runs.episodes[-1],
        checkpoints=runs.episodes.tolist(),
        engine="leaps" if runs.episodes[-1] > STEPPED_EPISODES else "steps",  # which sets the usual metric
        info={name: list(x.shape[2:]) for name, x in runs.info.items()},
        seeds=[(each[0], each[-1] + 1) for each in stretches if each.size],
        stepwise=runs.stepwise,
        curves=[name for name in EXTRA_CURVES if getattr(runs, name) is not None],
        changes=None if runs.changes is None else runs.changes.tolist(),
        warnings=[],
        **unknown,
    )

    def read(part: range, _: list[str] | None) -> Arrays:
        rows = slice(*np.searchsorted(seeds, [part.start, part.stop]))
        return rows_of(runs, rows).arrays() | {SECONDS: np.full(len(part), np.nan)}

    return Cell(record, index, record.requested, read)
