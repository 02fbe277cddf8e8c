"""What `Assembled` asks of its rule for triggers and of its planner. `ConfidenceSet` has the third part."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

from levis_jax._numerics.arrays import Array, Data
from levis_jax.learners.parts.confidence import ConfidenceSet
from levis_jax.learners.protocol import Trigger
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import Plan
from levis_jax.problems.model import Model


class Rule(Protocol):
    def trigger(self, model: Model, confidence: ConfidenceSet, memory: Any, steps: Array | int) -> Trigger:
        """For the epoch that begins after so many steps, with this memory of the set."""


class Planner(Protocol):
    samples: ClassVar[bool]  # whether it takes a set's `estimate`, in place of its `region`

    @property
    def cost_floor(self) -> Data: ...
    @property
    def max_sweeps(self) -> Data: ...

    def check(self, model: Model) -> None:
        """Raise ValueError if it cannot serve the model."""

    def first(self, model: Model) -> Plan:
        """Before any step."""

    def plan(self, model: Model, region: Ellipsoid, steps: Array) -> Plan:
        """For one region, after so many steps."""

    def policy(self, model: Model, plan: Plan, key: Array) -> Array:
        """[S]."""

    def decide(
        self, model: Model, plan_for: Callable[[Ellipsoid], Plan], region: Ellipsoid, key: Array
    ) -> tuple[Plan, Array]:
        """An epoch's plan and its policy[S], from any number of calls to `plan_for`."""
