"""The true problems as flat tables, which only the simulator sees."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, power_of_two, take
from levis_jax._numerics.frozen import Frozen, static
from levis_jax.problems import SSP, Solution
from levis_jax.problems.valid import Polytope

_SHARED = ("checkpoints", "max_steps", "info", "truths")


class World(Frozen):
    """States are numbered by their place in `model.live`, and a pair is place·A + action.

    A pair's outcomes are padded to a power of two with copies of the last. Shapes are those of one truth.
    With several, their tables follow one another along the first axis, and seed i meets truth i mod their
    number.
    """

    threshold: Data  # [n·A, M] uint32, cumulative probabilities times 2³²
    destination: Data  # [n·A, M] int32, the successor's place, or -1 for a goal
    next_state: Data  # [n·A, M] int32, the successor in the user's numbers
    start_threshold: Data  # [a power of two] uint32
    start_place: Data  # the same shape, int32
    cost: Data  # [n·A], or [n·A, M] if it depends on the outcome
    gap: Data  # [n·A], Q* - V*
    theta: Data  # [d], or None when there are no confidence sets, or no θ gives the truth
    ceiling: Data  # [S], V* under the learner's cost floor
    checkpoints: Data  # [N], in the type of the run's counts
    max_steps: Data  # [], in the same type
    probability: Data  # [n·A, M], under leaps: not rounded, and 0 in the padding
    start_probability: Data  # the shape of `start_place`, likewise
    info: dict[str, Data]  # NaN, in the shape of each number that the learner reports
    truths: int = static(default=1)

    @property
    def leaps(self) -> bool:
        return self.probability is not None

    def first(self, table: Data, seed: Array) -> Data:
        """The row of a table at which each seed's truth begins."""
        return 0 if self.truths == 1 else self._truth(seed) * (len(table) // self.truths)

    def of(self, seed: Array) -> "World":
        """The world of one seed, with only its truth."""
        if self.truths == 1:
            return self
        tables = {name: x for name, x in vars(self).items() if name not in _SHARED and x is not None}
        split = {name: x.reshape(self.truths, -1, *x.shape[1:]) for name, x in tables.items()}
        return self.replace(**{name: take(x, self._truth(seed)) for name, x in split.items()}, truths=1)

    def paid(self, pair: Array, slot: Array) -> Array:
        """The cost of each outcome."""
        if self.cost.ndim == 1:
            return take(self.cost, pair)
        return take(self.cost.ravel(), pair * self.cost.shape[1] + slot)

    def _truth(self, seed: Array) -> Array:
        return (seed % jnp.uint32(self.truths)).astype(jnp.int32)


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
    place = np.full(model.states, -1, np.int32)
    place[model.live] = np.arange(len(model.live))
    successor, chance, paid = (
        _rows(part, model.live) for part in zip(*map(SSP.outcomes, problems), strict=True)
    )
    threshold, order, probability = _table(chance)
    next_state, cost = (np.take_along_axis(x, order, axis=1) for x in (successor, paid))
    start_threshold, start_order, start_probability = _table(np.array([ssp.start for ssp in problems]))
    q, value = (np.array([getattr(each, name) for each in best]) for name in ("q", "value"))
    gap = np.where(model.available, np.maximum(q - value[..., None], 0), 0)
    count = np.int64 if leaps else np.int32
    return World(
        threshold=threshold,
        destination=place[next_state],
        next_state=next_state,
        start_threshold=start_threshold.ravel(),
        start_place=place[start_order].ravel(),
        cost=cost[:, 0] if np.all(cost == cost[:, :1]) else cost,
        gap=gap[:, model.live].ravel(),
        theta=None,
        ceiling=np.concatenate([each.value for each in floored]),
        checkpoints=checkpoints.astype(count),
        max_steps=count(max_steps),
        probability=probability if leaps else None,
        start_probability=start_probability.ravel() if leaps else None,
        info={},
        truths=len(problems),
    )


def identified_theta(ssp: SSP) -> np.ndarray:
    """The shortest θ that gives the true kernel. No data can tell θ* from it."""
    valid, theta = ssp.model.valid, ssp.theta
    return theta - valid.null @ (valid.null.T @ theta) if isinstance(valid, Polytope) else theta


def _rows(tables: Sequence[np.ndarray], live: np.ndarray) -> np.ndarray:
    """[truths·n·A, the most M], from each truth's table[S, A, M], padded with zeros."""
    shape = (len(tables), len(live), tables[0].shape[1], max(table.shape[2] for table in tables))
    rows = np.zeros(shape, tables[0].dtype)
    for own, table in zip(rows, tables, strict=True):
        own[..., : table.shape[2]] = table[live]
    return rows.reshape(-1, shape[3])


def _table(probability: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Thresholds, columns and probabilities for sampling from each row, without the impossible columns."""
    possible = probability > 0
    last = possible.sum(axis=1, keepdims=True) - 1
    slots = np.arange(power_of_two(int(last.max()) + 1))
    order = np.take_along_axis(np.argsort(~possible, axis=1, kind="stable"), np.minimum(slots, last), axis=1)
    cumulative = np.take_along_axis(np.cumsum(probability, axis=1), order, axis=1)
    threshold = np.minimum(np.rint(cumulative * 2.0**32), 2.0**32 - 1).astype(np.uint32)
    return threshold, order, np.where(slots <= last, np.take_along_axis(probability, order, axis=1), 0)
