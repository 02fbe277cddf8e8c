"""Running a learner on a problem: all at once with `simulate`, or piece by piece with `Simulation`."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from levis_jax._host.errors import warn
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import tree_bytes
from levis_jax.learners.protocol import Learner
from levis_jax.limits import require_memory
from levis_jax.simulation.engines import ENGINES
from levis_jax.simulation.programs.identity import Fingerprint, fingerprint
from levis_jax.simulation.programs.layouts import Layouts
from levis_jax.simulation.programs.program import Program
from levis_jax.simulation.programs.setup import set_up
from levis_jax.simulation.programs.workers import Workers
from levis_jax.simulation.request import (
    CountOrList,
    Problems,
    checkpoints_of,
    choose_engine,
    problems_of,
    seed_numbers,
)
from levis_jax.simulation.running import snapshots
from levis_jax.simulation.running.batches import Batch
from levis_jax.simulation.running.chunks import even_size, in_chunks
from levis_jax.simulation.running.memory import chunk_budget, device_memory, require_room
from levis_jax.simulation.runs import Runs
from levis_jax.status import OVERSHOT, Status, explain

REFITS = 2  # each compiles another program
_UNREPORTED = dict.fromkeys(("trigger", "memory", "weights"))


class Simulation:
    """One learner on one problem, in steps that can be timed, stored and resumed.

    The arguments are those of `simulate`, but the default engine is "steps", so that a snapshot fits at any
    horizon. Keep JAX's x64 setting the same for all calls on one object.

    Attributes:
        episodes: [N], the checkpoints.
        bytes_per_seed, result_bytes_per_seed: of a running seed, and of its row of `Runs`.
        info_shapes: of each number that the learner reports.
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
    ) -> None:
        problems_of(ssp, learner)
        self.engine = choose_engine(engine, episodes, learner)
        kind, workers = ENGINES[self.engine], Workers.on(devices)
        setup = set_up(
            ssp, learner, episodes, checkpoints, max_steps, leaps=kind.leaps, platform=workers.platform
        )
        self._setup, self._layouts = setup, Layouts(setup, kind, workers)
        self.episodes = setup.checkpoints
        self.max_steps = int(setup.inputs.world.max_steps)
        self.bytes_per_seed, self.result_bytes_per_seed = self._layouts.bytes_per_seed, setup.result_bytes
        self.info_shapes = {name: x.shape for name, x in setup.shapes.audit.info.items()}
        self.devices = list(jax.local_devices() if devices is None else workers.devices)

    def chunk_size(self, memory_bytes: int) -> int:
        """How many seeds to run at once, on all devices together, within `memory_bytes`. It is at least 1."""
        sizes = range(1, self._layouts.most_seeds + 1)
        return max(bisect.bisect_right(sizes, memory_bytes, key=self.memory_bytes), 1)

    def fitted_chunk_size(self, seeds: int) -> int:
        """How many of `seeds` to run at once, in even chunks, within half of the memory that is free.

        On devices with memory of their own, it compiles the program and goes by the compiler's figures.
        """
        budget = chunk_budget(self.devices)
        size = even_size(seeds, self.chunk_size(budget))
        for _ in range(0 if device_memory(self.devices) is None else REFITS):
            fraction = max(self._layouts.program(size).memory_bytes(), 1) / max(budget, 1)
            fitting = max(int(0.85 * size / fraction), 1)  # for padding, and what does not follow the seeds
            better = even_size(seeds, min(fitting, self._layouts.most_seeds))
            if fraction <= 1 and better < 2 * size:
                break
            size = better
        return size

    def memory_bytes(self, seeds: int) -> int:
        """An estimate for a batch of `seeds`: their state, and the planner's workspace on each worker."""
        return self._layouts.memory_bytes(seeds)

    def compile(self, seeds: int, *, wait: bool = True) -> None:
        """Make the programs for a batch of so many seeds. Without `wait`, they compile in the background.

        `start` and `advance` do this as they need to.
        """
        self._program_with_room(seeds).compile(wait=wait)

    def fingerprint(self) -> Fingerprint:
        """What the learner computes on this problem, with its code as it is now. It takes a trace."""
        (model, world, learner), code = self._setup.inputs, self._setup.code.refreshed()
        with xla.compiling_for(self._layouts.workers.platform):
            return fingerprint(
                model, learner, np.zeros(world.threshold.shape[1], world.max_steps.dtype), code
            )

    def start(self, seeds: CountOrList, capacity: int | None = None) -> Batch:
        """A batch before its first step. Batches of one `capacity` share one compiled program."""
        numbers = seed_numbers(seeds)
        program = self._program_with_room(max(len(numbers), capacity or 0))
        return Batch.of(program, program.first_states(numbers))

    def advance(self, batch: Batch, seconds: float = 1.0) -> Batch:
        """Run for about `seconds`, or until the batch has finished. The old batch cannot be used again."""
        return batch.advanced(seconds)

    def finished(self, batch: Batch) -> bool:
        """Whether every seed has ended."""
        return all(each.finished for each in batch.threads)

    def progress(self, batch: Batch) -> float:
        """The fraction of the batch's work that is done: under leaps, on a log scale of episodes."""
        if self.finished(batch):
            return 1.0
        episodes, steps = batch.collected(lambda state: (state.trajectory.episodes, state.trajectory.steps))
        fraction = np.maximum(episodes / self.episodes[-1], steps / self.max_steps).clip(0, 1)
        if self._layouts.kind.leaps:
            fraction = np.log1p(fraction * self.episodes[-1]) / np.log1p(self.episodes[-1])
        return float(fraction.mean())

    def result(self, batch: Batch) -> Runs:
        """The runs so far. A seed that has not reached its last episode is TRUNCATED."""
        return self._setup.runs(
            batch.collected(lambda state: state.replace(decision=state.decision.replace(**_UNREPORTED)))
        )

    def snapshot(self, batch: Batch) -> dict[str, np.ndarray]:
        """The whole state of the batch, as arrays with one row for each seed."""
        return snapshots.to_arrays(batch.collected(lambda state: state))

    def restore(self, snapshot: Mapping[str, np.ndarray], capacity: int | None = None) -> Batch:
        """The batch that `snapshot` was taken of, on this simulation's devices."""
        state = snapshots.from_arrays(snapshot, self._setup.stored_shapes)
        return Batch.of(self._program_with_room(max(len(state.seed), capacity or 0)), state)

    def _program_with_room(self, seeds: int) -> Program:
        """The host overcommits its memory, so all of it must fit. A device says so when it has run out."""
        if not self._layouts.has_program(seeds):
            on_host = device_memory(self.devices) is None
            needed = self.memory_bytes(seeds) if on_host else seeds * tree_bytes(self._setup.shapes)
            require_room(needed, seeds, self.devices)
        return self._layouts.program(seeds)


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
) -> Runs:
    """Run `learner` for `episodes` episodes under each seed. It warns if any seed's status is not OK.

    Args:
        ssp: a problem, or a list of n that share a model. Seed i then meets problem i mod n.
        seeds: a count (the seeds 0 to n - 1), or a sequence of seed numbers.
        checkpoints: the episodes at which to record regret, or how many log-spaced ones. The default is
            ten in each decade. The last episode is always recorded.
        max_steps: the cap for each seed. The default is 10⁶ + 100·episodes·T*, and at most `MAX_STEPS`
            (2⁵³ under leaps).
        devices: a list of JAX devices. The default is all local ones, and on a CPU every core.
        engine: "steps" draws every step, and "plain" gives the same runs one step at a time. "leaps" draws
            many episodes at once, from the same law. "auto" leaps above 10⁶ episodes, in float64, if the
            learner declares that it can.

    Raises:
        ValueError: a count is past its limit, the problems share no model, the learner refuses the problem,
            the engine cannot run it, or it needs more memory than the limit.
    """
    numbers = seed_numbers(seeds, 32 * len(checkpoints_of(episodes, checkpoints)))
    options: dict[str, Any] = {"checkpoints": checkpoints, "max_steps": max_steps, "devices": devices}
    simulation = Simulation(ssp, learner, episodes=episodes, engine=engine, **options)
    reports = (
        32 * len(numbers) * len(simulation.episodes) * sum(map(math.prod, simulation.info_shapes.values()))
    )
    require_memory(reports, f"Holding the `info` of {len(numbers):,} seeds at every checkpoint")
    parts: list[Runs] = []

    def run(rows: range, capacity: int) -> Callable[[], None]:
        simulation.compile(capacity, wait=False)
        batch = simulation.advance(simulation.start(numbers[rows.start : rows.stop], capacity), math.inf)
        return lambda: parts.append(simulation.result(batch))

    in_chunks([range(len(numbers))], simulation.fitted_chunk_size(len(numbers)), run)
    runs = Runs.concatenate(parts)
    warn_of_trouble(runs, learner)
    return runs


def warn_of_trouble(runs: Runs, learner: Learner) -> None:
    for status in map(Status, np.unique(runs.status[runs.status != Status.OK])):
        advice = explain(status, learner.declare().on_empty)
        warn(f"{np.sum(runs.status == status)} of {len(runs.seeds)} seeds are {status.name}. {advice}")
    if overshot := np.count_nonzero(runs.overshoots):
        warn(f"{overshot} of {len(runs.seeds)} seeds overshot. {OVERSHOT}")
