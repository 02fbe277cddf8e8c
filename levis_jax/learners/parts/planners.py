"""From a confidence set to a plan and its policy."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._host.errors import warn
from levis_jax._host.scalars import check_choice, check_count, check_number
from levis_jax._numerics.arrays import Array, Data, by_dtype, numpy_rules, real
from levis_jax._numerics.frozen import Frozen
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import ON_EMPTY, Plan, evi
from levis_jax.planning.oracle import SOLVERS
from levis_jax.planning.units import cost_unit
from levis_jax.problems.model import Model


@numpy_rules
def greedy_policy(q: Array, key: Array) -> Array:
    """For each state of q[S, A], a uniform draw among the actions that tie for the least value.

    On the hard instance all actions tie for thousands of steps, so index order would decide the regret.
    In float64 actions tie within 1e-7, but within no more than 1e-5 of their value, and no less than 1e-11
    of the largest value. In float32 they tie within 1e-5 of their value.
    """
    tied = q <= tie_level(q)
    rank = jnp.cumsum(tied, axis=1, dtype=jnp.uint32)
    pick = jax.random.bits(key, (len(q), 1), jnp.uint32) % jnp.maximum(rank[:, -1:], 1)
    return jnp.sum(rank <= pick, axis=1, dtype=jnp.int32)


def tie_level(q: Array) -> Array:
    """[S, 1]: the highest value that ties with the least of each row of q[S, A]."""
    best = jnp.min(q, axis=1, keepdims=True)
    size = jnp.abs(best)
    rounding = by_dtype(1e-11, 1e-7) * jnp.max(size, where=size < jnp.inf, initial=0)
    return best + jnp.maximum(jnp.minimum(by_dtype(1e-7, jnp.inf), 1e-5 * size), rounding)


class GreedyPlanner(Frozen):
    """Runs value iteration with ε = q = 1/t, and takes the greedy actions. A subclass needs `plan`."""

    samples: ClassVar[bool] = False  # whether it takes a set's `estimate`, in place of its `region`
    cost_floor: Data = 0.0  # ρ
    max_sweeps: Data = 10_000
    _: KW_ONLY
    absolute: bool = False

    def __post_init__(self) -> None:
        check_number("cost_floor", self.cost_floor, at_least=0)
        check_count("max_sweeps", self.max_sweeps)

    @numpy_rules
    def first(self, model: Model) -> Plan:
        """Line 2: Q and V are 1, and 0 at the goal."""
        value = real(~model.goal) * self._unit(model)
        return Plan(jnp.where(model.available, value[:, None], jnp.inf), value, jnp.int32(0), jnp.int32(0))

    def decide(
        self, model: Model, plan_for: Callable[[Ellipsoid], Plan], region: Ellipsoid, key: Array
    ) -> tuple[Plan, Array]:
        """An epoch's plan and its policy[S]."""
        plan = plan_for(region)
        return plan, self.policy(model, plan, key)

    def policy(self, model: Model, plan: Plan, key: Array) -> Array:
        """Line 6."""
        return greedy_policy(plan.q / cost_unit(model, self.cost_floor), key)

    def check(self, model: Model) -> None:
        if self.absolute and (unit := float(cost_unit(model, self.cost_floor, np))) < 1:
            warn(
                f"The costs are about {unit:.3g}, but the paper's ε = 1/t and B >= 1 assume costs of order "
                "1, so this learner may hardly learn. Scale the costs up with `with_cost`, or use TightLevis."
            )

    def _unit(self, model: Model) -> Array:
        return real(1) if self.absolute else cost_unit(model, self.cost_floor)

    def _settings(self, model: Model, steps: Array) -> dict[str, Data]:
        return {
            "tolerance": self._unit(model) / real(steps),
            "shrink": 1 / real(steps),
            "cost_floor": self.cost_floor,
            "max_sweeps": self.max_sweeps,
        }


class EviPlanner(GreedyPlanner):
    """Plans with `evi`, whose parameters these are.

    The paper measures ε and the first values in plain numbers. Without `absolute`, they are in `cost_unit`.
    """

    solver: str = "arc"
    on_empty: str = "nearest"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("solver", self.solver, SOLVERS)
        check_choice("on_empty", self.on_empty, ON_EMPTY)

    def plan(self, model: Model, region: Ellipsoid, steps: Array) -> Plan:
        """Lines 14 and 15."""
        return evi(model, region, solver=self.solver, on_empty=self.on_empty, **self._settings(model, steps))
