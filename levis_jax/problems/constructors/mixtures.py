"""Linear mixtures from arrays: a full table of features, base kernels, or factors."""

from typing import Any

import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.assembly import acting_entries, assemble, settled
from levis_jax.problems.entries import (
    FEATURE_BYTES,
    KERNEL_BYTES,
    Entries,
    FeatureTable,
    checked_shares,
    mixture_family,
    product,
)
from levis_jax.problems.features import Shared
from levis_jax.problems.frame import Frame, action_mask
from levis_jax.problems.polytope.derive import derive_polytope
from levis_jax.problems.polytope.inequalities import distinct, extreme_rays
from levis_jax.problems.ssp import SSP


def from_features(
    phi: Any,
    theta: Any,
    cost: Any,
    *,
    start: Any = 0,
    goal: Any = -1,
    available: Any = None,
    dead_end_cost: float | None = None,
) -> SSP:
    """The problem P(s'|s, a) = <phi[s, a, s'], theta>, with the paper's valid set derived from phi.

    Args:
        phi: [S, A, S', d]. A goal's rows must keep it where it is, or be all zero.
        theta: [d].
        cost: [S, A]; [S] by state; [S, A, S'], which is averaged over successors; or one number for every
            step. Goals cost 0. Infinity marks an unavailable action.
        start: a state, a distribution [S], or several states or a mask [S], which are then equally likely.
        goal: a state, several states, or a mask [S]. Negative numbers count from the end.
        available: [S, A] bool. The features of other actions are ignored.
        dead_end_cost: the price of a state that cannot reach a goal. A last step from there pays it.
            Without it, the actions that risk one are removed, with a warning.

    Raises:
        ValueError: a wrong shape or number, a row that is no distribution, a negative cost, an argument that
            could be read in two ways, a start that cannot avoid a dead end, or more memory than the limit.
    """
    frame, entries, at_goals = table = FeatureTable.of_features(phi, cost, start, goal, available)
    theta = inputs.finite("theta", theta, feature=entries.weight.shape[1])
    entries, theta = entries.unprinted(theta)
    blur = max(table.rounding, inputs.rounding(theta))
    truth = entries.mixed(theta, blur).normalised()
    at_goals.mixed(theta, blur).require_absorbing()
    frame = settled(frame, truth, dead_end_cost)
    entries = acting_entries(frame, entries)
    valid, goal_features = FeatureTable(frame, entries, at_goals).valid_set(theta)
    return assemble(frame, truth, (entries.packed(), valid), theta, goal_features)


def from_kernels(
    kernels: Any,
    weights: Any,
    cost: Any,
    *,
    psi: Any = None,
    start: Any = 0,
    goal: Any = -1,
    available: Any = None,
    dead_end_cost: float | None = None,
) -> SSP:
    """A mixture of m known kernels with unknown weights. The valid set is the simplex of weights.

    With `psi` it is Example A.2: the weights at a state and action are weights @ psi[s, a], θ is
    weights.T.ravel(), and the valid set is a product of d' simplices.

    Args:
        kernels: [m, S, A, S'], or m SciPy sparse matrices [S·A, S'] whose row s·A + a is a distribution.
        weights: a distribution [m]. With `psi` it is [m, d'], and each column is a distribution.
        psi: [S, A, d'], a distribution for each state and action.
        cost, start, goal, available, dead_end_cost: as in `from_features`.

    Raises:
        ValueError: as in `from_features`.
    """
    frame, entries, _ = FeatureTable.of_kernels(kernels, cost, start, goal, available)
    count = entries.weight.shape[1]
    if psi is None:
        theta = inputs.distributions("weights", weights, kernel=count)
        truth = entries.mixed(theta).normalised()
    else:
        psi = checked_shares(psi, frame.acting)
        width = psi.shape[2]
        matrix = inputs.finite("weights", weights, kernel=count, column=width)
        columns = inputs.distributions("each column of weights", matrix.T, column=width, kernel=count)
        shares = psi.reshape(-1, width)
        mixed = sum(shares[entries.pair, i] * entries.mixed(columns[i]).weight for i in range(width))
        theta, truth = columns.ravel(), entries.weighted(np.asarray(mixed)).normalised()
    frame = settled(frame, truth, dead_end_cost)
    return assemble(frame, truth, mixture_family(acting_entries(frame, entries), psi), theta)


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
    """The problem P(s'|s, a) = psi1[s, a] @ matrix @ psi2[s'] of Example A.3, with θ = matrix.ravel().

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
    allowed = action_mask(available, states, actions)
    psi1 = psi1 * allowed[..., None]
    frame = Frame.checked(allowed & psi1.any(axis=(1, 2))[:, None], cost, start, goal)
    rounding = max(inputs.rounding(psi1), inputs.rounding(psi2))

    kernel = _factored_kernel(psi1, matrix, psi2, max(rounding, inputs.rounding(matrix)))
    truth = kernel.within(frame.acting).normalised()
    kernel.within(allowed & frame.goal[:, None]).require_absorbing()
    frame = settled(frame, truth, dead_end_cost, charged=False)

    left = psi1[frame.acting]
    right = psi2[extreme_rays(psi2, left.mean(axis=0) @ matrix)]
    left = left[extreme_rays(left, matrix @ psi2.sum(axis=0))]
    at_goals = psi1[frame.goal].reshape(-1, width)
    at_goals = at_goals[distinct(at_goals)]
    products = (len(left) + len(at_goals)) * len(right)
    require_memory(FEATURE_BYTES * products * matrix.size, f"A valid set of {products:,} constraints")
    sums, magnitude = np.kron(left, psi2.sum(axis=0)), np.kron(np.abs(left), np.abs(psi2).sum(axis=0))
    # Each goal's probabilities were just checked to be 0 or 1, so rounding recovers them exactly.
    fixed, theta = np.kron(at_goals, right), matrix.ravel()
    fixed = np.column_stack([fixed, np.round(fixed @ theta)])
    valid = derive_polytope(np.kron(left, right), sums, magnitude, fixed, theta, 2 * rounding)
    return assemble(frame, truth, (product(psi1, frame.acting, Shared(psi2.copy())), valid), theta, at_goals)


def _factored_kernel(psi1: np.ndarray, matrix: np.ndarray, psi2: np.ndarray, rounding: float) -> Entries:
    """The probabilities, summed in a fixed order. Those that cancel to within `rounding` are left out."""
    states, actions, _ = psi1.shape
    what = f"The kernel of a factored problem with {states:,} states"
    require_memory(KERNEL_BYTES * states**2 * actions, what)
    total, size = np.zeros((2, states, actions, states))
    for factor, row in zip(np.moveaxis(psi1, 2, 0), matrix, strict=True):
        total += factor[..., None] * (psi2 * row).sum(axis=1)
        size += np.abs(factor[..., None]) * np.abs(psi2 * row).sum(axis=1)
    total[np.abs(total) <= 4 * rounding * size] = 0.0
    return Entries.from_dense(total)
