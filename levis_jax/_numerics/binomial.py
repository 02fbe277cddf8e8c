"""Binomial draws in float64, for up to 2⁵³ trials, as single attempts that can be refused.

A refusal depends on nothing but the attempt's own uniforms, so an accepted draw has exactly the binomial law.
Callers try again later, and no lane waits in a loop for the unluckiest entry.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, take

SMALL_MEAN = 10  # from here on, the hat of the rejection rule is valid
TERMS = 48  # under that mean, the mass of the later terms is below 2⁻⁵³
_TABLED = 9
_STIRLING_ERRORS = np.array(
    [
        math.lgamma(k + 1) - (k + 0.5) * math.log(k + 1) + k + 1 - math.log(2 * math.pi) / 2
        for k in range(_TABLED)
    ]
)


def uniform(words: tuple[Array, Array]) -> Array:
    """A float64 strictly between 0 and 1, from 52 of the bits of two uint32."""
    high, low = (words[0] >> 6).astype(jnp.int32), (words[1] >> 6).astype(jnp.int32)
    return (high.astype(jnp.float64) * 2.0**26 + (low.astype(jnp.float64) + 0.5)) * 2.0**-52


def attempt(trials: Array, chance: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Successes among `trials` of `chance` <= 1/2, and whether they are accepted. The rest are uniforms."""
    small = trials * chance < SMALL_MEAN
    candidate, log_ratio = propose(trials, chance, first)
    accepted = small | ((candidate >= 0) & (candidate <= trials) & (jnp.log(second) <= log_ratio))
    return jnp.where(small, _inverted(trials, chance, first), candidate), accepted


def propose(trials: Array, chance: Array, draw: Array) -> tuple[Array, Array]:
    """A candidate, and the log of its chance to be accepted: Hörmann's transformed rejection, BTRS (1993)."""
    deviation = jnp.sqrt(trials * chance * (1 - chance))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * chance
    centered = draw - 0.5
    edge = 0.5 - jnp.abs(centered)
    # The whole part of the mean is kept apart, so that rounding at 10¹³ does not shift the cells' borders.
    whole = jnp.floor(trials * chance)
    candidate = whole + jnp.floor((2 * a / edge + b) * centered + (trials * chance - whole) + 0.5)
    hat = (2.83 + 5.1 / b) * deviation / (a / edge**2 + b)
    mode = jnp.floor((trials + 1) * chance)
    return candidate, log_mass_ratio(trials, chance, jnp.clip(candidate, 0, trials), mode) - jnp.log(hat)


def log_mass_ratio(trials: Array, chance: Array, count: Array, mode: Array) -> Array:
    """log(P(count) / P(mode)). Its terms are the size of count - mode, so few digits cancel."""
    excess, failures = count - mode, trials - mode
    return (
        excess * jnp.log(chance * (trials - count + 1) / ((1 - chance) * (count + 1)))
        - (mode + 0.5) * jnp.log1p(excess / (mode + 1))
        - (failures + 0.5) * jnp.log1p(-excess / (failures + 1))
        + (_stirling_series(mode) - _stirling_error(count))
        + (_stirling_series(failures) - _stirling_error(trials - count))
    )


def _stirling_error(k: Array) -> Array:
    """log k! - ((k + 1/2)·log(k + 1) - (k + 1) + log(2π)/2)."""
    tabled = take(_STIRLING_ERRORS, jnp.clip(k, 0, _TABLED - 1).astype(jnp.int32))
    return jnp.where(k < _TABLED, tabled, _stirling_series(k))


def _stirling_series(k: Array) -> Array:
    """The same, to within 2e-14 from k = 9 on."""
    x = 1 / (k + 1)
    return x * (1 / 12 - x**2 * (1 / 360 - x**2 * (1 / 1260 - x**2 * (1 / 1680 - x**2 * (1 / 1188)))))


def _inverted(trials: Array, chance: Array, draw: Array) -> Array:
    """The least count whose cumulative probability reaches `draw`, for a small mean."""
    odds, mass = chance / (1 - chance), jnp.exp(trials * jnp.log1p(-chance))
    count = jnp.zeros_like(mass)
    for k in range(TERMS):
        draw = draw - mass
        count = jnp.where(draw > 0, k + 1.0, count)
        mass = mass * ((trials - k) * odds * (1 / (k + 1)))
    return jax.lax.min(count, trials)
