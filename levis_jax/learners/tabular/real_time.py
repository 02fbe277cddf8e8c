"""Tabular optimism, one visited state at a time. docs/guarantees.md derives `RealTimeBetting`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, epsilon, numpy_rules, put, real, take
from levis_jax._numerics.lanes import any_lane, until_done
from levis_jax.learners.parameters import Checked, number, whole_number
from levis_jax.learners.protocol import Epoch
from levis_jax.learners.stepwise import StepLearner, one_of, random_words, row_least
from levis_jax.learners.tabular.betting import BETS, NEWTON_STEPS, WEIGHTS
from levis_jax.learners.tabular.outcomes import OutcomeLists
from levis_jax.learners.triggers import fraction_of, later
from levis_jax.problems import SSP, Changing, Model
from levis_jax.status import Status

# Both are fractions of a bound's distance from the average. They cost tightness, and never optimism.
STALE, SETTLED = 0.01, 0.15  # the error of a tangent, and the length of Newton's last step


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


class Estimates(NamedTuple):
    outcomes: OutcomeLists
    q: Array  # [S, A]: 0 at the goals, and +inf for an unavailable action
    value: Array  # [S], the least of each row
    bound: Array  # [], B


class ViSsp(ListLearner):
    """Backs up the pair that it has just taken, with a Bernstein bonus. It finds a bound on V* by doubling.

    It is VI-SSP (Dann, Wei and Zimmert, ALT 2023, Algorithm 4). Its authors prove optimism and a regret bound
    for a large enough c₁, whose value they leave open.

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


class Bounds(NamedTuple):
    outcomes: OutcomeLists
    q: Array  # [S, A], the highest lower bound so far: 0 at the goals, and +inf for an unavailable action
    value: Array  # [S], the least of each row
    solved: Array  # [S·A] int32: the visits past which a pair's bound is solved again
    # [E, 2]: w·x/μ and w·μ/x, for the bound μ as last solved, an entry's sample x then, and w = ∂log μ/∂log x
    tangent: Array
    fresh: Array  # [] int32, the pair that was backed up last, if its state was the next to act in


class RealTimeBetting(ListLearner, hidden_costs=True):
    """The bounds of `Betting`, without its sweeps: it backs up only the state that it arrives at.

    With probability 1 - δ its values are optimistic at every step. No regret bound is derived.

    Args:
        growth: a pair's bound is solved again when its visits have grown by more than this fraction.
        transitions: the different outcomes that it keeps, over all pairs. The default is as many as a
            simulation needs, and 16 for each pair in an `Agent`. Further ones count as reaching a goal for
            free, which is still optimistic, and make the run UNCONVERGED.
        failure_probability, cost_floor: as in `Levis`.

    Raises:
        ValueError: a parameter is out of range. A run refuses a `cost_floor` with hidden costs.
    """

    _: KW_ONLY
    growth: float = number(default=0.1, at_least=0)

    def check(self, model: Model) -> None:
        if model.cost_bound is not None and self.cost_floor > 0:
            raise ValueError("RealTimeBetting cannot put a floor under costs that are hidden. Betting can.")

    @numpy_rules
    def start(self, model: Model, key: Array) -> Bounds:
        known = jnp.where(model.goal[:, None], 0, jnp.fmax(real(model.cost), self.cost_floor))
        q, outcomes = jnp.where(model.available, known, jnp.inf), OutcomeLists.start(model, self.transitions)
        tangent = jnp.zeros((len(outcomes.link), 2))
        return Bounds(outcomes, q, q.min(axis=1), outcomes.visits, tangent, jnp.int32(-1))

    @numpy_rules
    def observe(
        self, model: Model, memory: Bounds, state: Array, action: Array, next_state: Array, cost: Array
    ) -> Bounds:
        """Back up the next state's least Q until it stays least. Q never falls, so the others are higher.

        The pair that was taken goes first, unless it was backed up on arrival, as at a start it was not.
        """
        taken, ended = state * model.actions + action, take(model.goal, next_state)
        outcomes, fresh = memory.outcomes.add(taken, next_state, cost), memory.fresh
        Carry = tuple[Bounds, Array, Array, Array]

        def least(bounds: Bounds) -> Array:
            return next_state * model.actions + jax.lax.argmin(take(bounds.q, next_state), 0, jnp.int32)

        def back_up(carry: Carry) -> Carry:
            bounds, pair, left, _ = carry
            bounds, stays = self._backed_up(model, bounds._replace(outcomes=outcomes), pair, left > 0)
            done = ended | (stays & (left <= model.actions))
            left, last = jnp.where(done, 0, jnp.maximum(left - 1, 0)), jnp.where(left > 0, pair, carry[3])
            return bounds._replace(outcomes=None), least(bounds), left, last  # type: ignore[arg-type]

        left = jnp.where(taken == fresh, jnp.where(ended, 0, model.actions), model.actions + 1)
        first = memory._replace(outcomes=None), jnp.where(taken == fresh, least(memory), taken)  # type: ignore[arg-type]
        memory, _, _, last = until_done(lambda c: c[2] > 0, back_up, (*first, jnp.int32(left), fresh))
        return memory._replace(outcomes=outcomes, fresh=jnp.where(ended, -1, last))

    def _backed_up(self, model: Model, bounds: Bounds, pair: Array, wanted: Array) -> tuple[Bounds, Array]:
        """With a pair's Q raised to its bound if that is `wanted`, and whether it is still the least."""
        outcomes, visits = bounds.outcomes, take(bounds.outcomes.visits, pair)
        first = jnp.where(wanted, take(outcomes.first, pair), 0)

        def add(entry: Array, sums: Any) -> Any:
            x, (low, high) = outcomes.sample(entry, bounds.value), take(bounds.tangent, entry)
            inverse, upper = jnp.where(x > 0, low / x, 0), jnp.where(x > 0, high * x, 0)
            return sums[0] + inverse, sums[1] + upper, sums[2] + take(outcomes.arrivals, entry) * x

        # The harmonic mean of the samples' growth gives a lower bound, and the arithmetic mean its error.
        inverse, upper, total = outcomes.fold(first, add, (real(0),) * 3)
        mean, average = jnp.where(inverse > 0, 1 / inverse, 0), total / jnp.maximum(visits, 1)
        loose = upper - mean > STALE * (average - mean) + 8 * epsilon() * average
        stale = (average > 0) & (loose | (visits > take(bounds.solved, pair)))

        def solve(carry: Any) -> Any:
            level = jnp.log(len(model.live) / real(self.failure_probability))
            now = bounds._replace(tangent=carry[2])
            listed, guess = jnp.where(stale, first, 0), jnp.where(mean > 0, mean, average)
            new, tangent = _solved(now, listed, visits, level, guess, average)
            due = jnp.where(stale, later(visits, fraction_of(visits, self.growth)), take(carry[3], pair))
            raised = jnp.where(stale, jnp.fmax(new, mean), mean)
            return jnp.bool(False), raised, tangent, put(carry[3], pair, due)

        unsolved = stale, mean, bounds.tangent, bounds.solved
        _, mean, tangent, solved = until_done(lambda carry: carry[0], solve, unsolved)
        actions = jnp.int32(model.actions)
        state, action = jax.lax.div(pair, actions), jax.lax.rem(pair, actions)
        old, known = take(bounds.q, state), 0 if outcomes.cost is not None else model.cost[state, action]
        raised = jnp.maximum(old[action], jnp.where(wanted, jnp.maximum(known, self.cost_floor) + mean, 0))
        row = jnp.where(jnp.arange(model.actions) == action, raised, old)
        least = row_least(row)
        q, value = put(bounds.q, state, row), put(bounds.value, state, least)
        return bounds._replace(q=q, value=value, solved=solved, tangent=tangent), raised <= least


def _solved(
    bounds: Bounds, first: Array, visits: Array, level: Array, guess: Array, average: Array
) -> tuple[Array, Array]:
    """`betting.lower_bound` for the list that begins at `first`, and `tangent` with its new entries."""
    outcomes, value, bets, least = bounds.outcomes, bounds.value, real(BETS), epsilon() * average

    def newton(last: Any) -> Any:
        point = jnp.maximum(last[1], least)

        def add(entry: Array, sums: Any) -> Any:
            count, ratio = take(outcomes.arrivals, entry), outcomes.sample(entry, value) / point
            gain = bets * (ratio - 1)
            logs = sums[0] + count * jnp.log1p(gain)
            return logs, sums[1] + count * bets * ratio / (1 + gain), sums[2] - count

        logs, slopes, zeros = outcomes.fold(first, add, (real(np.log(WEIGHTS)), 0 * bets, visits))
        logs += zeros * real(np.log1p(-BETS))
        shares = jnp.exp(logs - logs.max())
        slope = jnp.sum(shares * slopes)
        step = (logs.max() + jnp.log(shares.sum()) - level) * shares.sum() / slope
        mean = point * jnp.exp(step)
        settled = jnp.abs(step) <= SETTLED * jnp.log(average / jnp.maximum(point, mean)) + 16 * epsilon()
        left = jnp.where(settled | (jnp.maximum(mean, last[1]) <= least), 0, last[0] - 1)
        return left, mean, point, shares / slope

    start = jnp.where(first > 0, jnp.int32(NEWTON_STEPS), 0), jnp.minimum(guess, average), average, bets
    _, mean, point, shares = jax.lax.while_loop(lambda last: last[0] > 0, newton, start)

    def write(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        entry, tangent = carry
        ratio = outcomes.sample(entry, value) / point
        pull = take(outcomes.arrivals, entry) * jnp.sum(shares * bets / (1 + bets * (ratio - 1)))  # w / ratio
        bound = jnp.maximum(mean, jnp.finfo(mean.dtype).tiny) / point
        both = pull * ratio**2 / bound, jnp.where(ratio > 0, pull * bound, jnp.inf)
        return jnp.where(entry > 0, take(outcomes.link, entry), 0), put(tangent, entry, jnp.stack(both))

    return mean, jax.lax.while_loop(lambda carry: any_lane(carry[0] > 0), write, (first, bounds.tangent))[1]
