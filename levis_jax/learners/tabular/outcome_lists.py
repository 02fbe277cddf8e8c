"""The outcomes that each pair has led to, as linked lists in one pool, and a learner that keeps them.

So memory follows the number of transitions, and the work on a pair follows the outcomes that it has had.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, T, put, take
from levis_jax.learners.parameters import Checked, number, whole_number
from levis_jax.learners.protocol import Epoch
from levis_jax.learners.stepwise import StepLearner, one_of, random_words
from levis_jax.problems import SSP, Changing, Model
from levis_jax.status import Status

ONLINE_OUTCOMES = 16  # for each pair on average, where the environment is not known


class OutcomeLists(NamedTuple):
    """An *entry* is a place in the pool. Entry 0 ends every list, and takes the writes that are not meant."""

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
        room = int(room or ONLINE_OUTCOMES * model.cost.size)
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


class ListLearner(StepLearner, Checked):
    """Takes a least Q at each step, with ties at random. Its memory has `outcomes`, q[S, A] and value[S]."""

    _: KW_ONLY
    failure_probability: float = number(default=0.01, above=0, below=1)
    cost_floor: float = number(default=0.0, at_least=0)
    transitions: int | None = whole_number(default=None, static=True, at_most=2**31 - 2)

    def _informed(self, problems: Sequence[SSP], episodes: int) -> Self:
        """With room for the possible transitions. Their number is rounded up, so that programs are shared."""
        counts = [int(np.count_nonzero(ssp.outcomes()[1][ssp.model.live])) for ssp in problems]
        count = sum(counts) if isinstance(problems, Changing) else max(counts)
        unit = 1 << max(count.bit_length() - 3, 0)
        return self.replace(transitions=self.transitions or -(-count // unit) * unit)

    def act(self, model: Model, memory: Any, state: Array, key: Array) -> Array:
        return one_of(take(memory.q, state) <= take(memory.value, state), random_words(key)[0])

    def summary(self, model: Model, memory: Any) -> Epoch:
        status = jnp.where(memory.outcomes.overflowed, Status.UNCONVERGED, Status.OK)
        return Epoch(memory.q.argmin(axis=1), status=status, value=memory.value)
