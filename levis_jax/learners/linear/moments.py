"""Confidence sets that weight each step by its variance, which regressions of higher moments estimate.

docs/guarantees.md derives them.
"""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, real
from levis_jax.learners.linear.confidence import BoundedSet
from levis_jax.learners.linear.radii import Evidence, bernstein_radius
from levis_jax.learners.linear.regression import Design, Regression, RegressionStack
from levis_jax.learners.parameters import number, whole_number
from levis_jax.learners.protocol import Visits
from levis_jax.planning import Ellipsoid
from levis_jax.problems import Model

MOST_LEVELS = 64


class Moments(NamedTuple):
    stack: RegressionStack  # level m regresses V(s')^(2^m)
    designs: Design  # with a leading axis of levels


class _MomentSet(BoundedSet):
    def add(self, model: Model, memory: Moments, visits: Visits) -> RegressionStack:
        return memory.stack.add(memory.designs, visits)


class BernsteinSet(_MomentSet):
    """Weights each step by 1 / max(B²/d, estimated variance + E), and uses a Bernstein radius.

    Args:
        value_bound, ridge, failure_probability, radius_scale: as in `Levis`.
    """

    def prior(self, model: Model) -> RegressionStack:
        return RegressionStack.start(model, self.ridge, 2)

    def region(self, model: Model, statistics: RegressionStack, steps: Array) -> Ellipsoid:
        return statistics[0].region(self._radii(model, steps)[0])

    def watch(
        self, model: Model, statistics: RegressionStack, value: Array, policy: Array, steps: Array | int
    ) -> Moments:
        moments = Moments(statistics, designs := statistics.designs(model, value, policy))
        least = self.value_bound**2 / model.dimension
        variance = jnp.maximum(least, self.variance_bound(model, moments, steps))
        return Moments(statistics, designs.replace(weight=designs.weight.at[0].set(variance**-0.5)))

    def watched(self, memory: Moments) -> tuple[Regression, Design]:
        return memory.stack[0], jax.tree.map(lambda x: x[0], memory.designs)

    def variance_bound(self, model: Model, memory: Moments, steps: Array | int) -> Array:
        """[R]: the estimated variance of V(s') plus its error E, in an epoch that began after `steps`."""
        (stack, designs), bound = memory, self.value_bound
        (mean, square), (width, square_width) = stack.predict(designs), stack.width(designs)
        variance = jnp.clip(square, 0, bound**2) - jnp.clip(mean, 0, bound) ** 2
        _, crude, for_squares = self._radii(model, steps)
        error = jnp.minimum(bound**2, 2 * bound * crude * width)
        return variance + (error + jnp.minimum(bound**2, for_squares * square_width))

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


class HomeSet(_MomentSet):
    """HOME: each level's weights come from the variance that it and the next level estimate.

    Args:
        value_bound, ridge, failure_probability, radius_scale: as in `Levis`.
        levels, least_variance: as in `HomeLevis`.
    """

    _: KW_ONLY
    levels: int = whole_number(default=6, static=True, at_most=MOST_LEVELS)
    least_variance: Data = number(default=1e-6, above=0, at_most=1)

    def prior(self, model: Model) -> RegressionStack:
        return RegressionStack.start(model, self.ridge, int(self.levels))

    def region(self, model: Model, statistics: RegressionStack, steps: Array) -> Ellipsoid:
        return statistics[0].region(self.radius(model, steps))

    def watch(
        self, model: Model, statistics: RegressionStack, value: Array, policy: Array, steps: Array | int
    ) -> Moments:
        designs = statistics.designs(model, jnp.minimum(value / self.value_bound, 1), policy)
        moment, width = jnp.clip(statistics.predict(designs), 0, 1), statistics.width(designs)
        reach = self.radius(model, steps) * width
        error = jnp.minimum(2 * reach[:-1], 1) + jnp.minimum(reach[1:], 1)
        variance = jnp.vstack([moment[1:] - moment[:-1] ** 2 + error, jnp.ones_like(width[:1])])
        least = jnp.maximum(self.least_variance, width * model.dimension**-0.5)  # α², and γ²·‖x‖
        return Moments(statistics, designs.replace(weight=jax.lax.rsqrt(jnp.maximum(variance, least))))

    def watched(self, memory: Moments) -> Any:
        return memory

    def leverage(self, model: Model, memory: Moments) -> Array:
        return jnp.max(super().leverage(model, memory), axis=0)

    def radius(self, model: Model, steps: Array | int) -> Array:
        """β, which every level shares."""
        d, t, least = real(model.dimension), jnp.maximum(real(steps), 1), real(self.least_variance)
        scales = 1 + jnp.maximum(-jnp.log(d * least) / 2, 0)  # 1 + ln(γ²/α)
        confidence = jnp.log(32 * scales * self.levels / self.failure_probability) + 2 * jnp.log(t)  # τ
        volume = d * jnp.log1p(t / (least * self.ridge))  # d·η
        beta = 12 * jnp.sqrt(volume * confidence) + 30 * confidence * jnp.sqrt(d) + jnp.sqrt(self.ridge * d)
        return self.radius_scale * beta
