"""The sweeps of Algorithm 2, for any oracle of the inner minima."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._host.scalars import check_count, check_number, is_traced
from levis_jax._numerics.arrays import Array, as_argument, epsilon, real, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.lanes import repeat, until_done, varying_like
from levis_jax._numerics.xla import least
from levis_jax.planning.backups import Demand, Minima, Step, backups_of, least_ratio
from levis_jax.planning.oracle import Oracle
from levis_jax.planning.tolerances import cost_unit
from levis_jax.problems import Model
from levis_jax.problems.features import Kernel
from levis_jax.status import Status

# ‖ΔV‖ can equal ε exactly, and does at t = 3 on the hard instance. This keeps rounding from deciding.
KNIFE_EDGE = 1 - 1e-4


class Plan(NamedTuple):
    q: Array  # [S, A]; +inf for an unavailable action
    value: Array  # [S]
    sweeps: Array  # [] int32
    status: Array  # [] int32, a `Status`


class Settings(Frozen):
    """The numbers of Algorithm 2, each [], and the choices of `evi`."""

    tolerance: Array  # ε
    shrink: Array  # q
    cost_floor: Array  # ρ
    max_sweeps: Array  # int32
    solver: str = "arc"
    on_empty: str = "zero"
    shrunk: bool = False  # a promise that q > 0
    demand: Demand | None = None  # what lazy backups must know. With None they are full.

    @classmethod
    def checked(cls, model: Model, tolerance: Any, shrink: Any, cost_floor: Any, max_sweeps: Any) -> Self:
        """A tolerance of None stays None, until `or_tolerance`."""
        if not is_traced(model.cost) and np.isnan(model.cost).any():
            raise ValueError("The model hides its costs. Plan with model.replace(cost=your_estimate).")
        if tolerance is not None:
            check_number("tolerance", tolerance, at_least=0)
            tolerance = as_argument(tolerance)
        check_number("shrink", shrink, at_least=0, at_most=1)
        check_number("cost_floor", cost_floor, at_least=0)
        if not is_traced((model, cost_floor)) and cost_floor == 0:
            acting = np.asarray(model.available) & ~np.asarray(model.goal)[:, None]
            if (lowest := np.asarray(model.cost)[acting].min()) < 0:
                raise ValueError(
                    f"A cost is negative ({lowest:.6g}), so value iteration from 0 would be wrong. To clip "
                    "them, pass model.replace(cost=jnp.maximum(cost, 0)), or a cost_floor above 0."
                )
        check_count("max_sweeps", max_sweeps, at_least=0)
        return cls(tolerance, as_argument(shrink), as_argument(cost_floor), as_argument(max_sweeps, np.int32))

    def or_tolerance(self, model: Model, units: float) -> Self:
        if self.tolerance is not None:
            return self
        return self.replace(tolerance=units * cost_unit(model, self.cost_floor))

    def sound(self, model: Model) -> Array:
        tolerance, shrink, floor = self.tolerance, self.shrink, self.cost_floor
        in_range = (tolerance >= 0) & (shrink >= 0) & (shrink <= 1) & (floor >= 0) & (floor < jnp.inf)
        negative = (model.cost < 0) & model.available & ~model.goal[:, None] & (floor == 0)
        return in_range & ~(jnp.isnan(model.cost) | negative).any()

    def backed_up(self, model: Model, inner: Array) -> Array:
        """Q[A, n] of (4.1), for the minima inner[A, n]."""
        cost = model.cost[model.live].T
        q = jnp.where(cost < self.cost_floor, self.cost_floor, cost) + (1 - self.shrink) * inner
        return jnp.where(model.available[model.live].T, q, jnp.inf)


class _Iterate(NamedTuple):
    q: Array  # [A, n]
    value: Array  # [S]
    sweeps: Array  # []
    settled: Array  # [], whether the last change was under the tolerance
    exact: Array  # [], whether every inner minimum so far was


def iterate(oracle: Oracle, settings: Settings, sound: Array, possible: Kernel | None) -> Plan:
    """The sweeps of Algorithm 2, with the oracle's inner minima. The plan is INVALID unless `sound`.

    With no shrinking, it must arrive by the `possible` transitions.
    """
    import chex  # here, so that a program from the cache does not wait for it

    model, shrink, max_sweeps = oracle.model, settings.shrink, settings.max_sweeps
    available, cost = model.available[model.live].T, settings.backed_up(model, real(0))
    backups = backups_of(oracle, settings.demand, cost_unit(model, settings.cost_floor))

    def running(last: _Iterate) -> Array:  # line 5
        return ~last.settled & (last.sweeps < max_sweeps)

    def step(last: _Iterate) -> Step:
        return Step(cost, 1 - shrink, last.q)

    def near(value: Array, last: _Iterate) -> Array:
        threshold = jnp.maximum(KNIFE_EDGE * settings.tolerance, 2 * epsilon() * jnp.max(value))
        change = jnp.max(value - last.value)
        return (change < threshold) | (change <= 0)

    def backup(last: _Iterate, q: Array, go: Array) -> _Iterate:
        q = jnp.where(go, q, last.q)
        value = model.spread(least(q))  # (4.2)
        return _Iterate(q, value, last.sweeps + go, last.settled | (go & near(value, last)), last.exact)

    def reuse(last: _Iterate, solved: Array, inner: Minima) -> _Iterate:
        """With one live state, V stays a multiple of solved[S], and so do its minima of those for that."""

        def sweep(state: tuple[_Iterate, Array]) -> tuple[_Iterate, Array]:
            last, ratio = state
            q = step(last).q(ratio * inner.lower)
            go = (ratio > 0) & backups.suffice(q, inner)
            return with_ratio(backup(last, q, go), go)

        def with_ratio(last: _Iterate, go: Array | bool = True) -> tuple[_Iterate, Array]:
            return last, jnp.where(go & running(last), least_ratio(last.value, solved), 0)

        return until_done(lambda state: state[1] > 0, sweep, with_ratio(last), small=True)[0]

    def sweeps(state: tuple[_Iterate, Any], pause: Array) -> tuple[_Iterate, Any]:
        def pending(state: tuple[_Iterate, Any]) -> Array:
            return ~state[0].settled & (state[0].sweeps < pause)

        def sweep(state: tuple[_Iterate, Any]) -> tuple[_Iterate, Any]:
            (last, cache), go = state, pending(state)
            inner, cache = backups.minima(cache, last.value, go, step(last))
            new = backup(last._replace(exact=last.exact & inner.tight), step(last).q(inner.lower), go)
            return reuse(new, last.value, inner) if len(model.live) == 1 else new, cache

        return until_done(pending, sweep, state)

    def arrive(state: tuple[_Iterate, Any, Array, Array]) -> tuple[_Iterate, Any, Array, Array]:
        """Sweep until it settles, or just once if it has been stuck before. Then raise it to its levels."""
        assert possible is not None
        last, cache, stuck, go = state
        pause = jnp.where(stuck, jnp.minimum(last.sweeps + 1, max_sweeps), max_sweeps)
        last, cache = sweeps((last, cache), pause)
        level, action = _levels(model, last.q, possible, go := go & (shrink == 0) & ~skip)
        go &= (arrives := jnp.all(level < jnp.inf) | ~go)
        stuck |= (rises := go & ~near(model.spread(level), last))
        # A step round the cycle ties with the way out, which wins by one rounding.
        way = jnp.arange(model.actions)[:, None] == action
        q = jnp.where(go & stuck, jnp.where(way, level * (1 - epsilon()), jnp.maximum(last.q, level)), last.q)
        last = _Iterate(q, model.spread(least(q)), last.sweeps, last.settled & ~rises, last.exact & arrives)
        return last, cache, stuck, go & running(last)

    skip = ~sound | (oracle.empty & (settings.on_empty == "zero"))  # line 4
    zero = jnp.where(available, real(0), jnp.inf)
    first = _Iterate(zero, jnp.zeros(model.states), jnp.int32(0), skip, oracle.converged)
    first = backup(first, cost, running(first))  # for V = 0, every minimum is 0
    if possible is None:
        end = sweeps((first, backups.cold()), max_sweeps)[0]
    else:
        start = first, backups.cold(), jnp.bool(False), jnp.bool(True)
        end = until_done(lambda state: state[3], arrive, start)[0]
    status = status_of(sound, end.settled & end.exact, oracle.empty)
    chex.assert_shape(end.q, (model.actions, len(model.live)))
    q, value = (jnp.where(sound, x, jnp.nan) for x in (model.spread(end.q.T), end.value))
    return Plan(q, value, end.sweeps, status)


def status_of(sound: Array, converged: Array, empty: Array) -> Array:
    status = jnp.where(converged, jnp.where(empty, Status.EMPTY, Status.OK), Status.UNCONVERGED)
    return jnp.where(sound, status, Status.INVALID).astype(jnp.int32)


def support(model: Model, theta: Array, certain: Array | bool = True) -> Kernel:
    """1 for each transition that θ allows. Unless it is certain[], for each that any θ may allow."""
    magnitudes = model.replace(features=jax.tree.map(jnp.abs, model.features))
    successor, size = magnitudes.kernel(jnp.where(certain, jnp.abs(theta), 1))
    chance = jnp.where(certain, model.kernel(theta).probability, size)
    return Kernel(successor, chance > 4 * epsilon() * size)  # not what is left of a cancellation


def _levels(model: Model, q: Array, possible: Kernel, wanted: Array) -> tuple[Array, Array]:
    """For q[A, n]: the levels[n], and actions[n] that lead to a goal under them. No path gives inf.

    Value iteration from 0 would walk a free cycle for ever. But from any state, a proper optimal policy has a
    path to a goal along which V* never rises. So if Q <= Q*, the least level under which Q allows such a path
    is at most V*. A fixed point that meets these levels is V*.
    """

    def relax(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        level, action, _ = state
        onward = jnp.where(possible.probability, take(model.spread(level), possible.successor), jnp.inf)
        through = jnp.maximum(q, onward.min(axis=0))
        lower = through.min(axis=0) < level
        return through.min(axis=0), jnp.where(lower, jnp.int32(through.argmin(axis=0)), action), lower.any()

    states = len(model.live)
    first = varying_like((q, possible), (jnp.full(states, jnp.inf), jnp.zeros(states, jnp.int32), wanted))
    return repeat(lambda state: state[2], relax, first, states)[:2]
