"""Q-learning (Watkins, 1989), with ε-greedy actions."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, real, take
from levis_jax.learners.parameters import Checked, number
from levis_jax.learners.protocol import Epoch
from levis_jax.learners.stepwise import StepLearner, one_of, random_words, row_least
from levis_jax.problems import Model


class QTable(NamedTuple):
    q: Array  # [S, A]: 0 at the goals, and +inf for an unavailable action
    visits: Array  # [S, A] int32


class QLearning(StepLearner, Checked, hidden_costs=True):
    """Moves Q(s, a) towards cost + min Q(s', ·) after each step, from Q = 0. It has no guarantee.

    Args:
        rate: the first step size.
        exploration: the first chance of an action that is uniformly random.
        half_life: after n visits, a pair's step size and a state's chance have fallen by the factor
            1 + n / half_life. None keeps both constant, so that regret grows linearly.
        cost_floor: ρ.

    Raises:
        ValueError: a parameter is out of range.
    """

    _: KW_ONLY
    rate: float = number(default=0.5, above=0, at_most=1)
    exploration: float = number(default=0.05, at_least=0, at_most=1)
    half_life: float | None = number(default=100.0, above=0)
    cost_floor: float = number(default=0.0, at_least=0)

    def start(self, model: Model, key: Array) -> QTable:
        return QTable(jnp.where(model.available, real(0), jnp.inf), jnp.zeros(model.cost.shape, jnp.int32))

    def act(self, model: Model, memory: QTable, state: Array, key: Array) -> Array:
        (choice, coin), q = random_words(key), take(memory.q, state)
        chance = self._faded(self.exploration, take(memory.visits, state).sum(dtype=jnp.int32))
        explores = (real(coin) * 2.0**-32 < chance) | (chance >= 1)  # in float32, the draw can round to 1
        return one_of(jnp.where(explores, q < jnp.inf, q <= row_least(q)), choice)

    def observe(
        self, model: Model, memory: QTable, state: Array, action: Array, next_state: Array, cost: Array
    ) -> QTable:
        q, visits = memory
        error = jnp.maximum(cost, self.cost_floor) + row_least(take(q, next_state)) - q[state, action]
        step = self._faded(self.rate, visits[state, action])
        return QTable(q.at[state, action].add(step * error), visits.at[state, action].add(1))

    def summary(self, model: Model, memory: QTable) -> Epoch:
        return Epoch(memory.q.argmin(axis=1))

    def _faded(self, first: float, visits: Array) -> Array:
        return real(first) if self.half_life is None else first / (1 + real(visits) / self.half_life)
