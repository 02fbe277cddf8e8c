"""The steps engine: every step is drawn, for tiles of seeds at a time.

Seeds reach their triggers at different times. In lockstep, most lanes would wait most of the time. So
each round gathers a tile of lanes that can step, or a tile that waits for a plan, and works on that.
"""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, power_of_two
from levis_jax._numerics.lanes import gather, pick, scatter
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.lookahead import step_tile
from levis_jax.simulation.epochs import replan
from levis_jax.simulation.state import Inputs, RunState

# On CPU a tile should stay in the cache. On an accelerator it should be as large as memory allows.
CPU_TILE, CPU_STEPS, CPU_WORKSPACE, ACCELERATOR_WORKSPACE = 64, 2**14, 2**22, 2**32

Carry = tuple[RunState, Array]  # the lanes, and [2] the step rounds and plan rounds so far


@dataclasses.dataclass(frozen=True)
class StepsEngine(Engine):
    step_lanes: int
    length: int  # L, the steps in a round

    @classmethod
    def sized(cls, platform: str, lanes: int, shapes: RunState, workspace: int) -> Self:
        # L depends on the problem alone, because it sets the order in which costs are added.
        arrivals = shapes.trajectory.arrivals
        length = min(max(128, power_of_two(0 if arrivals is None else arrivals.size) // 2), 4096)
        half = -(-lanes // 2)  # with tiles of half the lanes, one of the two is always full
        if platform == "cpu":
            fitting = power_of_two(CPU_WORKSPACE // workspace + 1) // 2  # whole vector registers
            stepping = max(CPU_TILE, CPU_STEPS // length)
            return cls(min(half, CPU_TILE, max(fitting, 1)), min(half, stepping), length)
        return cls(min(half, max(ACCELERATOR_WORKSPACE // workspace, 1)), min(lanes, 2**25 // length), length)

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> Carry:
        world = inputs.world

        def should_plan(carry: Carry) -> Array:
            state, done = carry
            waiting = jnp.sum(state.trajectory.due)
            ready = (waiting >= self.plan_lanes) | ((waiting > 0) & ~jnp.any(state.can_step(world)))
            return ready & (done.sum() < rounds)

        def should_step(carry: Carry) -> Array:
            state, done = carry
            ready = jnp.any(state.can_step(world)) & (jnp.sum(state.trajectory.due) < self.plan_lanes)
            return ready & (done.sum() < rounds)

        def step(carry: Carry) -> Carry:
            state, done = carry
            tile = laggards(state, state.can_step(world), self.step_lanes)
            return step_tile(inputs, state, *tile, self.length), done + jnp.array([1, 0], jnp.int32)

        def plan(carry: Carry) -> Carry:
            state, done = carry
            tile = laggards(state, state.trajectory.due, self.plan_lanes)
            return plan_tile(inputs, state, *tile), done + jnp.array([0, 1], jnp.int32)

        def cycle(carry: Carry) -> Carry:
            carry = jax.lax.while_loop(should_step, step, carry)
            return carry if state.decision.trigger is None else jax.lax.while_loop(should_plan, plan, carry)

        return jax.lax.while_loop(
            lambda carry: should_step(carry) | should_plan(carry), cycle, (state, jnp.zeros(2, jnp.int32))
        )


def laggards(state: RunState, eligible: Array, count: int) -> tuple[Array, Array]:
    """The `count` eligible lanes with the fewest steps, and which of the slots found one.

    Lanes then advance evenly, so that those in a tile need similar work, and they all finish together.
    """
    return pick(jnp.where(eligible, -state.trajectory.steps.astype(jnp.float32), -jnp.inf), count)


def plan_tile(inputs: Inputs, state: RunState, lanes: Array, wanted: Array) -> RunState:
    """Begin a new epoch in lanes[W] where wanted[W]."""
    # An idle slot repeats a real lane, so it adds no iterations.
    tile = gather(state.replace(records=None), jnp.where(wanted, lanes, lanes[jnp.argmax(wanted)]))
    tile = jax.vmap(replan, (None, 0))(inputs, tile)

    def changed(run: RunState) -> tuple[object, ...]:
        return run.decision, run.audit, run.trajectory.arrivals, run.trajectory.due

    decision, audit, arrivals, due = scatter(changed(state), lanes, wanted, changed(tile))
    trajectory = state.trajectory.replace(arrivals=arrivals, due=due)
    return state.replace(decision=decision, audit=audit, trajectory=trajectory)
