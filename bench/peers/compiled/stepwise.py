"""`QLearning` and `RealTimeBetting` as scalar loops that work in place, with the package's random numbers."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
from joblib import cpu_count

import levis_jax as lj
from bench.peers.compiled.basics import EPSILON, inlined, kernel, threefry
from bench.peers.compiled.levis import TRUNCATED, CompiledRuns
from levis_jax.learners.tabular.betting import BETS, NEWTON_STEPS, WEIGHTS
from levis_jax.learners.tabular.real_time import SETTLED, STALE

STEP, START, ACTION = 0, 1, 4  # streams of one seed
BLOCK = 256  # steps whose random numbers are drawn at once
PRIOR = np.log(WEIGHTS)
_one_seed = numba.njit(nogil=True, cache="NUMBA_CACHE_DIR" in os.environ)


class Problem(NamedTuple):
    threshold: np.ndarray  # [S, A, M] uint32, cumulative probabilities times 2³²
    successor: np.ndarray  # [S, A, M] int32
    outcomes: np.ndarray  # [S, A] int32
    cost: np.ndarray  # [S, A], +inf for an unavailable action
    gap: np.ndarray  # [S, A]
    goal: np.ndarray  # [S] bool
    start_threshold: np.ndarray  # [starts] uint32
    starts: np.ndarray  # [starts] int32


def simulate(
    ssp: lj.SSP,
    learner: lj.QLearning | lj.RealTimeBetting,
    *,
    episodes: int,
    seeds: int | Sequence[int] = 1,
    max_steps: int = lj.simulation.MAX_STEPS,
) -> CompiledRuns:
    """As `lj.simulate`, in float64, recording the last episode."""
    best, (successor, chance, paid), model = lj.solve(ssp), ssp.outcomes(), ssp.model
    plain = np.allclose(np.where(chance > 0, paid, ssp.cost[..., None]), ssp.cost[..., None])
    if learner.cost_floor or model.cost_bound is not None or not plain or ssp.start[model.goal].any():
        raise ValueError("The Numba peer needs known costs of pairs, no floor, and no start at a goal.")
    order, starts = np.argsort(chance == 0, axis=2, kind="stable"), np.flatnonzero(ssp.start)
    problem = Problem(
        _thresholds(np.take_along_axis(chance, order, 2)),
        np.take_along_axis(successor, order, 2).astype(np.int32),
        np.count_nonzero(chance, axis=2).astype(np.int32),
        np.where(model.available, ssp.cost, np.inf),
        np.where(model.available, np.maximum(best.q - best.value[:, None], 0), 0),
        model.goal,
        _thresholds(ssp.start[starts]),
        starts.astype(np.int32),
    )
    if isinstance(learner, lj.QLearning):
        run, numbers = _q_learning, (learner.rate, learner.exploration, learner.half_life or math.inf)
    else:
        run, numbers = _betting, (math.log(len(model.live) / learner.failure_probability), learner.growth)
    seeds = np.array(np.arange(seeds) if np.ndim(seeds) == 0 else seeds, np.int64)
    totals = np.zeros((len(seeds), 4))
    with ThreadPoolExecutor(cpu_count()) as pool:
        settings = problem, np.array(numbers, float), episodes, max_steps
        list(pool.map(lambda seed, row: run(*settings, seed, row), seeds, totals))
    cost, gap, steps, done = totals.T
    cost, gap = (np.where(done == episodes, x, np.nan)[:, None] for x in (cost, gap))
    counts = steps.astype(np.int64), np.zeros(len(seeds), int), np.where(done == episodes, 0, TRUNCATED)
    return CompiledRuns(np.array([episodes]), cost - episodes * best.start_value, gap, *counts)


def _thresholds(chance: np.ndarray) -> np.ndarray:
    return np.minimum(np.rint(np.cumsum(chance, axis=-1) * 2.0**32), 2.0**32 - 1).astype(np.uint32)


@kernel
def _draw(seed, first, words):  # words[3, BLOCK]: for the move, the choice and the coin
    for i in range(BLOCK):
        words[0, i] = threefry(seed, STEP, first + i, 0)[0]
        words[1, i], words[2, i] = threefry(seed, ACTION, first + i, 0)


@inlined
def _begin(problem, seed, step):
    word, low, high = threefry(seed, START, step, 0)[0], 0, len(problem.starts) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if word >= problem.start_threshold[middle] else (low, middle)
    return problem.starts[low]


@inlined
def _move(problem, state, action, word):
    slot = 0
    while slot < problem.outcomes[state, action] - 1 and word >= problem.threshold[state, action, slot]:
        slot += 1
    return problem.successor[state, action, slot]


@inlined
def _least(q, state):
    best = 0
    for action in range(1, q.shape[1]):
        best = action if q[state, action] < q[state, best] else best
    return best


@inlined
def _one_of(q, state, most, word):  # among the actions whose Q is at most `most`
    tied = 0
    for action in range(q.shape[1]):
        tied += q[state, action] <= most
    left = word % np.uint32(tied) if tied > 1 else 0
    for action in range(q.shape[1]):
        left -= q[state, action] <= most
        if left < 0:
            return action
    return 0


@_one_seed
def _q_learning(problem, numbers, episodes, max_steps, seed, totals):
    cost = problem.cost
    q, visits = np.where(cost < np.inf, 0.0, np.inf), np.zeros(cost.shape, np.int32)
    words = np.zeros((3, BLOCK), np.uint32)
    _learn_q(problem, numbers, seed, episodes, max_steps, totals, words, q, visits)


@kernel
def _learn_q(problem, numbers, seed, episodes, max_steps, totals, words, q, visits):
    rate, exploration, half_life = numbers[0], numbers[1], numbers[2]
    state = _begin(problem, seed, 0)
    cost = gap = 0.0
    steps = done = 0
    while done < episodes and steps < max_steps:
        at = steps % BLOCK
        if at == 0:
            _draw(seed, steps, words)
        seen = 0
        for action in range(q.shape[1]):
            seen += visits[state, action]
        random = words[2, at] * 2.0**-32 < exploration / (1 + seen / half_life)
        action = _one_of(q, state, 1e300 if random else q[state, _least(q, state)], words[1, at])
        to, paid = _move(problem, state, action, words[0, at]), problem.cost[state, action]
        error = paid + q[to, _least(q, to)] - q[state, action]
        q[state, action] += rate / (1 + visits[state, action] / half_life) * error
        visits[state, action] += 1
        cost += paid
        gap += problem.gap[state, action]
        steps += 1
        state = to
        if problem.goal[to]:
            state, done = _begin(problem, seed, steps), done + 1
    totals[0], totals[1], totals[2], totals[3] = cost, gap, steps, done


# A pair's newest entry, its visits, and those at which it is solved again. Then an outcome that was seen.
_PAIR = np.dtype([("first", np.int32), ("visits", np.int32), ("solved", np.int32)])
_ENTRY = np.dtype(
    [("low", float), ("high", float), ("link", np.int32), ("to", np.int32), ("count", np.int64)]
)


@_one_seed
def _betting(problem, numbers, episodes, max_steps, seed, totals):
    cost = problem.cost
    q, value = cost.copy(), np.array([row.min() for row in cost])
    memory = (
        q,
        value,
        np.zeros(cost.shape, _PAIR),
        np.zeros(problem.outcomes.sum() + 1, _ENTRY),
        np.zeros((2, len(BETS))),
    )
    words = np.zeros((3, BLOCK), np.uint32)
    _learn_bets(problem, numbers, seed, episodes, max_steps, totals, words, memory)


@kernel
def _learn_bets(problem, numbers, seed, episodes, max_steps, totals, words, memory):
    q, value, pairs, entries, _ = memory
    state = _begin(problem, seed, 0)
    cost = gap = 0.0
    steps = done = used = 0
    fresh = -1
    while done < episodes and steps < max_steps:
        at = steps % BLOCK
        if at == 0:
            _draw(seed, steps, words)
        action = _one_of(q, state, value[state], words[1, at])
        to, pair = _move(problem, state, action, words[0, at]), pairs[state, action]
        entry = pair.first
        while entry and entries[entry].to != to:
            entry = entries[entry].link
        if not entry:
            entry = used = used + 1
            entries[entry].link, entries[entry].to, pair.first = pair.first, to, entry
        entries[entry].count += 1
        pair.visits += 1
        if action != fresh:
            _back_up(problem, numbers, memory, state, action)
        cost += problem.cost[state, action]
        gap += problem.gap[state, action]
        steps += 1
        if problem.goal[to]:
            state, done, fresh = _begin(problem, seed, steps), done + 1, -1
            continue
        state = to
        for _ in range(q.shape[1]):
            fresh = _least(q, state)
            if _back_up(problem, numbers, memory, state, fresh):
                break
    totals[0], totals[1], totals[2], totals[3] = cost, gap, steps, done


@kernel
def _back_up(problem, numbers, memory, state, action):  # whether the action stays least
    q, value, pairs, entries, _ = memory
    pair = pairs[state, action]
    inverse = upper = total = 0.0
    entry = pair.first
    while entry:
        own = entries[entry]
        x = value[own.to]
        if x > 0:
            inverse += own.low / x
            upper += own.high * x
            total += own.count * x
        entry = own.link
    mean = 1 / inverse if inverse > 0 else 0.0
    average = total / max(pair.visits, 1)
    loose = upper - mean > STALE * (average - mean) + 8 * EPSILON * average
    if average > 0 and (loose or pair.visits > pair.solved):
        mean = max(mean, _solve(memory, pair.first, numbers[0], mean if mean > 0 else average, average))
        pair.solved = pair.visits + int(pair.visits * numbers[1])
    raised = problem.cost[state, action] + mean
    if raised > q[state, action]:
        q[state, action] = raised
        value[state] = q[state, _least(q, state)]
    return q[state, action] <= value[state]


@kernel
def _solve(memory, first, level, guess, average):
    _, value, _, entries, work = memory
    shares, slopes, mean, least = work[0], work[1], min(guess, average), EPSILON * average
    for _ in range(NEWTON_STEPS):
        point, entry, best, wealth, slope = max(mean, least), first, -np.inf, 0.0, 0.0
        for k in range(len(BETS)):
            shares[k], slopes[k] = PRIOR[k], 0.0
        while entry:
            count, ratio = entries[entry].count, value[entries[entry].to] / point
            for k in range(len(BETS)):
                shares[k] += count * math.log1p(BETS[k] * (ratio - 1))
                slopes[k] += count * BETS[k] * ratio / (1 + BETS[k] * (ratio - 1))
            entry = entries[entry].link
        for k in range(len(BETS)):
            best = max(best, shares[k])
        for k in range(len(BETS)):
            shares[k] = math.exp(shares[k] - best)
            wealth, slope = wealth + shares[k], slope + shares[k] * slopes[k]
        step = (best + math.log(wealth) - level) * wealth / slope
        last, mean = mean, point * math.exp(step)
        if (
            abs(step) <= SETTLED * math.log(average / max(point, mean)) + 16 * EPSILON
            or max(mean, last) <= least
        ):
            break
    entry, bound = first, max(mean, 1e-307) / point
    while entry:
        own, pull = entries[entry], 0.0
        ratio = value[own.to] / point
        for k in range(len(BETS)):
            pull += own.count * shares[k] / slope * BETS[k] / (1 + BETS[k] * (ratio - 1))
        own.low, own.high, entry = pull * ratio**2 / bound, pull * bound if ratio > 0 else np.inf, own.link
    return mean
