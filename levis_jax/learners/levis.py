"""LEVIS: Algorithm 1. The simulator runs lines 3 to 6 and counts the transitions."""

from collections.abc import Callable
from dataclasses import KW_ONLY

from levis_jax.arrays import Array, real
from levis_jax.checks import check_choice, check_number
from levis_jax.frozen import static
from levis_jax.learners.optimistic import ConfidentLearner
from levis_jax.learners.policies import greedy_policy
from levis_jax.learners.protocol import Epoch, Visits
from levis_jax.learners.radius import RADII, Evidence
from levis_jax.learners.regression import Design, Regression
from levis_jax.planning.evi import Plan
from levis_jax.problems.model import Model


class Levis(ConfidentLearner):
    """The paper's learner.

    Args:
        value_bound: B, at least 1 and at least B*.
        ridge: λ.
        failure_probability: δ.
        cost_floor: ρ.
        radius: "paper" (Theorem 5.2), "determinant", or a function from `Evidence` to a radius.
        radius_scale: multiplies the radius. Below 1, the guarantee is gone.
        on_empty: "zero" plans Q = 0 when no valid θ is in the confidence set, as the paper does.
            "nearest" plans with the valid θ nearest to the estimate.
        time_trigger: False leaves only the determinant's half of line 9.
        max_sweeps, solver: as in `evi`.
    """

    value_bound: float
    _: KW_ONLY
    ridge: float = 1.0
    radius: str | Callable[[Evidence], Array] = static(default="paper")
    time_trigger: bool = static(default=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("value_bound", self.value_bound, at_least=1)
        check_number("ridge", self.ridge, above=0)
        if self.time_trigger not in (True, False):
            raise ValueError(f"time_trigger must be True or False, and is {self.time_trigger!r}.")
        if not callable(self.radius):
            check_choice("radius", self.radius, RADII)

    def start(self, model: Model, key: Array) -> Epoch:
        return self._epoch(
            model, Regression.start(model, self.ridge), self.first_plan(model), 0, key
        )  # line 2

    def update(self, model: Model, memory: tuple[Regression, Design], visits: Visits, key: Array) -> Epoch:
        regression, design = memory
        regression = regression.add(design, visits)  # lines 7 and 8
        region = regression.region(self._beta(model, regression, visits.steps))  # lines 12 and 13
        plan = self.plan(model, region, visits.steps, on_empty=self.on_empty)  # lines 14 and 15
        return self._epoch(model, regression, plan, visits.steps, key).replace(region=region)

    def _epoch(
        self, model: Model, regression: Regression, plan: Plan, steps: Array | int, key: Array
    ) -> Epoch:
        policy = greedy_policy(plan.q, key)  # line 6
        design = Design.of(model, plan.value, policy)
        trigger = regression.doubling(design, steps, time_trigger=self.time_trigger)  # line 9
        return Epoch(policy, trigger, (regression, design), plan.status, plan.value)

    def _beta(self, model: Model, regression: Regression, steps: Array) -> Array:
        known = steps, model.dimension, regression.log_det_ratio, self.value_bound, self.ridge
        radius = self.radius if callable(self.radius) else RADII[self.radius]
        return self.radius_scale * radius(Evidence(*map(real, (*known, self.failure_probability))))
