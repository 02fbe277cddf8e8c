"""Counts of the outcomes that each pair has led to so far, and value iteration over such tables."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, epsilon
from levis_jax._numerics.lanes import select, until_done
from levis_jax._numerics.xla import least, total
from levis_jax.learners.protocol import Visits, count_type, most_outcomes
from levis_jax.problems import Model

ONLINE_OUTCOMES = 64  # slots for each pair, where the environment is not known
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
