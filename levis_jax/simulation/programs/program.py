"""The two programs of a run: one makes the seeds' first states, and one advances their lanes."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from levis_jax._compilation.executables import Executable, Request, abstract, executable
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import Array, T, put
from levis_jax.simulation.core.epochs import first_state
from levis_jax.simulation.core.state import Inputs, RunState
from levis_jax.simulation.engines import Engine
from levis_jax.simulation.engines.tiling import tiling_for
from levis_jax.simulation.programs.setup import Setup
from levis_jax.simulation.programs.workers import BY_LANE, SHARED, Workers

MOST_STARTED = 4096  # seeds at once. Their number is the same for any batch, so small ones pay for all of it.


class Program:
    """An engine, compiled for some workers that have `lanes` each."""

    def __init__(self, setup: Setup, engine: Engine, workers: Workers, lanes: int) -> None:
        self.setup, self.engine, self.workers, self.lanes = setup, engine, workers, lanes
        self._started = min(tiling_for(workers.platform).plan_width(setup.workspace), MOST_STARTED)

    def compile(self, *, wait: bool = True) -> None:
        """Trace or load both programs. Without `wait`, compilation goes on in the background."""
        for each in (self._start, self._advance):
            if wait:
                each.compiled()

    def request(self) -> Request:
        """For `call`. It allocates nothing."""
        state, rounds = self._by_lane(self.setup.shapes), abstract(np.int32(0), self.workers.sharding(SHARED))
        request = self._request(_advance, self.engine, state, rounds, scalar=self.engine.scalar)
        return request._replace(donated=1)

    def memory_bytes(self) -> int:
        """The compiler's figure for the lanes and the workspace of all workers."""
        needs: Any = self._advance.compiled().memory_analysis()
        return self.workers.size * (needs.output_size_in_bytes + needs.temp_size_in_bytes)

    def first_states(self, seeds: np.ndarray) -> list[RunState]:
        """The lanes of each thread, on its devices. Only the seeds' numbers are sent there."""
        rows = seeds.astype(np.uint32), np.ones(len(seeds), bool)
        like = jax.tree.map(lambda x: x[0], rows)
        return [self._start(self._inputs, *part) for part in self.workers.split(rows, like, self.lanes)]

    def call(self, state: RunState, rounds: int) -> tuple[RunState, Array]:
        """At most `rounds` rounds. Also, for each device, whether more remain."""
        return self._advance(self._inputs, state, np.int32(rounds))

    def ready(self) -> None:
        """Do on this thread what `call` needs JAX's settings for, since they do not reach other threads."""
        self._advance.compiled()
        jax.block_until_ready(self._inputs)

    @functools.cached_property
    def _inputs(self) -> Inputs:
        return jax.device_put(self.setup.inputs, self.workers.sharding(SHARED))

    @functools.cached_property
    def _advance(self) -> Executable:
        return self._executable(self.request())

    @functools.cached_property
    def _start(self) -> Executable:
        seeds = self._by_lane((np.uint32(0), np.True_))
        return self._executable(self._request(_first_states, self._started, *seeds, brief=True))

    def _executable(self, request: Request) -> Executable:
        with xla.compiling_for(self.workers.platform):
            return executable(request, self.setup.code)

    def _by_lane(self, one: Any) -> Any:
        return abstract(one, self.workers.sharding(BY_LANE), (self.lanes * len(self.workers.devices),))

    def _request(self, function: Callable[..., Any], static: Hashable, *rest: Any, **kind: bool) -> Request:
        setup, workers = self.setup, self.workers
        arguments = abstract(setup.inputs, workers.sharding(SHARED)), *rest
        with xla.compiling_for(workers.platform):
            options = xla.compiler_options(**kind)
        return Request(function, (static, workers.mesh), arguments, setup.title, workers.devices, options)


def _advance(
    engine: Engine, mesh: Mesh | None, inputs: Inputs, state: RunState, rounds: Array
) -> tuple[RunState, Array]:
    def on_one_device(inputs: Inputs, state: RunState, rounds: Array) -> tuple[RunState, Array]:
        state = engine.advance(inputs, state, rounds)
        return state, state.running(inputs.world).any()[None]

    return _on_each(mesh, on_one_device, SHARED, BY_LANE, SHARED)(inputs, state, rounds)


def _first_states(width: int, mesh: Mesh | None, inputs: Inputs, seeds: Array, used: Array) -> RunState:
    """In blocks of `width`, so that their rounding does not depend on the batch."""

    def on_one_device(inputs: Inputs, seeds: Array, used: Array) -> RunState:
        lanes = len(seeds)
        blocks = [jnp.pad(x, (0, -lanes % width)).reshape(-1, width) for x in (seeds, used)]
        start = jax.jit(jax.vmap(first_state, (None, 0, 0)), inline=True)

        def with_block(i: Array, states: RunState) -> RunState:
            new = start(inputs, blocks[0][i], blocks[1][i])
            return jax.tree.map(lambda old, x: put(old, i, x), states, new)

        if lanes <= width:
            return jax.tree.map(lambda x: x[:lanes], start(inputs, blocks[0][0], blocks[1][0]))
        one = jax.eval_shape(start, inputs, blocks[0][0], blocks[1][0])
        blank = jax.tree.map(lambda x: jnp.zeros((len(blocks[0]), *x.shape), x.dtype), one)
        states = jax.lax.fori_loop(0, blocks[1][:, 0].sum(), with_block, blank)
        return jax.tree.map(lambda x: x.reshape(blocks[0].size, *x.shape[2:])[:lanes], states)

    return _on_each(mesh, on_one_device, SHARED, BY_LANE, BY_LANE)(inputs, seeds, used)


def _on_each(mesh: Mesh | None, function: Callable[..., T], *specs: Any) -> Callable[..., T]:
    """A function of one device's lanes, for all devices."""
    if mesh is None:
        return function
    return jax.shard_map(function, mesh=mesh, check_vma=False, in_specs=specs, out_specs=BY_LANE)
