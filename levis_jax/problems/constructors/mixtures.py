"""Problems from a full table of features, and from mixtures of base kernels."""

import functools
import math
import operator
from typing import Any

import numpy as np
import scipy.sparse as sp

from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.assembly import assemble
from levis_jax.problems.constructors.entries import Entries, normalised, packed_features, require_absorbing
from levis_jax.problems.constructors.frame import Frame, action_mask
from levis_jax.problems.features import Product
from levis_jax.problems.polytope.derive import Constraints, derive_polytope
from levis_jax.problems.polytope.hull import distinct
from levis_jax.problems.ssp import SSP
from levis_jax.problems.valid import Simplices

# Bytes at the peak of construction, for each number in a table of features or of base kernels.
FEATURE_BYTES = 96
KERNEL_BYTES = 64


def from_features(
    phi: Any, theta: Any, cost: Any, *, start: Any = 0, goal: Any = -1, available: Any = None
) -> SSP:
    """The problem P(s'|s, a) = <phi[s, a, s'], theta>, with the paper's valid set derived from phi.

    Args:
        phi: [S, A, S', d]. A goal's rows must keep it where it is, or be all zero.
        theta: [d].
        cost: [S, A], or one number for every step. Goals and unavailable actions cost 0.
        start: a state, or a distribution [S].
        goal: a state, several states, or a mask [S]. Negative numbers count from the end.
        available: [S, A] bool. The features of other actions are ignored.
    """
    _require_room("features", phi, FEATURE_BYTES)
    phi = inputs.finite("phi", phi, state=None, action=None, next_state=None, feature=None)
    states, actions, _, d = phi.shape
    inputs.shaped("phi", phi, state=states, action=actions, next_state=states, feature=d)
    theta = inputs.finite("theta", theta, feature=d)
    frame = Frame.checked(states, actions, cost, start, goal, available)
    given = Entries.from_dense(phi).within(action_mask(available, states, actions))
    entries, at_goals = given.within(frame.acting), given.within(~frame.acting)

    rounding = inputs.rounding(given.weight)
    blur = max(rounding, inputs.rounding(theta))
    truth = normalised(frame, entries.mixed(theta, blur))
    require_absorbing(frame, at_goals.mixed(theta, blur))
    stays = at_goals.successor == at_goals.pair // actions
    fixed = np.column_stack([at_goals.weight, stays])
    fixed = fixed[distinct(fixed)]
    constraints = distribution_constraints(frame, entries).with_equalities(fixed[:, :-1], fixed[:, -1])
    valid = derive_polytope(constraints, theta, rounding)
    return assemble(frame, truth, packed_features(frame, entries), valid, theta, goal_features=fixed[:, :-1])


def distribution_constraints(frame: Frame, entries: Entries) -> Constraints:
    """The constraints under which the features of each acting pair give a distribution."""
    acting = frame.acting.ravel()
    sums, magnitude = entries.sums(frame), entries.weighted(np.abs(entries.weight)).sums(frame)
    return Constraints(entries.weight, sums[acting], np.ones(acting.sum()), magnitude[acting])


def from_kernels(
    kernels: Any,
    weights: Any,
    cost: Any,
    *,
    psi: Any = None,
    start: Any = 0,
    goal: Any = -1,
    available: Any = None,
) -> SSP:
    """A mixture of m known kernels with unknown weights. The valid set is the simplex of weights.

    With `psi` it is Example A.2: the weights at a state and action are weights @ psi[s, a], θ is
    weights.T.ravel(), and the valid set is a product of d' simplices.

    Args:
        kernels: [m, S, A, S'], or m SciPy sparse matrices [S·A, S'] whose row s·A + a is a distribution.
        weights: a distribution [m]. With `psi` it is [m, d'], and each column is a distribution.
        psi: [S, A, d'], a distribution for each state and action.
        cost, start, goal, available: as in `from_features`.
    """
    states, actions, given = _kernel_entries(kernels)
    frame = Frame.checked(states, actions, cost, start, goal, available)
    given = given.within(action_mask(available, states, actions))
    entries, at_goals = given.within(frame.acting), given.within(~frame.acting)
    count = given.weight.shape[1]
    for index in range(count):
        what = f"kernel {index}'s probabilities"
        column = entries.weighted(entries.weight[:, index])
        entries.weight[:, index] = normalised(frame, column, what=what).weight
        column = at_goals.weighted(at_goals.weight[:, index])
        require_absorbing(frame, column.select(column.weight != 0), what=what)
    features = packed_features(frame, entries)

    if psi is None:
        theta = inputs.distributions("weights", weights, kernel=count)
        truth = normalised(frame, entries.mixed(theta, 0.0))
        return assemble(frame, truth, features, Simplices.product(1, count), theta)

    psi = inputs.finite("psi", psi, state=states, action=actions, feature=None)
    width = psi.shape[2]
    acting = frame.acting[..., None]
    psi = np.where(acting, psi, 1 / width)
    psi = inputs.distributions("psi", psi, state=states, action=actions, feature=width) * acting
    matrix = inputs.finite("weights", weights, kernel=count, column=width)
    columns = inputs.distributions("each column of weights", matrix.T, column=width, kernel=count)
    shares = psi.reshape(-1, width)
    mixed = sum(shares[entries.pair, i] * entries.mixed(columns[i], 0.0).weight for i in range(width))
    truth = normalised(frame, entries.weighted(np.asarray(mixed)))
    product = Product(np.ascontiguousarray(psi[frame.live].T), features)
    return assemble(frame, truth, product, Simplices.product(width, count), columns.ravel())


def _require_room(name: str, table: Any, bytes_each: int) -> None:
    """Refuse a dense array that is too large to copy, or has too many numbers that are not zero."""
    if hasattr(table, "shape") and not sp.issparse(table):
        what = f"A problem with dense {name} of shape {table.shape}"
        require_memory(10 * math.prod(table.shape), what)
        require_memory(bytes_each * int(np.count_nonzero(table)), what)


def _kernel_entries(kernels: Any) -> tuple[int, int, Entries]:
    """S, A, and every transition that some kernel allows, with a fresh array of weights [E, m]."""
    if not (isinstance(kernels, list | tuple) and any(sp.issparse(kernel) for kernel in kernels)):
        _require_room("kernels", kernels, KERNEL_BYTES)
        table = inputs.finite("kernels", kernels, kernel=None, state=None, action=None, next_state=None)
        count, states, actions, _ = table.shape
        inputs.shaped("kernels", table, kernel=count, state=states, action=actions, next_state=states)
        return states, actions, Entries.from_dense(np.moveaxis(table, 0, -1))

    shapes = [np.shape(kernel) for kernel in kernels]
    if len(set(shapes)) > 1 or len(shapes[0]) != 2 or 0 in shapes[0] or shapes[0][0] % shapes[0][1]:
        raise ValueError(f"sparse kernels must share one shape [S·A, S], not {shapes}")
    states, actions = shapes[0][1], shapes[0][0] // shapes[0][1]
    matrices: list[Any] = [sp.csr_array(kernel) for kernel in kernels]
    union = sp.csr_array(functools.reduce(operator.add, (matrix != 0 for matrix in matrices)))
    require_memory(
        KERNEL_BYTES * union.nnz * len(matrices),
        f"A mixture of {len(matrices)} kernels over {union.nnz:,} transitions",
    )
    union.sort_indices()
    pair, successor = (index.astype(np.int64) for index in union.nonzero())
    weight = np.zeros((len(pair), len(matrices)))
    for index, matrix in enumerate(matrices if len(pair) else []):
        weight[:, index] = inputs.floats("kernels", matrix[pair, successor])
    if not np.isfinite(weight).all():
        at, index = np.argwhere(~np.isfinite(weight))[0]
        raise ValueError(
            f"kernels must be finite, but kernel {index} is {inputs.spelled(weight[at, index])} at state "
            f"{pair[at] // actions}, action {pair[at] % actions}, next state {successor[at]}"
        )
    return states, actions, Entries(pair, successor, weight)
