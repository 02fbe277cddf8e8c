"""Confidence sets: what a learner regresses on what, and the ellipsoid that it draws from the result."""

from collections.abc import Callable
from typing import Any, ClassVar

from levis_jax._host.scalars import check_choice, check_number
from levis_jax._numerics.arrays import Array, Data, real
from levis_jax._numerics.frozen import Frozen, static
from levis_jax.learners.parts.radii import RADII, Evidence
from levis_jax.learners.parts.regression import Design, Regression
from levis_jax.learners.protocol import Visits
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.units import cost_unit
from levis_jax.problems.model import Model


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


def check_confidence(failure_probability: Data, radius_scale: Data) -> None:
    check_number("failure_probability", failure_probability, above=0, below=1)
    check_number("radius_scale", radius_scale, at_least=0)


class RidgeSet(ConfidenceSet):
    """The paper's set: lines 12 and 13, with any radius. The parameters are those of `Levis`."""

    value_bound: Data
    ridge: Data = 1.0
    failure_probability: Data = 0.01
    radius_scale: Data = 1.0
    radius: str | Callable[[Evidence], Array] = static(default="paper")

    def __post_init__(self) -> None:
        check_confidence(self.failure_probability, self.radius_scale)
        check_number("value_bound", self.value_bound, at_least=1)
        check_number("ridge", self.ridge, above=0)
        if not callable(self.radius):
            check_choice("radius", self.radius, RADII)

    def prior(self, model: Model) -> Regression:
        return Regression.start(model, self.ridge)

    def region(self, model: Model, statistics: Regression, steps: Array) -> Ellipsoid:
        known = steps, model.dimension, statistics.log_det_ratio, self.value_bound, self.ridge
        radius = self.radius if callable(self.radius) else RADII[self.radius]
        beta = radius(Evidence(*map(real, (*known, self.failure_probability))))
        return statistics.region(self.radius_scale * beta)


class PointEstimate(ConfidenceSet):
    """The ridge estimate alone, with values in `cost_unit`. It need not be a valid θ."""

    covers: ClassVar[bool] = False
    ridge: Data
    cost_floor: Data

    def __post_init__(self) -> None:
        check_number("ridge", self.ridge, above=0)

    def prior(self, model: Model) -> Regression:
        return Regression.start(model, self.ridge)

    def region(self, model: Model, statistics: Regression, steps: Array) -> Ellipsoid:
        return statistics.region(0.0)

    def watch(
        self, model: Model, statistics: Regression, value: Array, policy: Array, steps: Array | int
    ) -> tuple[Regression, Design]:
        design = Design.of(model, value, policy)
        return statistics, design.replace(weight=design.weight / cost_unit(model, self.cost_floor))
