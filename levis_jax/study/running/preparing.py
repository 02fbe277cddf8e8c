"""Turning a spec into simulations that are ready to run. Nothing here writes a file."""

import collections
import dataclasses
import json
import warnings
from pathlib import Path

import jax
import numpy as np

from levis_jax._host.files import PathLike
from levis_jax.learners import StepLearner
from levis_jax.problems import LevisWarning
from levis_jax.simulation import MAX_SEED, Simulation
from levis_jax.simulation.running.chunks import even_size
from levis_jax.simulation.running.memory import chunk_budget
from levis_jax.study.errors import StudyError
from levis_jax.study.running import devices as hardware
from levis_jax.study.running.confirming import replayed
from levis_jax.study.running.schedules import Job, Schedule, Stages
from levis_jax.study.spec.building import Problem, blaming, build_learner
from levis_jax.study.spec.grids import Point, points
from levis_jax.study.spec.references import start_afresh
from levis_jax.study.spec.schema import Spec, SpecLike, read_spec
from levis_jax.study.spec.signatures import plain
from levis_jax.study.storage import ranges
from levis_jax.study.storage.identity import Catalogue, replaced_because
from levis_jax.study.storage.manifest import CellRecord, Goal, Manifest, identify
from levis_jax.study.storage.store import Store, existing


def prepare(
    spec: SpecLike = None,
    *,
    episodes: int | None = None,
    seeds: int | None = None,
    seed_range: range | None = None,
    dtype: str | None = None,
    devices: int | None = None,
    chunk_size: int | None = None,
    engine: str | None = None,
    out: PathLike | None = None,
) -> Schedule:
    """Check a spec and build all of its cells, without running any. The arguments are those of `run`.

    Where only that can tell whether a stored cell is of today's code, a few of its seeds are run again.

    Raises:
        StudyError: the spec is wrong, or the study in `out` cannot be read.
    """
    parsed, folder = read_spec(spec, episodes=episodes, seeds=seeds, dtype=dtype, engine=engine)
    start_afresh()
    store = None if out is None else existing(Path(out))
    wanted, stages = _seeds(parsed, seed_range)
    if chunk_size is not None and chunk_size < 1:
        raise StudyError(f"chunk_size must be at least 1, not {chunk_size}.")
    expanded, used = points(parsed), hardware.local_devices(devices)
    precision = parsed.dtype or hardware.default_dtype(used)
    own = ranges.share(wanted, jax.process_index(), jax.process_count())
    budget, problems, catalogue = chunk_budget(used), {}, Catalogue(store.manifest if store else None)
    common: dict[str, object] = {"dtype": precision, "seeds": ranges.ends([wanted])}
    if goal := parsed.goal:
        common |= {"goal": Goal(within=goal.within, metric=goal.metric), "looks": len(goal.looks)}
    jobs: list[Job] = []
    with jax.enable_x64(precision == "float64"):
        for point in expanded:
            key = json.dumps([point.problem.place, point.problem.values])
            if key not in problems:
                with blaming(point.problem.place), warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", UserWarning)
                    problems[key] = Problem(point.problem, folder), caught
            chosen = used if devices else None
            record, simulation = _cell(point, *problems[key], parsed, folder, chosen, catalogue)
            largest = chunk_size or simulation.chunk_size(budget)
            size = even_size(stages.batch(len(own)) if stages else max(len(own), 1), largest)
            record = record.model_copy(update=common).with_token()
            if store:
                record = record.model_copy(
                    update={"replayed": replayed(store, catalogue, record, simulation)}
                )
            jobs.append(Job(record, simulation, size, chunk_size))
    records = [job.record for job in jobs]
    _require_distinct(records)
    for text in dict.fromkeys(f"{record.title}: {text}" for record in records for text in record.warnings):
        warnings.warn(text, LevisWarning, stacklevel=2)
    for title, truths in {record.problem.title: record.truths for record in records}.items():
        if 1 < truths < (stages.tune + stages.most if stages else wanted.stop):
            text = f"{title}: the seeds repeat its {truths:,} truths, so an interval speaks of those alone."
            warnings.warn(text, LevisWarning, stacklevel=2)
    manifest = Manifest(
        id=identify(precision, records),
        spec=plain(parsed.model_dump(exclude_none=True)),
        dtype=precision,
        seeds=[(wanted.start, wanted.stop)],
        environments=[hardware.environment(used)],
        cells=records,
    ).changed(shown=list(range(len(records))), undecided=stages is not None)
    schedule = Schedule(manifest, jobs, wanted, own, (), stages)
    return _against(schedule, store, catalogue) if store else schedule


def _seeds(spec: Spec, seed_range: range | None) -> tuple[range, Stages | None]:
    """The seeds that every cell runs, and what may follow."""
    if spec.tune or spec.goal:
        if seed_range is not None or jax.process_count() > 1:
            raise StudyError(
                "With tune, or a goal for seeds, the results decide which seeds run, so one process must see "
                "them all. For a job array or several hosts, give a number of seeds, and tune afterwards: "
                "levis-jax report DIR --tune N."
            )
        first = spec.tune or (spec.goal.looks[0] if spec.goal else 0)
        return range(first), Stages(spec.tune or 0, spec.most_seeds, spec.goal)
    wanted = range(spec.seeds) if seed_range is None else seed_range
    if not isinstance(wanted, range) or wanted.step != 1 or not 0 <= wanted.start < wanted.stop <= MAX_SEED:
        raise StudyError(
            f"A seed range needs 0 <= start < stop <= {MAX_SEED:,}, in steps of 1, not {wanted}."
        )
    return wanted, None


def _against(schedule: Schedule, store: Store, catalogue: Catalogue) -> Schedule:
    """With what the folder has of each cell, and the cells that it would retire."""
    cells, seeds = schedule.manifest.cells, schedule.seeds
    slots = catalogue.slots(cells)

    def finished(slot: int | None) -> int | None:
        files = [] if slot is None else store.listed("runs", slot)
        return None if slot is None else ranges.size(ranges.common(part, seeds) for part in files)

    jobs = [
        dataclasses.replace(job, finished=finished(slot))
        for job, slot in zip(schedule.jobs, slots, strict=True)
    ]
    leaving = [store.manifest.cells[slot] for slot in sorted(set(store.manifest.shown) - {*slots})]
    retired = tuple(f"{cell.title} ({replaced_because(cell, cells)})" for cell in leaving)
    return dataclasses.replace(schedule, jobs=jobs, retired=retired)


def _cell(
    point: Point,
    problem: Problem,
    earlier: list[warnings.WarningMessage],
    spec: Spec,
    folder: Path,
    devices: list[jax.Device] | None,
    stored: Catalogue,
) -> tuple[CellRecord, Simulation]:
    recorded = None if spec.checkpoints is None else sorted({*spec.checkpoints, point.episodes})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        with blaming(point.problem.place):
            best = problem.solutions()
        with blaming(point.learner.place):
            learner, part, own_code = build_learner(point.learner, problem, folder)
        engine = spec.engine
        if engine in (None, "auto"):
            engine = stored.engine(
                problem.record,
                part,
                point.episodes,
                jax.dtypes.canonicalize_dtype(float).name,
                leaps=learner.declare().leaps,
            )
        with blaming(f"{part.title} on {problem.record.title}"):
            simulation = Simulation(
                problem.truths,
                learner,
                episodes=point.episodes,
                checkpoints=recorded and [each for each in recorded if each <= point.episodes],
                max_steps=point.max_steps,
                devices=devices,
                engine=engine or "auto",
                visits=bool(spec.visits),
            )
            if own_code:
                part = part.model_copy(update=simulation.fingerprint()._asdict())
    record = CellRecord(
        problem=problem.record,
        learner=part,
        episodes=point.episodes,
        checkpoints=simulation.episodes.tolist(),
        max_steps=simulation.max_steps,
        max_steps_given=point.max_steps is not None,
        optimal_value=float(np.mean([each.start_value for each in best])),
        b_star=problem.b_star(),
        warnings=[str(each.message) for each in earlier + caught if issubclass(each.category, UserWarning)],
        engine=simulation.engine,
        visits=bool(spec.visits),
        stepwise=isinstance(learner, StepLearner),
        truths=len(problem.truths),
        misfit=max(each.misfit for each in problem.truths),
        info={name: list(shape) for name, shape in simulation.info_shapes.items()},
    )
    return record, simulation


def _require_distinct(records: list[CellRecord]) -> None:
    ((title, count),) = collections.Counter(record.title for record in records).most_common(1)
    if count > 1:
        raise StudyError(
            f"Two cells would both be shown as: {title}. Give each problem and learner its own label, "
            "each grid distinct values, and a grid of max_steps a link."
        )
