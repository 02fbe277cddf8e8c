"""Lower bounds on the means of nonnegative numbers by betting, and value iteration on those bounds.

docs/guarantees.md derives them.
"""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.kernels import traced_once
from levis_jax._numerics.arrays import Array, Data, dot, epsilon, numpy_rules, power_of_two, real, take
from levis_jax._numerics.lanes import pick, repeat, select, until_done
from levis_jax._numerics.xla import least, total
from levis_jax.learners.parameters import Checked, number, whole_number
from levis_jax.learners.protocol import Epoch, Learner, Visits, count_type
from levis_jax.learners.tabular.outcomes import Outcomes
from levis_jax.learners.triggers import Quota, fraction_of
from levis_jax.planning.tolerances import cost_unit, greedy_policy
from levis_jax.problems import Model
from levis_jax.status import Status

# The best bet after N samples is about 1/√N, so the small ones keep the bound closing in up to 10¹³.
# A bet of everything would be lost for good at the first 0.
BETS = np.array([1 - 2.0**-16, 0.9, 0.7, *2.0 ** -np.arange(1, 8), *2.0 ** -np.arange(9, 20, 2)])
WEIGHTS = np.array([0.5, 0.1, 0.1, 0.1, *[0.03] * 6, *[0.02 / 6] * 6])
NEWTON_STEPS = 30
TILE, MOST_TILES = 16, 32  # the bounds that are solved at once, and the tiles that all of them make
TOLERANCE = 1e-3  # of a plan, in units of cost, until 1/√t is smaller


class Bound(NamedTuple):
    mean: Array  # [J], valid whether or not it has settled
    settled: Array  # [J] bool


def log_wealth(samples: Array, counts: Array, zeros: Array, mean: Array) -> tuple[Array, Array]:
    """The log of the bettors' wealth if the mean were mean[J], and minus its derivative in log mean.

    They have seen each of samples[M, J] counts[M, J] times, and 0 another zeros[J] times.
    """
    bets, ratio = real(BETS)[:, None], (samples / mean)[:, None]
    gain = bets * (ratio - 1)
    logs = dot(counts[:, None], jnp.log1p(gain)) + zeros * real(np.log1p(-BETS))[:, None]
    logs += real(np.log(WEIGHTS))[:, None]
    best = jnp.max(logs, axis=0)
    shares = jnp.exp(logs - best)
    slope = dot(shares, dot(counts[:, None], bets * ratio / (1 + gain)))
    return best + jnp.log(total(shares)), slope / total(shares)


def lower_bound(
    samples: Array, counts: Array, zeros: Array, level: Array, guess: Array, tolerance: Array
) -> Bound:
    """The mean at which the log of the wealth is `level`. A guess[J] of 0 stands for none.

    That log is convex and falling in log mean. So from anywhere, a Newton step lands at or below the root.
    """
    average = dot(counts, samples) / jnp.maximum(total(counts) + zeros, 1)
    least = epsilon() * average

    def newton(last: Bound) -> Bound:
        point = jnp.maximum(last.mean, least)
        wealth, slope = log_wealth(samples, counts, zeros, point)
        mean = point * jnp.exp((wealth - level) / slope)
        # A step from above can land far below, where the next is short only because the mean is small.
        step = jnp.abs(jnp.log(jnp.maximum(mean, least) / point))
        settled = step * jnp.maximum(point, jnp.where(step > 0.1, average, 0)) <= tolerance + 16 * least
        return select(last.settled, last, Bound(mean, settled))

    first = Bound(jnp.where(guess > 0, jnp.minimum(guess, average), average), average == 0)
    return repeat(lambda last: ~last.settled, newton, first, NEWTON_STEPS)


class Solved(NamedTuple):
    mean: Array  # [J], each bound
    samples: Array  # [M, J], what it was solved for


class Wagers(NamedTuple):
    """J bounds. Bound j is for the mean of offset + V(next_state). Its pair's Q is at least base + that."""

    next_state: Array  # [M, J]
    offset: Array  # [M, J]
    counts: Array  # [M, J] floats
    zeros: Array  # [J] floats, further samples that count as 0
    base: Array  # [J], with J a multiple of A·n
    level: Array  # [], the log of the wealth that rules a mean out

    def samples(self, value: Array) -> Array:
        return jnp.where(self.counts > 0, self.offset + take(value, self.next_state), 0)


class Iterate(NamedTuple):
    q: Array  # [A, n]
    solved: Solved
    sweeps: Array  # [] int32
    settled: Array  # [] bool
    exact: Array  # [] bool, whether every bound so far has settled


def _iterate(
    model: Model, wagers: Wagers, q: Array, solved: Solved, changed: Array, tolerance: Array, max_sweeps: Data
) -> Iterate:
    """Sweep from q[A, n], which never falls. changed[J] marks the bounds with new counts.

    A bound rises with its samples, and scales with them. So if the samples have grown by factors from a to b,
    the new bound is between a and b times the old one. It is solved again only when that range is too wide.
    """

    def running(last: Iterate) -> Array:
        return ~last.settled & (last.sweeps < max_sweeps)

    def sweep(last: Iterate) -> Iterate:
        go, value = running(last), least(last.q)
        samples = wagers.samples(model.spread(value))
        close = jnp.maximum(tolerance, 8 * epsilon() * value.max())
        low, high = _bracket(last.solved, samples)
        stale = go & ((changed & (last.sweeps == 0)) | (high - low > close / 2))
        solved, exact = _solve(wagers, last.solved, samples, low, stale, close / 2)
        backed_up = (wagers.base + jnp.where(stale, solved.mean, low)).reshape(-1, *q.shape).max(axis=0)
        new = select(go, jnp.fmax(last.q, backed_up), last.q)
        settled = last.settled | (go & (jnp.max(least(new) - value) <= close))
        return Iterate(new, solved, last.sweeps + go, settled, last.exact & exact)

    return until_done(running, sweep, Iterate(q, solved, jnp.int32(0), jnp.bool(False), jnp.bool(True)))


def _bracket(solved: Solved, samples: Array) -> tuple[Array, Array]:
    """[J] twice: what the bounds lie between, for new samples[M, J]."""
    known = solved.samples > 0
    ratio = samples / jnp.where(known, solved.samples, 1)
    low = solved.mean * jnp.where(solved.mean > 0, least(jnp.where(known, ratio, jnp.inf)), 0)
    high = solved.mean * -least(jnp.where(known, -ratio, 0))
    return low, jnp.where(jnp.any(~known & (samples > 0), axis=0), jnp.inf, high)


def _solve(
    wagers: Wagers, solved: Solved, samples: Array, guess: Array, stale: Array, tolerance: Array
) -> tuple[Solved, Array]:
    """With the stale[J] bounds solved again, a tile at a time, and whether they all settled."""
    size = len(stale)
    width = min(size, max(TILE, power_of_two(size) // MOST_TILES))

    def tile(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        means, pending, exact = state
        chosen, wanted = pick(jnp.where(pending, 0, -jnp.inf), width)
        own, counts, zeros = (x[..., chosen] for x in (samples, wagers.counts, wagers.zeros))
        bound = lower_bound(jnp.where(wanted, own, 0), counts, zeros, wagers.level, guess[chosen], tolerance)
        targets = jnp.where(wanted, chosen, size)
        means = means.at[targets].set(bound.mean, mode="drop")
        return means, pending.at[targets].set(False, mode="drop"), exact & bound.settled.all()

    means, _, exact = until_done(lambda state: state[1], tile, (solved.mean, stale, jnp.bool(True)))
    return Solved(means, jnp.where(stale, samples, solved.samples)), exact


class Ledger(NamedTuple):
    outcomes: Outcomes
    q: Array  # [A, n], the highest lower bound so far
    solved: Solved


class Betting(Learner, Checked, leaps=True, hidden_costs=True):
    """Bounds each pair's mean next value from below by betting, and ignores the features.

    With probability 1 - δ every plan is optimistic. It has no set for the kernel, and no regret bound is
    derived. With hidden costs it bets on the cost plus the next value.

    Args:
        growth: an epoch ends when a pair's visits have grown by more than this share.
        outcomes: the different outcomes that it keeps for each pair. The default is as many as a simulation
            needs, and 64 in an `Agent`. Further ones count as reaching a goal for free, which is still
            optimistic, and make the plan UNCONVERGED.
        failure_probability, cost_floor, max_sweeps: as in `Levis`.

    Raises:
        ValueError: a parameter is out of range.
    """

    _uses_features = False

    _: KW_ONLY
    failure_probability: float = number(default=0.01, above=0, below=1)
    growth: float = number(default=0.1, at_least=0)
    cost_floor: float = number(default=0.0, at_least=0)
    max_sweeps: int = whole_number(default=10_000)
    outcomes: int | None = whole_number(default=None, static=True)

    @numpy_rules
    def start(self, model: Model, key: Array) -> Epoch:
        outcomes = Outcomes.start(model, self.outcomes)
        wagers = self._wagers(model, outcomes)
        q = jnp.where(model.available[model.live].T, self._known_cost(model), jnp.inf)
        return self._epoch(model, Ledger(outcomes, q, Solved(wagers.zeros, wagers.counts)), Status.OK, key)

    @numpy_rules
    @traced_once
    def update(self, model: Model, memory: Ledger, visits: Visits, key: Array) -> Epoch:
        outcomes = memory.outcomes.add(visits)
        wagers, changed = self._wagers(model, outcomes), (outcomes.visits != memory.outcomes.visits).ravel()
        changed = jnp.tile(changed, len(wagers.base) // len(changed))
        # A plan that stopped at a change as large as a step's cost could still prefer a cycle.
        cost = self._known_cost(model)
        tolerance = self._unit(model) * jnp.minimum(TOLERANCE, real(visits.steps) ** -0.5)
        paid = model.available[model.live].T & (cost > 0)
        tolerance = jnp.minimum(tolerance, jnp.min(cost, where=paid, initial=jnp.inf) / 2)
        end = _iterate(model, wagers, memory.q, memory.solved, changed, tolerance, self.max_sweeps)
        status = jnp.where(end.settled & end.exact & ~outcomes.lost.any(), Status.OK, Status.UNCONVERGED)
        return self._epoch(model, Ledger(outcomes, end.q, end.solved), status, key)

    def _wagers(self, model: Model, outcomes: Outcomes) -> Wagers:
        """On V(s'), to which a known cost is added. With hidden costs, also on cost + V(s')."""
        next_state, counts = (x.reshape(len(x), -1) for x in (outcomes.next_state, real(outcomes.counts)))
        level = jnp.log(len(model.live) / real(self.failure_probability))
        lost, base = real(outcomes.lost).ravel(), self._known_cost(model).ravel()
        plain = Wagers(next_state, jnp.zeros_like(counts), counts, lost, base, level)
        if outcomes.cost is None:
            return plain
        floored = self.cost_floor > 0  # without a floor, the bet on V(s') alone adds nothing
        whole = plain._replace(offset=outcomes.cost.reshape(counts.shape), base=0 * base)
        both = zip(plain._replace(counts=floored * counts)[:-1], whole[:-1], strict=True)
        return Wagers(*(jnp.concatenate(pair, axis=-1) for pair in both), level + floored * jnp.log(2))  # type: ignore[call-arg]

    def _epoch(self, model: Model, ledger: Ledger, status: Array | int, key: Array) -> Epoch:
        policy = greedy_policy(model.spread(ledger.q.T) / self._unit(model), key)
        seen = ledger.outcomes.visits[policy[model.live], jnp.arange(len(model.live))]
        never = jnp.asarray(jnp.iinfo(count_type()).max, count_type())
        trigger = Quota(never, fraction_of(seen, self.growth))
        return Epoch(policy, trigger, ledger, status, model.spread(least(ledger.q)))

    def _known_cost(self, model: Model) -> Array:
        """[A, n]: what a step is known to cost at least, under the floor."""
        return jnp.fmax(real(model.cost)[model.live].T, self.cost_floor)

    def _unit(self, model: Model) -> Array:
        if model.cost_bound is not None:
            model = model.replace(cost=jnp.where(jnp.isnan(model.cost), model.cost_bound, 0))
        return cost_unit(model, self.cost_floor)
