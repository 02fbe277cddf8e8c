"""Confidence sets, and where they lie beside the valid set."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._host.scalars import is_traced
from levis_jax._numerics.arrays import Array, Data, dot, einsum, epsilon, numpy_rules, real
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.lanes import varying_like
from levis_jax._numerics.triangular import cholesky
from levis_jax._numerics.xla import total
from levis_jax.problems import Model
from levis_jax.problems.coherence import require_model


class Ellipsoid(Frozen):
    """The θ with (θ - center)ᵀ·precision·(θ - center) <= radius².

    `precision` is [d, d], or [blocks, k, k] when it is block-diagonal. The blocks share one radius.
    Extra leading axes on all three arguments make a batch to `vmap` over.
    """

    center: Data  # [d]
    factor: Data  # [d, d] or [blocks, k, k], with precision = factor·factorᵀ
    radius: Data  # []

    @numpy_rules
    def __init__(self, center: Any, precision: Any, radius: Any) -> None:
        center, precision, radius = _checked(center, precision, radius, "precision")
        if isinstance(precision, np.ndarray):
            skew = np.abs(precision - precision.mT).max(initial=0)
            if skew > 1e-5 * np.abs(precision).max(initial=0):
                raise ValueError(
                    "precision is not symmetric. Pass a Cholesky factor to Ellipsoid.from_factor instead."
                )
            try:
                factor: Data = np.linalg.cholesky((precision + precision.mT) / 2)
            except np.linalg.LinAlgError:
                raise ValueError("precision is not positive definite.") from None
        else:
            factor = jnp.vectorize(cholesky, signature="(k,k)->(k,k)")((precision + precision.mT) / 2)
        self.__dict__.update(center=center, factor=factor, radius=radius)

    @classmethod
    def from_factor(cls, center: Any, factor: Any, radius: Any) -> Self:
        """From the lower Cholesky factor of the precision, which keeps twice the digits.

        Any other matrix is refused. Under a transformation, it makes a plan INVALID.
        """
        self = object.__new__(cls)
        center, factor, radius = _checked(center, factor, radius, "factor")
        if isinstance(factor, np.ndarray) and np.triu(factor, 1).any():
            raise ValueError(
                "factor must be lower triangular, with precision = factor @ factor.T, and has entries above "
                "its diagonal. SciPy's cholesky gives an upper factor by default: transpose it, or pass "
                "lower=True. For another square root, pass the precision to Ellipsoid."
            )
        self.__dict__.update(center=center, factor=factor, radius=radius)
        return self

    def replace(self, **changes: Any) -> Self:
        """A copy with another `center`, `factor` or `radius`."""
        return self.from_factor(**(self.__dict__ | changes))

    @property
    def precision(self) -> Array:
        """[d, d], Σ."""
        return einsum("...ik,...jk->...ij", real(self.factor), real(self.factor))

    @numpy_rules
    def distance(self, theta: Array) -> Array:
        """‖θ - center‖ in the precision's norm, for θ[d]."""
        offset = (real(theta) - self.center).reshape(self.factor.shape[:-1])
        return jnp.sqrt(jnp.sum(total(self.factor * offset[..., None], axis=-2) ** 2))


def _checked(center: Any, matrix: Any, radius: Any, name: str) -> tuple[Data, Data, Data]:
    """The three as float arrays. Values are checked where they are known, and shapes always."""

    def floats(label: str, x: Any) -> Data:
        if is_traced(x):
            return real(x)
        x = np.asarray(x, np.float64)
        if label == "radius" and not np.all(x >= 0):
            raise ValueError(f"radius must be at least 0, and is {x}.")
        if label != "radius" and not np.isfinite(x).all():
            raise ValueError(f"{label} holds NaN or infinity at {np.argwhere(~np.isfinite(x))[0].tolist()}.")
        return x

    center, matrix, radius = floats("center", center), floats(name, matrix), floats("radius", radius)
    batch, own = matrix.shape[: center.ndim - 1], matrix.shape[center.ndim - 1 :]
    if (
        center.ndim == 0
        or len(own) not in (2, 3)
        or own[-1] != own[-2]
        or center.shape != (*batch, np.prod(own[:-1]))
        or radius.shape != batch
    ):
        raise ValueError(
            f"Expected the shapes center[d], {name}[d, d] or [blocks, k, k] with blocks·k = d, and one "
            f"radius. Got {center.shape}, {matrix.shape} and {radius.shape}."
        )
    return center, matrix, radius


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


def dense_factor(factor: Array) -> Array:
    """[d, d], from that or from [blocks, k, k]."""
    if factor.ndim == 2:
        return factor
    return (jnp.eye(len(factor))[:, None, :, None] * factor[:, :, None]).reshape(factor[..., 0].size, -1)


def vertex_squares(center: Array, factor: Array) -> Array:
    """The squared distance from the centre to each vertex of the simplex."""
    return total((factor - dot(factor, center[:, None])) ** 2, axis=1)


def misses(distance: Array, radius: Array, center: Array, factor: Array, slack: Array) -> Array:
    """Whether the region misses the valid set by more than rounding."""
    rounding = (slack + 8 * epsilon() * (1 + jnp.max(jnp.abs(center)))) * jnp.sqrt(jnp.sum(factor**2))
    return distance > radius + rounding
