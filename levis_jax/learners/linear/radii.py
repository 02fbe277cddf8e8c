"""Confidence radii. docs/guarantees.md derives them."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array


class Evidence(NamedTuple):
    """What a radius may depend on. Each field is one float."""

    steps: Array  # t
    dimension: Array  # d
    log_det_ratio: Array  # log(det Σ / λ^d)
    value_bound: Array  # B
    ridge: Array  # λ
    failure_probability: Array  # δ


def paper_radius(evidence: Evidence) -> Array:
    """β_t of Theorem 5.2: B·sqrt(d·log(4·(t² + t³B²/λ)/δ)) + sqrt(λd)."""
    t, d, _, bound, ridge, failure = evidence
    logarithm = jnp.log(4 / failure) + 2 * jnp.log(t) + jnp.log1p(t * bound**2 / ridge)
    return bound * jnp.sqrt(d * logarithm) + jnp.sqrt(ridge * d)


def determinant_radius(evidence: Evidence) -> Array:
    """Lemma F.1 for targets in [0, B], whose noise is B/2-sub-Gaussian."""
    _, d, log_det_ratio, bound, ridge, failure = evidence
    return bound / 2 * jnp.sqrt(log_det_ratio - 2 * jnp.log(failure)) + jnp.sqrt(ridge * d)


def bernstein_radius(
    evidence: Evidence, *, deviation: Array | float, noise_bound: Array, feature_bound: Array
) -> Array:
    """The radius of Zhou, Gu and Szepesvári (2021), for their σ, R and L, with ‖θ*‖ <= √d.

    Args:
        evidence: the steps so far, d, λ and δ.
        deviation, noise_bound, feature_bound: σ, R and L.
    """
    t, d, _, _, ridge, failure = evidence
    confidence = jnp.log(4 / failure) + 2 * jnp.log(t)
    volume = d * jnp.log1p(t * feature_bound**2 / (d * ridge))
    return 8 * deviation * jnp.sqrt(volume * confidence) + 4 * noise_bound * confidence + jnp.sqrt(ridge * d)


RADII: dict[str, Callable[[Evidence], Array]] = {"paper": paper_radius, "determinant": determinant_radius}
