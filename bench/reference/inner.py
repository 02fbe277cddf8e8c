"""The inner problem and Algorithm 2, written from the paper with NumPy and Clarabel."""

from collections.abc import Sequence
from typing import Any

import clarabel
import numpy as np
from scipy import sparse

Valid = tuple[np.ndarray, np.ndarray, np.ndarray]  # E[e, d], e[e] and G[m, d]


def paper_set(phi: np.ndarray, goals: Sequence[int]) -> Valid:
    """The set B of phi[S, A, S', d], as (E, e, G) for E·θ = e and G·θ >= 0."""
    states, actions, _, d = phi.shape
    rows = [np.append(row, 1) for row in phi.sum(axis=2).reshape(-1, d)]
    for goal in goals:
        rows += [np.append(phi[goal, a, s], s == goal) for a in range(actions) for s in range(states)]
    _, weights, directions = np.linalg.svd(np.array(rows), full_matrices=False)
    equalities = directions[weights > 1e-9 * weights[0]]
    inequalities = np.unique(np.delete(phi, goals, axis=0).reshape(-1, d), axis=0)
    return equalities[:, :-1], equalities[:, -1], inequalities[inequalities.any(axis=1)]


def simplices(blocks: int, size: int) -> Valid:
    return np.kron(np.eye(blocks), np.ones(size)), np.ones(blocks), np.eye(blocks * size)


class Inner:
    """min objective·θ over the ellipsoid and the valid set. None if they do not meet."""

    def __init__(
        self, valid: Valid, center: np.ndarray, precision: np.ndarray, radius: float, tolerance: float = 1e-11
    ) -> None:
        equalities, sums, inequalities = valid
        d = len(center)
        self.center = center
        # The variable is θ - center. A radius past 1e6 times the precision's scale cannot bind.
        matrix = [equalities, -inequalities]
        right: list[Any] = [sums - equalities @ center, inequalities @ center]
        self.cones = [clarabel.ZeroConeT(len(sums)), clarabel.NonnegativeConeT(len(inequalities))]
        if radius < 1e6 * np.sqrt(np.trace(precision)):
            matrix += [np.zeros((1, d)), np.linalg.cholesky(precision).T / radius]
            right += [[1.0], np.zeros(d)]
            self.cones.append(clarabel.SecondOrderConeT(d + 1))
        self.matrix, self.right = sparse.csc_matrix(np.vstack(matrix)), np.concatenate(right)
        self.quadratic = sparse.csc_matrix((d, d))
        self.settings = clarabel.DefaultSettings()
        self.settings.verbose = False
        self.settings.tol_gap_abs = self.settings.tol_gap_rel = self.settings.tol_feas = tolerance

    def __call__(self, objective: np.ndarray) -> float | None:
        if not objective.any():
            return 0.0
        scaled = objective / np.abs(objective).max()  # Clarabel can stall on a large one
        found = clarabel.DefaultSolver(
            self.quadratic, scaled, self.matrix, self.right, self.cones, self.settings
        ).solve()
        if "PrimalInfeasible" in str(found.status):
            return None
        if "Solved" not in str(found.status) and max(found.r_prim, found.r_dual) > 1e-7:
            raise RuntimeError(f"Clarabel ended with {found.status}")
        return objective @ (self.center + np.array(found.x))


def expectation(phi: np.ndarray, goals: list[int], inner: Inner, value: np.ndarray) -> np.ndarray:
    """[S, A]: the minimum in (4.1)."""
    features = np.einsum("satd,t->sad", phi, value)
    return np.array(
        [[value[s] if s in goals else inner(row) for row in features[s]] for s in range(len(phi))]
    )


def evi(
    phi: np.ndarray,
    cost: np.ndarray,
    goals: list[int],
    inner: Inner,
    tolerance: float,
    shrink: float,
    floor: float = 0.0,
) -> tuple[np.ndarray, int]:
    """Q[S, A] and the number of sweeps."""
    q, value = np.zeros(cost.shape), np.zeros(len(cost))
    if inner(np.ones(phi.shape[-1])) is None:
        return q, 0
    floored = np.maximum(cost, floor)
    floored[goals] = 0
    for sweep in range(1, 10_001):
        q = floored + (1 - shrink) * expectation(phi, goals, inner, value)
        change, value = np.abs(q.min(axis=1) - value).max(), q.min(axis=1)
        if change < (1 - 1e-4) * tolerance:
            return q, sweep
    raise RuntimeError("EVI did not converge")
