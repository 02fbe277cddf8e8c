"""Algorithm 1, for any confidence set and planner, and its rules for triggers.

The simulator runs lines 3 to 5.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, T, numpy_rules, real
from levis_jax._numerics.frozen import Frozen
from levis_jax.learners.linear.confidence import ConfidenceSet
from levis_jax.learners.linear.planners import EviPlanner, PlanFor, Planner
from levis_jax.learners.parameters import Checked, number
from levis_jax.learners.protocol import Declaration, Epoch, Learner, Trigger, Visits
from levis_jax.learners.triggers import Leverage, fraction_of, later
from levis_jax.planning import Plan
from levis_jax.problems import Model
from levis_jax.status import Status


class Rule(Protocol):
    def trigger(self, model: Model, confidence: ConfidenceSet, memory: Any, steps: Array | int) -> Trigger:
        """For the epoch that begins after so many steps, with this memory of the set."""


class Parts(NamedTuple):
    confidence: ConfidenceSet
    trigger: Rule
    planner: Planner


class Assembled(Learner):
    """A learner that is its parameters and a choice of parts. Each part checks its own numbers."""

    def parts(self) -> Parts:
        """The confidence set, the rule for triggers and the planner, made from the learner's parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define parts().")

    def _part(self, kind: type[T], **others: Any) -> T:
        """A part with the learner's parameters that have the names of its own, and with some others."""
        names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names if hasattr(self, name)} | others)

    def __post_init__(self) -> None:
        if hasattr(type(self), "plan") or hasattr(type(self), "first_plan"):
            raise TypeError(
                f"Nothing calls a `plan` or `first_plan` of {type(self).__name__}. Override `plan` or "
                "`first` of the planner that parts() returns."
            )
        self.parts()

    def check(self, model: Model) -> None:
        confidence, _, planner = self.parts()
        confidence.check(model)
        planner.check(model)

    def declare(self) -> Declaration:
        """What the learner's own attributes leave open is taken from its parts."""
        own, (confidence, _, planner) = super().declare(), self.parts()
        implied = {name: getattr(confidence, name, None) for name in ("value_bound", "radius_scale")}
        implied |= {"cost_floor": planner.cost_floor, "max_sweeps": planner.max_sweeps}
        left: dict[str, Any] = {name: x for name, x in implied.items() if getattr(own, name) is None}
        return own._replace(**left)

    @numpy_rules
    def start(self, model: Model, key: Array) -> Epoch:
        confidence, _, planner = self.parts()
        plan = planner.first(model)  # line 2
        return self._begin(model, confidence.prior(model), plan, planner.policy(model, plan, key), 0)

    @numpy_rules
    def update(self, model: Model, memory: Any, visits: Visits, key: Array) -> Epoch:
        (confidence, _, planner), steps = self.parts(), visits.steps
        statistics = confidence.add(model, memory, visits)  # lines 7 and 8
        if planner.samples:
            region = confidence.estimate(model, statistics)
        else:
            region = confidence.region(model, statistics, steps)  # lines 12 and 13
        plan, policy = planner.decide(model, PlanFor(planner, model, steps), region, key)  # lines 14, 15, 6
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
        confidence, _, planner = self.parts()
        return confidence.prepared(planner._prepared(model) if isinstance(planner, EviPlanner) else model)

    def _workspace(self, model: Model) -> int:
        return self.parts().confidence.workspace(model)


class DoublingRule(Frozen):
    """Line 9: an epoch ends when det Σ has doubled or, with `time_trigger`, when t has."""

    time_trigger: bool = True

    def __post_init__(self) -> None:
        if self.time_trigger not in (True, False):
            raise ValueError(f"time_trigger must be True or False, and is {self.time_trigger!r}.")

    def trigger(self, model: Model, confidence: ConfidenceSet, memory: Any, steps: Array | int) -> Trigger:
        """For the epoch that begins after so many steps."""
        regression, design = confidence.watched(memory)
        return regression.doubling(design, steps, time_trigger=self.time_trigger)


class LeverageRule(Checked):
    """An epoch ends when its steps' leverages sum to `budget`, or when t has grown by the share `growth`.

    That sum bounds the rise in log det Σ, so a budget of 0.1 plans about seven times as often as line 9.
    """

    budget: Data = number(default=0.1, above=0)
    growth: Data = number(default=1.0, above=0)

    def trigger(self, model: Model, confidence: ConfidenceSet, memory: Any, steps: Array | int) -> Leverage:
        """For the epoch that begins after so many steps."""
        deadline = later(steps, fraction_of(steps, self.growth))
        return Leverage(confidence.leverage(model, memory), real(self.budget), deadline)
