"""The loop over epochs, for a pool of lanes on each device.

Seeds reach their triggers at different times. In lockstep, most lanes would wait most of the time. So
each round gathers a tile of lanes that can step, or a tile that waits for a plan, and works on that.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from levis_jax.arrays import Array, Data
from levis_jax.learners.protocol import Learner
from levis_jax.planning.lanes import pick
from levis_jax.problems.model import Model
from levis_jax.simulation.epochs import first_lane, plan_tile
from levis_jax.simulation.pool import Pool
from levis_jax.simulation.stepping import step_tile
from levis_jax.simulation.world import World

SHARED, BY_LANE = PartitionSpec(), PartitionSpec("lanes")


class Tiling(NamedTuple):
    length: int  # L, the steps in a round
    step_lanes: int
    plan_lanes: int


@functools.partial(jax.jit, static_argnames="mesh")
def start_pool(model: Model, world: World, learner: Learner, seeds: Array, used: Array, mesh: Mesh) -> Pool:
    return jax.shard_map(
        jax.vmap(first_lane, (None, None, None, 0, 0)),
        mesh=mesh,
        in_specs=(SHARED, SHARED, SHARED, BY_LANE, BY_LANE),
        out_specs=BY_LANE,
        check_vma=False,
    )(model, world, learner, seeds, used)


def advance_pool(
    model: Model, world: World, learner: Learner, pool: Pool, rounds: Data, tiling: Tiling, mesh: Mesh
) -> tuple[Pool, Array]:
    """Run at most `rounds` rounds on each device. Also returns [devices, 2]: the step and plan rounds run."""
    return _compiled(tiling, mesh)(model, world, learner, pool, rounds)


def advancer(tiling: Tiling, mesh: Mesh) -> Callable[..., tuple[Pool, Array]]:
    """`advance_pool` as a function to transform or export."""
    return jax.shard_map(
        functools.partial(_advance, tiling=tiling),
        mesh=mesh,
        in_specs=(SHARED, SHARED, SHARED, BY_LANE, SHARED),
        out_specs=BY_LANE,
        check_vma=False,
    )


@functools.lru_cache(maxsize=64)
def _compiled(tiling: Tiling, mesh: Mesh) -> Callable[..., tuple[Pool, Array]]:
    options: dict[str, Any] = {}
    if mesh.devices[0].platform == "cpu":
        # In JAX 0.10, the first removes the barriers of `stored` before fusion, and the second fails on them.
        skipped = ["cse_barrier_expander", "small-while-loop-hoisting"]
        if mesh.size > 1:  # the devices already fill the cores
            skipped.append("cpu-parallel-task-assigner")
        options = {"xla_cpu_prefer_vector_width": 512, "xla_disable_hlo_passes": ",".join(skipped)}
    return jax.jit(advancer(tiling, mesh), donate_argnums=3, compiler_options=options)


def _advance(
    model: Model, world: World, learner: Learner, pool: Pool, rounds: Array, tiling: Tiling
) -> tuple[Pool, Array]:
    Carry = tuple[Pool, Array]

    def should_plan(carry: Carry) -> Array:
        pool, done = carry
        waiting = jnp.sum(pool.walk.waiting)
        ready = (waiting >= tiling.plan_lanes) | ((waiting > 0) & ~jnp.any(pool.stepping(world)))
        return ready & (done.sum() < rounds)

    def should_step(carry: Carry) -> Array:
        pool, done = carry
        return (
            jnp.any(pool.stepping(world))
            & (jnp.sum(pool.walk.waiting) < tiling.plan_lanes)
            & (done.sum() < rounds)
        )

    def step(carry: Carry) -> Carry:
        pool, done = carry
        tile = _laggards(pool, pool.stepping(world), tiling.step_lanes)
        return step_tile(model, world, pool, *tile, tiling.length), done + jnp.array([1, 0], jnp.int32)

    def plan(carry: Carry) -> Carry:
        pool, done = carry
        tile = _laggards(pool, pool.walk.waiting, tiling.plan_lanes)
        return plan_tile(model, world, learner, pool, *tile), done + jnp.array([0, 1], jnp.int32)

    def cycle(carry: Carry) -> Carry:
        carry = jax.lax.while_loop(should_step, step, carry)
        return carry if pool.mind.trigger is None else jax.lax.while_loop(should_plan, plan, carry)

    pool, done = jax.lax.while_loop(
        lambda c: should_step(c) | should_plan(c), cycle, (pool, jnp.zeros(2, jnp.int32))
    )
    return pool, done[None]


def _laggards(pool: Pool, eligible: Array, count: int) -> tuple[Array, Array]:
    """The `count` eligible lanes with the fewest steps, and which of the slots found one.

    Lanes then advance evenly, so that those in a tile need similar work, and they all finish together.
    """
    return pick(jnp.where(eligible, -pool.walk.steps.astype(jnp.float32), -jnp.inf), count)
