"""Value iteration on betting bounds, which solves for a bound again only when it may have moved.

A bound rises with its samples, and scales with them. So if the samples have grown by factors from a to b, the
new bound is between a and b times the old one. J bounds are kept side by side.
"""

from typing import NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, epsilon, power_of_two, take
from levis_jax._numerics.lanes import pick, select, until_done
from levis_jax._numerics.xla import least
from levis_jax.learners.parts.bets import lower_bound
from levis_jax.problems.model import Model

TILE, MOST_TILES = 16, 32  # the bounds that are solved at once, and the tiles that all of them make


class Solved(NamedTuple):
    mean: Array  # [J], each bound
    samples: Array  # [M, J], what it was solved for


class Wagers(NamedTuple):
    """Bound j is for the mean of offset + V(next_state). Its pair's Q is at least base + that."""

    next_state: Array  # [M, J]
    offset: Array  # [M, J]
    counts: Array  # [M, J] floats
    zeros: Array  # [J] floats, further samples that count as 0
    base: Array  # [J], with J a multiple of A·n
    level: Array  # [], the log of the wealth that rules a mean out

    def samples(self, value: Array) -> Array:
        return jnp.where(self.counts > 0, self.offset + take(value, self.next_state), 0)


class Iterate(NamedTuple):
    q: Array  # [A, n]
    solved: Solved
    sweeps: Array  # [] int32
    settled: Array  # [] bool
    exact: Array  # [] bool, whether every bound so far has settled


def iterate(
    model: Model,
    wagers: Wagers,
    q: Array,
    solved: Solved,
    changed: Array,
    tolerance: Array,
    max_sweeps: Array | int,
) -> Iterate:
    """Sweep from q[A, n], which never falls. changed[J] marks the bounds with new counts."""

    def running(last: Iterate) -> Array:
        return ~last.settled & (last.sweeps < max_sweeps)

    def sweep(last: Iterate) -> Iterate:
        go, value = running(last), least(last.q)
        samples, close = (
            wagers.samples(model.spread(value)),
            jnp.maximum(tolerance, 8 * epsilon() * value.max()),
        )
        low, high = _bracket(last.solved, samples)
        stale = go & ((changed & (last.sweeps == 0)) | (high - low > close / 2))
        solved, exact = _solve(wagers, last.solved, samples, low, stale, close / 2)
        backed_up = (wagers.base + jnp.where(stale, solved.mean, low)).reshape(-1, *q.shape).max(axis=0)
        new = select(go, jnp.fmax(last.q, backed_up), last.q)
        settled = last.settled | (go & (jnp.max(least(new) - value) <= close))
        return Iterate(new, solved, last.sweeps + go, settled, last.exact & exact)

    return until_done(running, sweep, Iterate(q, solved, jnp.int32(0), jnp.bool(False), jnp.bool(True)))


def _bracket(solved: Solved, samples: Array) -> tuple[Array, Array]:
    """[J] twice: what the bounds lie between, for new samples[M, J]."""
    known = solved.samples > 0
    ratio = samples / jnp.where(known, solved.samples, 1)
    low = solved.mean * jnp.where(solved.mean > 0, least(jnp.where(known, ratio, jnp.inf)), 0)
    high = solved.mean * -least(jnp.where(known, -ratio, 0))
    return low, jnp.where(jnp.any(~known & (samples > 0), axis=0), jnp.inf, high)


def _solve(
    wagers: Wagers, solved: Solved, samples: Array, guess: Array, stale: Array, tolerance: Array
) -> tuple[Solved, Array]:
    """With the stale[J] bounds solved again, a tile at a time, and whether they all settled."""
    size = len(stale)
    width = min(size, max(TILE, power_of_two(size) // MOST_TILES))

    def tile(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        means, pending, exact = state
        chosen, wanted = pick(jnp.where(pending, 0, -jnp.inf), width)
        own, counts, zeros = (x[..., chosen] for x in (samples, wagers.counts, wagers.zeros))
        bound = lower_bound(jnp.where(wanted, own, 0), counts, zeros, wagers.level, guess[chosen], tolerance)
        targets = jnp.where(wanted, chosen, size)
        means = means.at[targets].set(bound.mean, mode="drop")
        return means, pending.at[targets].set(False, mode="drop"), exact & bound.settled.all()

    means, _, exact = until_done(lambda state: state[1], tile, (solved.mean, stale, jnp.bool(True)))
    return Solved(means, jnp.where(stale, samples, solved.samples)), exact
