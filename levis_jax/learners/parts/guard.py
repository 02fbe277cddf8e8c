"""Bold actions, kept only where the optimistic plan cannot tell them from its own."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax.numpy as jnp

from levis_jax._host.scalars import check_number, is_traced
from levis_jax._numerics.arrays import Array, Data, norm
from levis_jax._numerics.lanes import repeat, select, varying_like
from levis_jax._numerics.triangular import solve_upper
from levis_jax.learners.parts.planners import EviPlanner, tie_level
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import Plan
from levis_jax.planning.units import cost_unit
from levis_jax.problems.model import Model
from levis_jax.status import Status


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
