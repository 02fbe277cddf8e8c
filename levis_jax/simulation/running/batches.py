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
from levis_jax.simulation.programs.identity import Fingerprint
from levis_jax.simulation.programs.layouts import Layouts
from levis_jax.simulation.programs.program import Program
from levis_jax.simulation.running import snapshots
from levis_jax.simulation.running.chunks import device_memory, require_room
from levis_jax.simulation.runs import Runs

CALL_SECONDS = 0.5  # a call cannot be interrupted, so each is sized to take no longer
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
    def of(cls, program: Program, state: RunState) -> Self:
        """From NumPy arrays with one row for each seed."""
        parts = program.workers.split(state, program.setup.shapes, program.lanes)
        return cls(program, list(map(ThreadBatch, parts)), len(state.seed))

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
    """What a `Simulation` does for a compiled learner. `PlainBackend` is its twin for plain Python."""

    def __init__(self, layouts: Layouts, devices: list[Any]) -> None:
        self.layouts, self.setup, self.devices = layouts, layouts.setup, devices
        self.world, self.most_seeds = self.setup.inputs.world, layouts.most_seeds
        self.bytes_per_seed, self.result_bytes = layouts.bytes_per_seed, self.setup.result_bytes
        self.info_shapes = {
            name: x.shape for name, x in self.setup.shapes.audit.info.items() if name != POLICY
        }

    def memory_bytes(self, seeds: int) -> int:
        return self.layouts.memory_bytes(seeds)

    def compile(self, seeds: int, wait: bool) -> None:
        self._program_with_room(seeds).compile(wait=wait)

    def fingerprint(self) -> Fingerprint:
        return self.setup.probe.fingerprint(self.setup.code)

    def start(self, seeds: np.ndarray, capacity: int) -> Batch:
        program = self._program_with_room(max(len(seeds), capacity))
        return Batch.started(program, seeds)

    def positions(self, batch: Batch) -> tuple[Any, Any]:
        """Each seed's episodes and steps."""
        return batch.collected(lambda state: (state.trajectory.episodes, state.trajectory.steps))

    def result(self, batch: Batch) -> Runs:
        return batch.runs()

    def snapshot(self, batch: Batch) -> dict[str, np.ndarray]:
        return snapshots.to_arrays(batch.collected(lambda state: state))

    def restore(self, snapshot: Mapping[str, np.ndarray], capacity: int) -> Batch:
        state = snapshots.from_arrays(snapshot, self.setup.stored_shapes)
        return Batch.of(self._program_with_room(max(len(state.seed), capacity)), state)

    def _program_with_room(self, seeds: int) -> Program:
        """The host overcommits its memory, so all of it must fit. A device says so when it has run out."""
        if not self.layouts.has_program(seeds):
            on_host = device_memory(self.devices) is None
            needed = self.memory_bytes(seeds) if on_host else seeds * tree_bytes(self.setup.shapes)
            require_room(needed, seeds, self.devices)
        return self.layouts.program(seeds)
