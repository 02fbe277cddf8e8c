"""Seeds of a compiled learner in the middle of their runs, and the threads that advance them."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np

from levis_jax._numerics.arrays import T, tree_bytes
from levis_jax.simulation.core.audit import POLICY
from levis_jax.simulation.core.results import runs_of, totals
from levis_jax.simulation.core.state import RunState
from levis_jax.simulation.engines import Engine
from levis_jax.simulation.engines.tiling import Lanes, tiling_for
from levis_jax.simulation.programs.identity import Fingerprint
from levis_jax.simulation.programs.program import Program
from levis_jax.simulation.programs.setup import Setup
from levis_jax.simulation.programs.workers import Workers
from levis_jax.simulation.running import snapshots
from levis_jax.simulation.running.chunks import device_memory, require_room
from levis_jax.simulation.runs import Runs

CALL_SECONDS = 0.5  # a call cannot be interrupted, so each is sized to take no longer
SHARED_SIZE_BYTES = 2**26  # for one worker. Past this, a batch is rounded up by at most an eighth.
_UNREPORTED = dict.fromkeys(("trigger", "memory", "weights"))


class ThreadBatch(NamedTuple):
    """The lanes of one thread."""

    state: RunState
    finished: bool = False
    rounds: int = 0  # the most in one call so far
    speed: float = 0.0  # rounds a second, in the last call


class Batch(NamedTuple):
    """Seeds in the middle of their runs. Only the package looks inside."""

    program: Program
    threads: list[ThreadBatch]
    seeds: int

    @classmethod
    def started(cls, program: Program, seeds: np.ndarray) -> Self:
        return cls(program, list(map(ThreadBatch, program.first_states(seeds))), len(seeds))

    @property
    def finished(self) -> bool:
        return all(each.finished for each in self.threads)

    def collected(self, part: Callable[[RunState], T]) -> T:
        """A part of the state, in NumPy arrays with one row for each seed and without any padding."""
        parts = [part(each.state) for each in self.threads]
        return self.program.workers.joined(parts, part(self.program.setup.stored_shapes), self.seeds)

    def positions(self) -> tuple[Any, Any]:
        """Each seed's episodes and steps."""
        return self.collected(lambda state: (state.trajectory.episodes, state.trajectory.steps))

    def snapshot(self) -> dict[str, np.ndarray]:
        return snapshots.to_arrays(self.collected(lambda state: state))

    def runs(self) -> Runs:
        """The records are summed where they lie, since they are most of the state."""
        setup, records = self.program.setup, [each.state.records for each in self.threads]
        curves = np.empty((2, self.seeds, len(setup.stored_shapes.records)))
        for kind, curve in enumerate(curves):
            for own, block in self.program.workers.paired(curve, records):
                totals(block[..., kind, :], out=own)
        rest = self.collected(lambda x: x.replace(records=None, decision=x.decision.replace(**_UNREPORTED)))
        return runs_of(setup.inputs, rest, curves, setup.optima, setup.judged)

    def advanced(self, seconds: float) -> Self:
        """Run each thread's lanes for about `seconds`, or until they have finished."""
        self.program.ready()
        deadline, stop = time.monotonic() + seconds, threading.Event()
        with ThreadPoolExecutor(len(self.threads)) as pool:
            try:
                threads = pool.map(lambda each: _run(self.program, each, deadline, stop), self.threads)
                return self._replace(threads=list(threads))
            finally:
                stop.set()


def _run(program: Program, batch: ThreadBatch, deadline: float, stop: threading.Event) -> ThreadBatch:
    # Every seed ends by max_steps, so this loop ends.
    while not (batch.finished or stop.is_set()):
        began = time.monotonic()
        fitting = batch.speed * min(deadline - began, CALL_SECONDS)
        rounds = int(max(min(fitting + 1, 8 * batch.rounds, 2**23), 1))
        state, running = program.call(batch.state, rounds)
        finished, now = not np.asarray(running).any(), time.monotonic()
        batch = ThreadBatch(state, finished, max(rounds, batch.rounds), rounds / max(now - began, 1e-6))
        if now >= deadline:
            break
    return batch


class CompiledBackend:
    """Which program runs a number of seeds, and the memory that it takes. `PlainBackend` is its twin.

    The lanes of a worker are compiled in, so they come in a few sizes, and the rest of a batch is padding.
    """

    def __init__(self, setup: Setup, kind: type[Engine], workers: Workers, devices: list[Any]) -> None:
        self.setup, self.kind, self.workers, self.devices = setup, kind, workers, devices
        self.world, self._tiling = setup.inputs.world, tiling_for(workers.platform)
        self.most_seeds = workers.size * self._tiling.lanes  # beyond this, a larger batch is no faster
        self.bytes_per_seed, self.result_bytes = 2 * tree_bytes(setup.shapes), setup.result_bytes
        self.info_shapes = {name: x.shape for name, x in setup.shapes.audit.info.items() if name != POLICY}
        sizes = self._tiling.leap_sizes if kind.leaps else self._tiling.sizes
        self._sizes = [size for size in sizes if self._worker_bytes(size) <= SHARED_SIZE_BYTES]
        self.programs: dict[tuple[Engine, Workers, int], Program] = {}

    def memory_bytes(self, seeds: int) -> int:
        workers, size = self._sized(seeds)
        return workers.size * self._worker_bytes(size)

    def compile(self, seeds: int, wait: bool) -> None:
        self.program(seeds).compile(wait=wait)

    def fingerprint(self) -> Fingerprint:
        return self.setup.probe.fingerprint(self.setup.code)

    def start(self, seeds: np.ndarray, capacity: int) -> Batch:
        return Batch.started(self.program(max(len(seeds), capacity)), seeds)

    def restore(self, snapshot: Mapping[str, np.ndarray], capacity: int) -> Batch:
        state = snapshots.from_arrays(snapshot, self.setup.stored_shapes)
        program = self.program(max(len(state.seed), capacity))
        parts = program.workers.split(state, self.setup.shapes, program.lanes)
        return Batch(program, list(map(ThreadBatch, parts)), len(state.seed))

    def program(self, seeds: int, *, checked: bool = True) -> Program:
        """The host overcommits its memory, so all of it must fit. A device says so when it has run out."""
        workers, size = self._sized(seeds)
        if (layout := (self._engine(size), workers, size.capacity)) not in self.programs:
            if checked:
                on_host = device_memory(self.devices) is None
                needed = self.memory_bytes(seeds) if on_host else seeds * tree_bytes(self.setup.shapes)
                require_room(needed, seeds, self.devices)
            self.programs[layout] = Program(self.setup, *layout)
        return self.programs[layout]

    def _sized(self, seeds: int) -> tuple[Workers, Lanes]:
        """A worker that would get no seed is left out, unless that would compile another small program."""
        seeds = max(seeds, 1)
        workers = self.workers._replace(threads=min(self.workers.threads, seeds))
        each = -(-seeds // workers.size)
        for size in self._sizes:
            if each <= size.capacity:
                return workers, size
        unit = 1 << max(each.bit_length() - 4, 0)
        lanes = -(-each // unit) * unit
        return workers._replace(devices=workers.devices[:seeds]), Lanes(lanes, lanes)

    def _engine(self, size: Lanes) -> Engine:
        setup = self.setup
        return self.kind.sized(self._tiling, size.typical, setup.inputs, setup.shapes, setup.workspace)

    def _worker_bytes(self, size: Lanes) -> int:
        return size.capacity * self.bytes_per_seed + self._engine(size).plan_lanes * self.setup.workspace
