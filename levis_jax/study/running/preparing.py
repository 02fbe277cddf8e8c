"""Turning a spec into simulations that are ready to run. Nothing here writes a file."""

import collections
import dataclasses
import functools
from pathlib import Path

import jax

from levis_jax._compilation import patches
from levis_jax._compilation.store import folder as programs_folder
from levis_jax._host.errors import StudyError, warn
from levis_jax._host.files import PathLike
from levis_jax.learners import StepLearner
from levis_jax.simulation import MAX_SEED, Simulation
from levis_jax.simulation.running.chunks import chunk_budget, even_size
from levis_jax.study.running.devices import default_dtype, environment
from levis_jax.study.running.replay import comes_out_again
from levis_jax.study.running.schedules import Job, Schedule, batch_size
from levis_jax.study.spec.building import Builder, blaming, noting_warnings
from levis_jax.study.spec.calls import plain
from levis_jax.study.spec.points import Point, SpecLike, points, read_spec
from levis_jax.study.spec.schema import Settings
from levis_jax.study.storage import ranges
from levis_jax.study.storage.identity import Catalogue, replaced_because
from levis_jax.study.storage.manifest import CellRecord, Goal, Manifest, hashed
from levis_jax.study.storage.store import Store, existing


def prepare(
    spec: SpecLike = None,
    *,
    out: PathLike | None = None,
    episodes: int | None = None,
    seeds: int | None = None,
    seed_range: range | None = None,
    dtype: str | None = None,
    devices: int | None = None,
    chunk_size: int | None = None,
    engine: str | None = None,
    keep_edited: bool = False,
) -> Schedule:
    """Check a spec and build all of its cells, without running any.

    Where only that can tell whether a stored cell is of today's code, some of its seeds are run again.

    Args:
        spec: a TOML file, a dict of the same shape, or None for the paper's Figure 1. In a dict, a
            learner, its class, a problem or a function can stand for a table, or for the `name` in one.
        out: the study's folder.
        episodes, seeds, dtype, engine: replace the spec's values. A stored cell keeps its engine.
        seed_range: run these seed numbers, in place of 0 to `seeds` - 1.
        devices: how many local devices to use. The default is all of them.
        chunk_size: the most seeds to run at once. The default fits the devices' memory.
        keep_edited: keep the stored cells of a learner whose code has changed, if some of their seeds still
            come out the same. By default they are retired, and run again.

    Raises:
        StudyError: the spec is wrong, or the study in `out` cannot be read.
    """
    parsed, folder = read_spec(spec, episodes=episodes, seeds=seeds, dtype=dtype, engine=engine)
    scheduler = Scheduler(parsed, Builder(folder), out, seed_range, devices, chunk_size, keep_edited)
    return scheduler.schedule([scheduler.job(point) for point in points(parsed)])


@dataclasses.dataclass
class Scheduler:
    """Makes a job of each point, from a spec or from objects, and of the jobs a schedule for `out`."""

    settings: Settings
    builder: Builder
    out: PathLike | None = None
    seed_range: range | None = None
    device_count: int | None = None
    chunk_size: int | None = None
    keep_edited: bool = False

    def __post_init__(self) -> None:
        self.store = None if self.out is None else existing(Path(self.out))
        self.catalogue = Catalogue(self.store.manifest if self.store else None)
        self.seeds, self.stages = _seeds(self.settings, self.seed_range)
        self.own = ranges.share(self.seeds, jax.process_index(), jax.process_count())
        if self.chunk_size is not None and self.chunk_size < 1:
            raise StudyError(f"chunk_size must be at least 1, not {self.chunk_size}.")
        found, count = jax.local_devices(), self.device_count
        if count is not None and not 1 <= count <= len(found):
            raise StudyError(f"devices must be from 1 to the {len(found)} that JAX has here, not {count}.")
        self.devices = found[:count]
        self.dtype = self.settings.dtype or default_dtype(self.devices)
        self.budget = chunk_budget(self.devices)

    @functools.cached_property
    def patched(self) -> bool:
        return patches.patched_since_import() or patches.as_installed(programs_folder()) is False

    def job(self, point: Point) -> Job:
        with jax.enable_x64(self.dtype == "float64"):
            record, simulation = self._cell(point)
            largest = self.chunk_size or simulation.chunk_size(self.budget)
            seeds = batch_size(self.own, self.stages, len(self.own))
            for slot in self.catalogue.uncertain(record, edited=self.keep_edited):
                assert self.store is not None
                # A replay would not keep to a time limit.
                record.replayed[slot] = not point.time_limit and comes_out_again(self.store, slot, simulation)
                if record.replayed[slot]:
                    break
        return Job(record, simulation, even_size(seeds, largest), self.chunk_size)

    def schedule(self, jobs: list[Job]) -> Schedule:
        records, stages = [job.record for job in jobs], self.stages
        ((title, count),) = collections.Counter(record.title for record in records).most_common(1)
        if count > 1:
            raise StudyError(
                f"Two cells would both be shown as: {title}. Give each problem and learner its own label, "
                "each grid distinct values, and a grid of max_steps a link."
            )
        said = [f"{record.title}: {text}" for record in records for text in record.warnings]
        most = stages.choosing + stages.most_seeds if stages else self.seeds.stop
        said += [
            f"{title}: the seeds repeat its {truths:,} truths, so an interval speaks of those alone."
            for title, truths in {record.problem.title: record.truths for record in records}.items()
            if 1 < truths < most
        ]
        for text in dict.fromkeys(said):
            warn(text)
        manifest = Manifest(
            id=hashed([self.dtype, [record.model_dump(exclude={"warnings"}) for record in records]]),
            spec=plain(self.settings.model_dump(exclude_none=True)),
            dtype=self.dtype,
            seeds=ranges.ends([self.seeds]),
            environments=[environment(self.devices)],
            cells=records,
        ).revised(shown=list(range(len(records))), undecided=stages is not None)
        schedule = Schedule(manifest, jobs, self.seeds, self.own, (), stages)
        return _against(schedule, self.store, self.catalogue) if self.store else schedule

    def _cell(self, point: Point) -> tuple[CellRecord, Simulation]:
        problem, settings, goal = self.builder.problem(point.problem), self.settings, self.settings.goal
        engine, recorded = settings.engine, settings.checkpoints
        if recorded is not None:
            recorded = sorted(each for each in {*recorded, point.episodes} if each <= point.episodes)
        with noting_warnings() as said:
            learner, part = self.builder.learner(point)
            if engine in (None, "auto"):
                leaps = learner.declare().leaps
                engine = self.catalogue.engine(problem.record, part, point.episodes, self.dtype, leaps=leaps)
            with blaming(f"{part.title} on {problem.record.title}"):
                simulation = Simulation(
                    problem.truths,
                    learner,
                    episodes=point.episodes,
                    checkpoints=recorded,
                    max_steps=point.max_steps,
                    devices=self.devices if self.device_count else None,
                    engine=engine or "auto",
                    visits=bool(settings.visits),
                    policy_gap=bool(settings.policy_gap),
                )
                if self.patched or part.source:
                    part = part.changed(**simulation.fingerprint()._asdict(), patched=self.patched)
        changing = problem.changing
        curves = {"static_regret": changing and changing.only_costs, "policy_gap": settings.policy_gap}
        record = CellRecord(
            problem=problem.record,
            learner=part,
            episodes=point.episodes,
            checkpoints=simulation.episodes.tolist(),
            max_steps=simulation.max_steps,
            max_steps_given=point.max_steps is not None,
            optimal_value=problem.optimal_value(point.episodes),
            b_star=problem.b_star(),
            warnings=problem.warnings + said,
            engine=simulation.engine,
            visits=bool(settings.visits),
            time_limit=point.time_limit,
            stepwise=isinstance(learner, StepLearner),
            truths=problem.count,
            curves=[name for name, kept in curves.items() if kept],
            changes=changing.changes(point.episodes).tolist() if changing else None,
            random_regret=problem.random_regret,
            misfit=max(each.misfit for each in problem.truths),
            info={name: list(shape) for name, shape in simulation.info_shapes.items()},
            dtype=self.dtype,
            seeds=ranges.ends([self.seeds]),
            goal=Goal(within=goal.within, metric=goal.metric) if goal else None,
            looks=len(goal.looks) if goal else 1,
        )
        return record.with_token(), simulation


def _seeds(spec: Settings, seed_range: range | None) -> tuple[range, Settings | None]:
    """The seeds that every cell runs, and what may follow."""
    if spec.choosing or spec.goal:
        if seed_range is not None or jax.process_count() > 1:
            raise StudyError(
                "With tune, worst or a goal for seeds, the results decide which seeds run, so one process "
                "must see them all. For a job array or several hosts, give grids and a number of seeds, and "
                "tune afterwards: levis-jax report DIR --tune N."
            )
        first = spec.choosing or (spec.goal.looks[0] if spec.goal else 0)
        return range(first), spec
    wanted = range(spec.seeds) if seed_range is None else seed_range
    if not isinstance(wanted, range) or wanted.step != 1 or not 0 <= wanted.start < wanted.stop <= MAX_SEED:
        raise StudyError(
            f"A seed range needs 0 <= start < stop <= {MAX_SEED:,}, in steps of 1, not {wanted}."
        )
    return wanted, None


def _against(schedule: Schedule, store: Store, catalogue: Catalogue) -> Schedule:
    """With what the folder has of each cell, and the cells that it would retire."""
    cells, jobs = schedule.manifest.cells, list(schedule.jobs)
    for index, slot in enumerate(slots := catalogue.slots(cells)):
        if slot is not None:
            finished = ranges.size(ranges.common(x, schedule.seeds) for x in store.listed("runs", slot))
            jobs[index] = dataclasses.replace(jobs[index], finished=finished)
    leaving = [store.manifest.cells[slot] for slot in sorted(set(store.manifest.shown) - {*slots})]
    retired = tuple(f"{cell.title} ({replaced_because(cell, cells)})" for cell in leaving)
    return dataclasses.replace(schedule, jobs=jobs, retired=retired)
