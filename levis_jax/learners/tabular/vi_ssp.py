"""VI-SSP (Dann, Wei and Zimmert, ALT 2023, Algorithm 4)."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, numpy_rules, put, real, take
from levis_jax.learners.parameters import number
from levis_jax.learners.stepwise import row_least
from levis_jax.learners.tabular.outcome_lists import ListLearner, OutcomeLists
from levis_jax.problems import Model


class Estimates(NamedTuple):
    outcomes: OutcomeLists
    q: Array  # [S, A]: 0 at the goals, and +inf for an unavailable action
    value: Array  # [S], the least of each row
    bound: Array  # [], B


class ViSsp(ListLearner):
    """Backs up the pair that it has just taken, with a Bernstein bonus. It finds a bound on V* by doubling.

    Its authors prove optimism and a regret bound for a large enough c₁, whose value they leave open.

    Args:
        failure_probability: δ.
        bonus_scale: c₁.
        cost_floor: ρ.
        transitions: as in `RealTimeBetting`.

    Raises:
        ValueError: a parameter is out of range.
    """

    _: KW_ONLY
    bonus_scale: float = number(default=1.0, at_least=0)

    def start(self, model: Model, key: Array) -> Estimates:
        q = jnp.where(model.available, real(0), jnp.inf)
        return Estimates(OutcomeLists.start(model, self.transitions), q, jnp.zeros(model.states), real(1))

    @numpy_rules
    def observe(
        self, model: Model, memory: Estimates, state: Array, action: Array, next_state: Array, cost: Array
    ) -> Estimates:
        pair = state * model.actions + action
        outcomes, c1 = memory.outcomes.add(pair, next_state, cost), self.bonus_scale

        def add(entry: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            count, ahead = take(outcomes.arrivals, entry), outcomes.sample(entry, memory.value)
            return sums[0] + count * ahead, sums[1] + count * ahead**2

        n = real(take(outcomes.visits, pair))
        mean, square = (x / n for x in outcomes.fold(take(outcomes.first, pair), add, (real(0), real(0))))
        variance = jnp.maximum(square - mean**2, 0)
        paid = jnp.maximum(model.cost[state, action], self.cost_floor)
        level = jnp.log(len(model.live) * model.actions / real(self.failure_probability))

        def doubled(last: tuple[Array, Array]) -> tuple[Array, Array]:
            bound = 2 * last[0]
            iota = level + jnp.log(jnp.maximum(jnp.log(bound * n), 1))
            bonus = jnp.maximum(c1 * jnp.sqrt(variance * iota / n), 2 * c1**2 * bound * iota / n)
            return bound, paid + mean - bonus

        # It ends once B has passed paid + mean, at the latest.
        first = memory.bound / 2, real(jnp.inf)
        bound, target = jax.lax.while_loop(lambda last: last[1] > last[0], doubled, first)
        old = take(memory.q, state)
        row = jnp.where(jnp.arange(model.actions) == action, jnp.maximum(old, target), old)
        return Estimates(outcomes, put(memory.q, state, row), put(memory.value, state, row_least(row)), bound)
