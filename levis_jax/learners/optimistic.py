"""What the learners that plan with `evi` share."""

from dataclasses import KW_ONLY

import jax.numpy as jnp

from levis_jax.arrays import Array, real
from levis_jax.checks import check_choice, check_count, check_number
from levis_jax.frozen import static
from levis_jax.learners.protocol import Learner
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import ON_EMPTY, Plan, evi
from levis_jax.planning.oracle import SOLVERS
from levis_jax.problems.model import Model


class EviLearner(Learner):
    """A learner that plans as line 14 of Algorithm 1 does. The parameters are those of `evi`."""

    _: KW_ONLY
    cost_floor: float = 0.0  # ρ
    max_sweeps: int = 10_000
    solver: str = static(default="arc")

    def __post_init__(self) -> None:
        check_number("cost_floor", self.cost_floor, at_least=0)
        check_count("max_sweeps", self.max_sweeps)
        check_choice("solver", self.solver, SOLVERS)

    def first_plan(self, model: Model) -> Plan:
        """Line 2: Q and V are 1, and 0 at the goal."""
        value = real(~model.goal)
        return Plan(jnp.where(model.available, value[:, None], jnp.inf), value, jnp.int32(0), jnp.int32(0))

    def plan(self, model: Model, region: Ellipsoid, steps: Array, *, on_empty: str = "zero") -> Plan:
        """Lines 14 and 15: ε = q = 1/t."""
        return evi(
            model,
            region,
            tolerance=1 / real(steps),
            shrink=1 / real(steps),
            cost_floor=self.cost_floor,
            max_sweeps=self.max_sweeps,
            solver=self.solver,
            on_empty=on_empty,
        )


class ConfidentLearner(EviLearner):
    """An `EviLearner` whose confidence sets hold θ* with probability 1 - δ, if `radius_scale` is 1."""

    _: KW_ONLY
    failure_probability: float = 0.01  # δ
    radius_scale: float = 1.0
    on_empty: str = static(default="zero")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("failure_probability", self.failure_probability, above=0, below=1)
        check_number("radius_scale", self.radius_scale, at_least=0)
        check_choice("on_empty", self.on_empty, ON_EMPTY)
