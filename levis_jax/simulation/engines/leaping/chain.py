"""A policy's Markov chain, and a bound on the counts of its next episodes. docs/leaps.md derives the bound.

A *cell* is one way to leave a state: O = M successor slots, or A·M for a random policy, padded to a power of
two. Nothing here is larger than the n·O cells.
"""

from typing import NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, take
from levis_jax._numerics.lanes import select, until_done
from levis_jax._numerics.xla import scatter_sum, total
from levis_jax.problems import Model
from levis_jax.simulation.core.answers import Decision
from levis_jax.simulation.core.world import World

RISK = 1e-9  # the most that a leap's chance can be of passing its envelope
MAX_DEPTH = 2**20  # the largest `most` of `look_ahead`


class Chain(NamedTuple):
    probability: Array  # [O, n]
    destination: Array  # [O, n] int32, a live index, or n for a goal
    pair: Array  # [O, n] int32, live_index·A + action

    @classmethod
    def of(cls, model: Model, world: World, decision: Decision) -> "Chain":
        live_count, width = len(model.live), world.threshold.shape[1]
        if decision.weights is None:
            action, chance = decision.policy[None], jnp.ones((1, live_count))
        else:
            chance = decision.weights.T
            action = jnp.minimum(jnp.arange(len(chance), dtype=jnp.int32), model.actions - 1)[:, None]
        pair = jnp.arange(live_count, dtype=jnp.int32) * model.actions + action
        probability = (take(world.probability, pair) * chance[..., None]).mT.reshape(-1, live_count)
        destination = take(world.destination, pair).mT.reshape(-1, live_count)
        return cls(
            probability, jnp.where(destination < 0, live_count, destination), jnp.repeat(pair, width, axis=0)
        )

    def arriving(self, flow: Array) -> Array:
        """[n]: what flow[O, n] of whole numbers brings to each live state."""
        return scatter_sum(flow.shape[1], self.destination, flow, whole=True)

    def moved(self, mass: Array) -> Array:
        """[n]: mass[n] one step later."""
        return scatter_sum(len(mass), self.destination, self.probability * mass)


class Outlook(NamedTuple):
    """Expectations over the first `depth` steps of each episode."""

    fresh: Array  # [n], the visits of an episode from the start
    current: Array  # [n], the visits that are left in the running episode
    time: Array  # [n], the steps to a goal from each state
    depth: Array  # [] int32
    complete: Array  # [] bool: all the episodes end within `depth` steps, but for a third of `RISK`

    def means(self, chain: Chain, episodes: Array) -> Array:
        """[O, n]: the mean counts until `episodes` >= 1 more have ended."""
        return chain.probability * (self.current + (episodes - 1) * self.fresh)

    def envelope(self, chain: Chain, episodes: Array) -> tuple[Array, Array]:
        """Whole counts[O, n] and steps[] that those episodes pass with a chance of at most `RISK`."""
        means, risk = self.means(chain, episodes), RISK / 3
        again = jnp.where(chain.destination < len(self.time), chain.probability * self.time, 0)
        longest = jnp.max(jnp.where(self.fresh + self.current > 0, self.time, 0))
        return _bound(means, 1 + again, risk / means.size), _bound(total(means.ravel()), longest, risk)


def look_ahead(chain: Chain, world: World, live_index: Array, episodes: Array, most: Array) -> Outlook:
    """For up to `episodes` episodes, the first at `live_index`. It gives up at the depth `most`."""
    live_count = chain.probability.shape[1]
    start = jnp.zeros(live_count).at[world.start_index].add(world.start_probability)
    start = start if world.empty_chance is None else start * (1 - world.empty_chance)
    here = (jnp.arange(live_count) == live_index).astype(float)
    Carry = tuple[Outlook, tuple[Array, Array, Array]]

    def pending(carry: Carry) -> Array:
        return ~carry[0].complete & (carry[0].depth < most)

    def deepen(carry: Carry) -> Carry:
        outlook, (fresh, current, alive) = carry
        sums = outlook.fresh + fresh, outlook.current + current, outlook.time + alive
        fresh, current = chain.moved(fresh), chain.moved(current)
        alive = total(chain.probability * take(jnp.append(alive, 0), chain.destination))
        complete = total(current + (episodes - 1) * fresh) <= RISK / 3
        return select(
            pending(carry), (Outlook(*sums, outlook.depth + 1, complete), (fresh, current, alive)), carry
        )

    zero = jnp.zeros(live_count)
    blank = Outlook(zero, zero, zero, jnp.int32(0), jnp.bool(False))
    return until_done(pending, deepen, (blank, (start, here, jnp.ones(live_count))), small=True)[0]


def _bound(mean: Array, run: Array, risk: float) -> Array:
    """`run` bounds the count's mean over the rest of an episode, from any step at which it rises."""
    bound = jnp.floor((jnp.sqrt(mean) + jnp.sqrt(-run * jnp.log(risk))) ** 2)
    return jnp.where(mean <= risk, 0, bound)
