"""An epoch's counts on the host, for outcomes that are not known in advance."""

from typing import Any

import numpy as np

from levis_jax.learners.protocol import Visits
from levis_jax.problems.model import Model

EXTRA_OUTCOMES = 1024  # of one row in one epoch, beyond two for each state


class Tally:
    """The arrays of `Visits`. Each new next state and cost of a row takes a slot. They double as needed."""

    def __init__(self, model: Model, policy: np.ndarray, width: int, dtype: Any) -> None:
        """For a `Decision`'s policy."""
        self._most = 2 * model.states + EXTRA_OUTCOMES
        self._state, self._action = model.live, policy
        if policy.ndim == 2:
            self._state = np.repeat(model.live, model.actions)
            self._action = np.tile(np.arange(model.actions, dtype=np.int32), len(policy))
        zeros = np.zeros((width, len(self._state)), np.int32)
        self.restore(zeros, zeros, zeros.astype(dtype))

    def restore(self, arrivals: np.ndarray, next_state: np.ndarray, cost: np.ndarray) -> None:
        """From three arrays [M, R]."""
        self.width = len(arrivals)
        # One array holds all the integers, since each argument of a compiled call costs microseconds.
        rows = np.vstack([self._state, self._action, arrivals, next_state], dtype=np.int32)
        self.packed = np.append(rows, np.zeros(2, np.int32))
        visits = unpack(self.packed, cost.copy())
        self.tables: tuple[Any, ...] = visits.arrivals, visits.next_state, visits.cost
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
            if slot == self.width:
                self.restore(*(np.pad(table, ((0, slot), (0, 0))) for table in self.tables))
            self.tables[1][slot, row], self.tables[2][slot, row] = next_state, cost
            self._slots[key], self._used[row] = slot, slot + 1
        self.tables[0][self._slots[key], row] += 1

    def arguments(self, steps: int, episodes: int) -> tuple[np.ndarray, np.ndarray]:
        """For `unpack`. They are not copies."""
        self.packed[-2:] = steps, episodes
        return self.packed, self.tables[2]


def unpack(packed: Any, cost: Any) -> Visits:
    """From packed[(2 + 2M)·R + 2] and cost[M, R]. NumPy's arrays give views."""
    rows, width = packed[:-2].reshape(-1, cost.shape[1]), len(cost)
    return Visits(rows[0], rows[1], rows[2 + width :], rows[2 : 2 + width], packed[-2], packed[-1], cost)
