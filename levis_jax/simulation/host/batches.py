"""Many seeds of a learner in plain Python.

This process runs them one after another, where `print` and `breakpoint()` work. Once enough work is left to
pay for starting them, helpers take seeds from the same queue. A seed counts as done only when the start of
the first one has been repeated after it, which shows that seeds share no state.
"""

import collections
import contextlib
import functools
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from levis_jax._compilation.code import Code
from levis_jax._host.errors import warn
from levis_jax.learners import StepLearner
from levis_jax.simulation.host import walks
from levis_jax.simulation.host.account import Account, Task, joined
from levis_jax.simulation.host.helpers import Helpers, taken
from levis_jax.simulation.host.moves import REPEATED_SHARE, Witness, plain_seed
from levis_jax.simulation.host.programs import Programs
from levis_jax.simulation.host.seeds import Seed
from levis_jax.simulation.programs.identity import Fingerprint
from levis_jax.simulation.runs import COMMON, Runs, rows_of

WORTH_SECONDS = 4.0  # of work left, for each helper. Starting one takes about two.
TURN_SECONDS = 0.2  # of one seed between two looks at the helpers, and of the seeds that one takes at once
UNCONFIRMED_SECONDS = 2.0  # of finished seeds, after which the first is repeated
PROBED_STEPS = 10**4  # within which a learner's first update shows what it reports


class PlainBackend:
    """A learner's memory cannot be stored, so a snapshot holds the finished seeds, and the others restart."""

    most_seeds = 2**14

    def __init__(self, task: Task, processes: int) -> None:
        (model, self.world, self.learner), self.task, self.programs = task.inputs, task, Programs()
        self.processes = 1 if Code.of(()).patched else processes  # a helper would not have the patch
        self.witness: Witness | None = None  # the first seed that it ran
        pairs = model.cost.size if self.world.counts_visits else 0
        self.result_bytes = 16 * len(self.world.checkpoints) + 80 + 4 * model.states + 8 * pairs
        self.bytes_per_seed = 2 * self.result_bytes + 4096

    @functools.cached_property
    def probe(self) -> Runs:
        """Seed 0 up to its first plan."""
        (run := plain_seed(self.task, 0, self.programs)).run(0)
        first = run.player.answer
        while run.running and run.player.answer is first and run.account.steps < PROBED_STEPS:
            run.run(0)
        run.account.records[:] = [(np.zeros(2), first.info)]
        return run.account.runs()

    @property
    def info_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: x.shape[2:] for name, x in self.probe.info.items()}

    def memory_bytes(self, seeds: int) -> int:
        return seeds * self.bytes_per_seed

    def compile(self, seeds: int, wait: bool) -> None:
        """The walk of a deterministic policy."""
        world = self.world if self.world.timetable else self.world.of(np.uint32(0))
        if not (world.leaps or isinstance(self.learner, StepLearner)):
            sizes = len(self.task.inputs.model.live), len(world.gap) // world.problems
            arrays = *(np.zeros(size, np.int32) for size in sizes), np.zeros(5, np.uint32)
            program = self.programs.compiled(walks.WALK, walks.for_walking(world), *arrays)
            if wait:
                program.compiled()

    def fingerprint(self) -> Fingerprint:
        return Fingerprint(None, "plain Python")

    def start(self, seeds: np.ndarray, capacity: int) -> "PlainBatch":
        return PlainBatch(self, seeds.tolist())

    def restore(self, snapshot: Mapping[str, np.ndarray], capacity: int) -> "PlainBatch":
        if "finished" not in snapshot or snapshot["regret"].shape[1] != len(self.world.checkpoints):
            raise ValueError("The snapshot is of another learner, or has other checkpoints.")
        common: Any = {"episodes": self.world.recorded_episodes(), "changes": self.task.optima.changes}
        runs = Runs.from_arrays({**snapshot, **common}, stepwise=isinstance(self.learner, StepLearner))
        done = {int(runs.seeds[row]): rows_of(runs, [row]) for row in np.flatnonzero(snapshot["finished"])}
        return PlainBatch(self, runs.seeds.tolist(), done)


class PlainBatch:
    """Only the package looks inside."""

    def __init__(
        self, backend: PlainBackend, seeds: Sequence[int], done: dict[int, Runs] | None = None
    ) -> None:
        self.seeds, self.done, self.unconfirmed = list(seeds), done or {}, dict[int, Runs]()
        self.current: Seed | None = None
        self.seconds = 0.0  # for which it has been advanced
        self._backend, self._most_helpers = backend, backend.processes - 1
        self._queue = collections.deque(seed for seed in self.seeds if seed not in self.done)
        self._helpers: Helpers | None = None
        self._busy = self._confirmed_at = 0.0  # this process's seconds on seeds: now, and at the last repeat
        self._computing, self._seeds_run = 0.0, 0  # those of its own thread, which does not compile

    @property
    def finished(self) -> bool:
        return len(self.done) == len(self.seeds)

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        found = np.zeros((2, len(self.seeds)))
        found[0, : len(self.done) + len(self.unconfirmed)] = self._backend.world.checkpoints[-1]
        if self.current:
            found[:, -1] = self.current.account.episodes, self.current.account.steps
        return found[0], found[1]

    def runs(self, seeds: range | None = None) -> Runs:
        """Of all, or of some `seeds`."""
        known, backend = self.done | self.unconfirmed, self._backend
        if self.current:
            known[self.current.seed] = self.current.account.runs()
        parts = [known.get(seed) or Account(backend.task, seed).runs() for seed in seeds or self.seeds]
        if "probe" not in vars(backend):
            return joined(parts)
        runs = joined(parts, [backend.probe])
        if {name: x.shape[2:] for name, x in runs.info.items()} != backend.info_shapes:
            raise ValueError(
                f"{type(backend.learner).__name__} reports the info {list(runs.info)}, and its start and "
                f"first update gave only {backend.info_shapes}. Give all of it there, as NaN if need be."
            )
        return runs

    def snapshot(self) -> dict[str, np.ndarray]:
        finished = np.array([seed in self.done for seed in self.seeds])
        arrays = self.runs().arrays() | {"finished": finished}
        return {
            name: np.broadcast_to(x, (len(finished), *x.shape[1:]))
            for name, x in arrays.items()
            if name not in COMMON
        }

    def advanced(self, seconds: float) -> Self:
        """An error gets the attribute `runs`: the seeds that had finished, or None."""
        began = time.monotonic()
        try:
            while not self.finished:  # every seed ends by max_steps
                self._work(min(began + seconds - time.monotonic(), TURN_SECONDS))
                if time.monotonic() >= began + seconds:
                    break
        except BaseException as error:
            with contextlib.suppress(Exception):
                self.close()
            with contextlib.suppress(AttributeError, ValueError):
                parts = [self.done[seed] for seed in self.seeds if seed in self.done]
                error.runs = joined(parts) if parts else None  # type: ignore[attr-defined]
            raise
        finally:
            self.seconds += time.monotonic() - began
        if self.finished:
            self.close()
        return self

    def close(self) -> None:
        """Keep the seeds that have finished, here or in a helper. The others go back to the queue."""
        if self._helpers is not None:
            self._helpers.stop()
        if self.current:
            self._queue.appendleft(self.current.seed)
        self._helpers = self.current = None
        self._confirm()

    def _work(self, seconds: float) -> None:
        backend = self._backend
        while self._helpers is not None and self._helpers.faults:
            self._most_helpers = 0
            warn(f"A helper process failed, so its seeds run in this one. {self._helpers.faults.pop()}")
        if self.current is None:
            if self._busy - self._confirmed_at >= UNCONFIRMED_SECONDS or not self._queue:
                self._confirm()
            if not (seeds := taken(self._queue, 1)):
                time.sleep(0 if self.finished else 0.01)  # for the helpers
                return
            self.current = plain_seed(backend.task, seeds[0], backend.programs)
            if backend.witness is None or not backend.witness.marks:
                backend.witness = Witness(seeds[0], self.current.marks)
        began, used = time.monotonic(), time.thread_time()
        self.current.run(seconds)
        self._busy += time.monotonic() - began
        self._computing += time.thread_time() - used
        if not self.current.running:
            self.unconfirmed[self.current.seed], self.current = self.current.account.runs(), None
            self._seeds_run += 1
        self._hire()

    def _confirm(self) -> None:
        waiting, self.unconfirmed, backend = self.unconfirmed, {}, self._backend
        if waiting and backend.witness:
            seconds = REPEATED_SHARE * max(self._busy - self._confirmed_at, UNCONFIRMED_SECONDS)
            try:
                backend.witness.require_repeat(backend.task, backend.programs, seconds)
            except BaseException:
                self._queue.extendleft(reversed(waiting))
                raise
        self.done.update(waiting)
        self._confirmed_at = self._busy

    def _hire(self) -> None:
        """One more helper, if the work that is left pays for it."""
        each = self._computing / max(self._seeds_run, 1)  # at least, until a seed has finished
        hired, left, witness = len(self._helpers or ()), len(self._queue), self._backend.witness
        if witness and hired < min(self._most_helpers, left, int(each * left / WORTH_SECONDS)):
            if self._helpers is None:
                try:
                    self._helpers = Helpers(self._backend.task, witness, self._queue, self.done)
                except Exception as error:
                    self._most_helpers = 0
                    warn(f"The learner cannot be sent to helpers, so this process runs all seeds. {error}")
                    return
            self._helpers.hire(self)
        if self._helpers and self._seeds_run:
            self._helpers.group = max(int(TURN_SECONDS * self._seeds_run / self._busy), 1)
