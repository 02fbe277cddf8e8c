"""The confidence set of `TightLevis`. docs/guarantees.md derives it."""

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, norm, real
from levis_jax._numerics.triangular import triangularize
from levis_jax._numerics.xla import total
from levis_jax.learners.parts.confidence import ConfidenceSet, check_confidence
from levis_jax.learners.parts.regression import Design, Regression
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.problems.model import Model
from levis_jax.problems.valid import Simplices

VARIANCE = 0.25  # a target of range 1 has noise that is 1/2-sub-Gaussian
PRIOR_SHARE = 0.25  # the regression's ridge adds this to radius², at most


class MixtureSet(ConfidenceSet):
    """Regresses only the free part of θ, on targets scaled to range 1, with a martingale-mixture radius.

    Args:
        failure_probability, radius_scale: as in `Levis`.
    """

    failure_probability: Data = 0.01
    radius_scale: Data = 1.0

    def __post_init__(self) -> None:
        check_confidence(self.failure_probability, self.radius_scale)

    def prior(self, model: Model) -> Regression:
        _, reach, mixing = valid_geometry(model)
        return Regression.start(model, jnp.minimum(PRIOR_SHARE / reach**2, mixing))

    def watch(
        self, model: Model, statistics: Regression, value: Array, policy: Array, steps: Array | int
    ) -> tuple[Regression, Design]:
        design = Design.of(model, value, policy)
        free = Simplices.product(1, model.states) if model.tabular else model.valid
        span = jnp.max(value) - jnp.min(value)
        return statistics, design.replace(
            features=free.tangent(design.features),
            baseline=design.predict(valid_geometry(model)[0]),
            weight=design.weight * jnp.where(span > 0, 1 / span, 0),
        )

    def region(self, model: Model, statistics: Regression, steps: Array) -> Ellipsoid:
        origin, reach, mixing = valid_geometry(model)
        # Raising the ridge to the mixture's gives its determinant, and the rise in the least-squares loss.
        size = statistics.triangle.shape[1]
        more = jnp.sqrt(mixing - statistics.ridge) * jnp.eye(size, size + 1)
        mixed = jax.vmap(lambda block: triangularize(jnp.vstack([block, more])))(statistics.triangle)
        log_det_ratio = Regression(mixed[:, :-1], mixing).log_det_ratio
        square = VARIANCE * (log_det_ratio - 2 * jnp.log(self.failure_probability))
        square += total(mixed[:, -1, -1] ** 2) + statistics.ridge * reach**2
        region = statistics.region(self.radius_scale * jnp.sqrt(square))
        return region.replace(center=origin + region.center)

    def estimate(self, model: Model, statistics: Regression) -> Ellipsoid:
        region = statistics.region(VARIANCE**0.5)
        return region.replace(center=valid_geometry(model)[0] + region.center)


def valid_geometry(model: Model) -> tuple[Array, Array, Array]:
    """The origin[d] of the valid set, a bound on ‖θ - origin‖ within it, and the mixture's ridge."""
    valid = model.valid
    if valid.dimension == 0:
        return real(valid.polytope().origin), real(1), real(1)
    if isinstance(valid, Simplices):
        corner = 1 - 1 / valid.size  # the squared distance from the middle of a simplex to a vertex
        origin, reach = valid.middle().ravel(), jnp.sqrt(real(len(valid.free) * corner))
        return origin, reach, real(VARIANCE * (valid.size - 1) / corner)
    return (
        real(valid.origin),
        norm(real(valid.extent)),
        VARIANCE * valid.dimension / jnp.max(valid.extent) ** 2,
    )
