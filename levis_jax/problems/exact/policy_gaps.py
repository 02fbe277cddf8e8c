"""V^π - V* at the start, for many policies. It is the expected sum of Q* - V*, so nothing cancels."""

import numpy as np

from levis_jax.problems import graph
from levis_jax.problems.exact.batches import LONGEST, MOST_STATES
from levis_jax.problems.exact.chains import IllConditionedError, cost_and_time
from levis_jax.problems.ssp import SSP


def policy_gaps(ssp: SSP, gap: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """[U], from gap[S, A] and probabilities weight[U, S, A]. Infinite for one that may never arrive."""
    paid = np.sum(weight * gap, axis=2)
    found = _together(ssp, paid, weight) if ssp.model.states <= MOST_STATES else np.full(len(paid), np.nan)
    for index in np.flatnonzero(np.isnan(found)):
        found[index] = _alone(ssp, paid[index], weight[index])
    return found


def _together(ssp: SSP, paid: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """In dense arrays. NaN for a policy that takes too long for their accuracy."""
    goal, identity = ssp.model.goal, np.eye(ssp.model.states)
    chain = np.einsum("usa,sat->ust", weight, ssp.kernel()) * ~goal[:, None]
    reaches = np.sign(chain + identity)
    for _ in range(len(goal).bit_length()):
        reaches = np.sign(reaches @ reaches)
    visited = ssp.start @ reaches > 0
    arrives = np.all(~visited | (reaches @ goal > 0), axis=1)
    inside = (visited & arrives[:, None] & ~goal)[..., None]
    sides = np.stack([paid, np.ones_like(paid)], axis=2) * inside
    try:
        value, time = np.moveaxis(np.linalg.solve(identity - chain * inside, sides), 2, 0)
    except np.linalg.LinAlgError:
        return np.full(len(paid), np.nan)
    accurate = np.all(np.abs(time) <= LONGEST, axis=1)
    return np.where(arrives, np.where(accurate, np.maximum(value @ ssp.start, 0), np.nan), np.inf)


def _alone(ssp: SSP, paid: np.ndarray, weight: np.ndarray) -> float:
    """A policy that takes too long for float64 counts as one that never arrives."""
    chain = graph.policy_chain(graph.pair_matrix(ssp.successor, ssp.probability), weight)
    visited = graph.reaches(chain.T, ssp.start > 0)
    if not graph.reaches(chain, ssp.model.goal)[visited].all():
        return np.inf
    try:
        return float(cost_and_time(chain, paid, visited & ~ssp.model.goal)[0] @ ssp.start)
    except IllConditionedError:
        return np.inf
