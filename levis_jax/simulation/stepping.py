"""Advancing a tile of W lanes by up to L steps.

A lane's policy is fixed until its trigger is due, so it walks L steps ahead without a check. Each reason
to stop (the trigger, a checkpoint, `max_steps`) stays true once it is true, so bisection finds the exact
step, and the rest of the walk is thrown away.
"""

import jax
import jax.numpy as jnp

from levis_jax.arrays import SHORT, Array, take
from levis_jax.problems.model import Model
from levis_jax.simulation import draws
from levis_jax.simulation.pool import Pool, Walk, visits_of
from levis_jax.simulation.world import World, invert


def start_place(world: World, seed: Array, step: Array) -> Array:
    """Where the episode that begins after `step` steps starts."""
    word = draws.words(seed, draws.START, step)[0]
    slot = invert(lambda i: take(world.start_threshold, i), len(world.start_place), word)
    return take(world.start_place, slot)


def step_tile(model: Model, world: World, pool: Pool, lanes: Array, wanted: Array, length: int) -> Pool:
    """Advance lanes[W] where wanted[W]. `length` is L, a power of two."""
    walk, seed, policy, trigger = jax.tree.map(
        lambda x: take(x, lanes), (pool.walk, pool.seed, pool.mind.policy, pool.mind.trigger)
    )
    width = world.threshold.shape[1]
    taken = _walk_ahead(model, world, pool.mind.policy, lanes, seed, walk, length)  # [L, W]
    pair = jax.lax.div(taken, jnp.int32(width))
    ended = take(world.destination.ravel(), taken) < 0
    row = pair if policy.ndim == 3 else jax.lax.div(pair, jnp.int32(model.actions))
    order = jnp.arange(length, dtype=jnp.int32)[:, None]
    goal = take(world.checkpoints, jnp.minimum(walk.recorded, len(world.checkpoints) - 1))

    def after(count: Array) -> tuple[Walk, Array]:
        """The counters after count[W] steps, and whether each lane has to stop by then."""
        kept = order < count
        new = walk.replace(
            steps=walk.steps + count, episodes=walk.episodes + _sum((kept & ended).astype(jnp.int32))
        )
        if trigger is not None:
            arrivals = _tally(walk.arrivals, taken & (width - 1), row, kept)
            visits = jax.vmap(visits_of, (None, None, 0, 0, 0, 0))(
                model, world, policy, arrivals, new.steps, new.episodes
            )
            new = new.replace(arrivals=arrivals, waiting=jax.vmap(lambda t, v: t.due(v))(trigger, visits))
        return new, new.waiting | (new.episodes >= goal)

    def bisect(bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, probe = (
            bracket  # no stop after `low` steps; a stop after `high`, or it is the most allowed
        )
        stops = after(probe)[1]
        low, high = jnp.where(stops, low, probe), jnp.where(stops, probe, high)
        return low, high, (low + high + 1) >> 1

    most = jnp.where(wanted, jnp.minimum(length, world.max_steps - walk.steps), 0)
    count = jax.lax.while_loop(lambda b: jnp.any(b[1] - b[0] > 1), bisect, (0 * most, most, most))[1]
    new = after(count)[0]

    last = take(
        world.destination.ravel(), jnp.take_along_axis(taken, jnp.maximum(count - 1, 0)[None], axis=0)[0]
    )
    paid = jnp.stack(
        [_sum(jnp.where(order < count, take(table, pair), 0)) for table in (world.cost, world.gap)], axis=1
    )
    reached = wanted & (new.episodes >= goal)
    new = new.replace(
        place=jnp.where(last < 0, start_place(world, seed, new.steps), last),
        recorded=walk.recorded + reached,
        sums=_accumulate(walk.sums, paid),
    )
    nowhere = len(pool.seed)
    targets = jnp.where(wanted, lanes, nowhere)
    return pool.replace(
        walk=jax.tree.map(lambda old, x: old.at[targets].set(x, mode="drop"), pool.walk, new),
        records=pool.records.at[jnp.where(reached, lanes, nowhere), walk.recorded].set(new.sums, mode="drop"),
    )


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


def _tally(arrivals: Array | None, slot: Array, row: Array, kept: Array) -> Array:
    """arrivals[W, M, R] plus the kept[L, W] transitions."""
    assert arrivals is not None
    lanes, width, rows = arrivals.shape
    cell = slot * rows + row
    if width * rows <= SHORT // 2:  # few enough for comparing with each to beat a scatter
        counts = [_sum((kept & (cell == i)).astype(jnp.int32)) for i in range(width * rows)]
        return arrivals + jnp.stack(counts, axis=1).reshape(arrivals.shape)
    cell += jnp.arange(lanes, dtype=jnp.int32) * (width * rows)
    return (
        arrivals.ravel()
        .at[cell]
        .add(kept.astype(jnp.int32), mode="promise_in_bounds")
        .reshape(arrivals.shape)
    )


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
