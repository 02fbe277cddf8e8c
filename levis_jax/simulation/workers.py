"""Spreading lanes over devices and cores.

One program spans all the devices. JAX has a single CPU device unless it is told otherwise before it starts,
so there several threads each run that program on lanes of their own.
"""

import functools
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from levis_jax._host.machine import usable_cores
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import Array, T, numpy_rules
from levis_jax.simulation.engines import Engine
from levis_jax.simulation.epochs import first_state
from levis_jax.simulation.state import Inputs, RunState

SHARED, BY_LANE = PartitionSpec(), PartitionSpec("lanes")
CALL_SECONDS = 0.5  # a call cannot be interrupted, so each is sized to take no longer


def cpu_devices_chosen() -> bool:
    """Whether the user has told JAX how many CPU devices to have."""
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return flagged or jax.config.values["jax_num_cpu_devices"] >= 0


class Workers(NamedTuple):
    """Each device, under each thread, is one worker. All workers have equally many lanes."""

    devices: tuple[Any, ...]
    platform: str  # whose tiles and workarounds they get
    threads: int = 1

    @classmethod
    def on(cls, devices: Sequence[Any] | None) -> Self:
        """These devices. With None: all local ones, and every core unless the user has chosen a number."""
        if devices is None:
            local = tuple(jax.local_devices())
            threads = usable_cores() if local[0].platform == "cpu" and not cpu_devices_chosen() else 1
            return cls(local, xla.target(local[0].platform), threads)
        listed = tuple(devices) if isinstance(devices, Sequence | np.ndarray) else ()
        if (
            not listed
            or not all(isinstance(each, jax.Device) for each in listed)
            or len({*listed}) < len(listed)
        ):
            raise ValueError(
                "devices must be a list of distinct JAX devices, such as jax.local_devices()[:1], and is "
                f"{devices!r}. Leave it out to use all of them."
            )
        return cls(listed, xla.target(listed[0].platform))

    @property
    def size(self) -> int:
        return len(self.devices) * self.threads

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("lanes",))

    def at_most(self, seeds: int) -> "Workers":
        """Without the workers that would get no seed, and would still take a lane's memory."""
        return Workers(self.devices[:seeds], self.platform, min(self.threads, seeds))

    def lanes_each(self, seeds: int) -> int:
        return -(-seeds // self.size)

    def deal(self, rows: T, lanes: int) -> list[T]:
        """For each thread, its share of rows[seeds, ...] on the devices, padded to `lanes` on each."""

        def padded(x: np.ndarray) -> np.ndarray:
            whole = np.zeros((self.size * lanes, *x.shape[1:]), x.dtype)
            whole[self._places(len(x), lanes)] = x
            return whole.reshape(self.threads, len(self.devices) * lanes, *x.shape[1:])

        shares, sharding = jax.tree.map(padded, rows), NamedSharding(self.mesh, BY_LANE)
        return [
            jax.device_put(jax.tree.map(lambda x, i=i: x[i], shares), sharding) for i in range(self.threads)
        ]

    def collect(self, shares: Sequence[T], seeds: int) -> T:
        """The inverse of `deal`, as NumPy arrays."""

        def rows(*parts: np.ndarray) -> np.ndarray:
            # A copy, because the next call reuses the buffers.
            blocks = [block for part in parts for block in np.split(part, len(self.devices))]
            return np.stack(blocks, axis=1).reshape(self.size * len(blocks[0]), *blocks[0].shape[1:])[:seeds]

        return jax.tree.map(rows, *jax.device_get(list(shares)))

    def _places(self, seeds: int, lanes: int) -> np.ndarray:
        return np.arange(seeds) % self.size * lanes + np.arange(seeds) // self.size


class Share(NamedTuple):
    """The lanes of one thread."""

    state: RunState
    finished: bool = False
    rounds: int = 0  # the most in one call so far
    speed: float = 0.0  # rounds a second, in the last call


class Program:
    """An engine, compiled for some workers that have `lanes` each."""

    def __init__(
        self, inputs: Inputs, shapes: RunState, engine: Engine, workers: Workers, lanes: int
    ) -> None:
        self.shapes, self.engine, self.workers, self.lanes = shapes, engine, workers, lanes
        self.inputs = jax.device_put(inputs, NamedSharding(workers.mesh, SHARED))
        self._compiled: jax.stages.Compiled | None = None

    def compiled(self) -> jax.stages.Compiled:
        if self._compiled is None:
            self._compiled = lowered(
                self.inputs, self.shapes, self.engine, self.workers, self.lanes
            ).compile()
        return self._compiled

    def memory_bytes(self) -> int:
        """The compiler's figure for the lanes and the workspace of all workers."""
        needs: Any = self.compiled().memory_analysis()
        return self.workers.size * (needs.output_size_in_bytes + needs.temp_size_in_bytes)

    @numpy_rules
    def start(self, seeds: np.ndarray) -> list[Share]:
        shares = self.workers.deal((seeds.astype(np.uint32), np.ones(len(seeds), bool)), self.lanes)
        with xla.compiling_for(self.workers.platform):
            return [Share(_first_states(self.inputs, *share, self.workers.mesh)) for share in shares]

    def call(self, state: RunState, rounds: int) -> tuple[RunState, Array, Array]:
        """At most `rounds` rounds. Also, for each device, whether more remain and the rounds of each kind."""
        return self.compiled()(self.inputs, state, np.int32(rounds))

    def advance(self, shares: Sequence[Share], seconds: float) -> list[Share]:
        """Run each share for about `seconds`, or until it has finished."""
        self.compiled()  # here, because JAX's settings do not reach other threads
        deadline, stop = time.monotonic() + seconds, threading.Event()
        with ThreadPoolExecutor(len(shares)) as pool:
            try:
                return list(pool.map(lambda share: self._run(share, deadline, stop), shares))
            finally:
                stop.set()

    def _run(self, share: Share, deadline: float, stop: threading.Event) -> Share:
        # Every seed ends by max_steps, so this loop ends.
        while not (share.finished or stop.is_set()):
            began = time.monotonic()
            fitting = share.speed * min(deadline - began, CALL_SECONDS)
            rounds = int(max(min(fitting + 1, 8 * share.rounds, 2**23), 1))
            state, running, _ = self.call(share.state, rounds)
            finished, now = not np.asarray(running).any(), time.monotonic()
            share = Share(state, finished, max(rounds, share.rounds), rounds / max(now - began, 1e-6))
            if now >= deadline:
                break
        return share


@numpy_rules
def lowered(
    inputs: Inputs, shapes: RunState, engine: Engine, workers: Workers, lanes: int
) -> jax.stages.Lowered:
    """`Program.call` for one seed's `shapes`. It allocates nothing."""

    def placed(tree: Any, spec: PartitionSpec, *rows: int) -> Any:
        sharding = NamedSharding(workers.mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((*rows, *x.shape), x.dtype, sharding=sharding), tree
        )

    state = placed(shapes, BY_LANE, lanes * len(workers.devices))
    with xla.compiling_for(workers.platform):
        options = xla.compiler_options(workers.devices[0], workers=workers.size)
        jitted = advancer(engine, workers.mesh, tuple(options.items()))
        return jitted.lower(placed(inputs, SHARED), state, np.int32(0))


@functools.lru_cache(maxsize=64)
def advancer(engine: Engine, mesh: Mesh, options: tuple[tuple[str, Any], ...] = ()) -> Any:
    """`Program.call` as a jitted function of (inputs, state, rounds)."""

    def advance(inputs: Inputs, state: RunState, rounds: Array) -> tuple[RunState, Array, Array]:
        state, done = engine.advance(inputs, state, rounds)
        return state, state.running(inputs.world).any()[None], done[None]

    spread = jax.shard_map(
        advance, mesh=mesh, in_specs=(SHARED, BY_LANE, SHARED), out_specs=BY_LANE, check_vma=False
    )
    return jax.jit(spread, donate_argnums=1, compiler_options=dict(options))


@functools.partial(jax.jit, static_argnames="mesh")
def _first_states(inputs: Inputs, seeds: Array, used: Array, mesh: Mesh) -> RunState:
    first = jax.vmap(first_state, (None, 0, 0))
    return jax.shard_map(
        first, mesh=mesh, in_specs=(SHARED, BY_LANE, BY_LANE), out_specs=BY_LANE, check_vma=False
    )(inputs, seeds, used)
