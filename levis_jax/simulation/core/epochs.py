"""Beginning one seed's epochs, and its phases."""

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array
from levis_jax.learners import StepLearner
from levis_jax.learners.protocol import most_outcomes
from levis_jax.simulation.core.answers import Answer
from levis_jax.simulation.core.audit import Audit
from levis_jax.simulation.core.decisions import first_epoch, first_memory, next_epoch, no_visits, summarised
from levis_jax.simulation.core.draws import empty_episodes, start_index
from levis_jax.simulation.core.state import Inputs, RunState, Trajectory, visits_of


def first_state(inputs: Inputs, seed: Array, used: Array) -> RunState:
    """A seed with its learner's first answer."""
    model, world, learner = inputs
    if isinstance(learner, StepLearner):
        answer = summarised(model, learner, memory := first_memory(model, learner, seed))
        answer = answer.replace(decision=answer.decision.replace(memory=memory))
    else:
        with most_outcomes(len(blank := world.no_counts())):
            answer = first_epoch(model, learner, seed, jnp.asarray(blank))
    return before_first_step(inputs, seed, used, answer)


def before_first_step(inputs: Inputs, seed: Array, used: Array, answer: Answer) -> RunState:
    (model, world, _), decision = inputs, answer.decision
    blank = jnp.asarray(world.no_counts())
    zero, phase = blank[0], None
    arrivals = None if decision.trigger is None else no_visits(model, decision.policy, blank).arrivals
    if world.timetable is not None:
        phase = world.timetable.entered(zero, arrivals, 0)
    trajectory = Trajectory(
        live_index=start_index(world, seed, zero),
        steps=zero,
        episodes=zero + empty_episodes(world, seed, zero),
        recorded=jnp.int32(0),
        sums=jnp.zeros((2, 2)),
        due=jnp.bool(False),
        arrivals=arrivals,
        next_leap=zero if world.leaps else None,
        visits=jnp.zeros(len(model.live) * model.actions, zero.dtype) if world.counts_visits else None,
        phase=phase,
    )
    audit = Audit.start(world, answer)
    records = jax.tree.map(
        lambda x: jnp.zeros((len(world.checkpoints), *x.shape)), (trajectory.sums, audit.info)
    )
    run = RunState(seed, used, trajectory, decision, audit, *records)
    return run if world.empty_chance is None else run.at(world, trajectory)


def replan(inputs: Inputs, run: RunState) -> RunState:
    """A seed whose trigger is due, at the start of its next epoch."""
    return replanned(inputs, run)[0]


def replanned(inputs: Inputs, run: RunState) -> tuple[RunState, Answer]:
    """`replan`, with all that the learner returned."""
    (model, world, learner), here = inputs.of(run), run.trajectory
    visits = visits_of(model, world, run.decision.policy, here)
    if world.timetable is not None and here.phase is not None:
        visits = visits.replace(cost_table=world.timetable.last_costs(here.episodes))
        here = here.replace(
            phase=here.phase.replace(earlier=jax.tree.map(jnp.zeros_like, here.phase.earlier))
        )
    with most_outcomes(len(visits.arrivals)):  # as in `first_state`, so that the two share their traces
        answer = next_epoch(model, learner, run.seed, run.decision, visits)
    here = here.replace(arrivals=jnp.zeros_like(visits.arrivals), due=jnp.bool(False))
    audit = run.audit.after(world, answer, here.steps)
    return run.replace(trajectory=here, decision=answer.decision, audit=audit), answer


def switched(inputs: Inputs, run: RunState) -> RunState:
    """A seed whose phase is over, in the next. A plan that stays in use is judged against the new problem."""
    (model, world, _), here, audit = inputs.of(run), run.trajectory, run.audit
    assert world.timetable is not None
    paid = None if here.arrivals is None else visits_of(model, world, run.decision.policy, here).cost
    phase = world.timetable.entered(here.episodes, here.arrivals, paid)
    audit = audit.judging(
        inputs.world.of(phase.problem), audit.claim, here.steps, (audit.epochs > 0) & ~here.due
    )
    return run.replace(trajectory=here.replace(phase=phase), audit=audit)


def reviewed(inputs: Inputs, run: RunState) -> tuple[RunState, Answer]:
    """The seed of a `StepLearner` with a new summary."""
    (model, world, learner), here, truth = inputs, run.trajectory, run.seed
    assert isinstance(learner, StepLearner)
    if world.timetable is not None:  # at a checkpoint, the problem of the episode that has just ended
        truth = world.timetable.phase(here.episodes - world.passed(here.recorded, here.episodes)).problem
    answer = summarised(model, learner, run.decision.memory)
    audit = run.audit.after(world.of(truth), answer, here.steps, planned=False)
    return run.replace(decision=run.decision.replace(policy=answer.decision.policy), audit=audit), answer
