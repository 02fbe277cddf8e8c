"""The plain engine: the loops of Algorithm 1, one seed and one step at a time.

It is for reading, and for checking the other engines. The line numbers are the paper's.
"""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.answers import is_due
from levis_jax.simulation.core.epochs import replan, switched
from levis_jax.simulation.core.state import Inputs, RunState, accumulate, visits_of
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.tiling import Tiling


@dataclasses.dataclass(frozen=True)
class PlainEngine(Engine):
    """A round is one step or one plan of each seed."""

    @classmethod
    def sized(cls, tiling: Tiling, lanes: int, inputs: Inputs, shapes: RunState, workspace: int) -> Self:
        return cls(plan_lanes=1)

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> RunState:
        def going(carry: tuple[RunState, Array]) -> Array:  # lines 3 and 5
            return carry[0].running(inputs.world) & (carry[1] < rounds)

        def turn(carry: tuple[RunState, Array]) -> tuple[RunState, Array]:
            run, done = carry
            if run.decision.trigger is None:
                return step(inputs, run), done + 1
            return jax.lax.cond(run.trajectory.due, replan, step, inputs, run), done + 1  # lines 9 to 15

        return jax.lax.map(lambda run: jax.lax.while_loop(going, turn, (run, jnp.int32(0)))[0], state)


def step(inputs: Inputs, run: RunState) -> RunState:
    run = stepped(inputs, run)[0]
    if run.trajectory.phase is None:
        return run
    return jax.lax.cond(run.must_switch(inputs.world), switched, lambda _, same: same, inputs, run)


def stepped(inputs: Inputs, run: RunState) -> tuple[RunState, Array]:
    """The seed after one step, and the outcome that it took: pair·M + slot."""
    model, world, _ = inputs.of(run)
    here, policy, trigger = run.trajectory, run.decision.policy, run.decision.trigger
    for_move, for_action = draws.words(run.seed, draws.STEP, here.steps)

    # Line 6: take the policy's action, pay its cost, and observe the next state.
    action = policy[here.live_index] if policy.ndim == 1 else _draw(policy[here.live_index], for_action >> 1)
    pair = here.live_index * model.actions + action
    slot = _draw(world.threshold[pair], for_move)
    sums = accumulate(here.sums, jnp.stack([world.paid(pair, slot), world.gap[pair]]))

    # Line 4: at the goal, the next episode begins.
    ended = world.destination[pair, slot] < 0
    live_index = jnp.where(
        ended, draws.start_index(world, run.seed, here.steps + 1), world.destination[pair, slot]
    )
    episodes = here.episodes + jnp.where(ended, 1 + draws.empty_episodes(world, run.seed, here.steps + 1), 0)
    new = here.replace(live_index=live_index, steps=here.steps + 1, episodes=episodes, sums=sums)

    if here.visits is not None:
        new = new.replace(visits=here.visits.at[pair].add(1))

    # Lines 7 and 8: count the transition, which the learner adds to Σ and b. Line 9: ask the trigger.
    if trigger is not None and here.arrivals is not None:
        new = new.replace(
            arrivals=here.arrivals.at[slot, here.live_index if policy.ndim == 1 else pair].add(1)
        )
        new = new.replace(due=is_due(trigger, visits_of(model, world, policy, new)))

    return run.at(world, new), pair * world.threshold.shape[1] + slot


def _draw(thresholds: Array, word: Array) -> Array:
    """The first slot whose threshold exceeds `word`, or else the last."""
    return jnp.sum(word >= thresholds[:-1], dtype=jnp.int32)
