"""The true problems and their schedule as flat tables, which only the simulator sees, in JAX or in NumPy."""

import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, invert, power_of_two, take
from levis_jax._numerics.frozen import Frozen, static
from levis_jax.limits import require_memory
from levis_jax.problems import SSP, Changing, Solution
from levis_jax.problems.valid import Polytope

MOST_EMPTY = 0.9999  # so that a round of steps cannot overflow the count of episodes
_SHARED = ("checkpoints", "checkpoint_count", "max_steps")  # the arrays that are no one problem's


class Phase(Frozen):
    problem: Data  # [] uint32
    until: Data  # [] count, the episodes at its end
    # [2, M, R]: the epoch's arrivals in earlier phases, and their mean cost. None if costs stay the same.
    earlier: Data = None

    def mean_cost(self, arrivals: Data, cost: Data) -> Data:
        """[M, R], of all the epoch's arrivals. This phase's `cost` counts only where it was paid."""
        if self.earlier is None:
            return cost
        (count, mean), arrivals = self.earlier, arrivals.astype(self.earlier.dtype)
        return mean + (arrivals - count) / arrivals.clip(1) * (cost - mean)


class Timetable(Frozen):
    """The schedule of a `Changing`, as far as a run can get."""

    order: Data  # [phases] uint32, padded to a power of two with copies of the last
    ends: Data  # [phases] counts
    shown: Data  # [problems, S, A], the costs that a learner gets after an episode, or None
    costs_change: bool

    @classmethod
    def of(cls, problems: Changing, episodes: int, count: type, *, costs_change: bool) -> Self:
        shown = np.array([each.cost for each in problems]) if problems.model.feedback == "full" else None
        ends = np.minimum(problems.ends, episodes + 1).astype(count)
        padded = np.minimum(np.arange(power_of_two(len(ends))), len(ends) - 1)
        return cls(problems.order.astype(np.uint32)[padded], ends[padded], shown, costs_change)

    def phase(self, episodes: Data) -> Phase:
        """Of the episode that follows so many."""
        within = episodes % self.ends[-1]
        if not isinstance(within, jax.Array):
            index = self.ends.searchsorted(within, side="right")
            return Phase(self.order[index], episodes - within + self.ends[index])
        index = invert(lambda i: take(self.ends, i), len(self.ends), within)
        return Phase(take(self.order, index), episodes - within + take(self.ends, index))

    def entered(self, episodes: Data, arrivals: Data, cost: Data) -> Phase:
        """That phase, for a seed whose epoch has had arrivals[M, R] so far, at these mean costs."""
        if arrivals is None or not self.costs_change:
            return self.phase(episodes)
        xp = jnp if isinstance(arrivals, jax.Array) else np
        return self.phase(episodes).replace(earlier=xp.array(xp.broadcast_arrays(arrivals, cost), float))

    def last_costs(self, episodes: Data) -> Data:
        """[S, A], of the last of so many episodes, and NaN if there is none. None without full feedback."""
        if self.shown is None:
            return None
        xp = jnp if isinstance(episodes, jax.Array) else np
        return xp.where(episodes > 0, self.shown[self.phase(episodes - 1).problem], np.nan)


class World(Frozen):
    """A state's *live index* is its position in `model.live`, and a pair is live_index·A + action.

    A pair's outcomes are padded to a power of two with copies of the last. Shapes are those of one
    problem. With several, their tables follow one another along the first axis, and seed i meets problem
    i mod their number. If the problem changes, its phase's number stands in for the seed's, and an outcome
    has the same slot in every problem.
    """

    threshold: Data  # [n·A, M] uint32, cumulative probabilities times 2³²
    destination: Data  # [n·A, M] int32, the successor's live index, or -1 for a goal
    next_state: Data  # [n·A, M] int32, the successor in the user's numbers
    start_threshold: Data  # [a power of two] uint32
    start_index: Data  # the same shape, int32
    cost: Data  # [n·A], or [n·A, M] if it depends on the outcome
    gap: Data  # [n·A], Q* - V*
    theta: Data  # [d], or None when there are no confidence sets, or no θ gives the true kernel
    ceiling: Data  # [S], V* under the learner's cost floor
    checkpoints: Data  # [N], in the type of the run's counts, and padded with its largest
    checkpoint_count: Data  # [] int32, without the padding
    max_steps: Data  # [], in the same type
    probability: Data  # [n·A, M], under leaps: not rounded, and 0 in the padding
    start_probability: Data  # the shape of `start_index`, likewise
    info: dict[str, Data]  # NaN, in the shape of each number that the learner reports
    problems: int = static(default=1)
    # An episode that starts at a goal is *empty*. The start tables above are for the others.
    empty_chance: Data = None  # [1], or None if no episode is empty
    empty_threshold: Data = None  # [a power of two] uint32, for how many of them come in a row
    counts_visits: bool = False
    records_policy: bool = False
    timetable: Timetable | None = None  # if the problem changes
    claim: Any = None  # then zeros, in the shape of `Audit.claim`

    @property
    def leaps(self) -> bool:
        return self.probability is not None

    def row_offset(self, table: Data, seed: Array) -> Data:
        """The row of a table at which each seed's problem begins."""
        return 0 if self.problems == 1 else self._problem(seed) * (len(table) // self.problems)

    def of(self, seed: Data) -> "World":
        """The world of one seed, with only its own problem."""
        if self.problems == 1:
            return self
        tables = {name: x for name, x in vars(self).items() if name not in _SHARED}
        arrays = {name: x for name, x in tables.items() if isinstance(x, jax.Array | np.ndarray)}
        split = {name: x.reshape(self.problems, -1, *x.shape[1:]) for name, x in arrays.items()}
        if isinstance(seed, np.integer):  # on the host
            return self.replace(**{name: x[seed % self.problems] for name, x in split.items()}, problems=1)
        return self.replace(**{name: take(x, self._problem(seed)) for name, x in split.items()}, problems=1)

    def recorded_episodes(self) -> np.ndarray:
        """[N] int64: the checkpoints without their padding, on the host."""
        return self.checkpoints[: self.checkpoint_count].astype(np.int64)

    def no_counts(self) -> np.ndarray:
        """[M] zeros, in the type of the run's counts."""
        return np.zeros(self.threshold.shape[1], self.max_steps.dtype)

    def padded(self, size: int) -> "World":
        """With room for `size` checkpoints, so that their number is not compiled in."""
        given = self.checkpoints[: min(size, self.checkpoint_count)]
        never = np.full(size - len(given), np.iinfo(given.dtype).max, given.dtype)
        return self.replace(checkpoints=np.concatenate([given, never]))

    def checkpoint(self, recorded: Array) -> Array:
        """[...]: the one after those that are recorded[...], or the last."""
        return take(self.checkpoints, jnp.minimum(recorded, len(self.checkpoints) - 1))

    def passed(self, recorded: Array, episodes: Array) -> Array:
        """[...] bool: whether episodes[...] reach that checkpoint."""
        return (recorded < self.checkpoint_count) & (episodes >= self.checkpoint(recorded))

    def paid(self, pair: Array, slot: Array) -> Array:
        """The cost of each outcome."""
        if self.cost.ndim == 1:
            return take(self.cost, pair)
        return take(self.cost.ravel(), pair * self.cost.shape[1] + slot)

    def _problem(self, seed: Array) -> Array:
        return (seed % jnp.uint32(self.problems)).astype(jnp.int32)


def build_world(
    problems: Sequence[SSP],
    best: Sequence[Solution],
    floored: Sequence[Solution],
    checkpoints: np.ndarray,
    max_steps: int,
    *,
    leaps: bool,
) -> World:
    model = problems[0].model
    live_index = np.full(model.states, -1, np.int32)
    live_index[model.live] = np.arange(len(model.live))
    successor, chance, paid = (
        _rows(part, model.live) for part in zip(*map(SSP.outcomes, problems), strict=True)
    )
    possible, count, timetable = chance > 0, np.int64 if leaps else np.int32, None
    if isinstance(problems, Changing):
        mean = np.concatenate([each.cost[model.live].ravel() for each in problems])
        successor, chance, paid, possible = _aligned(successor, chance, paid, mean, len(problems))
        costs_change = bool(np.ptp(paid.reshape(len(problems), -1), axis=0).any())
        timetable = Timetable.of(problems, int(checkpoints[-1]), count, costs_change=costs_change)
    threshold, order, probability = _table(chance, possible)
    starts = np.array([ssp.start for ssp in problems])
    empty = starts[:, model.goal].sum(axis=1)
    starts = np.where(model.goal, 0, starts) / (1 - empty[:, None])
    next_state, cost = (np.take_along_axis(x, order, axis=1) for x in (successor, paid))
    start_threshold, start_order, start_probability = _table(starts, starts > 0)
    q, value = (np.array([getattr(each, name) for each in best]) for name in ("q", "value"))
    gap = np.where(model.available, np.maximum(q - value[..., None], 0), 0)
    return World(
        threshold=threshold,
        destination=live_index[next_state],
        next_state=next_state,
        start_threshold=start_threshold.ravel(),
        start_index=live_index[start_order].ravel(),
        cost=cost[:, 0] if np.all(cost == cost[:, :1]) else cost,
        gap=gap[:, model.live].ravel(),
        theta=None,
        ceiling=np.concatenate([each.value for each in floored]),
        checkpoints=checkpoints.astype(count),
        checkpoint_count=np.int32(len(checkpoints)),
        max_steps=count(max_steps),
        probability=probability if leaps else None,
        start_probability=start_probability.ravel() if leaps else None,
        info={},
        problems=len(problems),
        empty_chance=empty if empty.any() else None,
        empty_threshold=_geometric(empty).ravel() if empty.any() else None,
        timetable=timetable,
    )


def _geometric(chance: np.ndarray) -> np.ndarray:
    """[problems, any]: thresholds for the successes before a failure, as far as 32 bits can tell."""
    if chance.max() > MOST_EMPTY:
        raise ValueError(
            f"All but {1 - chance.max():.2g} of the episodes start at a goal, and the limit is all but "
            f"{1 - MOST_EMPTY:.2g}. Start from the other states: the regret is the same, in fewer episodes."
        )
    width = power_of_two(math.ceil(-33 / np.log2(chance.max())) + 1)
    require_memory(24 * width * len(chance), "A run of so many problems that start at goals")
    return _thresholds(1 - chance[:, None] ** np.arange(1, width + 1))


def _thresholds(cumulative: np.ndarray) -> np.ndarray:
    return np.minimum(np.rint(cumulative * 2.0**32), 2.0**32 - 1).astype(np.uint32)


def identified_theta(ssp: SSP) -> np.ndarray:
    """The shortest θ that gives the true kernel. No data can tell θ* from it."""
    valid, theta = ssp.model.valid, ssp.theta
    return theta - valid.null @ (valid.null.T @ theta) if isinstance(valid, Polytope) else theta


def _rows(tables: Sequence[np.ndarray], live: np.ndarray) -> np.ndarray:
    """[problems·n·A, the most M], from each problem's table[S, A, M], padded with zeros."""
    shape = (len(tables), len(live), tables[0].shape[1], max(table.shape[2] for table in tables))
    rows = np.zeros(shape, tables[0].dtype)
    for own, table in zip(rows, tables, strict=True):
        own[..., : table.shape[2]] = table[live]
    return rows.reshape(-1, shape[3])


def _aligned(
    successor: np.ndarray, chance: np.ndarray, paid: np.ndarray, mean: np.ndarray, problems: int
) -> tuple[np.ndarray, ...]:
    """Those `_rows`, with a slot for every outcome that any problem has, and which slots are in use.

    Outcomes differ in their successor, or in whether they are free. One that cannot happen costs the mean.
    """
    (row, slot), pairs, kinds = np.nonzero(chance), len(chance) // problems, 2 * int(successor.max()) + 2
    key = row % pairs * kinds + 2 * successor[row, slot] + (paid[row, slot] > 0)
    distinct, which = np.unique(key, return_inverse=True)
    pair, kind = np.divmod(distinct, kinds)
    place = np.arange(len(pair)) - pair.searchsorted(pair)
    require_memory(128 * len(chance) * (place.max() + 1), "A run of these problems, with all their outcomes,")
    common = np.full((pairs, place.max() + 1), -1, np.int32)
    common[pair, place] = kind // 2
    common = np.tile(common, (problems, 1))
    new_chance, new_paid = np.zeros(common.shape), mean[:, None] * np.ones(common.shape)
    new_chance[row, place[which]], new_paid[row, place[which]] = chance[row, slot], paid[row, slot]
    return common, new_chance, new_paid, common >= 0


def _table(probability: np.ndarray, possible: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Thresholds, columns and probabilities for sampling from each row, with only the `possible` columns."""
    last = possible.sum(axis=1, keepdims=True) - 1
    slots = np.arange(power_of_two(int(last.max()) + 1))
    order = np.take_along_axis(np.argsort(~possible, axis=1, kind="stable"), np.minimum(slots, last), axis=1)
    cumulative = np.take_along_axis(np.cumsum(probability, axis=1), order, axis=1)
    chance = np.where(slots <= last, np.take_along_axis(probability, order, axis=1), 0)
    return _thresholds(cumulative), order, chance
