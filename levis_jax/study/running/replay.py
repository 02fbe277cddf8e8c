"""Running one seed of a stored study again, to trace it."""

from typing import Any

import jax
import numpy as np

from levis_jax import simulation
from levis_jax._host.errors import warn
from levis_jax.simulation import Runs, Trace
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.results import Study
from levis_jax.study.errors import StudyError
from levis_jax.study.spec.building import Problem, blaming, build_learner
from levis_jax.study.spec.grids import points
from levis_jax.study.spec.references import is_reference
from levis_jax.study.spec.schema import SpecLike, read_spec
from levis_jax.study.storage.manifest import part_differences


def trace(cell: Cell, seed: int, *, spec: SpecLike = None, max_transitions: int = 10**7) -> Trace:
    """`lj.trace` for a seed of a cell. It warns if the run is not the stored one.

    Args:
        spec: the study's own, which is needed if it names files or code. A folder alone never runs code.
    """
    if not isinstance(cell, Cell):
        raise StudyError(
            f"Expected a cell of a study, such as load(folder).cells[0], not {type(cell).__name__}."
        )
    manifest = cell._store.manifest
    record, stored = manifest.cells[cell.index], manifest.spec
    if spec is None:
        own = [
            {key: x for key, x in part.items() if key != "label"}
            for part in stored["problem"] + stored["learner"]
        ]
        if any("file" in part for part in own) or any(map(is_reference, _texts(own))):
            raise StudyError(
                "The study uses files or code of yours. Give its spec too, with --spec or spec=."
            )
    overridden = stored["episodes"] if isinstance(stored["episodes"], int) else None
    parsed, folder = read_spec(stored if spec is None else spec, episodes=overridden)
    if len(found := points(parsed)) != len(manifest.cells):
        raise StudyError(f"The spec has {len(found)} cells, and the study has {len(manifest.cells)}.")
    point = found[cell.index]
    with jax.enable_x64(manifest.dtype == "float64"):
        with blaming(point.problem.place):
            problem = Problem(point.problem, folder)
        with blaming(point.learner.place):
            learner, part = build_learner(point.learner, problem, folder)
        changes = [*part_differences("problem", record.problem, problem.record)]
        changes += part_differences("learner", record.learner, part)
        if changes:
            raise StudyError(f"The spec no longer gives this cell: {'; '.join(changes)}.")
        options: dict[str, Any] = record.model_dump(
            include={"episodes", "checkpoints", "max_steps", "engine"}
        )
        traced = simulation.trace(
            problem.truths, learner, seed=seed, max_transitions=max_transitions, **options
        )
    _compare(cell, seed, traced.runs)
    return traced


def chosen_cell(study: Study, name: str | None) -> Cell:
    """By its number, or else by its label."""
    found = [cell for cell in study.cells if name == str(cell.index)]
    found = found or [cell for cell in study.cells if name in (None, cell.label, cell.learner)]
    if len(found) != 1:
        listed = (found or study.cells)[:20]
        lines = "".join(
            f"\n  {cell.index}: {study._store.manifest.cells[cell.index].title}" for cell in listed
        )
        raise StudyError(f"Choose one of the study's {len(study.cells):,} cells with --cell:{lines}")
    return found[0]


def worst_seed(cell: Cell) -> int:
    """One that did not finish, or else the one with the most gap regret."""
    if not cell.count:
        raise StudyError(f"{cell!r} has no finished seeds yet. Choose one with --seed.")
    final = np.concatenate([block[:, -1].copy() for block in cell.values("gap_regret").blocks()])
    return int(cell.seeds[final.argmax()])


def _texts(tables: Any) -> list[str]:
    return [x.strip() for x in jax.tree.leaves(tables) if isinstance(x, str)]


def _compare(cell: Cell, seed: int, again: Runs) -> None:
    if not any(seed in part for part in cell._parts):
        return
    steps, regret = (np.asarray(cell.values(name, seeds=[seed])) for name in ("steps", "gap_regret"))
    if steps[0] != again.steps[0] or not np.allclose(regret, again.gap_regret, rtol=1e-4, equal_nan=True):
        warn(
            f"The trace is not the stored run of seed {seed}: it has {again.steps[0]:,} steps, against "
            f"{steps[0]:,}. Other hardware or versions round differently, and so can part two runs."
        )
