"""An epoch's counts on the host, for outcomes that are not known in advance."""

from typing import Any

import numpy as np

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
        self.width, self.changed = len(arrivals), True  # `changed` is whether `outcomes` has
        self.packed = np.append(arrivals, np.zeros(2, np.int32))  # with room for the steps and episodes
        self.tables = self.packed[:-2].reshape(arrivals.shape), next_state.copy(), cost.copy()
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
            self._slots[key], self._used[row], self.changed = slot, slot + 1, True
        self.tables[0][self._slots[key], row] += 1

    def outcomes(self) -> tuple[np.ndarray, ...]:
        """Copies of state[R], action[R], next_state[M, R] and cost[M, R]."""
        return self._state, self._action, self.tables[1].copy(), self.tables[2].copy()
