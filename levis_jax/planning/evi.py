"""Extended value iteration (Algorithm 2), and the optimistic expectation inside it."""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._host.scalars import check_choice, check_count, check_number, is_traced
from levis_jax._numerics.arrays import Array, by_dtype, epsilon, in_float_type, numpy_rules, real
from levis_jax._numerics.lanes import until_done, varying_like
from levis_jax._numerics.xla import least
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.oracle import Oracle, with_oracle
from levis_jax.planning.solvers.geometry import Bounds
from levis_jax.planning.units import cost_unit
from levis_jax.problems.model import Model
from levis_jax.status import Status

ON_EMPTY = ("zero", "nearest")
# ‖ΔV‖ can equal ε exactly, and does at t = 3 on the hard instance. This keeps rounding from deciding.
KNIFE_EDGE = 1 - 1e-4


class Expectation(NamedTuple):
    value: Array  # [S, A], a lower bound on the minimum; +inf for an unavailable action
    gap: Array  # [S, A], how far below the minimum it can be
    status: Array  # [] int32, a `Status`


class Plan(NamedTuple):
    q: Array  # [S, A]; +inf for an unavailable action
    value: Array  # [S]
    sweeps: Array  # [] int32
    status: Array  # [] int32, a `Status`


@numpy_rules
def optimistic_expectation(
    model: Model, region: Ellipsoid, value: Any, *, solver: str = "arc"
) -> Expectation:
    """Minimise <θ, φ_V(s, a)> over region ∩ valid set, for every state and action, with V = value[S].

    The status is UNCONVERGED if a gap exceeds 1e-7·max|V| (1e-3 in float32). If the intersection is
    empty, it is EMPTY, and values and gaps are 0.
    """
    _check_region(model, region)
    if np.shape(value) != (model.states,):
        raise ValueError(f"value must have the shape ({model.states},), and has {np.shape(value)}.")
    if not is_traced(value) and not np.isfinite(value).all():
        raise ValueError(f"value is NaN or infinite at state {np.argmin(np.isfinite(value))}.")
    return _expectation(*in_float_type((model, region)), real(value), solver)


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
) -> Plan:
    """Algorithm 2, with ε = `tolerance`, q = `shrink` and ρ = `cost_floor`.

    If θ* is in the region, then `plan.q` is at most the Q* of `solve(ssp, cost_floor=ρ)`, whether or not the
    plan converged. If region ∩ valid set is empty, the status is EMPTY, and Q is 0 (`on_empty="zero"`) or
    planned with the valid θ nearest to the centre (`"nearest"`). The default tolerance is 1e-6, times the
    typical cost if that is far from 1. The numbers are traced, so changing them compiles nothing.
    """
    _check_region(model, region)
    if tolerance is not None:
        check_number("tolerance", tolerance, at_least=0)
        tolerance = real(tolerance)
    check_number("shrink", shrink, at_least=0, at_most=1)
    check_number("cost_floor", cost_floor, at_least=0)
    check_count("max_sweeps", max_sweeps, at_least=0)
    check_choice("on_empty", on_empty, ON_EMPTY)
    numbers = tolerance, real(shrink), real(cost_floor), jnp.asarray(max_sweeps).astype(jnp.int32)
    return _evi(*in_float_type((model, region)), *numbers, solver, on_empty)


class _Iterate(NamedTuple):
    q: Array  # [A, n]
    value: Array  # [S]
    sweeps: Array  # []
    settled: Array  # [], whether the last change was under the tolerance
    exact: Array  # [], whether every inner minimum so far was


@functools.partial(jax.jit, static_argnames=("solver", "on_empty"))
def _evi(
    model: Model,
    region: Ellipsoid,
    tolerance: Array | None,
    shrink: Array,
    cost_floor: Array,
    max_sweeps: Array,
    solver: str,
    on_empty: str,
) -> Plan:
    available = model.available[model.live].T
    cost = jnp.where(available, jnp.maximum(model.cost[model.live].T, cost_floor), jnp.inf)
    if tolerance is None:
        tolerance = 1e-6 * cost_unit(model, cost_floor)
    region, sound = _sanitised(region, (tolerance, shrink, cost_floor, max_sweeps))
    sound &= (tolerance >= 0) & (shrink >= 0) & (shrink <= 1) & (cost_floor >= 0) & (cost_floor < jnp.inf)

    def running(last: _Iterate) -> Array:  # line 5
        return ~last.settled & (last.sweeps < max_sweeps)

    def backup(last: _Iterate, inner: Array, go: Array) -> _Iterate:
        # (4.1). The exact iterates never fall, so the maximum removes nothing but rounding.
        q = jnp.where(go, jnp.fmax(cost + (1 - shrink) * inner, last.q), last.q)
        value = model.spread(least(q))  # (4.2)
        threshold = jnp.maximum(KNIFE_EDGE * tolerance, 2 * epsilon() * jnp.max(value))
        change = jnp.max(value - last.value)
        settled = last.settled | (go & ((change < threshold) | (change == 0)))
        return _Iterate(q, value, last.sweeps + go, settled, last.exact)

    def reuse(last: _Iterate, solved: Array, inner: Array) -> _Iterate:
        """The sweeps that follow from the minima inner[A, n] for solved[S], while V is a multiple of that."""

        def sweep(state: tuple[_Iterate, Array]) -> tuple[_Iterate, Array]:
            last, ratio = state
            return with_ratio(backup(last, ratio * inner, ratio > 0))

        def with_ratio(last: _Iterate) -> tuple[_Iterate, Array]:
            return last, jnp.where(running(last), _multiple(last.value, solved), 0)

        return until_done(lambda state: state[1] > 0, sweep, with_ratio(last), small=True)[0]

    def iterate(oracle: Oracle) -> Plan:
        def sweep(state: tuple[_Iterate, Any]) -> tuple[_Iterate, Any]:
            (last, cache), go = state, running(state[0])
            inner, cache = oracle(cache, last.value, go & available)
            last = last._replace(exact=last.exact & _tight(inner, last.value, go & available))
            return reuse(backup(last, inner.lower, go), last.value, inner.lower), cache

        skip = ~sound | (oracle.empty & (on_empty == "zero"))  # line 4
        zero = jnp.where(available, real(0), jnp.inf)
        first = _Iterate(zero, jnp.zeros(model.states), jnp.int32(0), skip, oracle.converged)
        first = backup(first, real(0), running(first))  # for V = 0, every minimum is 0
        end, _ = until_done(lambda state: running(state[0]), sweep, (first, oracle.cold()))
        status = _status(sound, end.settled & end.exact, oracle.empty)
        return Plan(
            jnp.where(sound, model.spread(end.q.T), jnp.nan),
            jnp.where(sound, end.value, jnp.nan),
            end.sweeps,
            status,
        )

    plan = with_oracle(model, region, solver, iterate)
    chex.assert_shape([plan.q, model.cost], (model.states, model.actions))
    return plan


@functools.partial(jax.jit, static_argnames="solver")
def _expectation(model: Model, region: Ellipsoid, value: Array, solver: str) -> Expectation:
    chex.assert_shape(value, (model.states,))
    available = model.available[model.live].T
    region, sound = _sanitised(region, value)
    sound &= jnp.all(jnp.isfinite(value))

    def once(oracle: Oracle) -> Expectation:
        wanted = available & sound & ~oracle.empty
        inner, _ = oracle(oracle.cold(), value, wanted)
        inner = inner._replace(lower=jnp.fmax(inner.lower, jnp.min(value)))
        low = jnp.where(model.goal[:, None], value[:, None], model.spread(inner.lower.T))
        low = jnp.where(model.available, jnp.where(oracle.empty, 0, low), jnp.inf)
        gap = model.spread(jnp.where(wanted, jnp.maximum(inner.upper - inner.lower, 0), 0).T)
        status = _status(sound, oracle.converged & _tight(inner, value, wanted), oracle.empty)
        return Expectation(jnp.where(sound, low, jnp.nan), jnp.where(sound, gap, jnp.nan), status)

    return with_oracle(model, region, solver, once)


def _multiple(value: Array, solved: Array) -> Array:
    """The a with value[S] = a·solved[S], rounded down, or 0 if there is none.

    Every valid θ is a kernel, so a·solved <= value <= b·solved puts each inner minimum for `value` between a
    and b times that for `solved`.
    """
    ratio = jnp.min(value / solved, where=solved > 0, initial=jnp.inf) * (1 - epsilon())
    return jnp.where(jnp.all(value <= ratio * solved * (1 + 8 * epsilon())), ratio, 0)


def _tight(inner: Bounds, value: Array, wanted: Array) -> Array:
    return jnp.all(~wanted | (inner.upper - inner.lower <= by_dtype(1e-7, 1e-3) * jnp.max(jnp.abs(value))))


def _status(sound: Array, converged: Array, empty: Array) -> Array:
    status = jnp.where(converged, jnp.where(empty, Status.EMPTY, Status.OK), Status.UNCONVERGED)
    return jnp.where(sound, status, Status.INVALID).astype(jnp.int32)


def _sanitised(region: Ellipsoid, others: Any) -> tuple[Ellipsoid, Array]:
    """The region, typed like all the other inputs under `shard_map`, and whether its numbers make sense."""
    region = varying_like((region, others), region)
    sound = jnp.all(jnp.isfinite(region.center)) & jnp.all(jnp.isfinite(region.factor)) & (region.radius >= 0)
    sound &= jnp.all(jnp.triu(region.factor, 1) == 0)
    return region, sound & jnp.all(jnp.diagonal(region.factor, axis1=-2, axis2=-1) != 0)


def _check_region(model: Model, region: Ellipsoid) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model must be a problem's `.model`, and is a {type(model).__name__}.")
    if not isinstance(region, Ellipsoid):
        raise ValueError(
            f"region must be an Ellipsoid(center, precision, radius), and is {type(region).__name__}."
        )
    if region.center.shape != (model.dimension,):
        raise ValueError(
            f"The region's center has the shape {region.center.shape}, and the model has d = "
            f"{model.dimension}. For a batch of regions, use jax.vmap."
        )
