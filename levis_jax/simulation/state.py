"""The state of a run, which all engines share. Shapes are one seed's: a batch adds an axis of lanes."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.lanes import gather, scatter
from levis_jax.learners.protocol import Learner, Visits, policy_rows
from levis_jax.problems.model import Model
from levis_jax.simulation.audit import Audit
from levis_jax.simulation.decisions import Decision
from levis_jax.simulation.world import World
from levis_jax.status import Status


class Inputs(NamedTuple):
    """What all seeds share."""

    model: Model
    world: World
    learner: Learner

    def of(self, seed: Array) -> "Inputs":
        """With only one seed's truth."""
        return self._replace(world=self.world.of(seed))


class Trajectory(Frozen):
    """Where a seed is, and what it has counted. Steps change it."""

    place: Array  # [] int32, the current state
    steps: Array  # [] count: int32, or int64 under leaps
    episodes: Array  # [] count
    recorded: Array  # [] int32, the checkpoints reached
    sums: Array  # [2, 2]: cost and gap, each as a float and that float's rounding error
    due: Array  # [] bool, whether the epoch is over
    arrivals: Array | None  # [M, R] counts, in this epoch; None for a learner with no trigger
    next_leap: Data  # [] count, or None without leaps: the step from which to try one


class RunState(Frozen):
    seed: Array  # [] uint32
    used: Array  # [] bool, false for a lane that only pads a batch
    trajectory: Trajectory
    decision: Decision
    audit: Audit
    records: Array  # [N, 2, 2], `sums` at each checkpoint that has been reached
    reports: dict[str, Array]  # [N, ...], `audit.info` likewise

    def can_step(self, world: World) -> Array:
        """[] bool: whether the seed has steps left to take, and a policy to take them with."""
        here = self.trajectory
        unfinished = (here.recorded < len(world.checkpoints)) & (here.steps < world.max_steps)
        return self.used & unfinished & ~here.due & (self.audit.status != Status.INVALID)

    def running(self, world: World) -> Array:
        """[] bool: whether the seed has a step or a plan to come."""
        return self.can_step(world) | self.trajectory.due

    def moved(self, world: World, lanes: Array, wanted: Array, new: Trajectory) -> "RunState":
        """A batch with lanes[W] at new[W] where wanted[W], and any checkpoint that they reach recorded."""
        if world.empty_chance is not None:
            old, now = gather((self.records, self.reports), lanes), (new.sums, gather(self.audit.info, lanes))
            new, kept = jax.vmap(functools.partial(recording_all, world))(new, old, now)
            whole = scatter((self.trajectory, (self.records, self.reports)), lanes, wanted, (new, kept))
            return self.replace(trajectory=whole[0], records=whole[1][0], reports=whole[1][1])
        checkpoint = take(world.checkpoints, jnp.minimum(new.recorded, len(world.checkpoints) - 1))
        reached = wanted & (new.episodes >= checkpoint)
        recording = jnp.where(reached, lanes, len(self.seed))

        def recorded(records: Array, now: Array) -> Array:
            return records.at[recording, new.recorded].set(now, mode="drop")

        return self.replace(
            trajectory=scatter(self.trajectory, lanes, wanted, new.replace(recorded=new.recorded + reached)),
            records=recorded(self.records, new.sums),
            reports=jax.tree.map(recorded, self.reports, gather(self.audit.info, lanes)),
        )


def recording_all(world: World, here: Trajectory, records: Any, now: Any) -> tuple[Trajectory, Any]:
    """One seed's records[N, ...], with `now` at each new checkpoint. Empty episodes can pass several."""
    reached, places = world.reached(here.episodes), jnp.arange(len(world.checkpoints))
    passed = (here.recorded <= places) & (places < reached)
    records = jax.tree.map(
        lambda old, new: jnp.where(passed.reshape(-1, *[1] * new.ndim), new, old), records, now
    )
    return here.replace(recorded=reached), records


def visits_of(model: Model, world: World, policy: Array, here: Trajectory) -> Visits:
    """One seed's counts as a learner sees them. Successors that it has not met stay hidden."""
    assert here.arrivals is not None
    place, action = policy_rows(model, model.spread(policy))
    pair, met = place * model.actions + action, here.arrivals > 0
    next_state = jnp.where(met, take(world.next_state, pair).T, 0)
    cost = jnp.where(met, take(world.cost, pair).T, 0)
    return Visits(take(model.live, place), action, next_state, here.arrivals, here.steps, here.episodes, cost)


def accumulate(sums: Array, term: Array) -> Array:
    """Add term[...] to sums[..., 2], a float and its error, without losing small terms (Knuth's two-sum)."""
    term = term + sums[..., 1]
    new = sums[..., 0] + term
    absorbed = new - sums[..., 0]
    return jnp.stack([new, (sums[..., 0] - (new - absorbed)) + (term - absorbed)], axis=-1)
