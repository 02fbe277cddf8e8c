"""Advancing a tile of W lanes by up to L steps.

A lane's policy is fixed until its trigger is due, so it walks L steps ahead without a check. Each reason
to stop (the trigger, a checkpoint, `max_steps`) stays true once it is true, so bisection finds the exact
step, and the rest of the walk is thrown away.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from levis_jax.arrays import SHORT, Array, take, total
from levis_jax.learners.protocol import Trigger
from levis_jax.planning.lanes import pick, select
from levis_jax.problems.model import Model
from levis_jax.simulation import draws
from levis_jax.simulation.pool import Pool, Walk, put, visits_of
from levis_jax.simulation.world import World, invert


def start_place(world: World, seed: Array, step: Array) -> Array:
    """Where the episode that begins after `step` steps starts."""
    word = draws.words(seed, draws.START, step)[0]
    slot = invert(lambda i: take(world.start_threshold, i), len(world.start_place), word)
    return take(world.start_place, slot)


class Ahead(NamedTuple):
    """The lanes of a tile, and the transitions that lie ahead of them."""

    walk: Walk
    policy: Array
    trigger: Trigger | None
    checkpoint: Array  # [W], the next episode to record
    taken: Array  # [L, W], indices pair·M + slot
    ended: Array  # [L, W] bool, whether the transition ends an episode

    def some(self, lanes: Array) -> "Ahead":
        by_lane = jax.tree.map(lambda x: take(x, lanes), self[:4])
        return Ahead(*by_lane, *(take(x.T, lanes).T for x in self[4:]))


def step_tile(model: Model, world: World, pool: Pool, lanes: Array, wanted: Array, length: int) -> Pool:
    """Advance lanes[W] where wanted[W]. `length` is L, a power of two."""
    walk, seed, policy, trigger = jax.tree.map(
        lambda x: take(x, lanes), (pool.walk, pool.seed, pool.mind.policy, pool.mind.trigger)
    )
    taken = _walk_ahead(model, world, pool.mind.policy, lanes, seed, walk, length)
    checkpoint = take(world.checkpoints, jnp.minimum(walk.recorded, len(world.checkpoints) - 1))
    ahead = Ahead(walk, policy, trigger, checkpoint, taken, take(world.destination.ravel(), taken) < 0)
    new = _until_stop(
        model, world, ahead, jnp.where(wanted, jnp.minimum(length, world.max_steps - walk.steps), 0)
    )

    count, pair = new.steps - walk.steps, jax.lax.div(taken, jnp.int32(world.threshold.shape[1]))
    kept = jnp.arange(length, dtype=jnp.int32)[:, None] < count
    paid = jnp.stack(
        [_sum(jnp.where(kept, take(table, pair), 0)) for table in (world.cost, world.gap)], axis=1
    )
    last = take(world.destination.ravel(), taken[jnp.maximum(count - 1, 0), jnp.arange(len(lanes))])
    reached = wanted & (new.episodes >= checkpoint)
    new = new.replace(
        place=jnp.where(last < 0, start_place(world, seed, new.steps), last),
        recorded=walk.recorded + reached,
        sums=_accumulate(walk.sums, paid),
    )
    recording = jnp.where(reached, lanes, len(pool.seed))
    return pool.replace(
        walk=put(pool.walk, lanes, wanted, new),
        records=pool.records.at[recording, walk.recorded].set(new.sums, mode="drop"),
    )


def _until_stop(model: Model, world: World, ahead: Ahead, most: Array) -> Walk:
    """The counters after most[W] steps, or at the first stop before that."""
    whole, stopped = _after(model, world, ahead, most)
    few = -(-len(most) // 4)  # most lanes run their whole length, so those that stop are gathered

    def locate(state: tuple[Walk, Array]) -> tuple[Walk, Array]:
        walk, pending = state
        lanes, wanted = pick(jnp.where(pending, 0, -jnp.inf), few)
        part = ahead.some(lanes)

        def halve(_: Array, bracket: tuple[Array, Walk]) -> tuple[Array, Walk]:
            low, high = bracket  # no stop after `low` steps, and a stop at the counters `high`
            middle = (low + high.steps - part.walk.steps + 1) >> 1
            probe, stops = _after(model, world, part, middle)
            return jnp.where(stops, low, middle), jax.vmap(select)(stops, probe, high)

        first = jnp.zeros(few, jnp.int32), jax.tree.map(lambda x: take(x, lanes), walk)
        found = jax.lax.fori_loop(0, len(ahead.taken).bit_length() - 1, halve, first)[1]
        return put((walk, pending), lanes, wanted, (found, jnp.zeros(few, bool)))

    return jax.lax.while_loop(lambda state: jnp.any(state[1]), locate, (whole, stopped & (most > 1)))[0]


def _after(model: Model, world: World, ahead: Ahead, count: Array) -> tuple[Walk, Array]:
    """The counters after count[W] steps, and whether each lane has to stop by then."""
    walk, width = ahead.walk, world.threshold.shape[1]
    kept = jnp.arange(len(ahead.taken), dtype=jnp.int32)[:, None] < count
    walk = walk.replace(steps=walk.steps + count, episodes=walk.episodes + _count(kept & ahead.ended))
    if walk.arrivals is not None:
        row = jax.lax.div(ahead.taken, jnp.int32(width if ahead.policy.ndim == 3 else width * model.actions))
        arrivals = _tally(walk.arrivals, ahead.taken & (width - 1), row, kept)
        visits = jax.vmap(visits_of, (None, None, 0, 0, 0, 0))(
            model, world, ahead.policy, arrivals, walk.steps, walk.episodes
        )
        walk = walk.replace(arrivals=arrivals, waiting=jax.vmap(lambda t, v: t.due(v))(ahead.trigger, visits))
    return walk, walk.waiting | (walk.episodes >= ahead.checkpoint)


def _walk_ahead(
    model: Model, world: World, policies: Array, lanes: Array, seed: Array, walk: Walk, length: int
) -> Array:
    """The next L transitions of each lane, as [L, W] indices pair·M + slot."""
    width, places = world.threshold.shape[1], len(model.live)
    steps = walk.steps + jnp.arange(length, dtype=jnp.int32)[:, None]
    for_move, for_action = draws.words(seed, draws.STEP, steps)
    random = policies.ndim == 3
    restarts = start_place(world, seed, steps + 1) if len(world.start_place) > 1 else None

    def step(place: Array, inputs: tuple[Array, Array | None, Array | None]) -> tuple[Array, Array]:
        move, choice, restart = inputs
        own = lanes * places + place
        if choice is None:
            action = take(policies.ravel(), own)
        else:
            options = policies.shape[2]
            action = invert(lambda i: take(policies.ravel(), own * options + i), options, choice >> 1)
        first = (place * model.actions + action) * width
        taken = first + invert(lambda i: take(world.threshold.ravel(), first + i), width, move)
        arrived = take(world.destination.ravel(), taken)
        return jnp.where(arrived < 0, world.start_place[0] if restart is None else restart, arrived), taken

    return jax.lax.scan(step, walk.place, (for_move, for_action if random else None, restarts))[1]


def _tally(arrivals: Array, slot: Array, row: Array, kept: Array) -> Array:
    """arrivals[W, M, R] plus the kept[L, W] transitions."""
    lanes, width, rows = arrivals.shape
    cell = slot * rows + row
    if width * rows <= SHORT // 2:  # few enough for comparing with each to beat a scatter
        counts = [_count(kept & (cell == i)) for i in range(width * rows)]
        return arrivals + jnp.stack(counts, axis=1).reshape(arrivals.shape)
    cell += jnp.arange(lanes, dtype=jnp.int32) * (width * rows)
    return (
        arrivals.ravel()
        .at[cell]
        .add(kept.astype(jnp.int32), mode="promise_in_bounds")
        .reshape(arrivals.shape)
    )


def _count(flags: Array) -> Array:
    """The number of flags[L, W] that are set in each lane."""
    count = flags.astype(jnp.int32)
    while count.ndim > 1:  # XLA fuses short reductions only
        count = total(count.reshape(SHORT, -1, count.shape[1]) if len(count) > SHORT else count)
    return count


def _sum(x: Array) -> Array:
    """The sum over axis 0, pairwise in a fixed order, so that its rounding is the same in any batch."""
    while len(x) > 1:
        x = x[: len(x) // 2] + x[len(x) // 2 :]
    return x[0]


def _accumulate(sums: Array, term: Array) -> Array:
    """Add term[...] to sums[..., 2], a float and its error, without losing small terms (Knuth's two-sum)."""
    term = term + sums[..., 1]
    new = sums[..., 0] + term
    absorbed = new - sums[..., 0]
    return jnp.stack([new, (sums[..., 0] - (new - absorbed)) + (term - absorbed)], axis=-1)
