"""Running one seed of a stored study again, to trace it."""

from typing import Any

import jax
import numpy as np

from levis_jax import simulation
from levis_jax._host.errors import StudyError, warn
from levis_jax.learners import Learner
from levis_jax.problems import SSP
from levis_jax.simulation import Runs, Simulation, Trace
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.results import Study
from levis_jax.study.analysis.statistics import column
from levis_jax.study.spec.building import Builder, Problem, blaming
from levis_jax.study.spec.points import Point, SpecLike, points, read_spec
from levis_jax.study.spec.references import is_reference, start_afresh
from levis_jax.study.storage.identity import comparable, learner_differences, problem_differences, summary
from levis_jax.study.storage.manifest import CellRecord


def trace(cell: Cell, seed: int, *, spec: SpecLike = None, max_transitions: int = 10**7) -> Trace:
    """`lj.trace` for a seed of a cell. It warns if the run is not the stored one.

    Args:
        cell: of a stored study.
        seed: a seed number.
        spec: the study's own, which is needed if it names files or code. A folder alone never runs code.
        max_transitions: as in `lj.trace`.

    Raises:
        StudyError: the spec is needed and missing, or no longer gives this cell.
    """
    if not isinstance(cell, Cell):
        raise StudyError(
            f"Expected a cell of a study, such as load(folder).cells[0], not {type(cell).__name__}."
        )
    record = cell._record
    start_afresh()
    parsed, folder = read_spec(_own_spec(record) if spec is None else spec)
    with jax.enable_x64(record.dtype == "float64"):
        problem, learner = _rebuilt(record, points(parsed), Builder(folder))
        traced = simulation.trace(
            problem.truths, learner, seed=seed, max_transitions=max_transitions, **_options(record)
        )
    _compare(cell, seed, traced.runs)
    return traced


def problem_of(cell: Cell, spec: SpecLike = None) -> SSP:
    """A cell's one problem, built again. `spec` is as in `trace`."""
    record = cell._record
    if record.changes is not None:
        raise StudyError(f"The problem of {record.title} changes, and this needs one that does not.")
    if record.truths > 1:
        raise StudyError(f"The seeds of {record.title} meet {record.truths:,} problems, and this needs one.")
    parsed, folder = read_spec(_own_spec(record, learner=False) if spec is None else spec)
    for problem in map(Builder(folder).problem, (point.problem for point in points(parsed))):
        if not any(problem_differences(record.problem, problem.record)):
            return problem.truths[0]
    raise StudyError(f"The spec no longer gives the problem of {record.title}.")


def _options(record: CellRecord) -> dict[str, Any]:
    return record.model_dump(include={"episodes", "checkpoints", "max_steps", "engine"})


def _own_spec(record: CellRecord, *, learner: bool = True) -> dict[str, Any]:
    """The spec of a cell that has only built-in parts."""
    problem, own = (
        {"name": part.name} | {key: part.parameters[key] for key in part.given}
        for part in (record.problem, record.learner)
    )
    problem |= {key: x for key, x in record.problem.parameters.items() if key == "episodes"}
    own = own if learner else {"name": "uniform_random"}
    if problem["name"] == "file" or any(map(is_reference, _texts([problem, own]))):
        raise StudyError("The study uses files or code of yours. Give its spec too, with --spec or spec=.")
    truths = {"truths": record.truths} if record.truths > 1 else {}
    return {"episodes": record.episodes, "seeds": 1, "problem": truths | problem, "learner": own}


def _rebuilt(record: CellRecord, found: list[Point], builder: Builder) -> tuple[Problem, Learner]:
    """The problem and the learner of the first point that has the cell's content."""
    nearest: list[str] = []
    for point in found:
        problem = builder.problem(point.problem)
        if not (changes := [*problem_differences(record.problem, problem.record)]):
            learner, part = builder.learner(point)
            with blaming(point.learner.place):
                changes = [*learner_differences(record.learner, part, code=False)]
                if not changes and record.learner.computes:
                    run = Simulation(problem.truths, learner, **_options(record))
                    part = part.model_copy(update=run.fingerprint()._asdict())
                    changes = [
                        *learner_differences(record.learner, part, code=comparable(record.learner, part))
                    ]
            if not changes:
                return problem, learner
            nearest = changes if part.title == record.learner.title else nearest
        nearest = nearest or changes
    raise StudyError(f"The spec no longer gives this cell: {summary(nearest)}.")


def chosen_cell(study: Study, name: str | None) -> Cell:
    """By its number, or else by its label."""
    found = [cell for cell in study.cells if name == str(cell.index)]
    found = found or [cell for cell in study.cells if name in (None, cell.label, cell.learner)]
    if len(found) != 1:
        listed = (found or study.cells)[:20]
        lines = "".join(f"\n  {cell.index}: {cell._record.title}" for cell in listed)
        raise StudyError(f"Choose one of the study's {len(study.cells):,} cells with --cell:{lines}")
    return found[0]


def worst_seed(cell: Cell) -> int:
    """One that did not finish, or else the one with the most gap regret."""
    if not cell.count:
        raise StudyError(f"{cell!r} has no finished seeds yet. Choose one with --seed.")
    return int(cell.seeds[np.argmax(np.asarray(column(cell.values("gap_regret"))))])


def _texts(tables: Any) -> list[str]:
    return [x.strip() for x in jax.tree.leaves(tables) if isinstance(x, str)]


def _compare(cell: Cell, seed: int, again: Runs) -> None:
    if not any(seed in part for part in cell._parts):
        return
    steps, regret = (np.asarray(cell.values(name, seeds=[seed])) for name in ("steps", "gap_regret"))
    if steps[0] != again.steps[0] or not np.allclose(regret, again.gap_regret, rtol=1e-4, equal_nan=True):
        warn(
            f"The trace is not the stored run of seed {seed}: it has {again.steps[0]:,} steps, against "
            f"{steps[0]:,}. Its code has changed, or other hardware or versions round differently."
        )
