"""Running a learner on a problem: all at once with `simulate`, or piece by piece with `Simulation`."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from levis_jax._host.errors import warn
from levis_jax._host.machine import usable_cores
from levis_jax.learners import Learner
from levis_jax.limits import require_memory
from levis_jax.simulation import request
from levis_jax.simulation.engines import engine_for
from levis_jax.simulation.host.account import joined, plain_task
from levis_jax.simulation.host.batches import PlainBackend
from levis_jax.simulation.programs.identity import Fingerprint
from levis_jax.simulation.programs.setup import set_up
from levis_jax.simulation.programs.workers import Workers
from levis_jax.simulation.request import CountOrList, Problems
from levis_jax.simulation.running.batches import Batch, CompiledBackend
from levis_jax.simulation.running.chunks import chunk_budget, device_memory, even_size, in_chunks
from levis_jax.simulation.runs import Runs
from levis_jax.status import OVERSHOT, Status, explain

REFITS = 2  # each compiles another program


class Simulation:
    """One learner on one problem, in steps that can be timed, stored and resumed.

    The arguments are those of `simulate`, but the default engine is "steps", so that a snapshot fits at any
    horizon. Keep JAX's x64 setting the same for all calls on one object.

    Attributes:
        episodes: [N], the checkpoints.
        bytes_per_seed, result_bytes_per_seed: of a running seed, and of its row of `Runs`.
    """

    def __init__(
        self,
        ssp: Problems,
        learner: Learner,
        *,
        episodes: int,
        checkpoints: CountOrList | None = None,
        max_steps: int | None = None,
        devices: Sequence[Any] | None = None,
        engine: str = "steps",
        visits: bool = False,
        policy_gap: bool = False,
    ) -> None:
        request.problems_of(ssp, learner)
        self.engine = request.choose_engine(engine, episodes, learner)
        workers = Workers.on(devices)
        self.devices = list(jax.local_devices() if devices is None else workers.devices)
        kind, run = engine_for(self.engine, learner, workers.platform), (episodes, checkpoints, max_steps)
        options = {"leaps": kind.leaps, "visits": visits, "policy_gap": policy_gap}
        self._backend: Any
        if learner._compiled:
            setup = set_up(ssp, learner, *run, platform=workers.platform, **options)
            self._backend = CompiledBackend(setup, kind, workers, self.devices)
        else:
            cores = usable_cores() if devices is None and workers.platform != "cpu" else workers.size
            self._backend = PlainBackend(plain_task(ssp, learner, *run, **options), cores)
        backend = self._backend
        self.episodes, self.max_steps = backend.world.recorded_episodes(), int(backend.world.max_steps)
        self.bytes_per_seed, self.result_bytes_per_seed = backend.bytes_per_seed, backend.result_bytes

    @property
    def info_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each number that the learner reports. In plain Python, it runs seed 0 up to its first plan."""
        return self._backend.info_shapes

    def chunk_size(self, memory_bytes: int) -> int:
        """How many seeds to run at once, on all devices together, within `memory_bytes`. It is at least 1."""
        sizes = range(1, self._backend.most_seeds + 1)
        return max(bisect.bisect_right(sizes, memory_bytes, key=self.memory_bytes), 1)

    def fitted_chunk_size(self, seeds: int) -> int:
        """How many of `seeds` to run at once, in even chunks, within half of the memory that is free.

        On devices with memory of their own, it compiles the program and goes by the compiler's figures.
        """
        budget = chunk_budget(self.devices)
        size = even_size(seeds, self.chunk_size(budget))
        if not (isinstance(self._backend, CompiledBackend) and device_memory(self.devices)):
            return size
        for _ in range(REFITS):
            fraction = max(self._backend.program(size, checked=False).memory_bytes(), 1) / max(budget, 1)
            fitting = max(int(0.85 * size / fraction), 1)  # for padding, and what does not follow the seeds
            better = even_size(seeds, min(fitting, self._backend.most_seeds))
            if fraction <= 1 and better < 2 * size:
                break
            size = better
        return size

    def memory_bytes(self, seeds: int) -> int:
        """An estimate for a batch of `seeds`: their state, and the planner's workspace on each worker."""
        return self._backend.memory_bytes(seeds)

    def compile(self, seeds: int, *, wait: bool = True) -> None:
        """Make the programs for a batch of so many seeds. Without `wait`, they compile in the background.

        `start` and `advance` do this as they need to.
        """
        self._backend.compile(seeds, wait)

    def _release(self) -> None:
        """A process can hold only some dozens of compiled programs, and a study can have more."""
        if isinstance(self._backend, CompiledBackend):
            self._backend.programs.clear()

    def fingerprint(self) -> Fingerprint:
        """What the learner computes on this problem, with its code as it was at the set-up."""
        return self._backend.fingerprint()

    def start(self, seeds: CountOrList, capacity: int | None = None) -> Batch:
        """A batch before its first step. Batches of one `capacity` share one compiled program."""
        return self._backend.start(request.seed_numbers(seeds), capacity or 0)

    def advance(self, batch: Batch, seconds: float = 1.0) -> Batch:
        """Run for about `seconds`, or until the batch has finished. The old batch cannot be used again."""
        return batch.advanced(seconds)

    def finished(self, batch: Batch) -> bool:
        """Whether every seed has ended."""
        return batch.finished

    def progress(self, batch: Batch) -> float:
        """The fraction of the batch's work that is done: under leaps, on a log scale of episodes."""
        if self.finished(batch):
            return 1.0
        episodes, steps = batch.positions()
        fraction = np.maximum(episodes / self.episodes[-1], steps / self.max_steps).clip(0, 1)
        if self._backend.world.leaps:
            fraction = np.log1p(fraction * self.episodes[-1]) / np.log1p(self.episodes[-1])
        return float(fraction.mean())

    def result(self, batch: Batch) -> Runs:
        """The runs so far. A seed that has not reached its last episode is TRUNCATED."""
        return batch.runs()

    def snapshot(self, batch: Batch) -> dict[str, np.ndarray]:
        """The whole state of the batch, as arrays with one row for each seed.

        In plain Python it holds only the results of the finished seeds, and the others will restart.
        """
        return batch.snapshot()

    def restore(self, snapshot: Mapping[str, np.ndarray], capacity: int | None = None) -> Batch:
        """The batch that `snapshot` was taken of, on this simulation's devices."""
        return self._backend.restore(snapshot, capacity or 0)


def simulate(
    ssp: Problems,
    learner: Learner,
    *,
    episodes: int,
    seeds: CountOrList = 1,
    checkpoints: CountOrList | None = None,
    max_steps: int | None = None,
    devices: Sequence[Any] | None = None,
    engine: str = "auto",
    visits: bool = False,
    policy_gap: bool = False,
) -> Runs:
    """Run `learner` for `episodes` episodes under each seed. It warns if any seed's status is not OK.

    Args:
        ssp: a problem, or a list of n that share a model. Seed i then meets problem i mod n. It may
            also be one that is `changing`.
        seeds: a count (the seeds 0 to n - 1), or a sequence of seed numbers.
        checkpoints: the episodes at which to record regret, or how many log-spaced ones. The default is
            ten in each decade. The last episode is always recorded.
        max_steps: the cap for each seed. The default is 10⁶ + 100·episodes·T*, and at most `MAX_STEPS`
            (2⁵³ under leaps).
        devices: a list of JAX devices. The default is all local ones, and on a CPU every core. In
            plain Python, their number is the most processes to use.
        engine: "steps" draws every step, and "plain" gives the same runs one step at a time. "leaps" draws
            many episodes at once, from the same law. "auto" leaps above 10⁶ episodes, in float64, if the
            learner declares that it can.
        visits: count each seed's visits to each pair, as `runs.visits`.
        policy_gap: evaluate the policy in use at each checkpoint, as `runs.policy_gap`.

    Raises:
        ValueError: a count is past its limit, the problems share no model, the learner refuses the problem,
            the engine cannot run it, or it needs more memory than the limit.
        Exception: whatever a learner in plain Python raises, with a note of the seed and the step. Its
            attribute `runs` has the seeds that had finished.
    """
    numbers = request.seed_numbers(seeds, 32 * len(request.checkpoints_of(episodes, checkpoints)))
    options: dict[str, Any] = {"checkpoints": checkpoints, "max_steps": max_steps, "devices": devices}
    options |= {"visits": visits, "policy_gap": policy_gap}
    simulation = Simulation(ssp, learner, episodes=episodes, engine=engine, **options)
    if learner._compiled:
        reported = len(simulation.episodes) * sum(map(math.prod, simulation.info_shapes.values()))
        require_memory(
            32 * len(numbers) * reported, f"Holding the `info` of {len(numbers):,} seeds at every checkpoint"
        )
    if visits or policy_gap:
        held = f"Holding the {'visits' if visits else 'policies'} of {len(numbers):,} seeds"
        require_memory(2 * len(numbers) * simulation.result_bytes_per_seed, held)
    parts: list[Runs] = []

    def run(rows: range, capacity: int) -> Callable[[], None]:
        simulation.compile(capacity, wait=False)
        batch = simulation.advance(simulation.start(numbers[rows.start : rows.stop], capacity), math.inf)
        return lambda: parts.append(simulation.result(batch))

    in_chunks([range(len(numbers))], simulation.fitted_chunk_size(len(numbers)), run)
    runs = Runs.concatenate(parts) if learner._compiled else joined(parts)
    warn_of_trouble(runs, learner)
    return runs


def warn_of_trouble(runs: Runs, learner: Learner) -> None:
    for status in map(Status, np.unique(runs.status[runs.status != Status.OK])):
        advice = explain(status, learner.declare().on_empty)
        warn(f"{np.sum(runs.status == status)} of {len(runs.seeds)} seeds are {status.name}. {advice}")
    if overshot := np.count_nonzero(runs.overshoots):
        warn(f"{overshot} of {len(runs.seeds)} seeds overshot. {OVERSHOT}")
