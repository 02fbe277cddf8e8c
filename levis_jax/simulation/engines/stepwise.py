"""The engines of a `StepLearner`, which changes its memory in place after every step.

A CPU takes one seed at a time through a loop over single numbers. An accelerator takes all of them through
each step together.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, invert, power_of_two, put, take, tree_bytes
from levis_jax._numerics.jaxprs import in_one_kernel, split_off_draws
from levis_jax._numerics.lanes import gather, pick, scatter, select
from levis_jax._numerics.xla import SHORT
from levis_jax.learners import StepLearner
from levis_jax.learners.restarts import RestartedSteps
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.decisions import action_of, observed
from levis_jax.simulation.core.epochs import reviewed
from levis_jax.simulation.core.state import Inputs, RunState, accumulate
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.steps import on_tile
from levis_jax.simulation.engines.tiling import Tiling
from levis_jax.status import Status

ROUND = 64  # steps: of one seed on a CPU, and of all on an accelerator
BLOCK = 1024  # steps whose random numbers a CPU draws at once


class Walker(NamedTuple):
    """What a step changes. The first five are those of `Trajectory`."""

    live_index: Array
    steps: Array
    episodes: Array
    sums: Array
    phase: Any
    sound: Array  # [] bool, false once an action was not available. That step is not counted.
    visits: Any
    memory: Any

    @classmethod
    def of(cls, run: RunState) -> Self:
        here, sound = run.trajectory, run.audit.status < Status.INVALID
        position = here.live_index, here.steps, here.episodes, here.sums, here.phase
        return cls(*position, sound, here.visits, run.decision.memory)

    def into(self, run: RunState) -> RunState:
        here = run.trajectory.replace(**dict(zip(self._fields[:5], self, strict=False)), visits=self.visits)
        status = jnp.maximum(run.audit.status, jnp.where(self.sound, 0, Status.INVALID).astype(jnp.int32))
        decision, audit = run.decision.replace(memory=self.memory), run.audit.replace(status=status)
        return run.replace(trajectory=here, decision=decision, audit=audit)


def step(
    inputs: Inputs,
    seed: Array,
    old: Walker,
    word: Array,
    act: Callable[[Any, Array], Array],
    real: Data = True,
    method: str = "observe",
) -> tuple[Walker, Array]:
    """One step with the random `word` and the action `act(memory, state)`, and its outcome: pair·M + slot.

    Only a `real` one counts as a visit. The learner's `method` is shown the step.
    """
    (model, world, learner), width = inputs, inputs.world.threshold.shape[1]
    state = take(model.live, old.live_index)
    chosen = act(old.memory, state)
    action = jnp.maximum(chosen, 0)
    sound = (chosen >= 0) & model.available[state, action]
    own = old.live_index * model.actions + action
    pair = world.row_offset(world.threshold, seed if old.phase is None else old.phase.problem) + own
    if width <= SHORT // 2:  # whole rows, so that the three wait for memory together
        thresholds, *ends = (take(x, pair) for x in (world.threshold, world.next_state, world.destination))
        slot = jnp.sum(word >= thresholds[:-1], dtype=jnp.int32)
        next_state, arrived = (take(row, slot) for row in ends)
    else:
        slot = invert(lambda i: world.threshold[pair, i], width, word)
        next_state, arrived = world.next_state[pair, slot], world.destination[pair, slot]
    cost = take(world.cost, pair) if world.cost.ndim == 1 else world.cost[pair, slot]
    assert isinstance(learner, StepLearner)
    memory = observed(model, learner, old.memory, state, action, next_state, cost, method=method)

    def begin() -> tuple[Array, Array, Any]:
        episodes = old.episodes + sound * (1 + draws.empty_episodes(world, seed, old.steps + 1))
        phase = world.timetable and world.timetable.phase(episodes)
        return draws.start_index(world, seed, old.steps + 1), episodes, phase

    live_index, episodes, phase = jax.lax.cond(arrived < 0, begin, lambda: (arrived, old.episodes, old.phase))
    reads_tables = type(learner._unwrapped).observe_costs is not StepLearner.observe_costs  # type: ignore[attr-defined]
    if reads_tables and world.timetable and (shown := world.timetable.shown) is not None:

        def told(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            table = take(shown, old.phase.problem)
            return jnp.bool(False), observed(model, learner, carry[1], table, method="observe_costs")

        # A loop of at most one pass, because a branch would copy the memory.
        memory = jax.lax.while_loop(lambda carry: carry[0], told, (arrived < 0, memory))[1]
    sums = accumulate(old.sums, jnp.stack([cost, take(world.gap, pair)]))
    visits = None if old.visits is None else put(old.visits, own, take(old.visits, own) + (sound & real))
    new = Walker(live_index, old.steps + sound, episodes, sums, phase, sound, visits, memory)
    return new, own * width + slot


def walked(inputs: Inputs, run: RunState, until: Array, taken: Array | None = None) -> tuple[RunState, Any]:
    """One seed after up to `BLOCK` steps, and their outcomes in taken[BLOCK] if that is given.

    It stops at the step `until`, and at a checkpoint. With `taken`, it also stops at a change.
    """
    (model, world, learner), first = inputs, Walker.of(run)
    steps = first.steps + jnp.arange(BLOCK, dtype=jnp.int32)
    keys = jax.vmap(draws.action_key, (None, 0))(run.seed, steps)
    draw, act = split_off_draws(
        lambda key, rest: action_of(model, learner, *rest, key),  # type: ignore[arg-type,call-arg]
        keys[0],
        (first.memory, first.live_index),
    )
    ahead = draws.words(run.seed, draws.STEP, steps)[0], jax.vmap(draw)(keys)
    last = first.steps + jnp.minimum(until - first.steps, BLOCK)
    stop = world.checkpoint(run.trajectory.recorded) if taken is None else run.trajectory.next_stop(world)

    restarted = learner if isinstance(learner, RestartedSteps) else None
    method = "counted" if restarted else "observe"

    def going(carry: tuple[Walker, Any]) -> Array:
        more = carry[0].sound & (carry[0].steps < last) & (carry[0].episodes < stop)
        return more & ~restarted.is_over(carry[0].memory) if restarted else more

    def turn(carry: tuple[Walker, Any]) -> tuple[Walker, Any]:
        (old, taken), index = carry, carry[0].steps - first.steps
        word, drawn = gather(ahead, index)
        new, outcome = step(inputs, run.seed, old, word, lambda *rest: act(drawn, rest), method=method)
        return new, None if taken is None else taken.at[index].set(outcome)

    end, taken = in_one_kernel(functools.partial(jax.lax.while_loop, going, turn), (first, taken))
    if restarted:
        end = end._replace(memory=restarted.renewed(model, end.memory))
    return end.into(run), taken


def has_paused(inputs: Inputs, run: RunState) -> Array:
    """[] bool, for a seed that has just stepped: whether it is at a checkpoint, or at `max_steps`."""
    here, world = run.trajectory, inputs.world
    return world.passed(here.recorded, here.episodes) | (here.steps >= world.max_steps)


@dataclasses.dataclass(frozen=True)
class SerialEngine(Engine):
    """Each turn goes to the seed with the fewest steps."""

    scalar: ClassVar[bool] = True
    turn_steps: int  # enough to pay for copying a seed out of its batch and back

    @classmethod
    def sized(cls, tiling: Tiling, lanes: int, inputs: Inputs, shapes: RunState, workspace: int) -> Self:
        return cls(1, max(16 * BLOCK, power_of_two(tree_bytes(shapes) // 16)))

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> RunState:
        world = inputs.world

        def turn(carry: tuple[RunState, Array]) -> tuple[RunState, Array]:
            state, left = carry
            steps = state.trajectory.steps
            lane = jnp.argmin(jnp.where(state.can_step(world), steps, jnp.iinfo(steps.dtype).max))
            allowed = jnp.minimum(jnp.minimum(left, self.turn_steps), world.max_steps - steps[lane])
            run = _until(inputs, gather(state, lane), steps[lane] + allowed)
            left -= jnp.maximum(run.trajectory.steps - steps[lane], 1)
            return jax.tree.map(lambda x, new: x.at[lane].set(new), state, run), left

        return jax.lax.while_loop(
            lambda carry: (carry[1] > 0) & carry[0].can_step(world).any(), turn, (state, rounds * ROUND)
        )[0]


def _until(inputs: Inputs, run: RunState, until: Array) -> RunState:
    def going(run: RunState) -> Array:
        return run.can_step(inputs.world) & (run.trajectory.steps < until)

    def to_checkpoint(run: RunState) -> RunState:
        run = jax.lax.while_loop(
            lambda run: going(run) & ~has_paused(inputs, run), lambda run: walked(inputs, run, until)[0], run
        )
        new = reviewed(inputs, run)[0]
        policy, audit = select(
            has_paused(inputs, run), (new.decision.policy, new.audit), (run.decision.policy, run.audit)
        )
        run = run.replace(decision=run.decision.replace(policy=policy), audit=audit)
        return run.at(inputs.world, run.trajectory)

    return jax.lax.while_loop(going, to_checkpoint, run)


@dataclasses.dataclass(frozen=True)
class LockstepEngine(Engine):
    """To spare a lane's memory would cost a pass over it. So a seed that has ended goes on learning.

    Nothing reads that memory again: its last summary was taken when it ended.
    """

    @classmethod
    def sized(cls, tiling: Tiling, lanes: int, inputs: Inputs, shapes: RunState, workspace: int) -> Self:
        return cls(max(min(lanes // 16, 2**24 // (tree_bytes(shapes.decision) + 1)), 1))

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> RunState:
        model, world, learner = inputs
        assert isinstance(learner, StepLearner)

        def stepped(run: RunState) -> Walker:
            old = Walker.of(run)
            key, word = draws.action_key(run.seed, old.steps), draws.words(run.seed, draws.STEP, old.steps)[0]
            act, moving = functools.partial(action_of, model, learner, key=key), run.can_step(world)
            new = step(inputs, run.seed, old, word, act, moving)[0]
            return Walker._make((*select(moving, new[:-2], old[:-2]), *new[-2:]))

        def review(carry: tuple[RunState, Array]) -> tuple[RunState, Array]:
            state, paused = carry
            lanes, wanted = pick(jnp.where(paused, 0, -jnp.inf), self.plan_lanes)
            state = on_tile(lambda *given: reviewed(*given)[0], inputs, state, lanes, wanted)
            paused = scatter(paused, lanes, wanted, jnp.zeros_like(wanted))
            return state.moved(world, lanes, wanted, gather(state.trajectory, lanes)), paused

        def turn(carry: tuple[RunState, Array]) -> tuple[RunState, Array]:
            state, moving = carry[0], carry[0].can_step(world)
            state = jax.vmap(stepped)(state).into(state)
            paused = moving & has_paused(inputs, state)
            return jax.lax.while_loop(lambda last: last[1].any(), review, (state, paused))[0], carry[1] + 1

        # A lane that only pads the batch gets a memory that a learner could have.
        source = jnp.where(state.used, jnp.arange(len(state.used)), 0)
        state = state.replace(decision=gather(state.decision, source))
        return jax.lax.while_loop(
            lambda carry: (carry[1] < rounds * ROUND) & carry[0].can_step(world).any(),
            turn,
            (state, jnp.int32(0)),
        )[0]
