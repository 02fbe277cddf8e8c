"""LEVIS with a much smaller confidence set and the same guarantee. docs/learners.md derives it."""

import jax
import jax.numpy as jnp

from levis_jax.arrays import Array, norm, real, total
from levis_jax.learners.optimistic import ConfidentLearner
from levis_jax.learners.policies import greedy_policy
from levis_jax.learners.protocol import Epoch, Visits
from levis_jax.learners.regression import Design, Regression
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import Plan
from levis_jax.planning.factor import triangularize
from levis_jax.problems.model import Model
from levis_jax.problems.valid import Simplices

VARIANCE = 0.25  # a target of range 1 has noise that is 1/2-sub-Gaussian
PRIOR_SHARE = 0.25  # the regression's ridge adds this to radius², at most


class TightLevis(ConfidentLearner):
    """Regresses only the free part of θ, on targets scaled to range 1, with a martingale-mixture radius.

    It needs no bound on V* or on ‖θ*‖, and its ridge comes from the size of the valid set. The parameters
    are those of `Levis`, less `value_bound`, `ridge`, `radius` and `time_trigger`.
    """

    def start(self, model: Model, key: Array) -> Epoch:
        _, reach, mixing = _geometry(model)
        regression = Regression.start(model, jnp.minimum(PRIOR_SHARE / reach**2, mixing))
        return self._epoch(model, regression, self.first_plan(model), 0, key)

    def update(self, model: Model, memory: tuple[Regression, Design], visits: Visits, key: Array) -> Epoch:
        regression, design = memory
        regression = regression.add(design, visits)
        region = self._region(model, regression)
        plan = self.plan(model, region, visits.steps, on_empty=self.on_empty)
        return self._epoch(model, regression, plan, visits.steps, key).replace(region=region)

    def _epoch(
        self, model: Model, regression: Regression, plan: Plan, steps: Array | int, key: Array
    ) -> Epoch:
        policy = greedy_policy(plan.q, key)
        design = Design.of(model, plan.value, policy)
        free = Simplices.product(1, model.states) if model.tabular else model.valid
        span = jnp.max(plan.value) - jnp.min(plan.value)
        design = design.replace(
            features=free.tangent(design.features),
            baseline=design.predict(_geometry(model)[0]),
            weight=design.weight * jnp.where(span > 0, 1 / span, 0),
        )
        return Epoch(
            policy, regression.doubling(design, steps), (regression, design), plan.status, plan.value
        )

    def _region(self, model: Model, regression: Regression) -> Ellipsoid:
        origin, reach, mixing = _geometry(model)
        # Raising the ridge to the mixture's gives its determinant, and the rise in the least-squares loss.
        size = regression.triangle.shape[1]
        more = jnp.sqrt(mixing - regression.ridge) * jnp.eye(size, size + 1)
        mixed = jax.vmap(lambda block: triangularize(jnp.vstack([block, more])))(regression.triangle)
        log_det_ratio = Regression(mixed[:, :-1], mixing).log_det_ratio
        square = VARIANCE * (log_det_ratio - 2 * jnp.log(self.failure_probability))
        square += total(mixed[:, -1, -1] ** 2) + regression.ridge * reach**2
        region = regression.region(self.radius_scale * jnp.sqrt(square))
        return region.replace(center=origin + region.center)


def _geometry(model: Model) -> tuple[Array, Array, Array]:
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
