"""One optimistic backup: its minima, its minimisers, and how far it moves a plan."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.kernels import kept_jit
from levis_jax._host.scalars import check_choice, is_traced
from levis_jax._numerics.arrays import Array, as_argument, in_float_type, numpy_rules
from levis_jax.limits import require_memory
from levis_jax.planning.derivatives import with_tangent, without_derivative
from levis_jax.planning.ellipsoid import Ellipsoid, check_region, sanitised
from levis_jax.planning.evi import ON_EMPTY
from levis_jax.planning.oracle import SOLVERS, Oracle, with_oracle
from levis_jax.planning.points import minimisers
from levis_jax.planning.sweeps import Plan, Settings, status_of
from levis_jax.problems import Model
from levis_jax.status import Status


class Expectation(NamedTuple):
    value: Array  # [S, A], a lower bound on the minimum; +inf for an unavailable action
    gap: Array  # [S, A], how far below the minimum it can be
    status: Array  # [] int32, a `Status`


@numpy_rules
def optimistic_expectation(
    model: Model, region: Ellipsoid, value: Any, *, solver: str = "arc"
) -> Expectation:
    """Minimise <θ, φ_V(s, a)> over region ∩ valid set, for every state and action, with V = value[S].

    The status is UNCONVERGED if a gap exceeds 1e-7·max|V| (1e-3 in float32). If the intersection is
    empty, it is EMPTY, and values and gaps are 0.

    The value can be differentiated once, in the region and in V.

    Args:
        model: that of a problem, or one built without θ*.
        region: one confidence set, with center[d]. For several, use `jax.vmap`.
        value: [S].
        solver: "arc" or "projected_gradient".

    Raises:
        ValueError: a shape does not fit the model, or a value is not finite.
    """
    check_region(model, region)
    check_choice("solver", solver, SOLVERS)
    return _expectation(solver, "zero", *in_float_type((model, region)), _checked_value(model, value))


@numpy_rules
def optimistic_parameters(model: Model, region: Ellipsoid, value: Any) -> Array:
    """[S, A, d]: for each state and action, a θ that attains the minimum of `optimistic_expectation`.

    Goals and unavailable actions get the valid θ nearest to the centre. Everything is NaN if region ∩ valid
    set is empty, if an input is invalid, or if a solve did not converge.

    Args:
        model, region, value: as in `optimistic_expectation`.

    Raises:
        ValueError: as there, or the result is past the memory limit.
    """
    check_region(model, region)
    require_memory(16 * model.cost.size * model.dimension, f"A θ in d = {model.dimension:,} for each pair")
    return _parameters(*in_float_type((model, region)), _checked_value(model, value))


@numpy_rules
def bellman_residual(
    model: Model,
    region: Ellipsoid,
    plan: Plan,
    *,
    shrink: Any = 1e-3,
    cost_floor: Any = 0.0,
    solver: str = "arc",
    on_empty: str = "zero",
) -> Array:
    """[]: the largest change that one more sweep of `evi`, with these options, would make to `plan.q`.

    With `shrink` = q > 0, the plan is within residual/q of the fixed point.

    Args:
        plan: with q[S, A].
        model, region, shrink, cost_floor, solver, on_empty: as in `evi`.

    Raises:
        ValueError: a shape does not fit the model, or an option is out of range.
    """
    check_region(model, region)
    check_choice("solver", solver, SOLVERS)
    check_choice("on_empty", on_empty, ON_EMPTY)
    if np.shape(getattr(plan, "q", 0)) != model.cost.shape:
        raise ValueError(f"plan must be a Plan whose q has the shape {model.cost.shape}, as evi returns.")
    settings = Settings.checked(model, 0, shrink, cost_floor, 1).replace(solver=solver, on_empty=on_empty)
    return _residual(*in_float_type((model, region)), as_argument(plan.q), settings)


@kept_jit("optimistic_expectation", static=2)
def _expectation(solver: str, on_empty: str, model: Model, region: Ellipsoid, value: Array) -> Expectation:
    def table(model: Model, value: Array, inner: Array) -> Array:
        return jnp.where(model.goal[:, None], value[:, None], model.spread(inner.T))

    def expected(model: Model, region: Ellipsoid, value: Array) -> Expectation:
        region, sound = sanitised(region, value)
        sound &= jnp.all(jnp.isfinite(value))

        def once(oracle: Oracle) -> Expectation:
            zero = oracle.empty & (on_empty == "zero")
            wanted = model.available[model.live].T & sound & ~zero
            inner, _ = oracle(oracle.cold(), value, wanted)
            inner = inner._replace(lower=jnp.fmax(inner.lower, jnp.min(value)))
            low = jnp.where(model.available, jnp.where(zero, 0, table(model, value, inner.lower)), jnp.inf)
            gap = model.spread(jnp.where(wanted, jnp.maximum(inner.upper - inner.lower, 0), 0).T)
            status = status_of(sound, oracle.converged & inner.tight, oracle.empty)
            return Expectation(jnp.where(sound, low, jnp.nan), jnp.where(sound, gap, jnp.nan), status)

        return with_oracle(model, region, solver, once)

    def tangent(low: Expectation, change: Any, *arguments: Any) -> tuple[Array]:
        found = minimisers(*arguments)
        moved = change(lambda model, region, value: table(model, value, found.minima(model, region, value)))
        moves = arguments[0].available & ((low.status != Status.EMPTY) | (on_empty != "zero"))
        known = (low.status <= Status.EMPTY) & found.converged
        return (jnp.where(known, 1, jnp.nan) * jnp.where(moves, moved, 0),)

    return with_tangent(expected, tangent)(model, region, value)


@kept_jit("optimistic_parameters")
def _parameters(model: Model, region: Ellipsoid, value: Array) -> Array:
    def attained(model: Model, region: Ellipsoid, value: Array) -> Array:
        region, sound = sanitised(region, value)
        found = minimisers(model, region, value)
        sound &= jnp.all(jnp.isfinite(value)) & found.converged & ~found.empty
        return jnp.where(sound, found.parameters(model), jnp.nan)

    refusal = "optimistic_parameters has no derivative. Pass its arguments through jax.lax.stop_gradient."
    return without_derivative(attained, refusal)(model, region, value)


@kept_jit("bellman_residual")
def _residual(model: Model, region: Ellipsoid, q: Array, settings: Settings) -> Array:
    available = model.available[model.live].T
    q = jnp.where(available, q[model.live].T, jnp.inf)
    low = _expectation(settings.solver, settings.on_empty, model, region, model.spread(q.min(axis=0)))
    swept = settings.backed_up(model, jnp.where(available, low.value[model.live].T, 0))
    swept = jnp.where((low.status == Status.EMPTY) & (settings.on_empty == "zero"), 0, swept)
    change = jnp.where(available, swept, 0) - jnp.where(available, q, 0)
    return jnp.where(settings.sound(model) & (low.status != Status.INVALID), jnp.abs(change).max(), jnp.nan)


def _checked_value(model: Model, value: Any) -> Array:
    if np.shape(value) != (model.states,):
        raise ValueError(f"value must have the shape ({model.states},), and has {np.shape(value)}.")
    if not is_traced(value) and not np.isfinite(value).all():
        raise ValueError(f"value is NaN or infinite at state {np.argmin(np.isfinite(value))}.")
    return as_argument(value)
