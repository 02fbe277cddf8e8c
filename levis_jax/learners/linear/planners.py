"""From a confidence set to a plan and its policy."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax import planning
from levis_jax._host.errors import warn
from levis_jax._host.scalars import is_traced
from levis_jax._numerics.arrays import Array, Data, norm, numpy_rules, real
from levis_jax._numerics.lanes import repeat, select, varying_like
from levis_jax._numerics.triangular import solve_upper
from levis_jax.learners.linear.regression import Design
from levis_jax.learners.parameters import Checked, choice, number, whole_number
from levis_jax.planning import Ellipsoid, Plan
from levis_jax.planning.backups import Demand, pays_to_be_lazy
from levis_jax.planning.evi import ON_EMPTY, evi_for
from levis_jax.planning.oracle import SOLVERS, has_floor
from levis_jax.planning.points import nearest_valid, sample
from levis_jax.planning.tolerances import cost_unit, first_greedy, greedy_policy, tie_level
from levis_jax.problems import Model
from levis_jax.problems.affine import Floor, PreparedModel
from levis_jax.status import Status

Plans = Callable[[Ellipsoid], Plan]  # gives the plan for any region
Planned = tuple[Plan, Array]  # a plan and its policy[S]


class Planner(Checked):
    """Runs value iteration with ε = q = 1/t, and takes the greedy actions. A subclass needs `plan`.

    `Assembled` takes any object with these attributes and public methods.
    """

    samples: ClassVar[bool] = False  # whether it takes a set's `estimate`, in place of its `region`
    cost_floor: Data = number(default=0.0, at_least=0)  # ρ
    max_sweeps: Data = whole_number(default=10_000)
    _: KW_ONLY
    absolute: bool = False

    @numpy_rules
    def first(self, model: Model) -> Plan:
        """Line 2: Q and V are 1, and 0 at the goal."""
        value = real(~model.goal) * self._unit(model)
        return Plan(jnp.where(model.available, value[:, None], jnp.inf), value, jnp.int32(0), jnp.int32(0))

    def plan(self, model: Model, region: Ellipsoid, steps: Array) -> Plan:
        """Lines 14 and 15: the plan for one region, after so many steps."""
        raise NotImplementedError

    def decide(self, model: Model, plan_for: Plans, region: Ellipsoid, key: Array) -> Planned:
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


@dataclasses.dataclass(frozen=True)
class PlanFor:
    """The `plan_for` that `Assembled` passes to `decide`."""

    planner: Planner
    model: Model
    steps: Array

    def __call__(self, region: Ellipsoid) -> Plan:
        return self.planner.plan(self.model, region, self.steps)


class EviPlanner(Planner):
    """Plans with `evi`, whose parameters these are. `plan` gives every exact Q, and `decide` is lazy.

    The paper measures ε and the first values in plain numbers. Without `absolute`, they are in `cost_unit`.
    """

    solver: str = choice(SOLVERS, default="arc")
    on_empty: str = choice(ON_EMPTY, default="nearest")

    def plan(self, model: Model, region: Ellipsoid, steps: Array, demand: Demand | None = None) -> Plan:
        return evi_for(demand, model, region, self.solver, self.on_empty, **self._settings(model, steps))

    def decide(self, model: Model, plan_for: Plans, region: Ellipsoid, key: Array) -> Planned:
        return self._decided(model, plan_for, region, key, None)

    def is_lazy(self, model: Model) -> bool:
        """Whether `decide` uses lazy backups. A subclass that overrides a method may need every exact Q."""
        own = all(getattr(type(self), name).__module__ == __name__ for name in ("plan", "decide", "policy"))
        return own and pays_to_be_lazy(model)

    def _decided(self, model: Model, plan_for: Plans, region: Ellipsoid, key: Array, also: Data) -> Planned:
        """A plan that is exact in V, in its policy's actions and in the actions also[S], and that policy."""
        if not (self.is_lazy(model) and isinstance(plan_for, PlanFor) and plan_for.planner is self):
            return Planner.decide(self, model, plan_for, region, key)
        plan = self.plan(plan_for.model, region, plan_for.steps, Demand(key, also))
        return plan, first_greedy(plan.q / cost_unit(plan_for.model, self.cost_floor), key)

    def _prepared(self, model: Model) -> Model:
        if self.is_lazy(model) and has_floor(model):
            return PreparedModel.of(model, floor=Floor.of(model, np))
        return model


class GuardedPlanner(EviPlanner):
    """Plans twice: with the region, and with `boldness` times its radius.

    A state takes the bold action a if Q(s, a) - min Q(s, ·) <= 2·guard·W(s, a). Q is the optimistic plan's,
    and W is the region's half-width along φ_V. The two sides tie as actions do in `greedy_policy`, and a
    tie passes. With guard = 0 it plans once, as `EviPlanner` does.

    Args:
        cost_floor, max_sweeps, solver, on_empty, absolute: as in `EviPlanner`.
    """

    _: KW_ONLY
    guard: Data = number(default=3.0, at_least=0)
    boldness: Data = number(default=0.35, at_least=0, at_most=1)

    def check(self, model: Model) -> None:
        if model.tabular:
            raise ValueError("The guard needs features, and this problem is tabular. Use Betting.")
        super().check(model)

    def decide(self, model: Model, plan_for: Plans, region: Ellipsoid, key: Array) -> Planned:
        def once(state: tuple[Array, Planned, Planned]) -> tuple[Array, Planned, Planned]:
            left, bold, _ = state
            scaled = region.replace(radius=region.radius * jnp.where(left == 2, self.boldness, 1))
            new = self._decided(model, plan_for, scaled, key, bold[1])
            return left - 1, select(bold[1][0] < 0, new, bold), select(left > 0, new, state[2])

        # A loop, so that the planner is compiled once. The bold plan comes first.
        blank = Plan(jnp.zeros(model.cost.shape), jnp.zeros(model.states), jnp.int32(0), jnp.int32(0))
        unplanned = blank, jnp.full(model.states, -1, jnp.int32)
        first = varying_like((region, key), (1 + jnp.int32(self.guard > 0), unplanned, unplanned))
        if is_traced((self, region, key, first)):
            last = repeat(lambda state: state[0] > 0, once, first, 2)
        else:  # where each call would compile the loop anew
            last = once(once(first)) if self.guard > 0 else once(first)

        _, (bold, daring), (full, optimistic) = last
        allowance = 2 * self.guard * model.spread(half_width(model, region, full.value, daring))
        q = jnp.take_along_axis(full.q, daring[:, None], axis=1)[:, 0]
        unit = cost_unit(model, self.cost_floor)
        kept = (q - allowance) / unit <= tie_level(full.q.min(axis=1) / unit)
        status = jnp.where(bold.status == Status.EMPTY, full.status, jnp.maximum(full.status, bold.status))
        return full._replace(status=status), jnp.where(kept, daring, optimistic)


def half_width(model: Model, region: Ellipsoid, value: Array, policy: Array) -> Array:
    """[n]: a bound on |<θ - θ', φ_V>| / 2 for valid θ and θ' in the region, for the actions policy[S]."""
    free = model.valid.tangent(Design.of(model, value, policy).features)
    return region.radius * norm(solve_upper(region.factor.T, free, transposed=True))


class SamplingPlanner(Planner):
    """Draws θ from a set's `estimate`, moves it to the nearest valid θ, and plans for that.

    Args:
        cost_floor, max_sweeps, absolute: as in `EviPlanner`.
    """

    samples: ClassVar[bool] = True

    def decide(self, model: Model, plan_for: Plans, region: Ellipsoid, key: Array) -> Planned:
        draw_key, tie_key = jax.random.split(key)
        return super().decide(model, plan_for, region.replace(center=sample(region, draw_key)), tie_key)

    def plan(self, model: Model, region: Ellipsoid, steps: Array) -> Plan:
        """For the valid θ nearest to the centre."""
        theta, status = nearest_valid(model, region)
        plan = planning.plan(model, theta, **self._settings(model, steps))
        return plan._replace(status=jnp.maximum(plan.status, status))
