"""The variance-weighted LEVIS that Appendix A.2 proposes, built as UCRL-VTR+ is."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp

from levis_jax.arrays import Array, real
from levis_jax.checks import check_number
from levis_jax.learners.optimistic import ConfidentLearner
from levis_jax.learners.policies import greedy_policy
from levis_jax.learners.protocol import Epoch, Visits
from levis_jax.learners.radius import Evidence, bernstein_radius
from levis_jax.learners.regression import Design, Regression
from levis_jax.planning.evi import Plan
from levis_jax.problems.model import Model


class Moments(NamedTuple):
    first: Regression  # V(s') on φ_V, weighted
    second: Regression  # V(s')² on φ_{V²}
    first_design: Design
    second_design: Design
    variance_bound: Array  # [R], the variance estimate plus E


class BernsteinLevis(ConfidentLearner):
    """Weights each step by 1 / max(B²/d, estimated variance + E), and uses a Bernstein radius.

    The estimates behind the weights are those at the start of the step's epoch. The parameters are those
    of `Levis`, less `radius` and `time_trigger`. `radius_scale` scales all three radii.
    """

    value_bound: float
    _: KW_ONLY
    ridge: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("value_bound", self.value_bound, at_least=1)
        check_number("ridge", self.ridge, above=0)

    def start(self, model: Model, key: Array) -> Epoch:
        blank = Regression.start(model, self.ridge)
        return self._epoch(model, blank, blank, self.first_plan(model), 0, key)

    def update(self, model: Model, memory: Moments, visits: Visits, key: Array) -> Epoch:
        first = memory.first.add(memory.first_design, visits)
        second = memory.second.add(memory.second_design, visits)
        region = first.region(self._radii(model, visits.steps)[0])
        plan = self.plan(model, region, visits.steps, on_empty=self.on_empty)
        return self._epoch(model, first, second, plan, visits.steps, key).replace(region=region)

    def _epoch(
        self, model: Model, first: Regression, second: Regression, plan: Plan, steps: Array | int, key: Array
    ) -> Epoch:
        policy, bound = greedy_policy(plan.q, key), self.value_bound
        values, squares = Design.of(model, plan.value, policy), Design.of(model, plan.value**2, policy)
        mean = jnp.clip(values.predict(first.estimate), 0, bound)
        variance = jnp.clip(squares.predict(second.estimate), 0, bound**2) - mean**2
        _, crude, for_squares = self._radii(model, steps)
        error = jnp.minimum(bound**2, 2 * bound * crude * first.width(values))
        error += jnp.minimum(bound**2, for_squares * second.width(squares))
        values = values.replace(weight=jnp.maximum(bound**2 / model.dimension, variance + error) ** -0.5)
        memory = Moments(first, second, values, squares, variance + error)
        return Epoch(policy, first.doubling(values, steps), memory, plan.status, plan.value)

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
