"""Solving many problems that share a model, and evaluating many policies. Small ones are done together."""

import itertools
from collections.abc import Sequence

import numpy as np

from levis_jax.problems import graph
from levis_jax.problems.exact.chains import IllConditionedError, cost_and_time
from levis_jax.problems.exact.values import Solution, solve
from levis_jax.problems.ssp import SSP

MOST_STATES = 64
NUMBERS = 2**22  # in the kernels that are solved together
ROUNDS = 50
LONGEST = 1e4  # an expected time to the goal, up to which a dense solve is certain to keep 11 digits


def solve_all(problems: Sequence[SSP], cost_floor: float = 0.0) -> list[Solution]:
    """`solve` for each, up to rounding."""
    model, found = problems[0].model, list[Solution | None]()
    together = NUMBERS // (model.states**2 * model.actions)
    if len(problems) > 1 and model.states <= MOST_STATES and together:
        for first in range(0, len(problems), together):
            found += _certified(problems[first : first + together], cost_floor)
    pairs = itertools.zip_longest(problems, found)
    return [known or solve(ssp, cost_floor=cost_floor) for ssp, known in pairs]


def _certified(problems: Sequence[SSP], floor: float) -> list[Solution | None]:
    """Policy iteration from random play. None where it finds no proper policy that is greedy for itself."""
    model, count = problems[0].model, len(problems)
    kernel = np.zeros((count, model.states, model.actions, model.states))
    state, action = np.indices(model.cost.shape)[..., None]
    for table, ssp in zip(kernel, problems, strict=True):
        np.add.at(table, (state, action, ssp.successor), ssp.probability)
    kernel[:, model.goal] = 0
    live = np.broadcast_to(~model.goal, (count, model.states))
    cost = np.maximum([ssp.cost for ssp in problems], floor) * live[..., None]

    weight = np.broadcast_to(model.available / model.available.sum(axis=1, keepdims=True), cost.shape)
    for done in range(ROUNDS):
        system = np.eye(model.states) - np.einsum("psa,psat->pst", weight, kernel)
        try:
            solved = np.linalg.solve(system, np.stack([np.sum(weight * cost, axis=2), live], axis=2))
        except np.linalg.LinAlgError:  # some policy is not proper
            return [None] * count
        value, time = solved[..., 0], solved[..., 1]
        q = np.where(model.available, cost + np.einsum("psat,pt->psa", kernel, value), np.inf)
        policy = weight.argmax(axis=2)
        own = np.take_along_axis(q, policy[..., None], axis=2)[..., 0]
        better = (q.min(axis=2) < own * (1 - 1e-14)) | (done == 0)
        if not better.any():
            break
        weight = np.where(better, q.argmin(axis=2), policy)[..., None] == np.arange(model.actions)

    sound = ~better.any(axis=1) & np.all((time >= 0) & (time <= LONGEST), axis=1)
    q = np.where(weight, value[..., None], np.maximum(q, value[..., None]))
    summaries = np.sum(value * [ssp.start for ssp in problems], axis=1), value.max(axis=1), time.max(axis=1)
    rows = zip(value, q, policy.astype(np.int32), *(each.tolist() for each in summaries), strict=True)
    return [Solution(*row) if ok else None for row, ok in zip(rows, sound, strict=True)]


def policy_gaps(ssp: SSP, gap: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """[U]: V^π - V* at the start, from gap[S, A] and probabilities weight[U, S, A].

    It is the expected sum of the gaps, so nothing cancels. It is infinite for a policy that may never arrive.
    """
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
