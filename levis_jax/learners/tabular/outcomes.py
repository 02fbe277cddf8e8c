"""The outcomes that each pair has led to so far, in tables or lists, and value iteration over the tables."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, T, epsilon, put, take
from levis_jax._numerics.lanes import select, until_done
from levis_jax._numerics.xla import least, total
from levis_jax.learners.protocol import Visits, count_type, most_outcomes
from levis_jax.problems import Model

# Where the environment is not known: each pair's slots in a table, and its entries in lists on average
ONLINE_OUTCOMES, ONLINE_ENTRIES = 64, 16
MAX_SWEEPS = 10_000


class Outcomes(NamedTuple):
    """Each pair has M slots, filled in the order of arrival. Further outcomes count only in `visits`."""

    next_state: Array  # [M, A, n]
    cost: Array | None  # [M, A, n], if costs are hidden
    counts: Array  # [M, A, n], 0 in a free slot
    visits: Array  # [A, n]

    @classmethod
    def start(cls, model: Model, slots: int | None = None) -> Self:
        """By default with as many slots as a simulation needs."""
        most = most_outcomes.value or ONLINE_OUTCOMES
        slots = int(slots or (min(most, model.states) if model.cost_bound is None else most))
        counts = jnp.zeros((slots, model.actions, len(model.live)), count_type())
        return cls(counts, None if model.cost_bound is None else jnp.zeros(counts.shape), counts, counts[0])

    def add(self, visits: Visits) -> Self:
        """After an epoch with a deterministic policy."""
        taken = visits.action == jnp.arange(len(self.visits))[:, None]  # [A, n]
        slots = jnp.arange(len(self.counts))[:, None, None]

        def record(table: Self, outcome: tuple[Array, Array, Array]) -> tuple[Self, None]:
            next_state, cost, arrivals = outcome  # [n]
            used = table.counts > 0
            same = used & (table.next_state == next_state)
            same &= True if table.cost is None else table.cost == cost
            hit = jnp.where(same.any(axis=0), same, slots == used.sum(axis=0)) & taken & (arrivals > 0)
            return table._replace(
                next_state=jnp.where(hit, next_state, table.next_state),
                cost=None if table.cost is None else jnp.where(hit, cost, table.cost),
                counts=table.counts + jnp.where(hit, arrivals, 0),
            ), None

        table = self._replace(visits=self.visits + jnp.where(taken, visits.count, 0))
        return jax.lax.scan(record, table, (visits.next_state, visits.cost, visits.arrivals))[0]

    @property
    def lost(self) -> Array:
        """[A, n]: the visits whose outcomes found no slot."""
        return self.visits - total(self.counts)


def value_iteration(
    model: Model, backup: Callable[[Array], Array], tolerance: Data, *, first: Array | None = None
) -> tuple[Array, Array]:
    """Q[A, n] = backup(V[S]) from V = `first` or 0, once V changes by at most `tolerance`, and whether so."""
    available = model.available[model.live].T

    def sweep(last: Any) -> Any:
        q = jnp.where(available, backup(last[1]), jnp.inf)
        value = model.spread(least(q))
        settled = jnp.all(jnp.abs(value - last[1]) <= jnp.maximum(tolerance, 8 * epsilon() * value))
        return select(pending(last), (q, value, settled, last[3] + 1), last)

    def pending(last: tuple[Array, ...]) -> Array:
        return ~last[2] & (last[3] < MAX_SWEEPS)

    value = jnp.zeros(model.states) if first is None else first
    blank = jnp.zeros(available.shape), value, jnp.bool(False), jnp.int32(0)
    q, _, settled, _ = until_done(pending, sweep, blank)
    return q, settled


class OutcomeLists(NamedTuple):
    """Linked lists in one pool, so memory follows the transitions, and the work on a pair its outcomes.

    An *entry* is a place in the pool. Entry 0 ends every list, and takes the writes that are not meant.
    """

    first: Array  # [S·A] int32, each pair's newest entry
    visits: Array  # [S·A] int32, with those whose outcomes found no room
    link: Array  # [E] int32, the next entry of the same pair
    next_state: Array  # [E] int32
    arrivals: Array  # [E] int32
    cost: Array | None  # [E], if costs are hidden
    used: Array  # [] int32, the entries so far
    overflowed: Array  # [] bool

    @classmethod
    def start(cls, model: Model, room: int | None) -> Self:
        room = int(room or ONLINE_ENTRIES * model.cost.size)
        pairs, entries = jnp.zeros(model.cost.size, jnp.int32), jnp.zeros(room + 1, jnp.int32)
        cost = None if model.cost_bound is None else jnp.zeros(room + 1)
        return cls(pairs, pairs, entries, entries, entries, cost, jnp.int32(0), jnp.bool(False))

    def add(self, pair: Array, next_state: Array, cost: Array) -> Self:
        def differs(entry: Array) -> Array:
            same = take(self.next_state, entry) == next_state
            return (entry > 0) & ~(same if self.cost is None else same & (take(self.cost, entry) == cost))

        first = take(self.first, pair)
        found = jax.lax.while_loop(differs, lambda entry: take(self.link, entry), first)
        full = self.used == len(self.link) - 1
        new = jnp.where((found == 0) & ~full, self.used + 1, 0)
        return self._replace(
            first=put(self.first, pair, jnp.maximum(first, new)),
            visits=put(self.visits, pair, take(self.visits, pair) + 1),
            link=put(self.link, new, first),
            next_state=put(self.next_state, new, next_state),
            arrivals=put(self.arrivals, found + new, take(self.arrivals, found + new) + 1),
            cost=None if self.cost is None else put(self.cost, new, cost),
            used=jnp.maximum(self.used, new),
            overflowed=self.overflowed | (found + new == 0),
        )

    def sample(self, entry: Array, value: Array) -> Array:
        """An entry's next value, plus its cost if that is hidden."""
        later = take(value, take(self.next_state, entry))
        return later if self.cost is None else later + take(self.cost, entry)

    def fold(self, first: Array, add: Callable[[Array, T], T], total: T) -> T:
        """`total = add(entry, total)` for each entry of the list that begins at `first`."""

        def step(carry: tuple[Array, T]) -> tuple[Array, T]:
            return take(self.link, carry[0]), add(*carry)

        return jax.lax.while_loop(lambda carry: carry[0] > 0, step, (first, total))[1]
