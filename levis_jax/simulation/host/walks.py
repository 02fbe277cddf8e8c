"""The compiled programs that move one seed between two of its learner's answers."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, invert, put, take
from levis_jax._numerics.jaxprs import in_one_kernel
from levis_jax.learners import Learner
from levis_jax.problems import Model
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.answers import Answer, Decision
from levis_jax.simulation.core.epochs import before_first_step
from levis_jax.simulation.core.state import Inputs, RunState
from levis_jax.simulation.core.world import World
from levis_jax.simulation.engines import stepwise
from levis_jax.simulation.engines.leaps import LENGTH, LeapsEngine
from levis_jax.simulation.engines.plain import stepped
from levis_jax.simulation.host.programs import Call

BLOCK = 2048  # steps in one call
ROUNDS = 256  # of steps or leaps in one call

Position = dict[str, Any]  # fields of a `Trajectory`


def for_walking(world: World) -> World:
    """Without what `walk` does not read, and so without the shapes of that."""
    unread = "next_state", "cost", "gap", "theta", "ceiling", "checkpoints", "checkpoint_count", "max_steps"
    unset = {"counts_visits": False, "records_policy": False}
    return world.replace(**dict.fromkeys((*unread, "empty_chance", "timetable")), **unset)


def walk(world: World, policy: Array, left: Array, numbers: Array) -> Array:
    """Up to `BLOCK` steps, or until a pair has used the visits left[n·A] to it. It has no learner in it.

    numbers[5] uint32 are the seed, the problem, the live index, the steps so far and the most to take. The
    result is [1 + BLOCK] int32: how many were taken, and then each one's outcome.
    """
    seed, (live_index, done, most) = numbers[0], numbers[2:].astype(jnp.int32)
    world = world.of(numbers[1])
    steps, width = done + jnp.arange(BLOCK, dtype=jnp.int32), world.threshold.shape[1]
    for_move, for_action = draws.words(seed, draws.STEP, steps)
    restart, actions = draws.start_index(world, seed, steps + 1), len(left) // len(policy)
    Carry = tuple[Array, Array, Array, Array, Array]

    def step(carry: Carry) -> Carry:
        count, _, here, left, found = carry
        if policy.ndim == 1:
            action = take(policy, here)
        else:
            action = invert(lambda i: policy[here, i], policy.shape[1], take(for_action, count) >> 1)
        pair = here * actions + action
        slot = invert(lambda i: world.threshold[pair, i], width, take(for_move, count))
        arrived, rest = world.destination[pair, slot], take(left, pair) - 1
        here, going = jnp.where(arrived < 0, take(restart, count), arrived), (count + 1 < most) & (rest > 0)
        return count + 1, going, here, put(left, pair, rest), put(found, count, pair * width + slot)

    first = jnp.int32(0), jnp.bool(True), live_index, left, jnp.zeros(BLOCK, jnp.int32)
    count, *_, found = in_one_kernel(functools.partial(jax.lax.while_loop, lambda x: x[1], step), first)
    return jnp.concatenate([count[None], found])


def follow(inputs: Inputs, seed: Array, decision: Decision, here: Position) -> tuple[Array, Array, Array]:
    """A compiled learner's epoch for up to `BLOCK` steps: their outcomes, how many, and whether it ended."""
    Carry = tuple[RunState, Array, Array]

    def step(carry: Carry) -> Carry:
        run, outcome = stepped(inputs, carry[0])
        return run, carry[1].at[carry[2]].set(outcome), carry[2] + 1

    first = _resumed(inputs, seed, decision, here), jnp.zeros(BLOCK, jnp.int32), jnp.int32(0)
    run, taken, count = jax.lax.while_loop(
        lambda x: x[0].can_step(inputs.world) & (x[2] < BLOCK), step, first
    )
    return taken, count, run.trajectory.due


def learn(inputs: Inputs, seed: Array, memory: Any, here: Position) -> tuple[Array, Array, Array, Any]:
    """A compiled `StepLearner` up to a checkpoint at most: the outcomes, how many, its status and memory."""
    run = _resumed(inputs, seed, Decision(None, None, memory, None), here)
    run, taken = stepwise.walked(inputs, run, inputs.world.max_steps, jnp.zeros(stepwise.BLOCK, jnp.int32))
    return taken, run.trajectory.steps - here["steps"], run.audit.status, run.decision.memory


def leap(model: Model, world: World, seed: Array, decision: Decision, here: Position) -> RunState:
    """The leaps engine on one lane, which waits once its trigger is due. It has no learner in it."""
    inputs = Inputs(model, world, Learner())
    engine = LeapsEngine(plan_lanes=0, step_lanes=1, leap_lanes=1, length=LENGTH, stop_fraction=1)
    lanes = jax.tree.map(lambda x: x[None], _resumed(inputs, seed, decision, here))
    return jax.tree.map(lambda x: x[0], engine.advance(inputs, lanes, jnp.int32(ROUNDS)))


def _resumed(inputs: Inputs, seed: Array, decision: Decision, here: Position) -> RunState:
    run = before_first_step(inputs, seed, jnp.bool(True), Answer(decision, jnp.int32(0), {}))
    typed = jax.tree.map(
        lambda x, like: x.astype(like.dtype), here, {name: getattr(run.trajectory, name) for name in here}
    )
    return run.replace(trajectory=run.trajectory.replace(**typed))


WALK, FOLLOW = Call(walk, brief=True, scalar=True), Call(follow)
LEARN, LEAP = Call(learn, scalar=True), Call(leap)
