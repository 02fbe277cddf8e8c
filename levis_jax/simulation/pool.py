"""The state of a batch of seeds. Field names are keys in stored checkpoints, so they are permanent."""

from typing import Any

import jax
import jax.numpy as jnp

from levis_jax.arrays import Array, T, take
from levis_jax.frozen import Frozen
from levis_jax.learners.protocol import Trigger, Visits, policy_rows
from levis_jax.problems.model import Model
from levis_jax.simulation.world import World
from levis_jax.status import Status


class Walk(Frozen):
    """What stepping changes. Each field has a leading axis of lanes, which the shapes leave out."""

    place: Array  # [] int32, the current state
    steps: Array  # [] int32
    episodes: Array  # [] int32
    recorded: Array  # [] int32, the checkpoints reached
    sums: Array  # [2, 2]: cost and gap, each as a float and that float's rounding error
    waiting: Array  # [] bool, for a plan
    arrivals: Array | None  # [M, R] int32, in this epoch; None for a learner with no trigger


class Mind(Frozen):
    """What planning changes, with a leading axis of lanes."""

    policy: Array  # [n] int32 actions, or [n, A padded] uint32 cumulative probabilities times 2³¹
    trigger: Trigger | None
    memory: Any
    status: Array  # [] int32, the worst so far
    epochs: Array  # [] int32
    empty_epochs: Array  # [] int32
    unconverged_epochs: Array  # [] int32
    covered: Array  # [] bool
    optimistic: Array  # [] bool


class Pool(Frozen):
    seed: Array  # [lanes] uint32
    used: Array  # [lanes] bool, false for padding
    walk: Walk
    mind: Mind
    records: Array  # [lanes, N, 2, 2], `sums` at each checkpoint

    def stepping(self, world: World) -> Array:
        """[lanes] bool: those with steps left to take, and a policy to take them with."""
        unfinished = (self.walk.recorded < len(world.checkpoints)) & (self.walk.steps < world.max_steps)
        return self.used & unfinished & ~self.walk.waiting & (self.mind.status != Status.INVALID)


def put(tree: T, lanes: Array, wanted: Array, new: Any) -> T:
    """`tree` with new[W] written to its lanes[W] where wanted[W]."""
    targets = jnp.where(wanted, lanes, jnp.iinfo(jnp.int32).max)
    return jax.tree.map(lambda old, x: old.at[targets].set(x, mode="drop"), tree, new)


def visits_of(
    model: Model, world: World, policy: Array, arrivals: Array, steps: Array, episodes: Array
) -> Visits:
    """One lane's counts as a learner sees them. Successors that it has not met stay hidden."""
    place, action = policy_rows(model, model.spread(policy))
    next_state = jnp.where(arrivals > 0, take(world.next_state, place * model.actions + action).T, 0)
    return Visits(take(model.live, place), action, next_state, arrivals, steps, episodes)
