"""Which inner problems a sweep solves: all of them, or lazily only those that its caller needs.

In a lazy backup, a pair is *known* if its minimum is exact. The others hold cheap lower bounds.
docs/algorithm.md has the method.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, by_dtype, epsilon, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.lanes import until_done
from levis_jax._numerics.xla import computed_once, first_least, least
from levis_jax.planning.oracle import Joint, Oracle, Separate, for_sweeps
from levis_jax.planning.tolerances import LAST, tie_level, tie_order
from levis_jax.problems import Model

FEW_ACTIONS = 8  # up to which solving all pairs at once is quicker than several rounds


class Demand(NamedTuple):
    """The pairs that a lazy backup has to know, beside one with the least Q in each state."""

    key: Array | None = None  # the greedy action that `first_greedy` draws with it. With None, all of them.
    action: Array | None = None  # [S], one more for each state, or -1


class Step(NamedTuple):
    """Equation (4.1), for one sweep."""

    cost: Array  # [A, n], +inf for an unavailable action
    discount: Array  # [], 1 - q
    last: Array  # [A, n], the Q before it

    def q(self, inner: Array) -> Array:
        """The exact iterates never fall, so the maximum removes nothing but rounding and loose bounds."""
        q = self.cost + self.discount * inner
        return jnp.where(q > self.last, q, self.last)


class Minima(NamedTuple):
    lower: Array  # [A, n]
    tight: Array  # [], whether every solve closed its gap
    known: Data = None  # [A, n] bool, after a lazy backup
    lead: Data = None  # [n], as in `_Search`


class Backups(Frozen):
    """Every pair is solved."""

    oracle: Oracle

    def cold(self) -> Any:
        """A first cache."""
        return self.oracle.cold()

    def minima(self, cache: Any, value: Array, go: Array, step: Step) -> tuple[Minima, Any]:
        """For value[S] >= 0, in a lane that has to go[] on."""
        found, cache = self.oracle(cache, value, go & (step.cost < jnp.inf))
        return Minima(found.lower, found.tight), cache

    def suffice(self, q: Array, minima: Minima) -> Array | bool:
        """Whether enough is known of a q[A, n] that comes from a multiple of these minima."""
        return True


class _Search(NamedTuple):
    """Where a lazy backup stands."""

    lower: Array  # [A, n], the bounds on the minima
    open: Array  # [A, n], the Q of the pairs that are not known, and +inf for the others
    best: Array  # [n], the least Q that is known
    lead: Array  # [n], the first place in the order that a known greedy action is seen to have
    action: Array  # [n], to solve next, or A
    tight: Array  # []


class LazyBackups(Backups):
    """Each round solves the most promising pair of each state, so a backup takes at most A + 1 rounds."""

    oracle: Joint | Separate
    order: Array  # [A, n], in which ties are broken
    unit: Array  # []
    action: Array | None  # [n]

    def cold(self) -> Any:
        """The last sweep's bounds and values, and the solver's cache."""
        return jnp.zeros(self.order.shape), jnp.zeros(self.oracle.model.states), self.oracle.cold(lazy=True)

    def minima(self, cache: Any, value: Array, go: Array, step: Step) -> tuple[Minima, Any]:
        oracle, (actions, states) = self.oracle, step.cost.shape
        objectives, (last_lower, last_value, cache) = oracle.objectives(value), cache

        def solve(state: tuple[_Search, Any]) -> tuple[_Search, Any]:
            (lower, open_, best, lead, action, tight), cache = state
            wanted, solved = action < actions, jnp.arange(actions, dtype=jnp.int32)[:, None] == action
            pairs = jnp.minimum(action, actions - 1) * states + jnp.arange(states, dtype=jnp.int32)
            found, cache = oracle.some(cache, objectives, pairs, wanted, value)
            cost, last, place = (take(x.ravel(), pairs) for x in (step.cost, open_, self.order))
            q = jnp.where(wanted, Step(cost, step.discount, last).q(found.lower), jnp.inf)
            lower = jnp.where(solved & (found.lower > lower), found.lower, lower)
            open_, best = jnp.where(solved, jnp.inf, open_), jnp.minimum(best, q)
            level = self._level(jnp.minimum(least(open_), best))
            lead = jnp.where(q <= level, jnp.minimum(lead, place), lead)
            tight &= found.tight
            return _Search(lower, open_, best, lead, self._next(open_, best, lead, level), tight), cache

        lower = jnp.maximum(oracle.rough(objectives, value), least_ratio(value, last_value) * last_lower)
        open_, best = jnp.where(go, step.q(lower), jnp.inf), jnp.full(states, jnp.inf)
        lead, level = jnp.full(states, LAST, jnp.int32), self._level(least(open_))
        action = self._next(open_, best, lead, level)
        if self.action is not None:
            action = jnp.where(go & (self.action >= 0), self.action, action)
        first = _Search(lower, open_, best, lead, action, jnp.bool(True))
        end, cache = until_done(lambda state: state[0].action < actions, solve, (first, cache))
        return Minima(end.lower, end.tight, end.open == jnp.inf, end.lead), (end.lower, value, cache)

    def suffice(self, q: Array, minima: Minima) -> Array:
        """So long as the same action would be drawn, and V is still that of a known pair."""
        known, early = minima.known, self.order <= minima.lead
        lowest, best, drawn, rival = (
            least(jnp.where(x, q, jnp.inf)) for x in (True, known, known & early, ~known & early)
        )
        level = self._level(lowest)
        return jnp.all((drawn <= level) & (rival > level) & (lowest >= _below(best)))

    def _level(self, lowest: Array) -> Array:
        """[n]: up to which a Q ties with the least."""
        return computed_once(jnp.where(lowest < jnp.inf, self.unit * tie_level(lowest / self.unit), -1))

    def _next(self, open_: Array, best: Array, lead: Array, level: Array) -> Array:
        """[n]: the first open pair that may be drawn, or have a lower Q than any known. Or else A."""
        rivals = (open_ <= level) & ((self.order <= lead) | (open_ < _below(best)))
        places = jnp.where(rivals, self.order, LAST)
        return computed_once(jnp.where(places.min(axis=0) < LAST, first_least(places), len(places)))


def _below(q: Array) -> Array:
    """Lower by as much as a solve may miss."""
    return q * (1 - by_dtype(1e-11, 4e-6))


def pays_to_be_lazy(model: Model) -> bool:
    return model.actions > FEW_ACTIONS


def backups_of(oracle: Oracle, demand: Demand | None, unit: Array) -> Backups:
    """Lazy ones if there is a demand and the minima have no closed form. Actions tie in unit[] of cost."""
    model, oracle = oracle.model, for_sweeps(oracle)
    if demand is None or not isinstance(oracle, Joint | Separate):
        return Backups(oracle)
    if demand.key is None:  # all come first, whether the caller measures ties in plain numbers or in the unit
        order, unit = jnp.zeros((model.actions, len(model.live)), jnp.int32), jnp.maximum(unit, 1)
    else:
        order = computed_once(tie_order(demand.key, model.live, model.actions))
    return LazyBackups(oracle, order, unit, None if demand.action is None else demand.action[model.live])


def least_ratio(value: Array, other: Array) -> Array:
    """The largest a with value[S] >= a·other[S], rounded down, or 0 if `other` is.

    Every valid θ is a kernel, so each inner minimum for `value` is at least a times that for `other`.
    """
    ratio = jnp.min(value / other, where=other > 0, initial=jnp.inf) * (1 - epsilon())
    return jnp.where(ratio < jnp.inf, ratio, 0)
