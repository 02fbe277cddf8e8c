"""The state of a run, which all engines share. Shapes are one seed's: a batch adds an axis of lanes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.lanes import gather, scatter
from levis_jax.learners.protocol import Learner, Visits, policy_rows
from levis_jax.problems import Model
from levis_jax.simulation.core.answers import Decision
from levis_jax.simulation.core.audit import Audit
from levis_jax.simulation.core.world import Phase, World
from levis_jax.status import Status

Recording = tuple[Array, Any]  # how many checkpoints are recorded, and the records and reports


class Inputs(NamedTuple):
    """What all seeds share."""

    model: Model
    world: World
    learner: Learner

    def of(self, run: "RunState") -> "Inputs":
        """With only the problem that one seed is in."""
        return self._replace(world=self.world.of(run.trajectory.truth(run.seed)))


class Trajectory(Frozen):
    """Where a seed is, and what it has counted. Steps change it."""

    live_index: Array  # [] int32, the current state's
    steps: Array  # [] count: int32, or int64 under leaps
    episodes: Array  # [] count
    recorded: Array  # [] int32, the checkpoints reached
    sums: Array  # [2, 2]: cost and gap, each as a float and that float's rounding error
    due: Array  # [] bool, whether the epoch is over
    arrivals: Array | None  # [M, R] counts, in this epoch; None for a learner with no trigger
    next_leap: Data  # [] count, or None without leaps: the step from which to try one
    visits: Data = None  # [n·A] counts, over the whole run, if they are asked for
    phase: Phase | None = None  # if the problem changes

    def truth(self, seed: Data) -> Data:
        """What picks its problem in the `World`."""
        return seed if self.phase is None else self.phase.problem

    def next_stop(self, world: World) -> Array:
        """The episodes at the next checkpoint, or at a change before that."""
        checkpoint = world.checkpoint(self.recorded)
        return checkpoint if self.phase is None else jnp.minimum(checkpoint, self.phase.until)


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
        unfinished = (here.recorded < world.checkpoint_count) & (here.steps < world.max_steps)
        waiting = here.due | self.must_switch(world)
        return self.used & unfinished & ~waiting & (self.audit.status < Status.INVALID)

    def must_switch(self, world: World) -> Data:
        """[] bool: whether its phase is over, and its run is not."""
        if (here := self.trajectory).phase is None:
            return False
        return self.used & (here.episodes >= here.phase.until) & (here.recorded < world.checkpoint_count)

    def must_plan(self, world: World) -> Array:
        """[] bool. A plan at a change is judged against the new problem, so it waits for that."""
        return self.trajectory.due & jnp.logical_not(self.must_switch(world))

    def running(self, world: World) -> Array:
        """[] bool: whether the seed has any work to come."""
        return self.can_step(world) | self.trajectory.due | self.must_switch(world)

    def moved(self, world: World, lanes: Array, wanted: Array, new: Trajectory) -> "RunState":
        """A batch with lanes[W] at new[W] where wanted[W], and any checkpoint that they reach recorded."""
        new, run = self._recorded(world, new, gather(self.audit.info, lanes), wanted, lanes)
        return run.replace(trajectory=scatter(self.trajectory, lanes, wanted, new))

    def at(self, world: World, new: Trajectory) -> "RunState":
        """`moved`, for one seed."""
        new, run = self._recorded(world, new, self.audit.info, True)
        return run.replace(trajectory=new)

    def _recorded(
        self, world: World, new: Trajectory, info: Any, wanted: Data, *lanes: Array
    ) -> tuple[Trajectory, "RunState"]:
        def reached(carry: Recording) -> Array:
            return wanted & world.passed(carry[0], new.episodes)

        def record(carry: Recording) -> Recording:
            place = *lanes, jnp.where(reached(carry), carry[0], jnp.iinfo(jnp.int32).max)
            kept = jax.tree.map(lambda old, x: old.at[place].set(x, mode="drop"), carry[1], (new.sums, info))
            return carry[0] + reached(carry), kept

        first = new.recorded, (self.records, self.reports)
        if world.empty_chance is None:
            recorded, kept = record(first)
        else:  # only empty episodes can pass several checkpoints at once, and at most all
            recorded, kept = jax.lax.while_loop(lambda last: reached(last).any(), record, first)
        return new.replace(recorded=recorded), self.replace(records=kept[0], reports=kept[1])


def visits_of(model: Model, world: World, policy: Array, here: Trajectory) -> Visits:
    """One seed's counts as a learner sees them. Successors that it has not met stay hidden."""
    assert here.arrivals is not None
    live_index, action = policy_rows(model, model.spread(policy))
    pair, met = live_index * model.actions + action, here.arrivals > 0
    next_state = jnp.where(met, take(world.next_state, pair).T, 0)
    cost = jnp.where(met, take(world.cost, pair).T, 0)
    cost = cost if here.phase is None else here.phase.mean_cost(here.arrivals, cost)
    return Visits(
        take(model.live, live_index), action, next_state, here.arrivals, here.steps, here.episodes, cost
    )


def accumulate(sums: Array, term: Array) -> Array:
    """Add term[...] to sums[..., 2], a float and its error, without losing small terms (Knuth's two-sum)."""
    term = term + sums[..., 1]
    new = sums[..., 0] + term
    absorbed = new - sums[..., 0]
    return jnp.stack([new, (sums[..., 0] - (new - absorbed)) + (term - absorbed)], axis=-1)
