"""Advancing a tile of W lanes by up to L steps.

A lane's policy is fixed until its trigger is due, so it walks L steps ahead without a check. Each reason
to stop (the trigger, a checkpoint, a change, `max_steps`) stays true once it is true, so bisection finds the
exact step, and the rest is thrown away. A trigger that has not promised that is asked at every step.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, invert, pairwise_sum, take
from levis_jax._numerics.lanes import gather, pick, scatter, select
from levis_jax._numerics.xla import SHORT, computed_once, count_true, narrowed, needed, target
from levis_jax.learners import Trigger
from levis_jax.learners.protocol import policy_rows
from levis_jax.problems import Model
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.answers import is_due
from levis_jax.simulation.core.decisions import Promise
from levis_jax.simulation.core.draws import start_index
from levis_jax.simulation.core.state import Inputs, RunState, Trajectory, accumulate, visits_of
from levis_jax.simulation.core.world import World
from levis_jax.status import Status

UNROLLED = 32  # steps of the walk
# A trigger that declares that it stays due is asked at every step over a run's first steps, and in each round
# at whose end, or at one random step of which, it is due.
CHECKED_STEPS, CHECKED_BEYOND = 1024, 32  # the latter after the first step that is due


class Ahead(NamedTuple):
    """The lanes of a tile, and the transitions that lie ahead of them."""

    truth: Array  # [W], as in `Trajectory`
    here: Trajectory
    policy: Array
    trigger: Trigger | None
    checkpoint: Array  # [W], the episodes at which it has to stop
    cell: Array  # [L, W], where each transition counts in a lane's arrivals[M, R], flattened
    ended: Array  # [L, W] bool, whether the transition ends an episode; with empty ones, how many

    def some(self, lanes: Array) -> "Ahead":
        by_lane = gather(self[:5], lanes)
        return Ahead(*by_lane, *(take(x.T, lanes).T for x in self[5:]))


def step_tile(
    inputs: Inputs, state: RunState, lanes: Array, wanted: Array, length: int, stop_fraction: float
) -> RunState:
    """Advance lanes[W] where wanted[W]. `length` is L, a power of two."""
    (model, world, learner), decision = inputs, state.decision
    here, seed, policy, trigger = gather(
        (state.trajectory, state.seed, decision.policy, decision.trigger), lanes
    )
    taken = _walk_ahead(model, world, decision.policy, lanes, seed, here, length)
    width, truth = world.threshold.shape[1], here.truth(seed)
    outcome = taken + world.row_offset(world.threshold, truth) * width  # in the tables of all problems
    ended = take(world.destination.ravel(), outcome) < 0
    if world.empty_chance is not None:
        after = here.steps + jnp.arange(1, length + 1, dtype=jnp.int32)[:, None]
        ended = computed_once(jnp.where(ended, 1 + draws.empty_episodes(world, seed, after), 0))
    rows = 1 if here.arrivals is None else here.arrivals.shape[2]
    row = jax.lax.div(taken, jnp.int32(width if policy.ndim == 3 else width * model.actions))
    cell = computed_once(narrowed((taken & (width - 1)) * rows + row, width * rows))
    ahead = Ahead(truth, here, policy, trigger, here.next_stop(world), cell, ended)
    most = jnp.where(wanted, jnp.minimum(length, world.max_steps - here.steps), 0)
    promise = Promise.of(learner, trigger, leaps=world.leaps)
    if promise is Promise.NONE:
        most = jnp.minimum(most, _asked_at_each_step(model, world, ahead, most, 0)[0])
    elif promise is Promise.DECLARED:
        spot = 1 + (draws.words(seed, draws.CHECK, here.steps)[0] & (length - 1)).astype(most.dtype)
        due = jax.vmap(lambda count: _after(model, world, ahead, count)[0].due)(
            jnp.stack([most, jnp.minimum(spot, most)])
        )
        checked = (here.steps < CHECKED_STEPS) | due.any(axis=0)
        lapsed = _asked_at_each_step(model, world, ahead, jnp.where(checked, most, 0), CHECKED_BEYOND)[1]
        status = scatter(
            state.audit.status, lanes, lapsed, jnp.full(len(lanes), Status.LAPSED_TRIGGER, jnp.int32)
        )
        state = state.replace(audit=state.audit.replace(status=status))
    new = _until_stop(model, world, ahead, most, math.ceil(len(lanes) * stop_fraction))

    count = (new.steps - here.steps).astype(jnp.int32)
    kept = jnp.arange(length, dtype=jnp.int32)[:, None] < count
    if here.arrivals is not None and new.arrivals is not None and here.arrivals[0].size < length:
        # The cells are fewer than the steps.
        paid = _paid(world, _outcomes(model, world, policy, truth), new.arrivals - here.arrivals)
    else:
        paid = _paid(world, outcome.T, kept.T)
    last = take(world.destination.ravel(), outcome[jnp.maximum(count - 1, 0), jnp.arange(len(lanes))])
    live_index = jnp.where(last < 0, start_index(world, seed, new.steps), last)
    if here.visits is not None:
        own = jnp.arange(len(lanes)), jax.lax.div(taken, jnp.int32(width))
        new = new.replace(visits=here.visits.at[own].add(kept.astype(here.visits.dtype)))
    return state.moved(
        world, lanes, wanted, new.replace(live_index=live_index, sums=accumulate(here.sums, paid))
    )


def _outcomes(model: Model, world: World, policy: Array, truth: Array) -> Array:
    """[W, M, R]: where each cell of the lanes' arrivals is in the tables of all problems."""
    live_index, action = jax.vmap(lambda own: policy_rows(model, model.spread(own)))(policy)
    pair = (
        live_index * model.actions + action + jnp.reshape(world.row_offset(world.threshold, truth), (-1, 1))
    )
    width = world.threshold.shape[1]
    return pair[:, None] * width + jnp.arange(width, dtype=jnp.int32)[:, None]


def _paid(world: World, outcome: Array, times: Array) -> Array:
    """[W, 2]: the cost and the gap of each lane's outcome[W, ...], so many times[W, ...] each."""
    width = world.threshold.shape[1]
    outcome, times = (x.reshape(len(x), -1).T for x in (outcome, times))
    pair = jax.lax.div(outcome, jnp.int32(width))
    terms = world.paid(pair, outcome & (width - 1)), take(world.gap, pair)
    return jnp.stack([pairwise_sum(times * each) for each in terms], axis=1)


def _asked_at_each_step(
    model: Model, world: World, ahead: Ahead, most: Array, beyond: int
) -> tuple[Array, Array]:
    """[W]: the first of most[W] steps that is due, or L + 1, and whether it lapses within `beyond` more."""
    Carry = tuple[Array, Trajectory, Array, Array]

    def asking(done: Array, first: Array) -> Array:
        return done < jnp.minimum(most, first + beyond)

    def ask(carry: Carry) -> Carry:
        done, here, first, lapsed = carry
        cell, ended = (jax.lax.dynamic_slice_in_dim(x, done, 1) for x in (ahead.cell, ahead.ended))
        one = ahead._replace(here=here, cell=cell, ended=ended)
        here = _after(model, world, one, jnp.ones_like(most))[0]
        asked = asking(done, first)
        lapsed |= asked & (first <= done) & ~here.due
        return done + 1, here, jnp.where(asked & here.due, jnp.minimum(first, done + 1), first), lapsed

    start = jnp.int32(0), ahead.here, jnp.full_like(most, len(ahead.ended) + 1), jnp.zeros(len(most), bool)
    return jax.lax.while_loop(lambda carry: asking(carry[0], carry[2]).any(), ask, start)[2:]


def _until_stop(model: Model, world: World, ahead: Ahead, most: Array, few: int) -> Trajectory:
    """The counters after most[W] steps, or at the first stop before that.

    Most lanes run their whole length, so those that stop are gathered, `few` at a time.
    """
    # What steps do not count stays out of the loops.
    names = "live_index", "recorded", "sums", "next_leap", "visits"
    uncounted = {name: getattr(ahead.here, name) for name in names}
    ahead = ahead._replace(here=ahead.here.replace(**dict.fromkeys(uncounted)))
    whole, stopped = _after(model, world, ahead, most)
    probes = len(ahead.ended).bit_length() - 1

    def locate(state: tuple[Trajectory, Array]) -> tuple[Trajectory, Array]:
        here, pending = state
        lanes, wanted = pick(jnp.where(pending, 0, -jnp.inf), few)
        part = ahead.some(lanes)

        def halve(_: Array, bracket: tuple[Array, Trajectory]) -> tuple[Array, Trajectory]:
            low, high = bracket  # no stop after `low` steps, and a stop at the counters `high`
            middle = (low + high.steps - part.here.steps + 1) >> 1
            probe, stops = _after(model, world, part, middle)
            return jnp.where(stops, low, middle), jax.vmap(select)(stops, probe, high)

        first = jnp.zeros(few, most.dtype), gather(here, lanes)
        found = jax.lax.fori_loop(0, probes, halve, first)[1]
        return scatter((here, pending), lanes, wanted, (found, jnp.zeros(few, bool)))

    found = jax.lax.while_loop(lambda state: jnp.any(state[1]), locate, (whole, stopped & (most > 1)))[0]
    return found.replace(**uncounted)


def _after(model: Model, world: World, ahead: Ahead, count: Array) -> tuple[Trajectory, Array]:
    """The counters after count[W] steps, and whether each lane has to stop by then."""
    here = ahead.here
    kept = jnp.arange(len(ahead.ended), dtype=jnp.int32)[:, None] < count.astype(jnp.int32)
    if world.empty_chance is None:
        ended = count_true(kept & ahead.ended)
    else:
        ended = jnp.sum(ahead.ended, axis=0, where=kept, dtype=ahead.ended.dtype)
    here = here.replace(steps=here.steps + count, episodes=here.episodes + ended)
    if here.arrivals is not None:
        here = here.replace(arrivals=_tally(here.arrivals, ahead.cell.astype(jnp.int32), kept))

        def due(truth: Array, policy: Array, trigger: Any, here: Trajectory) -> Array:
            return is_due(trigger, visits_of(model, world.of(truth), policy, here))

        here = here.replace(due=jax.vmap(due)(ahead.truth, ahead.policy, ahead.trigger, here))
    return here, here.due | (here.episodes >= ahead.checkpoint)


def _walk_ahead(
    model: Model, world: World, policies: Array, lanes: Array, seed: Array, here: Trajectory, length: int
) -> Array:
    """The next L transitions of each lane, as [L, W] indices pair·M + slot."""
    width, live_count = world.threshold.shape[1], len(model.live)
    steps = here.steps + jnp.arange(length, dtype=jnp.int32)[:, None]
    for_move, for_action = draws.words(seed, draws.STEP, steps)
    random = policies.ndim == 3
    restarts = start_index(world, seed, steps + 1) if len(world.start_index) > world.problems else None
    home = take(world.start_index, world.row_offset(world.start_index, seed))
    offset = world.row_offset(world.threshold, here.truth(seed))

    def step(live_index: Array, inputs: tuple[Array, Array | None, Array | None]) -> tuple[Array, Array]:
        move, choice, restart = inputs
        own = lanes * live_count + live_index
        if choice is None:
            action = take(policies.ravel(), own)
        else:
            options = policies.shape[2]
            action = invert(lambda i: take(policies.ravel(), own * options + i), options, choice >> 1)
        first = (offset + live_index * model.actions + action) * width
        taken = first + invert(lambda i: take(world.threshold.ravel(), first + i), width, move)
        arrived = take(world.destination.ravel(), taken)
        return jnp.where(arrived < 0, home if restart is None else restart, arrived), taken - offset * width

    inputs = for_move, for_action if random else None, restarts
    if live_count == 1:  # no step depends on the one before
        return computed_once(step(here.live_index, computed_once(inputs))[1])
    return jax.lax.scan(step, here.live_index, inputs, unroll=UNROLLED if needed("unrolled_loops") else 1)[1]


def _tally(arrivals: Array, cell: Array, kept: Array) -> Array:
    """arrivals[W, M, R] plus the kept[L, W] transitions."""
    lanes, width, rows = arrivals.shape
    if width * rows <= SHORT // 2:  # few enough for comparing with each to beat a scatter
        counts = [count_true(kept & (cell == i)) for i in range(width * rows)]
        return arrivals + jnp.stack(counts, axis=1).reshape(arrivals.shape)
    cell += jnp.arange(lanes, dtype=jnp.int32) * (width * rows)
    if target() == "cpu":  # lane by lane, so that the additions stay in the cache
        cell, kept = cell.T.ravel(), kept.T.ravel()
    added = arrivals.ravel().at[cell].add(kept.astype(arrivals.dtype), mode="promise_in_bounds")
    return added.reshape(arrivals.shape)
