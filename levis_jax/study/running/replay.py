"""Running stored seeds again: to trace one, or to see whether a learner still gives them."""

import functools
import math
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from levis_jax import simulation
from levis_jax._host.errors import StudyError, warn
from levis_jax.learners import Learner
from levis_jax.problems import SSP
from levis_jax.simulation import Runs, Simulation, Trace
from levis_jax.simulation.runs import INFO, rows_of
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.spec.building import Builder, blaming
from levis_jax.study.spec.points import SpecLike, points, read_spec
from levis_jax.study.spec.references import is_reference
from levis_jax.study.storage.identity import comparable, learner_differences, problem_differences, summary
from levis_jax.study.storage.manifest import CellRecord
from levis_jax.study.storage.store import SECONDS, Store

GROUP = 4  # seeds that are run again at once
MORE_SECONDS = 2.0  # for further groups, after the first
SAMPLED = 256  # seeds at most, from all over the cell
# Regret is a difference of large numbers, and older files do not say when a failure came.
_PASSED_OVER = {"regret", "static_regret", "uncovered_step", "unoptimistic_step"}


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
    options = record.model_dump(include={"episodes", "checkpoints", "max_steps", "engine"})
    with jax.enable_x64(record.dtype == "float64"):
        truths, learner = _rebuilt(record, _own_spec(record) if spec is None else spec, options)
        traced = simulation.trace(truths, learner, seed=seed, max_transitions=max_transitions, **options)
    if any(seed in part for part in cell._parts):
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


def _own_spec(record: CellRecord, *, learner: bool = True) -> dict[str, Any]:
    """The spec of a cell that has only built-in parts."""
    problem, own = (
        {"name": part.name} | {key: part.parameters[key] for key in part.given}
        for part in (record.problem, record.learner)
    )
    problem |= {key: x for key, x in record.problem.parameters.items() if key == "episodes"}
    own = own if learner else {"name": "uniform_random"}
    texts = [x.strip() for x in jax.tree.leaves([problem, own]) if isinstance(x, str)]
    if problem["name"] == "file" or any(map(is_reference, texts)):
        raise StudyError("The study uses files or code of yours. Give its spec too, with --spec or spec=.")
    truths = {"truths": record.truths} if record.truths > 1 else {}
    return {"episodes": record.episodes, "seeds": 1, "problem": truths | problem, "learner": own}


def _rebuilt(record: CellRecord, spec: SpecLike, options: dict[str, Any]) -> tuple[Sequence[SSP], Learner]:
    """The truths and the learner of the first point that has the cell's content."""
    parsed, folder = read_spec(spec)
    builder, old, nearest = Builder(folder), record.learner, list[str]()
    for point in points(parsed):
        problem = builder.problem(point.problem)
        if not (changes := [*problem_differences(record.problem, problem.record)]):
            learner, part = builder.learner(point)
            if not (changes := [*learner_differences(old, part, code=False)]) and old.computes:
                with blaming(point.learner.place):
                    found = Simulation(problem.truths, learner, **options).fingerprint()
                part = part.changed(**found._asdict())
                changes = [*learner_differences(old, part, code=comparable(old, part))]
            if not changes:
                return problem.truths, learner
            nearest = changes if part.title == old.title else nearest
        nearest = nearest or changes
    raise StudyError(f"The spec no longer gives this cell: {summary(nearest)}.")


def _compare(cell: Cell, seed: int, again: Runs) -> None:
    steps, regret = (np.asarray(cell.values(name, seeds=[seed])) for name in ("steps", "gap_regret"))
    if steps[0] != again.steps[0] or not np.allclose(regret, again.gap_regret, rtol=1e-4, equal_nan=True):
        warn(
            f"The trace is not the stored run of seed {seed}: it has {again.steps[0]:,} steps, against "
            f"{steps[0]:,}. Its code has changed, or other hardware or versions round differently."
        )


def comes_out_again(store: Store, slot: int, simulation: Simulation) -> bool:
    """Whether a stored cell's seeds do. It is for a learner of which no trace can tell if it is today's."""
    tolerance = 1e-9 if store.manifest.cells[slot].dtype == "float64" else 1e-4
    if not (files := store.listed("runs", slot)):
        return _state_comes_out_again(store, slot, simulation, tolerance)
    read = functools.lru_cache(GROUP)(lambda file: Runs.from_arrays(store.read(slot, file)))
    ends, deadline = np.cumsum([0, *map(len, files)]), math.inf
    places = np.random.default_rng(0).choice(ends[-1], min(SAMPLED, ends[-1]), replace=False)
    for group in np.split(places, range(GROUP, len(places), GROUP)):
        found = zip(group, ends.searchsorted(group, "right") - 1, strict=True)
        rows = [rows_of(read(files[file]), [place - ends[file]]) for place, file in found]
        batch = simulation.start([row.seeds[0] for row in rows], GROUP)
        again = simulation.result(simulation.advance(batch, math.inf))
        if not all(_agree(row, rows_of(again, [i]), tolerance) for i, row in enumerate(rows)):
            return False
        if time.monotonic() > (deadline := min(deadline, time.monotonic() + MORE_SECONDS)):
            break
    return True


def _agree(stored: Runs, again: Runs, tolerance: float, reached: np.ndarray | None = None) -> bool:
    """In all that both have, or else in their curves, at the checkpoints that were `reached`."""
    old, new = stored.arrays(), again.arrays()
    pairs = {name: (old[name], new[name]) for name in old.keys() & new.keys() - _PASSED_OVER}
    if reached is not None:
        curves = [name for name in pairs if name == "gap_regret" or name.startswith(INFO)]
        pairs = {name: (old[name][reached], new[name][reached]) for name in curves}
    return all(
        x.shape == y.shape and np.allclose(x, y, tolerance, 0, equal_nan=True) for x, y in pairs.values()
    )


def _state_comes_out_again(store: Store, slot: int, simulation: Simulation, tolerance: float) -> bool:
    if not (saved := store.listed("state", slot)):
        return True
    snapshot = {name: x[:GROUP] for name, x in store.read_state(slot, saved[0]).items() if name != SECONDS}
    try:
        stored = simulation.result(simulation.restore(snapshot))
    except ValueError:  # it keeps other things in its memory
        return False
    reached, batch = ~np.isnan(stored.gap_regret), simulation.start(stored.seeds)
    while True:  # every seed ends by max_steps
        again = simulation.result(batch := simulation.advance(batch, 0.1))
        if simulation.finished(batch) or not np.isnan(again.gap_regret[reached]).any():
            return _agree(stored, again, tolerance, reached)
