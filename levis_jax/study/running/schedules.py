"""Turning a spec into simulations that are ready to run. Nothing here writes a file."""

import collections
import dataclasses
import json
import math
import warnings
from pathlib import Path

import jax
import numpy as np

from levis_jax._host.files import PathLike
from levis_jax.problems import LevisWarning
from levis_jax.simulation import MAX_SEED, Simulation
from levis_jax.simulation.chunks import even_size
from levis_jax.simulation.memory import chunk_budget
from levis_jax.simulation.request import STEPPED_EPISODES
from levis_jax.study.errors import StudyError
from levis_jax.study.running import devices as hardware
from levis_jax.study.spec.building import Problem, blaming, build_learner
from levis_jax.study.spec.grids import Point, points
from levis_jax.study.spec.schema import Spec, SpecLike, read_spec
from levis_jax.study.spec.signatures import plain
from levis_jax.study.storage import ranges
from levis_jax.study.storage.manifest import CellRecord, Manifest, format_of, identify
from levis_jax.study.storage.store import stored_cells


@dataclasses.dataclass(frozen=True)
class Job:
    """What this process needs to run one cell."""

    record: CellRecord
    simulation: Simulation
    chunk_size: int
    chunk_size_given: bool = False  # otherwise it is an estimate, which the compiled program can correct

    @property
    def memory_bytes(self) -> int:
        return self.simulation.memory_bytes(self.chunk_size)

    def fitted_chunk_size(self, seeds: int) -> int:
        """The size to run with, when this process has `seeds` in all."""
        return self.chunk_size if self.chunk_size_given else self.simulation.fitted_chunk_size(max(seeds, 1))

    @property
    def work_per_seed(self) -> int:
        """In stepped episodes, roughly, to weigh cells in the progress."""
        return min(self.record.episodes, STEPPED_EPISODES) if self.record.leaps else self.record.episodes

    @property
    def disk_bytes_per_seed(self) -> int:
        """Two float64 curves and the reported ones, at most ten numbers, and a policy that is learnt."""
        setup, curves = self.simulation._setup, 2 + sum(map(math.prod, self.record.info.values()))
        decision, model = setup.shapes.decision, setup.inputs.model
        policy = 4 * model.states if decision.policy.ndim == 1 else 8 * model.cost.size
        return 8 * curves * len(self.record.checkpoints) + 80 + policy * (decision.trigger is not None)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A checked spec. `print(schedule)` lists its cells and the memory and disk that they need."""

    manifest: Manifest
    jobs: list[Job]
    seeds: range
    own_seeds: range  # this process's share

    @property
    def memory_bytes(self) -> int:
        """What the largest chunk needs, on all devices of this process together."""
        return max(job.memory_bytes for job in self.jobs)

    @property
    def disk_bytes(self) -> int:
        return len(self.seeds) * sum(job.disk_bytes_per_seed for job in self.jobs)

    def __str__(self) -> str:
        lines = [self.manifest.environments[0].describe(self.manifest.dtype)]
        for index, job in enumerate(self.jobs):
            bound = job.record.learner.derived and job.record.learner.parameters["value_bound"]
            lines.append(f"Cell {index}: {job.record.title}")
            lines.append(
                f"    {job.record.engine}, in chunks of {job.chunk_size:,} seeds, "
                + megabytes(job.memory_bytes)
                + (f", value_bound = {bound:g} from the true B*" if bound else "")
            )
        lines += [
            f"Cells: {len(self.jobs):,}, each with seeds {ranges.describe([self.seeds])}.",
            f"Memory: about {megabytes(self.memory_bytes)} for the seeds that run at once, on top of JAX "
            "and the problem.",
            f"Disk: about {megabytes(self.disk_bytes)}.",
        ]
        return "\n".join(lines)


def megabytes(count: int) -> str:
    return f"{max(count / 1e6, 0.1):,.1f} MB"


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
    """Check a spec and build all of its cells, without running any. The arguments are those of `run`."""
    parsed, folder = read_spec(spec, episodes=episodes, seeds=seeds, dtype=dtype, engine=engine)
    stored = [] if out is None else stored_cells(Path(out))
    begun = {(index, cell.episodes): cell.engine for index, cell in enumerate(stored)}
    wanted = range(parsed.seeds) if seed_range is None else seed_range
    if not isinstance(wanted, range) or wanted.step != 1 or not 0 <= wanted.start < wanted.stop <= MAX_SEED:
        raise StudyError(
            f"A seed range needs 0 <= start < stop <= {MAX_SEED:,}, in steps of 1, not {wanted}."
        )
    if chunk_size is not None and chunk_size < 1:
        raise StudyError(f"chunk_size must be at least 1, not {chunk_size}.")
    expanded, used = points(parsed), hardware.local_devices(devices)
    precision = parsed.dtype or hardware.default_dtype(used)
    own = ranges.share(wanted, jax.process_index(), jax.process_count())
    budget, problems = chunk_budget(used), {}
    jobs: list[Job] = []
    with jax.enable_x64(precision == "float64"):
        for point in expanded:
            key = json.dumps([point.problem.place, point.problem.values])
            if key not in problems:
                with blaming(point.problem.place), warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always", UserWarning)
                    problems[key] = Problem(point.problem, folder), caught
            engine = begun.get((len(jobs), point.episodes), "auto")
            chosen = used if devices else None
            record, simulation = _cell(point, *problems[key], parsed, folder, chosen, engine)
            largest = chunk_size or simulation.chunk_size(budget)
            jobs.append(Job(record, simulation, even_size(max(len(own), 1), largest), chunk_size is not None))
    records = [job.record for job in jobs]
    _require_distinct(records)
    for text in dict.fromkeys(f"{record.title}: {text}" for record in records for text in record.warnings):
        warnings.warn(text, LevisWarning, stacklevel=2)
    for title, truths in {record.problem.title: record.truths for record in records}.items():
        if 1 < truths < wanted.stop:
            text = f"{title}: the seeds repeat its {truths:,} truths, so an interval speaks of those alone."
            warnings.warn(text, LevisWarning, stacklevel=2)
    manifest = Manifest(
        format=format_of(records),
        id=identify(precision, records),
        spec=plain(parsed.model_dump(exclude_none=True)),
        dtype=precision,
        seeds=[(wanted.start, wanted.stop)],
        environments=[hardware.environment(used)],
        cells=records,
    )
    return Schedule(manifest, jobs, wanted, own)


def _cell(
    point: Point,
    problem: Problem,
    earlier: list[warnings.WarningMessage],
    spec: Spec,
    folder: Path,
    devices: list[jax.Device] | None,
    begun: str,
) -> tuple[CellRecord, Simulation]:
    """`begun` is the engine of the stored cell, or "auto" for a new one."""
    recorded = None if spec.checkpoints is None else sorted({*spec.checkpoints, point.episodes})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        with blaming(point.problem.place):
            best = problem.solutions()
        with blaming(point.learner.place):
            learner, part = build_learner(point.learner, problem, folder)
        with blaming(f"{part.title} on {problem.record.title}"):
            simulation = Simulation(
                problem.truths,
                learner,
                episodes=point.episodes,
                checkpoints=recorded and [each for each in recorded if each <= point.episodes],
                max_steps=point.max_steps,
                devices=devices,
                engine=begun if spec.engine in (None, "auto") else spec.engine,
            )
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
        truths=len(problem.truths),
        misfit=max(each.misfit for each in problem.truths),
        info={name: list(x.shape) for name, x in simulation._setup.shapes.audit.info.items()},
    )
    return record, simulation


def _require_distinct(records: list[CellRecord]) -> None:
    ((title, count),) = collections.Counter(record.title for record in records).most_common(1)
    if count > 1:
        raise StudyError(
            f"Two cells would both be shown as: {title}. Give each problem and learner its own label, "
            "each grid distinct values, and a grid of max_steps a link."
        )
