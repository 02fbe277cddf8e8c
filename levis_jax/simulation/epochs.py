"""Beginning one seed's epochs."""

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array
from levis_jax.learners.protocol import Epoch, most_outcomes
from levis_jax.simulation.audit import Audit
from levis_jax.simulation.decisions import first_epoch, next_epoch, no_visits
from levis_jax.simulation.draws import empty_episodes, start_place
from levis_jax.simulation.state import Inputs, RunState, Trajectory, recording_all, visits_of


def first_state(inputs: Inputs, seed: Array, used: Array) -> RunState:
    """A seed before its first step."""
    return opened(inputs, seed, used)[0]


def replan(inputs: Inputs, run: RunState) -> RunState:
    """A seed whose trigger is due, at the start of its next epoch."""
    return replanned(inputs, run)[0]


def opened(inputs: Inputs, seed: Array, used: Array) -> tuple[RunState, Epoch]:
    """`first_state`, with all that the learner returned."""
    model, world, learner = inputs
    blank = jnp.zeros(world.threshold.shape[1], world.max_steps.dtype)
    with most_outcomes(len(blank)):
        (epoch, decision, status), zero = first_epoch(model, learner, seed, blank), blank[0]
    trajectory = Trajectory(
        place=start_place(world, seed, zero),
        steps=zero,
        episodes=zero + empty_episodes(world, seed, zero),
        recorded=jnp.int32(0),
        sums=jnp.zeros((2, 2)),
        due=jnp.bool(False),
        arrivals=None if decision.trigger is None else no_visits(model, decision.policy, blank).arrivals,
        next_leap=zero if world.leaps else None,
    )
    audit = Audit.start(world, epoch, status)
    records = jax.tree.map(
        lambda x: jnp.zeros((len(world.checkpoints), *x.shape)), (trajectory.sums, audit.info)
    )
    if world.empty_chance is not None:
        trajectory, records = recording_all(world, trajectory, records, (trajectory.sums, audit.info))
    return RunState(seed, used, trajectory, decision, audit, *records), epoch


def replanned(inputs: Inputs, run: RunState) -> tuple[RunState, Epoch]:
    """`replan`, with all that the learner returned."""
    (model, world, learner), here = inputs.of(run.seed), run.trajectory
    visits = visits_of(model, world, run.decision.policy, here)
    epoch, decision, status = next_epoch(model, learner, run.seed, run.decision, visits)
    here = here.replace(arrivals=jnp.zeros_like(visits.arrivals), due=jnp.bool(False))
    audit = run.audit.after(world, epoch, status, here.steps)
    return run.replace(trajectory=here, decision=decision, audit=audit), epoch
