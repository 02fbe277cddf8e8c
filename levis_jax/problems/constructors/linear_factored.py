"""Linear-factored problems (Example A.3)."""

from typing import Any

import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.assembly import assemble, settled
from levis_jax.problems.entries import Entries, normalised, require_absorbing
from levis_jax.problems.families import FEATURE_BYTES, KERNEL_BYTES
from levis_jax.problems.features import Product, Shared
from levis_jax.problems.frame import Frame
from levis_jax.problems.polytope.derive import Constraints, derive_polytope
from levis_jax.problems.polytope.hull import distinct, extreme_rays
from levis_jax.problems.selections import action_mask
from levis_jax.problems.ssp import SSP


def from_factors(
    psi1: Any,
    matrix: Any,
    psi2: Any,
    cost: Any,
    *,
    start: Any = 0,
    goal: Any = -1,
    available: Any = None,
    dead_end_cost: float | None = None,
) -> SSP:
    """The problem P(s'|s, a) = psi1[s, a] @ matrix @ psi2[s'], with θ = matrix.ravel().

    The valid set is the paper's polytope. A probability is bilinear in the two factors, so the products
    of their extreme rows are the only inequalities that it needs.

    Args:
        psi1: [S, A, d1]. A goal's rows must keep it where it is, or be all zero.
        matrix: [d1, d2], the unknown.
        psi2: [S, d2].
        cost, start, goal, available, dead_end_cost: as in `from_features`.

    Raises:
        ValueError: as in `from_features`.
    """
    psi1 = inputs.finite("psi1", psi1, state=None, action=None, feature=None)
    states, actions, width = psi1.shape
    psi2 = inputs.finite("psi2", psi2, state=states, feature=None)
    matrix = inputs.finite("matrix", matrix, psi1_feature=width, psi2_feature=psi2.shape[1])
    psi1 = psi1 * action_mask(available, states, actions)[..., None]
    frame = Frame.checked(states, actions, cost, start, goal, available, listed=psi1.any(axis=(1, 2)))
    rounding = max(inputs.rounding(psi1), inputs.rounding(psi2))

    kernel = _kernel(psi1, matrix, psi2, max(rounding, inputs.rounding(matrix)))
    truth = normalised(frame, kernel.within(frame.acting))
    require_absorbing(frame, kernel.within(~frame.acting))
    frame = settled(frame, truth, dead_end_cost, charged=False)

    left = psi1[frame.acting]
    right = psi2[extreme_rays(psi2, left.mean(axis=0) @ matrix)]
    left = left[extreme_rays(left, matrix @ psi2.sum(axis=0))]
    at_goals = psi1[frame.true_goal].reshape(-1, width)
    at_goals = at_goals[distinct(at_goals)]
    products = (len(left) + len(at_goals)) * len(right)
    require_memory(FEATURE_BYTES * products * matrix.size, f"A valid set of {products:,} constraints")
    sums, magnitude = np.kron(left, psi2.sum(axis=0)), np.kron(np.abs(left), np.abs(psi2).sum(axis=0))
    constraints = Constraints(np.kron(left, right), sums, np.ones(len(left)), magnitude)
    # Each goal's probabilities were just checked to be 0 or 1, so rounding recovers them exactly.
    fixed = np.kron(at_goals, right)
    constraints = constraints.with_equalities(fixed, np.round(fixed @ matrix.ravel()))
    valid = derive_polytope(constraints, matrix.ravel(), 2 * rounding)

    psi = np.ascontiguousarray((psi1 * frame.acting[..., None])[frame.live].T)
    features = Product(psi, Shared(psi2.copy()))
    return assemble(frame, truth, features, valid, matrix.ravel(), goal_features=at_goals)


def _kernel(psi1: np.ndarray, matrix: np.ndarray, psi2: np.ndarray, rounding: float) -> Entries:
    """The probabilities, summed in a fixed order. Those that cancel to within `rounding` are left out."""
    states, actions, _ = psi1.shape
    require_memory(
        KERNEL_BYTES * states**2 * actions, f"The kernel of a factored problem with {states:,} states"
    )
    total, size = np.zeros((2, states, actions, states))
    for factor, row in zip(np.moveaxis(psi1, 2, 0), matrix, strict=True):
        total += factor[..., None] * (psi2 * row).sum(axis=1)
        size += np.abs(factor[..., None]) * np.abs(psi2 * row).sum(axis=1)
    total[np.abs(total) <= 4 * rounding * size] = 0.0
    return Entries.from_dense(total)
