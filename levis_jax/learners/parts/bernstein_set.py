"""The confidence set of `BernsteinLevis`. docs/guarantees.md derives it."""

from typing import NamedTuple

import jax.numpy as jnp

from levis_jax._host.scalars import check_number
from levis_jax._numerics.arrays import Array, Data, real
from levis_jax.learners.parts.confidence import ConfidenceSet, check_confidence
from levis_jax.learners.parts.radii import Evidence, bernstein_radius
from levis_jax.learners.parts.regression import Design, Regression
from levis_jax.learners.protocol import Visits
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.problems.model import Model

Regressions = tuple[Regression, Regression]


class Moments(NamedTuple):
    first: Regression  # V(s') on φ_V, weighted
    second: Regression  # V(s')² on φ_{V²}
    first_design: Design
    second_design: Design


class BernsteinSet(ConfidenceSet):
    """Weights each step by 1 / max(B²/d, estimated variance + E), and uses a Bernstein radius.

    Args:
        value_bound, ridge, failure_probability, radius_scale: as in `Levis`.
    """

    value_bound: Data
    ridge: Data = 1.0
    failure_probability: Data = 0.01
    radius_scale: Data = 1.0

    def __post_init__(self) -> None:
        check_confidence(self.failure_probability, self.radius_scale)
        check_number("value_bound", self.value_bound, at_least=1)
        check_number("ridge", self.ridge, above=0)

    def prior(self, model: Model) -> Regressions:
        blank = Regression.start(model, self.ridge)
        return blank, blank

    def region(self, model: Model, statistics: Regressions, steps: Array) -> Ellipsoid:
        return statistics[0].region(self._radii(model, steps)[0])

    def watch(
        self, model: Model, statistics: Regressions, value: Array, policy: Array, steps: Array | int
    ) -> Moments:
        moments = Moments(*statistics, Design.of(model, value, policy), Design.of(model, value**2, policy))
        variance = jnp.maximum(
            self.value_bound**2 / model.dimension, self.variance_bound(model, moments, steps)
        )
        return moments._replace(first_design=moments.first_design.replace(weight=variance**-0.5))

    def watched(self, memory: Moments) -> tuple[Regression, Design]:
        return memory.first, memory.first_design

    def add(self, model: Model, memory: Moments, visits: Visits) -> Regressions:
        return memory.first.add(memory.first_design, visits), memory.second.add(memory.second_design, visits)

    def variance_bound(self, model: Model, memory: Moments, steps: Array | int) -> Array:
        """[R]: the estimated variance of V(s') plus its error E, in an epoch that began after `steps`."""
        (first, second, values, squares), bound = memory, self.value_bound
        mean = jnp.clip(values.predict(first.estimate), 0, bound)
        variance = jnp.clip(squares.predict(second.estimate), 0, bound**2) - mean**2
        _, crude, for_squares = self._radii(model, steps)
        error = jnp.minimum(bound**2, 2 * bound * crude * first.width(values))
        return variance + (error + jnp.minimum(bound**2, for_squares * second.width(squares)))

    def _radii(self, model: Model, steps: Array | int) -> tuple[Array, ...]:
        """For planning, for the first moment without trusting the weights, and for the second moment."""
        d, bound = real(model.dimension), real(self.value_bound)
        t, failure = jnp.maximum(real(steps), 1), real(self.failure_probability) / 3
        evidence = Evidence(t, d, real(0), bound, real(self.ridge), failure)
        root = jnp.sqrt(d)
        return tuple(
            self.radius_scale * bernstein_radius(evidence, deviation=sigma, noise_bound=r, feature_bound=size)
            for sigma, r, size in [
                (real(1), root, d),
                (root / 2, root, d),
                (bound**2 / 2, bound**2, bound**2 * root),
            ]
        )
