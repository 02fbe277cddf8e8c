"""Algorithm 1 for one seed at a time on each core.

Within an epoch, steps are counted by state. log det Σ is concave in those counts, so the sum of ‖φ‖² in
the last known inverse bounds its growth. The counts enter Σ only when that bound reaches log 2.
"""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

import levis_jax as lj
from bench.peers.compiled.basics import add_row, inlined, kernel, threefry
from bench.peers.compiled.planning import evi, expect, tie_level
from bench.peers.compiled.tables import BLOCK, Tables, build_tables
from levis_jax.planning.backups import FEW_ACTIONS

STEP, START, LEARNER = range(3)  # the streams of one seed
DOUBLED = math.log(2) - 1e-9
TRUNCATED = int(lj.Status.TRUNCATED)


class CompiledRuns(NamedTuple):
    """The fields of `lj.Runs` with the same names."""

    episodes: np.ndarray  # [N]
    regret: np.ndarray  # [seeds, N]
    gap_regret: np.ndarray  # [seeds, N]
    steps: np.ndarray  # [seeds]
    epochs: np.ndarray  # [seeds]
    status: np.ndarray  # [seeds]


class _Settings(NamedTuple):
    value_bound: float
    ridge: float
    failure_probability: float
    radius_scale: float
    max_sweeps: int
    max_steps: int


def simulate(
    ssp: lj.SSP,
    learner: lj.Levis,
    *,
    episodes: int,
    seeds: int | Sequence[int] = 1,
    checkpoints: Sequence[int] = (),
    max_steps: int | None = None,
) -> CompiledRuns:
    """As `lj.simulate`, in float64, recording the last episode and `checkpoints`."""
    paper = type(learner) is lj.Levis and learner.time_trigger
    if not paper or (learner.radius, learner.on_empty) != ("paper", "zero"):
        raise ValueError("The Numba peer is the paper's LEVIS: its radius, its triggers and its empty plan.")
    best = lj.solve(ssp)
    floored = lj.solve(ssp, cost_floor=learner.cost_floor) if learner.cost_floor else best
    if max_steps is None:
        max_steps = min(10**6 + 100 * episodes * max(best.t_star, floored.t_star), lj.simulation.MAX_STEPS)
    numbers = [float(getattr(learner, name)) for name in _Settings._fields[:4]]
    settings = _Settings(*numbers, int(learner.max_sweeps), int(max_steps))
    seeds = np.array(np.arange(seeds) if np.ndim(seeds) == 0 else seeds, np.int64)
    marks = np.union1d(checkpoints, [episodes]).astype(np.int64)
    sums, counts = np.full((len(seeds), len(marks), 2), np.nan), np.zeros((len(seeds), 3), np.int64)
    _run_all(*build_tables(ssp, best, learner.cost_floor), settings, seeds, marks, sums, counts)
    return CompiledRuns(marks, sums[..., 0] - marks * best.start_value, sums[..., 1], *counts.T)


# Numba's cache misses edits to the other files, so it is used only where a folder is named for it.
@numba.njit(parallel=True, cache="NUMBA_CACHE_DIR" in os.environ)
def _run_all(
    features, moves, cost, state, start_threshold, start_place, work, faces, rows,
    settings, seeds, marks, sums, counts,
):  # fmt: skip
    for i in numba.prange(len(seeds)):
        tables = Tables(features, moves, cost, state, start_threshold, start_place, work, faces, rows)
        counts[i, 0], counts[i, 1], counts[i, 2] = _allocate_and_run(
            tables, settings, seeds[i], marks, sums[i]
        )


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _allocate_and_run(tables, settings, seed, marks, sums):
    places, pairs = len(tables.cost), tables.cost.size
    w, rows = tables.work.copy(), np.empty(places, tables.rows.dtype)
    faces, owner = np.empty(pairs + 1, tables.faces.dtype), np.empty(pairs, np.uint32)
    q, value = np.empty(tables.cost.shape), np.empty(places + 1)
    known, order = np.empty(q.shape, np.bool_), np.zeros(q.shape, np.int32)
    scratch = np.empty(places), np.zeros(places + 1), np.empty(q.shape), known, order
    return _run(tables, settings, seed, marks, sums, w, rows, faces, owner, q, value, scratch)


@kernel
def _run(tables, settings, seed, marks, sums, work, rows, faces, owner, q, value, scratch):
    """Fills sums[N, 2] with the cost and the gap at marks[N]. Returns the steps, epochs and status."""
    w, places, d = work[0], len(rows), len(work[0].center)
    for j in range(d):
        w.triangle[j, j] = math.sqrt(settings.ridge)
    for place in range(places):
        value[place] = 1.0
        for action in range(q.shape[1]):
            q[place, action] = 1.0 if tables.cost[place, action] < np.inf else np.inf
    value[places] = 0.0
    order = scratch[4]
    _begin_epoch(tables, w, rows, q, value, order, seed, 0)

    t = deadline = episodes = recorded = epochs = status = 0
    cost = gap = growth = 0.0
    place, one_start = _start(tables, seed, 0), len(tables.start_place) == 1
    for _ in range(settings.max_steps):  # each round takes at least one step
        if t % BLOCK == 0:
            for i in range(BLOCK):
                w.words[i] = threefry(seed, STEP, t + i, 0)[0]
        restart, mark, first = tables.start_place[0], marks[recorded], t % BLOCK
        for i in range(first, min(BLOCK, first + min(max(deadline, 1), settings.max_steps) - t)):
            row, word, slot = rows[place], w.words[np.uint64(i)], 0
            for j in range(len(row.threshold) - 1):
                slot += word >= row.threshold[j]
            row.arrivals[np.uint64(slot)] += 1
            t, cost, gap, growth = t + 1, cost + row.cost, gap + row.gap, growth + row.leverage
            place = row.place[np.uint64(slot)]
            episodes += place == places
            if one_start:
                place = restart if place == places else place
            elif place == places:
                place = _start(tables, seed, t)
            if growth >= DOUBLED or episodes == mark:
                break
        if growth >= DOUBLED or t >= deadline:
            growth = _regress(w, rows, value)
            if growth >= DOUBLED or t >= deadline:
                bound, ridge = settings.value_bound, settings.ridge
                inside = 4 * float(t) ** 2 * (1 + t * bound**2 / ridge) / settings.failure_probability
                radius = settings.radius_scale * (
                    bound * math.sqrt(d * math.log(inside)) + math.sqrt(ridge * d)
                )
                if q.shape[1] > FEW_ACTIONS:  # or else all come first, and every tie is found
                    _draw_order(tables, order, seed, t)
                planned = evi(
                    w, tables.features, tables.cost, faces, owner, q, value, scratch,
                    radius, 1 / t, settings.max_sweeps,
                )  # fmt: skip
                _begin_epoch(tables, w, rows, q, value, order, seed, t)
                status, epochs, deadline, growth = max(status, planned), epochs + 1, 2 * t, 0.0
            else:
                _leverages(w, rows)
        if episodes == mark:
            sums[recorded, 0], sums[recorded, 1] = cost, gap
            recorded += 1
        if recorded == len(marks) or t == settings.max_steps:
            break
    return t, epochs, status if recorded == len(marks) else TRUNCATED


@inlined
def _start(tables, seed, t):
    word, slot = threefry(seed, START, t, 0)[0], 0
    for i in range(len(tables.start_place) - 1):
        slot += word >= tables.start_threshold[i]
    return tables.start_place[slot]


@kernel
def _draw_order(tables, order, seed, t):
    """order[n, A]: of tied actions, the first is taken."""
    key0, key1 = threefry(seed, LEARNER, t, 0)
    for place in range(len(order)):
        for action in range(order.shape[1]):
            order[place, action] = threefry(key0, key1, tables.state[place], action)[0] >> 2


@kernel
def _begin_epoch(tables, w, rows, q, value, order, seed, t):
    """Draw among the greedy actions of q[n, A] as the package does, and fill rows[n] with what those do."""
    key0, key1 = threefry(seed, LEARNER, t, 0)
    for place in range(len(rows)):
        level, first, ties, action = tie_level(value[place]), 2**30, 0, 0
        for a in range(q.shape[1]):
            ties += q[place, a] <= level
            if q[place, a] <= level and order[place, a] < first:
                first, action = order[place, a], a
        if t == 0 or q.shape[1] <= FEW_ACTIONS:
            left, right = threefry(key0, key1, 0, tables.state[place])  # as `jax.random.bits` draws them
            pick, rank, action = np.int64(left ^ right) % max(ties, 1), 0, 0
            for a in range(q.shape[1] - 1):
                rank += q[place, a] <= level
                action += rank <= pick
        row, pair = rows[place], place * q.shape[1] + action
        move = tables.moves[pair]
        for j in range(len(row.place)):
            row.threshold[j], row.place[j], row.arrivals[j] = move.threshold[j], move.place[j], 0
        row.cost, row.gap = move.cost, move.gap
        expect(tables.features[pair], value, row.feature)
    for j in range(len(w.diagonal)):
        w.diagonal[j] = w.triangle[j, j]
    _leverages(w, rows)


@kernel
def _regress(w, rows, value):
    """Move the counted steps into Σ and b. Returns the rise in log det Σ since the epoch began."""
    d = len(w.diagonal)
    for place in range(len(rows)):
        row, count, target = rows[place], 0.0, 0.0
        for j in range(len(row.place)):
            count, target = count + row.arrivals[j], target + row.arrivals[j] * value[row.place[j]]
            row.arrivals[j] = 0
        if count > 0:
            root = math.sqrt(count)
            for j in range(d):
                w.row[j] = root * row.feature[j]
            w.row[d] = target / root
            add_row(w.triangle, w.row)
    ratio = 1.0
    for j in range(d):
        ratio *= w.triangle[j, j] / w.diagonal[j]
    return 2 * math.log(ratio)


@kernel
def _leverages(w, rows):
    """Each row's ‖φ‖² in Σ⁻¹."""
    for place in range(len(rows)):
        row, square = rows[place], 0.0
        for j in range(len(w.diagonal)):
            rest = row.feature[j]
            for i in range(j):
                rest -= w.triangle[i, j] * w.row[i]
            w.row[j] = rest / w.triangle[j, j]
            square += w.row[j] ** 2
        row.leverage = square
