"""Lower bounds on the means of nonnegative numbers, by betting. docs/guarantees.md derives them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, dot, epsilon, real
from levis_jax._numerics.lanes import repeat, select
from levis_jax._numerics.xla import total

# The best bet after N samples is about 1/√N, so the small ones keep the bound closing in up to 10¹³.
# A bet of everything would be lost for good at the first 0.
BETS = np.array([1 - 2.0**-16, 0.9, 0.7, *2.0 ** -np.arange(1, 8), *2.0 ** -np.arange(9, 20, 2)])
WEIGHTS = np.array([0.5, 0.1, 0.1, 0.1, *[0.03] * 6, *[0.02 / 6] * 6])
NEWTON_STEPS = 30


class Bound(NamedTuple):
    mean: Array  # [J], valid whether or not it has settled
    settled: Array  # [J] bool


def log_wealth(samples: Array, counts: Array, zeros: Array, mean: Array) -> tuple[Array, Array]:
    """The log of the bettors' wealth if the mean were mean[J], and minus its derivative in log mean.

    They have seen each of samples[M, J] counts[M, J] times, and 0 another zeros[J] times.
    """
    bets, ratio = real(BETS)[:, None], (samples / mean)[:, None]
    gain = bets * (ratio - 1)
    logs = dot(counts[:, None], jnp.log1p(gain)) + zeros * real(np.log1p(-BETS))[:, None]
    logs += real(np.log(WEIGHTS))[:, None]
    best = jnp.max(logs, axis=0)
    shares = jnp.exp(logs - best)
    slope = dot(shares, dot(counts[:, None], bets * ratio / (1 + gain)))
    return best + jnp.log(total(shares)), slope / total(shares)


def lower_bound(
    samples: Array, counts: Array, zeros: Array, level: Array, guess: Array, tolerance: Array
) -> Bound:
    """The mean at which the log of the wealth is `level`. A guess[J] of 0 stands for none.

    That log is convex and falling in log mean. So from anywhere, a Newton step lands at or below the root.
    """
    average = dot(counts, samples) / jnp.maximum(total(counts) + zeros, 1)
    least = epsilon() * average

    def newton(last: Bound) -> Bound:
        point = jnp.maximum(last.mean, least)
        wealth, slope = log_wealth(samples, counts, zeros, point)
        mean = point * jnp.exp((wealth - level) / slope)
        # A step from above can land far below, where the next is short only because the mean is small.
        step = jnp.abs(jnp.log(jnp.maximum(mean, least) / point))
        settled = step * jnp.maximum(point, jnp.where(step > 0.1, average, 0)) <= tolerance + 16 * least
        return select(last.settled, last, Bound(mean, settled))

    first = Bound(jnp.where(guess > 0, jnp.minimum(guess, average), average), average == 0)
    return repeat(lambda last: ~last.settled, newton, first, NEWTON_STEPS)
