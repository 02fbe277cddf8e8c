"""Running a schedule in chunks of seeds, and resuming it."""

import contextlib
import functools
import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from levis_jax._host.errors import Interrupted, StudyError, warn
from levis_jax._host.files import PathLike
from levis_jax.limits import TooLargeError
from levis_jax.simulation.host.batches import PlainBatch
from levis_jax.simulation.running.chunks import in_chunks, ran_out
from levis_jax.study.analysis.cells import stored_cell
from levis_jax.study.analysis.choices import chosen_cells, warn_of_ends
from levis_jax.study.analysis.comparisons import relative_error
from levis_jax.study.analysis.results import Study
from levis_jax.study.running.preparing import prepare
from levis_jax.study.running.progress import Progress, reporter
from levis_jax.study.running.schedules import Job, Schedule, batch_size
from levis_jax.study.spec.points import SpecLike
from levis_jax.study.spec.schema import Settings
from levis_jax.study.storage import ranges
from levis_jax.study.storage.growth import writing
from levis_jax.study.storage.manifest import CellRecord
from levis_jax.study.storage.store import SECONDS, Store

_SLICE_SECONDS = 1.0
_CELLS_AHEAD = 2  # that compile while one runs


def run(
    spec: SpecLike = None,
    *,
    out: PathLike,
    save_every: float = 60.0,
    progress: bool | Progress = False,
    **options: Any,
) -> Study:
    """Run the cells and seeds that the folder `out` does not have yet, and return the study.

    A stored cell that the spec no longer gives is kept on disk, and left out of the study: see `prune`.

    Args:
        spec, out: the spec and the study's folder, as in `prepare`.
        save_every: seconds between saves of an unfinished chunk. SIGINT and SIGTERM also save it.
        progress: True draws a bar. A function gets the cell's title and the fraction that is done.
        **options: those of `prepare`, such as `episodes`, `seeds`, `seed_range` and `devices`.

    Under `jax.distributed`, each process runs its share of the seeds and returns when that is done.

    Raises:
        StudyError: a wrong spec, a damaged file, a full disk, or another writer.
        Interrupted: after SIGINT or SIGTERM, once the work is saved.
    """
    schedule = prepare(spec, out=out, **options)
    if progress is True:
        print(schedule._announcement(), file=sys.stderr)
    return execute(schedule, Path(out), progress, save_every)


def execute(schedule: Schedule, folder: Path, progress: bool | Progress, save_every: float = 60.0) -> Study:
    if not save_every >= 0:
        raise StudyError(f"save_every must be 0 or more seconds, not {save_every}.")
    schedule._require_room(folder)
    processes = jax.process_count()
    team = "alone" if processes == 1 else f"{schedule.seeds.start}-{schedule.seeds.stop}-by-{processes}"
    with writing(folder, schedule.manifest, team=team, member=jax.process_index()) as store:
        x64 = jax.enable_x64(schedule.manifest.dtype == "float64")
        with x64, _signals() as received, reporter(progress) as report:
            runner = _Runner(store, schedule, received, report, save_every)
            runner.run(range(len(schedule.jobs)), schedule.seeds, schedule.own_seeds)
            if schedule._stages:
                runner.follow(schedule._stages)
    return Study(store)


def _pending(store: Store, cell: int, seeds: range, own: range) -> tuple[list[range], list[range]]:
    """The saved chunks that this process resumes, and the seeds that it starts. Checks the files too."""
    # States are listed first: a teammate writes a chunk's runs before it drops the chunk's state.
    saved, finished = store.listed("state", cell), store.listed("runs", cell)
    for part in finished:
        if ranges.common(part, own):
            store.read(cell, part)
    resumed, taken = [], list(finished)
    for part in saved:
        if any(ranges.common(part, other) for other in taken):
            store.drop_state(cell, part)
            continue
        taken.append(part)
        if (asked := ranges.common(part, seeds)) and asked.start in own:
            store.read_state(cell, part)
            resumed.append(part)
    return resumed, ranges.without(own, taken)


class _Runner:
    def __init__(
        self, store: Store, schedule: Schedule, received: list[int], report: Progress, save_every: float
    ) -> None:
        self.store, self.schedule, self.received = store, schedule, received
        self.report, self.save_every = report, save_every
        self.total = self.left = 0  # work in all and still to do, over the seeds and cells of one `run`
        self.saved: dict[int, range] = {}  # the states on disk of the running cell, by their first seed

    def run(self, cells: Sequence[int], seeds: range, own: range) -> None:
        """This process's share `own` of the seeds, for these places in the schedule."""
        chosen = [(self.store.manifest.shown[index], self.schedule.jobs[index]) for index in cells]
        work = [(cell, job, *_pending(self.store, cell, seeds, own)) for cell, job in chosen]
        self.total = max(len(own), 1) * sum(job.work_per_seed for _, job in chosen)
        self.left = sum(job.work_per_seed * ranges.size(saved + new) for _, job, saved, new in work)
        work = [(cell, job, saved, new) for cell, job, saved, new in work if saved or new]
        stages = self.schedule._stages
        upcoming = [(job, batch_size(own, stages, ranges.size(saved + new))) for _, job, saved, new in work]
        if any(job.record.time_limit for job, _ in upcoming):  # no compiler may take a core from such a cell
            self._compile_ahead(upcoming)
            self._compile_ahead(upcoming, wait=True)
        for index, (cell, job, saved, new) in enumerate(work):
            if not saved:  # how far a saved chunk has come is known once it is restored
                self._report(job, 0)
            self._compile_ahead(upcoming[index : index + 1 + _CELLS_AHEAD])
            fit = job.estimated_chunk_size if job.chunk_limit else job.simulation.fitted_chunk_size
            size, run = fit(upcoming[index][1]), functools.partial(self._chunk, cell, job)
            self.saved = {part.start: part for part in saved}
            for part in saved:
                in_chunks([part], max(size, len(part)), run)
            in_chunks(new, size, run)
            job.simulation._release()
            self._report(job, 0)
            self._stop_if_signalled()

    def follow(self, stages: Settings) -> None:
        """Go on from the seeds that every cell has. The files decide each step, so resuming changes none."""
        store, goal, most, slots = self.store, stages.goal, stages.most_seeds, self.store.manifest.shown
        going = list(Study(store).cells)
        if stages.choosing:
            going = chosen_cells(going, stages.choosing, "gap_regret", tuned=bool(stages.tune))
            warn_of_ends(going)
        for count in goal.looks if goal else [most]:
            seeds = range(stages.choosing, stages.choosing + count)
            # A goal is judged on all that a cell has, so a look that would leave some out is passed over.
            due = [x for x in going if count == most or x._record.requested[-1].stop <= seeds.stop]
            if not due:
                continue
            store.revise({slots[x.index] for x in due}, functools.partial(CellRecord.asking, seeds=[seeds]))
            self.run([cell.index for cell in due], seeds, seeds)
            if goal is None:
                break
            for cell in due:
                grown = stored_cell(store, cell.index, slots[cell.index])
                error, title = relative_error(grown._from(stages.choosing), goal.metric), cell._record.title
                if not error > goal.within:  # met, or NaN for an unfinished seed, which no more can mend
                    going.remove(cell)
                elif count == most:
                    warn(f"{title}: at the cap of {count:,} seeds, the mean is only within {error:.1%}.")
        store.update(store.manifest.revised(undecided=False))

    def _compile_ahead(self, upcoming: list[tuple[Job, int]], *, wait: bool = False) -> None:
        """Trace these cells' programs, each for so many seeds, and let them compile in the background."""
        for job, seeds in upcoming:
            if self.received:
                return
            # A cell's own turn raises its error, once the cells before it are stored.
            with contextlib.suppress(Exception):
                job.simulation.compile(job.estimated_chunk_size(seeds), wait=wait)

    def _chunk(self, cell: int, job: Job, seeds: range, capacity: int) -> Callable[[], None]:
        """Run the seeds, and return the work of storing them."""
        self._stop_if_signalled()
        simulation, work = job.simulation, job.work_per_seed * len(seeds)
        simulation.compile(capacity, wait=False)
        state, seconds = self._begin(cell, job, seeds, capacity)
        simulation.compile(capacity)
        saved_at, stored = time.monotonic(), list[range]()

        def save() -> None:
            if isinstance(state, PlainBatch):
                self._store_finished(cell, job, state, stored)
            else:
                self._save(cell, seeds, simulation.snapshot(state) | {SECONDS: seconds})

        try:
            while not simulation.finished(state):  # every seed ends by max_steps
                if (left := (job.record.time_limit or math.inf) - np.nansum(seconds)) <= 0:
                    break
                self._report(job, work * simulation.progress(state))
                if self.received:
                    save()
                    raise Interrupted(self.received[0])
                began = time.monotonic()
                state = simulation.advance(state, seconds=min(_SLICE_SECONDS, self.save_every, left))
                seconds = seconds + (time.monotonic() - began) / len(seeds)
                if time.monotonic() - saved_at >= self.save_every and not simulation.finished(state):
                    save()
                    saved_at = time.monotonic()
        finally:
            if isinstance(state, PlainBatch):
                state.close()
                save()
        self.left -= work
        if isinstance(state, PlainBatch):
            return lambda: None
        return lambda: self.store.finish(cell, seeds, simulation.result(state), seconds)

    def _store_finished(self, cell: int, job: Job, batch: PlainBatch, stored: list[range]) -> None:
        """Plain Python has no state to save, so each seed is stored once it has finished."""
        done = ranges.union(range(seed, seed + 1) for seed in batch.done.copy())
        for part in (part for whole in done for part in ranges.without(whole, stored)):
            each = np.full(len(part), batch.seconds / len(batch.done))
            self.store.finish(cell, part, batch.runs(part), each)
            stored.append(part)

    def _begin(self, cell: int, job: Job, seeds: range, capacity: int) -> tuple[Any, np.ndarray]:
        """The batch, and the seconds[seeds] that it has had."""
        if saved := self.saved.get(seeds.start):
            snapshot = self.store.read_state(cell, saved)
            if rest := saved[len(seeds) :]:
                # In this order, a kill at any moment leaves states that cover every seed.
                self._save(cell, rest, {name: rows[len(seeds) :] for name, rows in snapshot.items()})
                snapshot = {name: rows[: len(seeds)] for name, rows in snapshot.items()}
                self._save(cell, seeds, snapshot)
                self.store.drop_state(cell, saved)
            seconds = snapshot.pop(SECONDS, np.full(len(seeds), np.nan))
            try:
                return job.simulation.restore(snapshot, capacity=capacity), seconds
            except ValueError as error:
                if isinstance(error, TooLargeError) or ran_out(error):
                    raise
                path = self.store.path("state", cell, seeds)
                warn(f"{path} does not fit this version ({error}). Its seeds restart.")
        batch = job.simulation.start(np.arange(seeds.start, seeds.stop), capacity=capacity)
        return batch, np.zeros(len(seeds))

    def _save(self, cell: int, seeds: range, snapshot: dict[str, np.ndarray]) -> None:
        self.store.write_state(cell, seeds, snapshot)
        self.saved[seeds.start] = seeds

    def _report(self, job: Job, done: float) -> None:
        """`done` is the work on the running chunk."""
        self.report(job.record.title, max(0, 1 - (self.left - done) / self.total))

    def _stop_if_signalled(self) -> None:
        if self.received:
            raise Interrupted(self.received[0])


@contextlib.contextmanager
def _signals() -> Iterator[list[int]]:
    """Note SIGINT and SIGTERM, so that the state can be saved first. A second Ctrl-C stops at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    watched = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before: dict[int, Callable[..., Any] | int | None] = {each: signal.signal(each, note) for each in watched}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
