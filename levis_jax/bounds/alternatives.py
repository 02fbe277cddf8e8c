"""The valid kernels that optimal play cannot tell from the true one, and their divergences from it.

A pair is state·A + action. *Free* pairs have no gap and are reached by optimal play, and their states are
*on the path*. An alternative must leave the free pairs as they are.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.special import expit

from levis_jax.bounds.theorems import gaps
from levis_jax.problems import SSP, graph, solve

EPS, NEGLIGIBLE = np.finfo(float).eps, 1e-60  # the latter is a probability
BISECTIONS, LOGITS = 60, (-100.0, 36.0)  # of the multiplier, which lies between 0 and 1
ROUNDING = 1e-14  # of a difference of values, as a fraction of them


class Family(NamedTuple):
    """The kernels truth + slope·z on some pairs, for the z with normals·z <= room."""

    pairs: np.ndarray  # [P]
    truth: np.ndarray  # [P, S]
    slope: np.ndarray  # [P, S, k]
    normals: np.ndarray  # [m, k]
    room: np.ndarray  # [m], at least 0
    directions: np.ndarray | None  # [d, k], the change in θ. None for tabular features.


class Truth:
    """The true problem, as the search needs it."""

    def __init__(self, ssp: SSP, tie_tolerance: float, rank_tolerance: float) -> None:
        best, model = solve(ssp), ssp.model
        self.ssp, self.rank_tolerance, self.actions = ssp, rank_tolerance, model.actions
        self.value, self.policy, self.gap = best.value, best.policy, gaps(best, tie_tolerance).ravel()
        self.moves = graph.pair_matrix(ssp.successor, ssp.probability)
        acting, optimal = ssp._acting, ssp._acting & (self.gap == 0).reshape(-1, model.actions)
        path, reached = (self._reached(allowed) for allowed in (optimal, acting))
        self.free = (optimal & path[:, None]).ravel()
        self.explored = (acting & reached[:, None]).ravel() & ~self.free  # those that a learner pays to visit
        self.roots = np.flatnonzero((acting & path[:, None]).ravel() & ~self.free)
        self.off_path = np.flatnonzero(~path & ~model.goal)
        self.strays = np.flatnonzero(reached & ~path & ~model.goal)  # those that other play can reach

    @functools.cached_property
    def kernel(self) -> np.ndarray:
        """[S·A, S]."""
        return self.moves.toarray()

    def _reached(self, allowed: np.ndarray) -> np.ndarray:
        chain = graph.policy_chain(self.moves, allowed)
        return graph.reaches(sp.csr_array(chain.T), self.ssp.start > 0)

    def family(self, pairs: Sequence[int]) -> Family:
        """For tabular features, the alternatives that change only these pairs. Otherwise all of them."""
        if not self.ssp.model.tabular:
            return self.shared
        rows, moves = self.kernel[pairs], scipy.linalg.helmert(len(self.value)).T
        slope = np.kron(np.eye(len(rows)), moves)
        return Family(np.array(pairs), rows, slope.reshape(*rows.shape, -1), -slope, rows.ravel(), None)

    @functools.cached_property
    def shared(self) -> Family:
        ssp, valid = self.ssp, self.ssp.model.valid.polytope(np)
        slope = np.zeros((*self.kernel.shape, valid.dimension))
        for column, direction in enumerate(valid.basis.T):
            successor, change = ssp.model.kernel(direction)
            pair = ssp.model.live * self.actions + np.arange(self.actions)[:, None]
            np.add.at(slope[..., column], (pair, successor), change)
        fixed = slope[self.free].reshape(self.free.sum() * len(self.value), -1)
        _, sizes, rows = np.linalg.svd(np.linalg.qr(fixed, mode="r"))
        null = rows[np.count_nonzero(sizes > self.rank_tolerance * np.abs(slope).max(initial=0)) :].T
        pairs = np.flatnonzero(ssp._acting.ravel() & ~self.free)
        moved, normals = slope[pairs] @ null, valid.normals @ null
        moved[np.abs(moved) <= 64 * EPS * np.abs(slope).max(initial=0)] = 0
        room = np.maximum(valid.offsets - valid.normals @ (valid.basis.T @ (ssp.theta - valid.origin)), 0)
        binding = np.linalg.norm(normals, axis=1) > self.rank_tolerance
        return Family(pairs, self.kernel[pairs], moved, normals[binding], room[binding], valid.basis @ null)


def divergences(truth: np.ndarray, change: np.ndarray) -> np.ndarray:
    """[P]: KL(truth ‖ truth + change) for rows [P, S], in a form that does not cancel.

    A probability that rounding takes to 0 keeps a sliver of the truth's.
    """
    ratio = np.maximum(np.divide(change, truth, out=np.zeros_like(change), where=truth > NEGLIGIBLE), EPS - 1)
    series = ratio**2 * (1 / 2 - ratio * (1 / 3 - ratio / 4))
    terms = np.where(np.abs(ratio) < 1e-4, series, ratio - np.log1p(ratio))
    return np.where(truth > NEGLIGIBLE, truth * terms, np.maximum(change, 0)).sum(axis=1)


def row_visits(truth: Truth) -> np.ndarray:
    """[S·A]: 1 over the least KL by which each root alone becomes optimal, or 0 if none is enough.

    The root's law changes freely: that of the next state in a table, and that of the cost where it is hidden
    (Burnetas and Katehakis, 1997; Honda and Takemura, 2010).
    """
    ssp, value, visits = truth.ssp, truth.value, np.zeros(len(truth.gap))
    table, hidden = ssp.model.tabular, ssp.model.cost_bound is not None
    if not (table or hidden):
        return visits
    state, _ = pair = np.divmod(truth.roots, truth.actions)
    successor, chance, paid = (part[pair] for part in ssp.outcomes())
    cost, onward = ssp.cost, (truth.moves @ value).reshape(ssp.cost.shape)
    # Q is a known part, plus the mean of `worth`, which has to fall to the `target`.
    worth, known = hidden * paid + table * value[successor], (not hidden) * cost + (not table) * onward
    best = state, truth.policy[state]
    ahead = known[best] - known[pair]
    target = ahead + (hidden * cost + table * onward)[best]
    can = target > np.where(ahead == 0, 0, ROUNDING * value[state])
    divergence = _least_divergence(chance[can], worth[can] / target[can, None])
    visits[truth.roots[can]] = 1 / np.where(divergence > 0, divergence, np.inf)
    return visits


def _least_divergence(chance: np.ndarray, worth: np.ndarray) -> np.ndarray:
    """[P]: the least KL from chance[P, M] to a law on worth[P, M] and 0 whose mean is at most 1.

    It is the largest mean of ln(1 + λ·(worth - 1)) for λ in [0, 1]. It is concave, so we bisect its slope.
    """
    excess, (low, high) = worth - 1, (np.full((len(chance), 1), end) for end in LOGITS)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        rising = np.sum(chance * excess / (1 + expit(middle) * excess), axis=1, keepdims=True) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    return np.sum(chance * np.log1p(expit(low) * excess), axis=1)
