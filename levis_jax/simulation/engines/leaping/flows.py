"""Drawing the counts of many episodes at once, from their exact law.

Each episode is a walker, and all walkers move together until each has reached a goal. A state's walkers pass
down a binary tree to its cells, and are split at each node by one binomial. The counts do not depend on the
order in which walkers move, so those whose binomial is refused simply wait at their node for the next layer.
"""

from typing import NamedTuple

import jax.numpy as jnp

from levis_jax._numerics import binomial
from levis_jax._numerics.arrays import Array
from levis_jax._numerics.lanes import repeat
from levis_jax._numerics.threefry import threefry
from levis_jax._numerics.xla import computed_once
from levis_jax.simulation.core.world import World
from levis_jax.simulation.engines.leaping.chain import MAX_DEPTH, Chain

Key = tuple[Array, Array]
MAX_LAYERS = 64 * MAX_DEPTH


class Level(NamedTuple):
    """The 2^i nodes at one depth of each tree. Node j has the children j and j + 2^i."""

    chance: Array  # [2^i, n], of the less likely child
    rare_first: Array  # [2^i, n] bool, whether that is the first


class Moving(NamedTuple):
    layer: Array  # [] uint32
    waiting: list[Array]  # [2^i, n] for each level, and then [O, n] at the cells
    counts: Array  # [O, n]


def draw_counts(
    chain: Chain, world: World, live_index: Array, episodes: Array, key: Key
) -> tuple[Array, Array]:
    """counts[O, n] until `episodes` have ended, the first at `live_index`. And whether all did end."""
    live_count = chain.probability.shape[1]
    key = computed_once(key)  # jaxlib 0.11.2 never finishes compiling one cipher fused into another
    later, thinned = jnp.maximum(episodes - 1, 0)[None], jnp.bool(True)
    if world.empty_chance is not None:
        chances = jnp.stack([1 - world.empty_chance, world.empty_chance])
        kinds, thinned = _flow(chances, later, None, threefry(key, (jnp.uint32(2),) * 2))
        later = kinds[0]
    starts, placed = _flow(world.start_probability[:, None], later, None, threefry(key, (jnp.uint32(0),) * 2))
    walkers = jnp.zeros(live_count).at[world.start_index].add(starts[:, 0])
    walkers = walkers.at[live_index].add(jnp.minimum(episodes, 1))
    counts, ended = _flow(chain.probability, walkers, chain, threefry(key, (jnp.uint32(1),) * 2))
    return counts, thinned & placed & ended


def _flow(probability: Array, walkers: Array, chain: Chain | None, key: Key) -> tuple[Array, Array]:
    """Send walkers[n] through the cells of probability[O, n], and on along the chain if there is one."""
    levels, key = _levels(probability), computed_once(key)

    def pending(moving: Moving) -> Array:
        return jnp.stack([jnp.any(each > 0) for each in moving.waiting]).any()

    def layer(moving: Moving) -> Moving:
        waiting = list(moving.waiting)
        for i, level in enumerate(levels):
            waiting[i], passed = _split(level, waiting[i], key, moving.layer)
            waiting[i + 1] += passed
        flow, waiting[-1] = waiting[-1], jnp.zeros_like(probability)
        if chain is not None:
            waiting[0] += chain.arriving(flow)
        return Moving(moving.layer + 1, waiting, moving.counts + flow)

    waiting = [walkers[None], *(jnp.zeros((2 * len(level.chance), len(walkers))) for level in levels)]
    end = repeat(pending, layer, Moving(jnp.uint32(0), waiting, jnp.zeros_like(probability)), MAX_LAYERS)
    return end.counts, ~pending(end)


def _levels(mass: Array) -> list[Level]:
    """Chances are ratios of sums, so one of 10⁻¹² or 1 - 10⁻¹² keeps its digits."""
    levels: list[Level] = []
    while len(mass) > 1:
        first, second = jnp.split(mass, 2)
        mass = first + second
        levels.insert(0, Level(jnp.minimum(first, second) / jnp.where(mass > 0, mass, 1), first < second))
    return levels


def _split(level: Level, walkers: Array, key: Key, layer: Array) -> tuple[Array, Array]:
    """The walkers[2^i, n] that stay, and those [2^(i + 1), n] that reach the next level."""
    node = jnp.arange(walkers.size, 2 * walkers.size, dtype=jnp.uint32).reshape(walkers.shape)
    words = threefry(key, (2 * layer + jnp.arange(2, dtype=jnp.uint32)[:, None, None], node))
    rare, accepted = binomial.attempt(walkers, level.chance, *computed_once(binomial.uniform(words)))
    rare = computed_once(jnp.where(accepted, rare, -1))
    accepted = rare >= 0
    to_first = jnp.where(level.rare_first, rare, walkers - rare)
    passed = [jnp.where(accepted, count, 0) for count in (to_first, walkers - to_first)]
    return jnp.where(accepted, 0, walkers), jnp.concatenate(passed)
