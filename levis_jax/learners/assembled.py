"""Algorithm 1, for any confidence set, trigger and planner. The simulator runs lines 3 to 5."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, numpy_rules
from levis_jax.learners.parts.confidence import ConfidenceSet
from levis_jax.learners.parts.planners import EviPlanner
from levis_jax.learners.parts.regression import DoublingRule
from levis_jax.learners.protocol import Epoch, Learner, Visits
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import Plan
from levis_jax.problems.model import Model
from levis_jax.status import Status


class Parts(NamedTuple):
    confidence: ConfidenceSet
    trigger: DoublingRule
    planner: EviPlanner


class Assembled(Learner):
    """A learner that is its parameters and a choice of parts. Each part checks its own numbers."""

    def parts(self) -> Parts:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self.parts()

    def check(self, model: Model) -> None:
        self.parts().planner.check(model)

    @numpy_rules
    def start(self, model: Model, key: Array) -> Epoch:
        return self._begin(model, self.parts().confidence.prior(model), self.first_plan(model), 0, key)

    @numpy_rules
    def update(self, model: Model, memory: Any, visits: Visits, key: Array) -> Epoch:
        confidence, _, planner = self.parts()
        statistics = confidence.add(memory, visits)  # lines 7 and 8
        region = confidence.region(model, statistics, visits.steps)  # lines 12 and 13
        plan = self.plan(model, region, visits.steps, on_empty=planner.on_empty)  # lines 14 and 15
        epoch = self._begin(model, statistics, plan, visits.steps, key)
        if confidence.covers:
            return epoch.replace(region=region)
        return epoch.replace(status=jnp.where(plan.status == Status.EMPTY, 0, plan.status))

    def first_plan(self, model: Model) -> Plan:
        """Line 2."""
        return self.parts().planner.first(model)

    def plan(self, model: Model, region: Ellipsoid, steps: Array, *, on_empty: str = "zero") -> Plan:
        """Lines 14 and 15."""
        return self.parts().planner.replace(on_empty=on_empty).plan(model, region, steps)

    def _begin(self, model: Model, statistics: Any, plan: Plan, steps: Array | int, key: Array) -> Epoch:
        confidence, rule, planner = self.parts()
        policy = planner.policy(model, plan, key)  # line 6
        memory = confidence.watch(model, statistics, plan.value, policy, steps)
        trigger = rule.trigger(*confidence.watched(memory), steps)  # line 9
        return Epoch(policy, trigger, memory, plan.status, plan.value)
