"""The field's tabular baselines that plan once in each epoch."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp

from levis_jax._compilation.kernels import traced_once
from levis_jax._numerics.arrays import Array, dot, numpy_rules, real, take
from levis_jax._numerics.lanes import repeat, select
from levis_jax._numerics.xla import total
from levis_jax.learners.parameters import Checked, number
from levis_jax.learners.protocol import Epoch, Learner, Visits, count_type
from levis_jax.learners.tabular.outcomes import MAX_SWEEPS, Outcomes, value_iteration
from levis_jax.learners.triggers import Quota, VisitLimit, later
from levis_jax.planning.tolerances import cost_unit, greedy_policy
from levis_jax.problems import Model
from levis_jax.status import Status

TOLERANCE = 1e-6  # of a plan of `BernsteinSsp`, as a fraction of the least cost


class TabularPlanner(Learner, Checked):
    """It keeps the outcomes that each pair has had, and ignores the features."""

    _uses_features = False

    _: KW_ONLY
    failure_probability: float = number(default=0.01, above=0, below=1)
    bonus_scale: float = number(default=1.0, at_least=0)
    cost_floor: float = number(default=0.0, at_least=0)

    def _cost(self, model: Model) -> Array:
        """[A, n], under the floor."""
        return jnp.maximum(real(model.cost)[model.live].T, self.cost_floor)

    def _least_cost(self, model: Model) -> Array:
        """The least that is above 0, or else 1."""
        cost = self._cost(model)
        paid = model.available[model.live].T & (cost > 0)
        return jnp.min(cost, where=paid, initial=cost.max() + (cost.max() == 0))

    def _greedy(self, model: Model, q: Array, settled: Array, outcomes: Outcomes, key: Array) -> Epoch:
        """For q[A, n], with ties at random. The trigger and the memory are left to fill in."""
        policy = greedy_policy(model.spread(q.T) / cost_unit(model, self.cost_floor), key)
        status = jnp.where(settled & ~outcomes.lost.any(), Status.OK, Status.UNCONVERGED)
        return Epoch(policy, status=status, value=model.spread(q.min(axis=0)))


class Skewed(NamedTuple):
    outcomes: Outcomes
    counts: Array  # [M, A, n], as they were when each pair's visits last reached a power of 2
    plans: Array  # [], j


class EbSsp(TabularPlanner, leaps=True):
    """EB-SSP (Tarbouriech, Zhou, Du, Pirotta, Valko and Lazaric, NeurIPS 2021).

    Value iteration with a bonus, on a kernel that is skewed towards the goal. Its authors prove optimism and
    a regret bound.

    Args:
        value_bound: B, at least 1 and at least B*.
        failure_probability: δ.
        bonus_scale: multiplies the bonus. Below 1, any guarantee is gone.
        cost_floor: ρ.

    Raises:
        ValueError: a parameter is out of range.
    """

    value_bound: float = number(at_least=1)

    def start(self, model: Model, key: Array) -> Epoch:
        outcomes = Outcomes.start(model)
        return self._epoch(model, Skewed(outcomes, outcomes.counts, real(0)), key)

    @numpy_rules
    def update(self, model: Model, memory: Skewed, visits: Visits, key: Array) -> Epoch:
        outcomes = memory.outcomes.add(visits)
        counts = jnp.where(outcomes.visits >= 2 * total(memory.counts), outcomes.counts, memory.counts)
        return self._epoch(model, Skewed(outcomes, counts, memory.plans + 1), key)

    @numpy_rules
    @traced_once
    def _epoch(self, model: Model, memory: Skewed, key: Array) -> Epoch:
        (outcomes, counts, j), cost, bound = memory, self._cost(model), self.value_bound
        states, actions, seen = len(model.live), model.actions, total(counts)
        n, skewed = real(jnp.maximum(seen, 1)), real(counts) / real(seen + 1)  # the rest goes to the goal
        iota = jnp.log(12.0 * states * actions * (states + 1) / self.failure_probability) + 2 * jnp.log(n)
        fixed = 8**0.5 * (jnp.sqrt(cost * iota / n) + bound * jnp.sqrt((states + 1) * iota) / n)

        def backup(value: Array) -> Array:
            ahead = take(value, outcomes.next_state)
            mean = dot(skewed, ahead)
            variance = dot(skewed, (ahead - mean) ** 2) + mean**2 / real(seen + 1)
            bonus = jnp.maximum(6 * jnp.sqrt(variance * iota / n), 36 * bound * iota / n) + fixed
            return jnp.maximum(cost + mean - self.bonus_scale * bonus, 0)

        q, settled = value_iteration(model, backup, 2**-j / (states * actions))
        trigger = VisitLimit(model.spread((2 * seen - outcomes.visits).T))
        return self._greedy(model, q, settled, outcomes, key).replace(trigger=trigger, memory=memory)


class BernsteinSsp(TabularPlanner, leaps=True):
    """Bernstein-SSP (Rosenberg, Cohen, Mansour and Kaplan, ICML 2020).

    It lowers each probability by a Bernstein width, in favour of the goal, and plans when a count doubles.
    Its authors prove optimism and a regret bound. The width agrees with a later paper's statement of it, and
    the trigger was not checked against theirs.

    Args:
        failure_probability: δ.
        bonus_scale: multiplies the widths. Below 1, any guarantee is gone.
        cost_floor: ρ.

    Raises:
        ValueError: a parameter is out of range.
    """

    def start(self, model: Model, key: Array) -> Epoch:
        return self._epoch(model, Outcomes.start(model), key)

    @numpy_rules
    def update(self, model: Model, memory: Outcomes, visits: Visits, key: Array) -> Epoch:
        return self._epoch(model, memory.add(visits), key)

    @numpy_rules
    @traced_once
    def _epoch(self, model: Model, outcomes: Outcomes, key: Array) -> Epoch:
        n, cost = real(jnp.maximum(outcomes.visits, 1)), self._cost(model)
        empirical = real(outcomes.counts) / n
        w = jnp.log(len(model.live) * model.actions * n / self.failure_probability) / n
        lowered = jnp.maximum(empirical - self.bonus_scale * (28 * w + 4 * jnp.sqrt(empirical * w)), 0)

        def backup(value: Array) -> Array:
            return cost + dot(lowered, take(value, outcomes.next_state))

        q, settled = value_iteration(model, backup, TOLERANCE * self._least_cost(model))
        trigger = VisitLimit(model.spread(outcomes.visits.T))
        return self._greedy(model, q, settled, outcomes, key).replace(trigger=trigger, memory=outcomes)


class Attempts(NamedTuple):
    outcomes: Outcomes
    episodes: Array  # [], those finished when the attempt began
    value: Array  # [S], of the episode's first attempt
    later_attempts: Array  # [], G: the attempts of all episodes that were not their episode's first


class UcSsp(TabularPlanner):
    """UC-SSP (Tarbouriech, Garcelon, Valko, Pirotta and Lazaric, ICML 2020).

    Extended value iteration over L1 balls, at the start of every episode. So it cannot leap. An attempt lasts
    a step longer than the optimistic chain should need to arrive. The episode's later attempts only hurry to
    the goal. Its authors prove optimism and a regret bound.

    Args:
        failure_probability: δ.
        bonus_scale: multiplies the radius. Below 1, any guarantee is gone.
        cost_floor: ρ.

    Raises:
        ValueError: a parameter is out of range.
    """

    _revision = 2

    def start(self, model: Model, key: Array) -> Epoch:
        zero = jnp.zeros((), count_type())
        memory = Attempts(Outcomes.start(model), zero, jnp.zeros(model.states), zero)
        return self._attempt(model, memory, zero == 0, zero, key)

    @numpy_rules
    def update(self, model: Model, memory: Attempts, visits: Visits, key: Array) -> Epoch:
        first = visits.episodes > memory.episodes
        later_attempts = memory.later_attempts + jnp.where(first, 0, 1)
        new = Attempts(memory.outcomes.add(visits), visits.episodes, memory.value, later_attempts)
        return self._attempt(model, new, first, visits.steps, key)

    @numpy_rules
    @traced_once
    def _attempt(self, model: Model, memory: Attempts, first: Array, steps: Array, key: Array) -> Epoch:
        outcomes, (to, _, counts, visits) = memory.outcomes, memory.outcomes
        n, slots = real(jnp.maximum(visits, 1)), jnp.arange(len(counts))[:, None, None]
        level = jnp.log(2 * model.actions * n / self.failure_probability)
        empirical = real(counts) / n
        radius = self.bonus_scale * jnp.sqrt(8 * len(model.live) * level / n)
        cost, least = (jnp.where(first, x, 1) for x in (self._cost(model), self._least_cost(model)))

        def optimistic(value: Array) -> Array:
            """[M, A, n]: half of the radius moves to the goal, from the dearest successors."""
            ahead = take(value, to)
            dearer = (ahead[:, None] > ahead) | ((ahead[:, None] == ahead) & (slots[:, None] <= slots))
            return jnp.clip(total(empirical[:, None] * dearer) - radius / 2, 0, empirical)

        def backup(value: Array) -> Array:
            return cost + dot(optimistic(value), take(value, to))

        q, settled = value_iteration(model, backup, least / (2 * real(steps + 1)))
        epoch = self._greedy(model, q, settled, outcomes, key)
        assert epoch.value is not None
        own = slice(None), epoch.policy[model.live], jnp.arange(len(model.live))
        allowed = real(jnp.where(first, memory.episodes + 1, memory.later_attempts)) ** -0.5  # γ
        horizon = _steps_to_arrive(model, optimistic(epoch.value)[own], to[own], allowed) + 1  # H
        value = jnp.where(first, epoch.value, memory.value)
        trigger = Quota(memory.episodes, deadline=later(steps, horizon))
        return epoch.replace(trigger=trigger, memory=memory._replace(value=value), value=value)


def _steps_to_arrive(model: Model, chance: Array, to: Array, allowed: Array) -> Array:
    """The steps after which the chain [M, n] has arrived from anywhere, but for a chance under `allowed`."""

    def step(last: tuple[Array, Array]) -> tuple[Array, Array]:
        late = model.spread(dot(chance, take(last[1], to)))
        return select(last[1].max() >= allowed, (last[0] + 1, late), last)

    first = jnp.int32(0), real(~model.goal)
    return repeat(lambda last: last[1].max() >= allowed, step, first, MAX_SWEEPS)[0]
