"""An epoch's counts on the host."""

from typing import Any

import numpy as np

from levis_jax._numerics.arrays import Data
from levis_jax.learners import Visits
from levis_jax.problems import Model
from levis_jax.status import Status

EXTRA_OUTCOMES = 1024  # of one row in one epoch, beyond two for each state


class HostVisits(Visits):
    """`Visits` in NumPy arrays."""

    @property
    def count(self) -> Data:
        return self.arrivals.sum(axis=0)

    def total(self, value: Data) -> Data:
        return (self.arrivals * np.asarray(value)[self.next_state]).sum(axis=0)

    @property
    def total_cost(self) -> Data:
        return (self.arrivals * self.cost).sum(axis=0)

    def add_to(self, counts: Data) -> Data:
        counts = np.array(counts)
        if counts.ndim not in (2, 3):
            raise ValueError(f"counts must be [S, A] or [S, A, S'], and has the shape {counts.shape}.")
        places = (self.state, self.action, self.next_state)[: counts.ndim]
        np.add.at(counts, places, self.count if counts.ndim == 2 else self.arrivals)
        return counts

    def transition(self) -> tuple[Any, Any, Any, Any]:
        if self.arrivals.sum() > 1:
            raise ValueError(Status.LOST_STEPS.message)
        slot, row = np.unravel_index(np.argmax(self.arrivals), self.arrivals.shape)
        return self.state[row], self.action[row], self.next_state[slot, row], self.cost[slot, row]


def row_pairs(model: Model, policy: np.ndarray) -> np.ndarray:
    """[R]: the pair of each row of `Visits`, for a `Decision`'s policy."""
    pairs = np.arange(len(model.live) * model.actions, dtype=np.int32)
    return pairs if policy.ndim == 2 else pairs[:: model.actions] + policy


class Tally:
    """For outcomes that are not known in advance. Each new next state and cost of a row takes a slot."""

    def __init__(self, model: Model, policy: np.ndarray, width: int) -> None:
        """For a `Decision`'s policy. The `width` M doubles as needed."""
        live_index, self._action = np.divmod(row_pairs(model, policy), model.actions)
        self._state, self._most = model.live[live_index], 2 * model.states + EXTRA_OUTCOMES
        shape = width, len(self._state)
        self.restore(np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape, model.cost.dtype))

    def restore(self, arrivals: np.ndarray, next_state: np.ndarray, cost: np.ndarray) -> None:
        """From three arrays [M, R]."""
        self.tables: tuple[Any, ...] = arrivals.copy(), next_state.copy(), cost.copy()
        self._float, self._used = cost.dtype.type, np.count_nonzero(arrivals, axis=0)
        self._slots = {
            (row, next_state[slot, row], cost[slot, row]): slot
            for slot, row in np.argwhere(arrivals).tolist()
        }

    def add(self, row: int, next_state: int, cost: float) -> None:
        key = row, next_state, self._float(cost)
        if key not in self._slots:
            if (slot := int(self._used[row])) >= self._most:
                raise ValueError(
                    f"State {self._state[row]} has met {slot:,} different next states and costs in one "
                    "epoch, which is the limit. Round costs at random to a few levels, keeping the mean."
                )
            if slot == len(self.tables[0]):
                self.restore(*(np.pad(table, ((0, slot), (0, 0))) for table in self.tables))
            self.tables[1][slot, row], self.tables[2][slot, row] = next_state, cost
            self._slots[key], self._used[row] = slot, slot + 1
        self.tables[0][self._slots[key], row] += 1

    def visits(self, steps: Any, episodes: Any) -> HostVisits:
        """Its arrays are not copies."""
        arrivals, next_state, cost = self.tables
        fields: Any = self._state, self._action, next_state, arrivals, steps, episodes, cost
        return HostVisits(*fields)
