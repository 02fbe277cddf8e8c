"""Single points from an ellipsoid: a Gaussian draw, and the valid θ nearest to the centre."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._compilation.kernels import kept_jit
from levis_jax._numerics.arrays import Array, in_float_type, numpy_rules, real
from levis_jax._numerics.triangular import solve_upper
from levis_jax.planning.checks import check_region, sanitised, status_of
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.minimisers import nearest_point
from levis_jax.problems.model import Model


class Nearest(NamedTuple):
    theta: Array  # [d], NaN if the status is INVALID
    status: Array  # [] int32: OK, UNCONVERGED or INVALID


@numpy_rules
def sample(region: Ellipsoid, key: Array) -> Array:
    """θ[d] from the normal law with the region's centre, and the covariance radius²·precision⁻¹.

    Args:
        region: with center[d].
        key: a JAX random key.
    """
    size = region.factor.shape[-1]
    blocks = real(region.factor).reshape(-1, size, size)
    noise = jax.random.normal(key, (len(blocks), size, 1), blocks.dtype)
    return real(region.center) + real(region.radius) * jax.vmap(solve_upper)(blocks.mT, noise).ravel()


@numpy_rules
def nearest_valid(model: Model, region: Ellipsoid) -> Nearest:
    """The valid θ nearest to the region's centre, in the norm of its precision. The radius plays no part.

    Args:
        model, region: as in `evi`.

    Returns:
        θ[d], and a status.

    Raises:
        ValueError: the region's shape does not fit the model.
    """
    check_region(model, region)
    return _nearest(*in_float_type((model, region)))


@kept_jit("nearest_valid")
def _nearest(model: Model, region: Ellipsoid) -> Nearest:
    region, sound = sanitised(region.replace(radius=jnp.zeros(())), ())
    theta, converged = nearest_point(model, region)
    return Nearest(jnp.where(sound, theta, jnp.nan), status_of(sound, converged, jnp.bool(False)))
