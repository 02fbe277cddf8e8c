"""From a confidence set to a plan and its policy."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax import planning
from levis_jax._host.errors import warn
from levis_jax._host.scalars import check_choice, check_count, check_number, is_traced
from levis_jax._numerics.arrays import Array, Data, norm, numpy_rules, real
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.lanes import repeat, select, varying_like
from levis_jax._numerics.triangular import solve_upper
from levis_jax.planning import Ellipsoid
from levis_jax.planning.evi import ON_EMPTY, Plan, evi
from levis_jax.planning.oracle import SOLVERS
from levis_jax.planning.points import nearest_valid, sample
from levis_jax.planning.tolerances import cost_unit, greedy_policy, tie_level
from levis_jax.problems import Model
from levis_jax.status import Status


class Planner(Frozen):
    """Runs value iteration with ε = q = 1/t, and takes the greedy actions. A subclass needs `plan`.

    `Assembled` takes any object with these attributes and public methods.
    """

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

    def plan(self, model: Model, region: Ellipsoid, steps: Array) -> Plan:
        """Lines 14 and 15: the plan for one region, after so many steps."""
        raise NotImplementedError

    def decide(
        self, model: Model, plan_for: Callable[[Ellipsoid], Plan], region: Ellipsoid, key: Array
    ) -> tuple[Plan, Array]:
        """An epoch's plan and its policy[S], from any number of calls to `plan_for`."""
        plan = plan_for(region)
        return plan, self.policy(model, plan, key)

    def policy(self, model: Model, plan: Plan, key: Array) -> Array:
        """Line 6."""
        return greedy_policy(plan.q / cost_unit(model, self.cost_floor), key)

    def check(self, model: Model) -> None:
        """Raise ValueError if it cannot serve the model."""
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


class EviPlanner(Planner):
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
        return evi(model, region, solver=self.solver, on_empty=self.on_empty, **self._settings(model, steps))


class GuardedPlanner(EviPlanner):
    """Plans twice: with the region, and with `boldness` times its radius.

    A state takes the bold action a if Q(s, a) - min Q(s, ·) <= 2·guard·W(s, a). Q is the optimistic plan's,
    and W is the region's half-width along φ_V. The two sides tie as actions do in `greedy_policy`, and a
    tie passes. With guard = 0 it plans once, as `EviPlanner` does.

    Args:
        cost_floor, max_sweeps, solver, on_empty, absolute: as in `EviPlanner`.
    """

    _: KW_ONLY
    guard: Data = 3.0
    boldness: Data = 0.35

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("guard", self.guard, at_least=0)
        check_number("boldness", self.boldness, at_least=0, at_most=1)

    def check(self, model: Model) -> None:
        if model.tabular:
            raise ValueError("The guard needs features, and this problem is tabular. Use Betting.")
        super().check(model)

    def decide(
        self, model: Model, plan_for: Callable[[Ellipsoid], Plan], region: Ellipsoid, key: Array
    ) -> tuple[Plan, Array]:
        def once(state: tuple[Array, Plan, Plan]) -> tuple[Array, Plan, Plan]:
            done, full, _ = state
            plan = plan_for(region.replace(radius=region.radius * jnp.where(done, self.boldness, 1)))
            return done + 1, select(done == 0, plan, full), plan

        # A loop, so that the planner is compiled once.
        blank = Plan(jnp.zeros(model.cost.shape), jnp.zeros(model.states), jnp.int32(0), jnp.int32(0))
        first = varying_like(region, (jnp.int32(0), blank, blank))
        if is_traced((self, region, key, first)):
            _, full, bold = repeat(lambda state: state[0] <= jnp.int32(self.guard > 0), once, first, 2)
        else:  # where each call would compile the loop anew
            _, full, bold = once(once(first)) if self.guard > 0 else once(first)

        optimistic, daring = self.policy(model, full, key), self.policy(model, bold, key)
        allowance = 2 * self.guard * model.spread(half_width(model, region, full.value).T)
        unit = cost_unit(model, self.cost_floor)
        passes = (full.q - allowance) / unit <= tie_level(full.q / unit)
        kept = jnp.take_along_axis(passes, daring[:, None], axis=1)[:, 0]
        status = jnp.where(bold.status == Status.EMPTY, full.status, jnp.maximum(full.status, bold.status))
        return full._replace(status=status), jnp.where(kept, daring, optimistic)


def half_width(model: Model, region: Ellipsoid, value: Array) -> Array:
    """[A, n]: a bound on |<θ - θ', φ_V>| / 2 for valid θ and θ' in the region."""
    free = model.valid.tangent(model.phi(value).reshape(model.dimension, -1))
    whitened = solve_upper(region.factor.T, free, transposed=True)
    return region.radius * norm(whitened).reshape(model.actions, -1)


class SamplingPlanner(Planner):
    """Draws θ from a set's `estimate`, moves it to the nearest valid θ, and plans for that.

    Args:
        cost_floor, max_sweeps, absolute: as in `EviPlanner`.
    """

    samples: ClassVar[bool] = True

    def decide(
        self, model: Model, plan_for: Callable[[Ellipsoid], Plan], region: Ellipsoid, key: Array
    ) -> tuple[Plan, Array]:
        draw_key, tie_key = jax.random.split(key)
        return super().decide(model, plan_for, region.replace(center=sample(region, draw_key)), tie_key)

    def plan(self, model: Model, region: Ellipsoid, steps: Array) -> Plan:
        """For the valid θ nearest to the centre."""
        theta, status = nearest_valid(model, region)
        plan = planning.plan(model, theta, **self._settings(model, steps))
        return plan._replace(status=jnp.maximum(plan.status, status))
