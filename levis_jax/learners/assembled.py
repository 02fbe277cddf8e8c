"""Algorithm 1, for any confidence set, trigger and planner. The simulator runs lines 3 to 5."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, numpy_rules
from levis_jax.learners.parts.confidence import ConfidenceSet
from levis_jax.learners.parts.interfaces import Planner, Rule
from levis_jax.learners.protocol import Declaration, Epoch, Learner, Visits
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import Plan
from levis_jax.problems.model import Model
from levis_jax.status import Status


class Parts(NamedTuple):
    confidence: ConfidenceSet
    trigger: Rule
    planner: Planner


class Assembled(Learner):
    """A learner that is its parameters and a choice of parts. Each part checks its own numbers."""

    def parts(self) -> Parts:
        """The confidence set, the rule for triggers and the planner, made from the learner's parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define parts().")

    def __post_init__(self) -> None:
        self.parts()

    def check(self, model: Model) -> None:
        confidence, _, planner = self.parts()
        confidence.check(model)
        planner.check(model)

    def declare(self) -> Declaration:
        """What the learner's own attributes leave open is taken from its parts."""
        own, (confidence, _, planner) = super().declare(), self.parts()
        implied: dict[str, Any] = {
            name: getattr(confidence, name, None) for name in ("value_bound", "radius_scale")
        }
        implied |= {"cost_floor": planner.cost_floor, "max_sweeps": planner.max_sweeps}
        return own._replace(**{name: x for name, x in implied.items() if getattr(own, name) is None})

    @numpy_rules
    def start(self, model: Model, key: Array) -> Epoch:
        confidence, _, planner = self.parts()
        plan = planner.first(model)  # line 2
        return self._begin(model, confidence.prior(model), plan, planner.policy(model, plan, key), 0)

    @numpy_rules
    def update(self, model: Model, memory: Any, visits: Visits, key: Array) -> Epoch:
        (confidence, _, planner), steps = self.parts(), visits.steps

        def plan_for(region: Ellipsoid) -> Plan:  # lines 14 and 15
            return planner.plan(model, region, steps)

        statistics = confidence.add(model, memory, visits)  # lines 7 and 8
        if planner.samples:
            region = confidence.estimate(model, statistics)
        else:
            region = confidence.region(model, statistics, steps)  # lines 12 and 13
        plan, policy = planner.decide(model, plan_for, region, key)  # line 6
        epoch = self._begin(model, statistics, plan, policy, steps)
        if confidence.covers and not planner.samples:
            return epoch.replace(region=region)
        return epoch.replace(status=jnp.where(plan.status == Status.EMPTY, 0, plan.status))

    def _begin(self, model: Model, statistics: Any, plan: Plan, policy: Array, steps: Array | int) -> Epoch:
        confidence, rule, _ = self.parts()
        memory = confidence.watch(model, statistics, plan.value, policy, steps)
        trigger = rule.trigger(model, confidence, memory, steps)  # line 9
        return Epoch(policy, trigger, memory, plan.status, plan.value)

    def _prepared(self, model: Model) -> Model:
        confidence = self.parts().confidence
        return confidence.prepared(model) if isinstance(confidence, ConfidenceSet) else model

    def _workspace(self, model: Model) -> int:
        return self.parts().confidence.workspace(model)
