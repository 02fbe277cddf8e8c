"""Certainty equivalence: LEVIS with no optimism."""

from dataclasses import KW_ONLY

import jax.numpy as jnp

from levis_jax.arrays import Array
from levis_jax.checks import check_number
from levis_jax.learners.optimistic import EviLearner
from levis_jax.learners.policies import greedy_policy
from levis_jax.learners.protocol import Epoch, Visits
from levis_jax.learners.regression import Design, Regression
from levis_jax.planning.evi import Plan
from levis_jax.problems.model import Model
from levis_jax.status import Status


class Greedy(EviLearner):
    """Plans with the valid θ nearest to the estimate, in the norm of Σ. It has no guarantee."""

    _: KW_ONLY
    ridge: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("ridge", self.ridge, above=0)

    def start(self, model: Model, key: Array) -> Epoch:
        return _epoch(model, Regression.start(model, self.ridge), self.first_plan(model), 0, key)

    def update(self, model: Model, memory: tuple[Regression, Design], visits: Visits, key: Array) -> Epoch:
        regression = memory[0].add(memory[1], visits)
        plan = self.plan(model, regression.region(0.0), visits.steps, on_empty="nearest")
        plan = plan._replace(status=jnp.where(plan.status == Status.EMPTY, 0, plan.status))
        return _epoch(model, regression, plan, visits.steps, key)


def _epoch(model: Model, regression: Regression, plan: Plan, steps: Array | int, key: Array) -> Epoch:
    policy = greedy_policy(plan.q, key)
    design = Design.of(model, plan.value, policy)
    return Epoch(policy, regression.doubling(design, steps), (regression, design), plan.status, plan.value)
