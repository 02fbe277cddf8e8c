"""Confidence sets: what a learner regresses on what, and the ellipsoid that it draws from the result.

docs/guarantees.md derives them. `BernsteinSet` and `HomeSet` weight each step by its estimated variance.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._host.scalars import check_choice
from levis_jax._numerics.arrays import Array, Data, norm, real
from levis_jax._numerics.frozen import Frozen, static
from levis_jax._numerics.triangular import triangularize
from levis_jax._numerics.xla import total
from levis_jax.learners.linear.radii import RADII, Evidence, bernstein_radius
from levis_jax.learners.linear.regression import Design, Regression, RegressionStack
from levis_jax.learners.parameters import Checked, number, whole_number
from levis_jax.learners.protocol import Visits
from levis_jax.planning import Ellipsoid
from levis_jax.planning.tolerances import cost_unit
from levis_jax.problems import Model
from levis_jax.problems.valid import Simplices

MOST_LEVELS = 64  # of a `HomeSet`
# For `MixtureSet`:
VARIANCE = 0.25  # a target of range 1 has noise that is 1/2-sub-Gaussian
PRIOR_SHARE = 0.25  # the regression's ridge adds this to radius², at most


class ConfidenceSet(Frozen):
    """The base class of confidence sets. A subclass needs `prior` and `region`.

    *Statistics* sum up the finished epochs. *Memory* is those, with the running epoch's designs.

    By default they are a `Regression`, and the pair of that and the paper's `Design`.
    """

    covers: ClassVar[bool] = True  # whether the region is meant to hold θ*

    def check(self, model: Model) -> None:
        """Raise ValueError if the set cannot serve the model."""

    def prepared(self, model: Model) -> Model:
        """The model that a run passes to the other methods."""
        return model

    def workspace(self, model: Model) -> int:
        """The temporary bytes of `add` and `region`, if they are many beside the memory's."""
        return 0

    def prior(self, model: Model) -> Any:
        """The statistics before any step."""
        raise NotImplementedError

    def region(self, model: Model, statistics: Any, steps: Array) -> Ellipsoid:
        """The set for θ* after so many steps."""
        raise NotImplementedError

    def estimate(self, model: Model, statistics: Any) -> Ellipsoid:
        """What a sampler draws from: the estimate, with one standard deviation as the radius."""
        raise ValueError(f"{type(self).__name__} has no law to sample from. Use MixtureSet or LikelihoodSet.")

    def watch(self, model: Model, statistics: Any, value: Array, policy: Array, steps: Array | int) -> Any:
        """The memory of an epoch that follows policy[S], with V = value[S]."""
        return statistics, Design.of(model, value, policy)

    def watched(self, memory: Any) -> tuple[Regression, Design]:
        """The regression whose growth ends the epoch."""
        return memory

    def leverage(self, model: Model, memory: Any) -> Array:
        """[R]: the information in one step of each row, as a share of what is known: ‖x‖² in Σ⁻¹."""
        regression, design = self.watched(memory)
        return (regression.width(design) * design.weight) ** 2

    def add(self, model: Model, memory: Any, visits: Visits) -> Any:
        """The statistics after an epoch's visits."""
        regression, design = memory
        return regression.add(design, visits)


class BoundedSet(ConfidenceSet, Checked):
    """A set around a ridge estimate, whose radius needs a bound on the values."""

    value_bound: Data = number(at_least=1)
    ridge: Data = number(default=1.0, above=0)
    failure_probability: Data = number(default=0.01, above=0, below=1)
    radius_scale: Data = number(default=1.0, at_least=0)


class RidgeSet(BoundedSet):
    """The paper's set: lines 12 and 13, with any radius. The parameters are those of `Levis`."""

    radius: str | Callable[[Evidence], Array] = static(default="paper")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.radius):
            check_choice("radius", self.radius, RADII)

    def prior(self, model: Model) -> Regression:
        return Regression.start(model, self.ridge)

    def region(self, model: Model, statistics: Regression, steps: Array) -> Ellipsoid:
        known = steps, model.dimension, statistics.log_det_ratio, self.value_bound, self.ridge
        radius = self.radius if callable(self.radius) else RADII[self.radius]
        beta = radius(Evidence(*map(real, (*known, self.failure_probability))))
        return statistics.region(self.radius_scale * beta)


class PointEstimate(ConfidenceSet, Checked):
    """The ridge estimate alone, with values in `cost_unit`. It need not be a valid θ."""

    covers: ClassVar[bool] = False
    ridge: Data = number(above=0)
    cost_floor: Data

    def prior(self, model: Model) -> Regression:
        return Regression.start(model, self.ridge)

    def region(self, model: Model, statistics: Regression, steps: Array) -> Ellipsoid:
        return statistics.region(0.0)

    def watch(
        self, model: Model, statistics: Regression, value: Array, policy: Array, steps: Array | int
    ) -> tuple[Regression, Design]:
        design = Design.of(model, value, policy)
        return statistics, design.replace(weight=design.weight / cost_unit(model, self.cost_floor))


class MixtureSet(ConfidenceSet, Checked):
    """Regresses only the free part of θ, on targets scaled to range 1, with a martingale-mixture radius.

    Args:
        failure_probability, radius_scale: as in `Levis`.
    """

    failure_probability: Data = number(default=0.01, above=0, below=1)
    radius_scale: Data = number(default=1.0, at_least=0)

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
    mixing = VARIANCE * valid.dimension / jnp.max(valid.extent) ** 2
    return real(valid.origin), norm(real(valid.extent)), mixing


class Moments(NamedTuple):
    stack: RegressionStack  # level m regresses V(s')^(2^m)
    designs: Design  # with a leading axis of levels


class BernsteinSet(BoundedSet):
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


class HomeSet(BoundedSet):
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
