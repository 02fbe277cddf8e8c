"""Checking the kernel's arguments, and giving its results a status."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._host.scalars import is_traced
from levis_jax._numerics.arrays import Array, as_argument, by_dtype
from levis_jax._numerics.lanes import varying_like
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.solvers.geometry import Bounds
from levis_jax.problems.coherence import require_model
from levis_jax.problems.model import Model
from levis_jax.status import Status


def is_tight(inner: Bounds, value: Array, wanted: Array) -> Array:
    return jnp.all(~wanted | (inner.upper - inner.lower <= by_dtype(1e-7, 1e-3) * jnp.max(jnp.abs(value))))


def status_of(sound: Array, converged: Array, empty: Array) -> Array:
    status = jnp.where(converged, jnp.where(empty, Status.EMPTY, Status.OK), Status.UNCONVERGED)
    return jnp.where(sound, status, Status.INVALID).astype(jnp.int32)


def sanitised(region: Ellipsoid, others: Any) -> tuple[Ellipsoid, Array]:
    """The region, typed like all the other inputs under `shard_map`, and whether its numbers make sense."""
    region = varying_like((region, others), region)
    factor, size = region.factor, region.factor.shape[-1]
    above = jax.lax.broadcasted_iota(jnp.int32, (size, size), 1) - jnp.arange(size, dtype=jnp.int32)[:, None]
    triangular = jnp.isfinite(factor) & jnp.where(factor == 0, above != 0, above <= 0)
    return region, jnp.all(jnp.isfinite(region.center)) & jnp.all(triangular) & (region.radius >= 0)


def check_region(model: Model, region: Ellipsoid) -> None:
    require_model(model)
    if not isinstance(region, Ellipsoid):
        raise ValueError(
            f"region must be an Ellipsoid(center, precision, radius), and is {type(region).__name__}."
        )
    if region.center.shape != (model.dimension,):
        raise ValueError(
            f"The region's center has the shape {region.center.shape}, and the model has d = "
            f"{model.dimension}. For a batch of regions, use jax.vmap."
        )


def checked_value(model: Model, value: Any) -> Array:
    if np.shape(value) != (model.states,):
        raise ValueError(f"value must have the shape ({model.states},), and has {np.shape(value)}.")
    if not is_traced(value) and not np.isfinite(value).all():
        raise ValueError(f"value is NaN or infinite at state {np.argmin(np.isfinite(value))}.")
    return as_argument(value)
