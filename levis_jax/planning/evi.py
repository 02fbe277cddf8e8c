"""`evi` and `plan`: the sweeps of Algorithm 2 for a confidence set or for one θ, with their derivatives."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.kernels import kept_jit
from levis_jax._host.scalars import check_choice, is_traced
from levis_jax._numerics.arrays import Array, as_argument, by_dtype, dot, in_float_type, numpy_rules, take
from levis_jax._numerics.lanes import varying_like
from levis_jax._numerics.xla import least, total
from levis_jax.planning.backups import Demand, pays_to_be_lazy
from levis_jax.planning.derivatives import fixed_point_tangent, with_tangent, without_derivative
from levis_jax.planning.ellipsoid import Ellipsoid, check_region, sanitised
from levis_jax.planning.oracle import SOLVERS, Oracle, Solved, with_oracle
from levis_jax.planning.points import minimisers
from levis_jax.planning.sweeps import Plan, Settings, iterate, support
from levis_jax.problems import Model
from levis_jax.problems.coherence import require_model
from levis_jax.problems.features import Kernel
from levis_jax.status import Status

ON_EMPTY = ("zero", "nearest")


@numpy_rules
def evi(
    model: Model,
    region: Ellipsoid,
    *,
    tolerance: Any = None,
    shrink: Any = 1e-3,
    cost_floor: Any = 0.0,
    max_sweeps: Any = 10_000,
    solver: str = "arc",
    on_empty: str = "zero",
    lazy: bool = False,
) -> Plan:
    """Algorithm 2, with ε = `tolerance`, q = `shrink` and ρ = `cost_floor`.

    If θ* is in the region, then `plan.q` is at most the Q* of `solve(ssp, cost_floor=ρ)`, whether or not the
    plan converged. If region ∩ valid set is empty, the status is EMPTY, and Q is 0 (`on_empty="zero"`) or
    planned with the valid θ nearest to the centre (`"nearest"`). The default tolerance is 1e-6, times the
    typical cost if that is far from 1. The numbers are traced, so changing them compiles nothing.

    The default q is 1e-3, so even a radius of 0 gives less than V*. For V* itself, pass `shrink=0`. A cycle
    of free steps then counts for what it costs to leave it, and the plan is UNCONVERGED if nothing leaves it.

    Unless it is `lazy`, it can be differentiated once, in the region, the costs, `shrink` and `cost_floor`.

    Args:
        model: that of a problem, or one built without θ*.
        region: one confidence set, with center[d]. For several, use `jax.vmap`.
        max_sweeps: the plan is UNCONVERGED if it has not settled by then.
        solver: "arc" or "projected_gradient".
        lazy: solve only for V and the greedy actions, which is much faster when there are many actions.
            The Q of any other action is then only a lower bound on its exact one.

    Returns:
        A plan with q[S, A] and value[S]. Numbers that make no sense give the status INVALID, and raise
        nothing.

    Raises:
        ValueError: a shape does not fit the model, an option is out of range, or a cost is hidden or, with
            no `cost_floor`, negative.
    """
    options = {"tolerance": tolerance, "shrink": shrink, "cost_floor": cost_floor, "max_sweeps": max_sweeps}
    return evi_for(Demand() if lazy else None, model, region, solver, on_empty, shrunk=False, **options)


def evi_for(
    demand: Demand | None,
    model: Model,
    region: Ellipsoid,
    solver: str,
    on_empty: str,
    shrunk: bool = True,
    **numbers: Any,
) -> Plan:
    """`evi`, with lazy backups that meet the demand if there is one. `shrunk` promises that q > 0."""
    check_region(model, region)
    settings = Settings.checked(model, **numbers)
    check_choice("solver", solver, SOLVERS)
    check_choice("on_empty", on_empty, ON_EMPTY)
    settings = settings.replace(solver=solver, on_empty=on_empty, shrunk=shrunk, demand=demand)
    return _evi(*in_float_type((model, region)), settings)


@kept_jit("evi")
def _evi(model: Model, region: Ellipsoid, settings: Settings) -> Plan:
    def planned(model: Model, region: Ellipsoid, settings: Settings) -> Plan:
        settings = settings.or_tolerance(model, 1e-6)
        region, sound = sanitised(region, settings)
        sound &= settings.sound(model)
        if not pays_to_be_lazy(model):
            settings = settings.replace(demand=None)

        def sweeps(oracle: Oracle) -> Plan:
            certain = (region.radius == 0) & ~oracle.empty
            possible = None if settings.shrunk else support(model, region.center, certain)
            return iterate(oracle, settings, sound, possible)

        return with_oracle(model, region, settings.solver, sweeps, lazy=settings.demand is not None)

    def tangent(plan: Plan, change: Any, model: Model, region: Ellipsoid, settings: Settings) -> Any:
        found = minimisers(model, region, plan.value)

        def backup(model: Model, region: Ellipsoid, settings: Settings) -> Array:
            return settings.backed_up(model, found.minima(model, region, plan.value))

        moves = (plan.status != Status.EMPTY) | (settings.on_empty != "zero")
        known = (plan.status <= Status.EMPTY) & found.converged
        discount, pushed = moves * (1 - settings.shrink), moves * change(backup)
        return fixed_point_tangent(model, plan.q, found.kernel(model), discount, pushed, known)

    if settings.demand is None:
        return with_tangent(planned, tangent)(model, region, settings)
    refusal = "A lazy plan has no derivative. Leave out lazy=True."
    return without_derivative(planned, refusal)(model, region, settings)


@numpy_rules
def plan(
    model: Model,
    theta: Any,
    *,
    tolerance: Any = None,
    shrink: Any = 0.0,
    cost_floor: Any = 0.0,
    max_sweeps: Any = 10_000,
) -> Plan:
    """Value iteration from 0 for theta[d], or for theta[S, A, d] with one θ for each state and action.

    The options are those of `evi`, but nothing is shrunk by default, and the default tolerance is 1e-10 units
    of cost. The plan is INVALID if θ gives no kernel. It can be differentiated once, in θ and in the costs.

    Args:
        theta: [d] or [S, A, d].
        model, tolerance, shrink, cost_floor, max_sweeps: as in `evi`.

    Raises:
        ValueError: theta has another shape or is not finite, or as in `evi`.
    """
    require_model(model)
    if np.shape(theta) not in ((model.dimension,), (*model.cost.shape, model.dimension)):
        raise ValueError(
            f"theta must have the shape ({model.dimension},) or {(*model.cost.shape, model.dimension)}, and "
            f"has {np.shape(theta)}. For a batch, use jax.vmap."
        )
    if not is_traced(theta) and not np.isfinite(theta).all():
        raise ValueError("theta holds NaN or infinity.")
    settings = Settings.checked(model, tolerance, shrink, cost_floor, max_sweeps)
    return _plan(in_float_type(model), as_argument(theta), settings)


class _Certain(Oracle):
    kernel: Kernel

    def __call__(self, cache: Any, value: Array, wanted: Array) -> tuple[Solved, Any]:
        return Solved.exactly(dot(self.kernel.probability, take(value, self.kernel.successor))), cache


def _planned(model: Model, theta: Array, settings: Settings) -> Plan:
    settings, kernel = settings.or_tolerance(model, 1e-10), model.kernel(varying_like(settings, theta))
    error = jnp.maximum(jnp.abs(total(kernel.probability) - 1), -least(kernel.probability))
    sound = jnp.all((error <= by_dtype(1e-6, 1e-4)) | ~model.available[model.live].T) & settings.sound(model)
    oracle = _Certain(model, jnp.bool(False), jnp.bool(True), kernel)
    return iterate(oracle, settings, sound, support(model, theta))


def _tangent(plan: Plan, change: Any, model: Model, theta: Array, settings: Settings) -> tuple[Array, Array]:
    def backup(model: Model, theta: Array, settings: Settings) -> Array:
        return settings.backed_up(model, model.kernel(theta).expected(plan.value))

    kernel, known = model.kernel(theta), plan.status == Status.OK
    return fixed_point_tangent(model, plan.q, kernel, 1 - settings.shrink, change(backup), known)


@kept_jit("plan")
def _plan(model: Model, theta: Array, settings: Settings) -> Plan:
    return with_tangent(_planned, _tangent)(model, theta, settings)
