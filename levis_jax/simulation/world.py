"""The true problem as flat tables, which only the simulator sees."""

import numpy as np

from levis_jax._numerics.arrays import Data, power_of_two
from levis_jax._numerics.frozen import Frozen
from levis_jax.problems import SSP, Solution
from levis_jax.problems.valid import Polytope


class World(Frozen):
    """States are numbered by their place in `model.live`, and a pair is place·A + action.

    Successor lists are padded to a power of two with copies of their last entry.
    """

    threshold: Data  # [n·A, M] uint32, cumulative probabilities times 2³²
    destination: Data  # [n·A, M] int32, the successor's place, or -1 for a goal
    next_state: Data  # [n·A, M] int32, the successor in the user's numbers
    start_threshold: Data  # [a power of two] uint32
    start_place: Data  # the same shape, int32
    cost: Data  # [n·A]
    gap: Data  # [n·A], Q* - V*
    theta: Data  # [d], or None when the learner has no confidence sets
    ceiling: Data  # [S], V* under the learner's cost floor
    checkpoints: Data  # [N], in the type of the run's counts
    max_steps: Data  # [], in the same type
    probability: Data  # [n·A, M], under leaps: not rounded, and 0 in the padding
    start_probability: Data  # the shape of `start_place`, likewise

    @property
    def leaps(self) -> bool:
        return self.probability is not None


def build_world(
    ssp: SSP, best: Solution, ceiling: np.ndarray, checkpoints: np.ndarray, max_steps: int, *, leaps: bool
) -> World:
    model = ssp.model
    place = np.full(model.states, -1, np.int32)
    place[model.live] = np.arange(len(model.live))
    shape = (len(model.live) * model.actions, -1)
    threshold, next_state, probability = _table(
        ssp.probability[model.live].reshape(shape), ssp.successor[model.live].reshape(shape)
    )
    start_threshold, start_place, start_probability = _table(ssp.start[None], place[None])
    gap = np.where(model.available, np.maximum(best.q - best.value[:, None], 0), 0)
    count = np.int64 if leaps else np.int32
    return World(
        threshold=threshold,
        destination=place[next_state],
        next_state=next_state,
        start_threshold=start_threshold[0],
        start_place=start_place[0],
        cost=model.cost[model.live].ravel(),
        gap=gap[model.live].ravel(),
        theta=None,
        ceiling=ceiling,
        checkpoints=checkpoints.astype(count),
        max_steps=count(max_steps),
        probability=probability if leaps else None,
        start_probability=start_probability[0] if leaps else None,
    )


def identified_theta(ssp: SSP) -> np.ndarray:
    """The shortest θ that gives the true kernel. No data can tell θ* from it."""
    valid, theta = ssp.model.valid, ssp.theta
    return theta - valid.null @ (valid.null.T @ theta) if isinstance(valid, Polytope) else theta


def _table(probability: np.ndarray, outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Thresholds, outcomes and probabilities for sampling from each row, without the impossible outcomes."""
    possible = probability > 0
    last = possible.sum(axis=1, keepdims=True) - 1
    slots = np.arange(power_of_two(int(last.max()) + 1))
    order = np.take_along_axis(np.argsort(~possible, axis=1, kind="stable"), np.minimum(slots, last), axis=1)
    cumulative = np.take_along_axis(np.cumsum(probability, axis=1), order, axis=1)
    threshold = np.minimum(np.rint(cumulative * 2.0**32), 2.0**32 - 1).astype(np.uint32)
    listed = np.where(slots <= last, np.take_along_axis(probability, order, axis=1), 0)
    return threshold, np.take_along_axis(outcome, order, axis=1).astype(np.int32), listed
