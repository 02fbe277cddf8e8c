"""The paper's valid set B, from its defining rows to a `Polytope`.

The work is done on x = scale·θ, in which every feature column has size about 1, and on rows of length 1.
Rounding is relative to each number, so one tolerance then suits every row and column.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from levis_jax.problems.inputs import ROUNDING64
from levis_jax.problems.polytope import inequalities
from levis_jax.problems.valid import Polytope

DUST = 1e-14  # what float64 arithmetic leaves of a zero, next to numbers of size 1
NO_KERNEL = "No θ turns these features into a transition kernel"


class _Flat(NamedTuple):
    """x = point + free·y, where some equalities hold."""

    point: np.ndarray  # [d]
    free: np.ndarray  # [d, k], orthonormal
    tilt: float  # the angle by which rounding can have turned it


def derive_polytope(
    nonnegative: np.ndarray,  # [m, d]
    totals: np.ndarray,  # [e, d]
    magnitude: np.ndarray,  # [e, d], the sum of the absolute values of the terms of `totals`
    fixed: np.ndarray,  # [any, d + 1]
    theta: np.ndarray | None,
    rounding: float,  # the relative error of these numbers
) -> Polytope:
    """The set of θ with nonnegative·θ >= 0, totals·θ = 1, and fixed[:, :-1]·θ = fixed[:, -1].

    θ* only reveals how coarsely the features were rounded. It does not place the origin. Without it, the
    least-squares solution of the equalities does that, and the caller checks that the set is not empty.
    """
    equal, magnitude = np.vstack([totals, fixed[:, :-1]]), np.vstack([magnitude, np.abs(fixed[:, :-1])])
    target = np.append(np.ones(len(totals)), fixed[:, -1])
    known = theta is not None
    if theta is None:
        theta = np.linalg.lstsq(equal, target, rcond=1e-7)[0]
    size = np.maximum(np.abs(nonnegative).max(axis=0), np.abs(equal).max(axis=0))
    real = size * np.maximum(1.0, np.abs(theta)) > DUST
    scale = np.where(real, 2.0 ** np.round(np.log2(np.where(real, size, 1.0))), 1.0)
    truth = np.where(real, scale * theta, 0.0)

    length = np.linalg.norm(magnitude * real / scale, axis=1)
    sums = (np.column_stack([equal * real / scale, target]))[length > DUST] / length[length > DUST, None]
    sums = sums[inequalities.distinct(sums)]  # [e, d + 1]
    miss = np.abs(sums[:, :-1] @ truth - sums[:, -1]).max() / np.linalg.norm(truth)
    if not (known or miss < 1e-3):
        raise ValueError(f"{NO_KERNEL}: none makes every row sum to 1 and every goal absorb.")
    rounding = max(rounding, miss) if miss > DUST else rounding
    noise = max(4 * rounding, DUST)

    rows = nonnegative[inequalities.distinct(nonnegative)] * real / scale
    length = np.linalg.norm(rows, axis=1)
    # A row that θ* breaks outright passed the check of probabilities only by being rounding itself.
    kept = (length > DUST) & ((rows @ truth >= -1e-3 * length * np.linalg.norm(truth)) | (not known))
    rows = rows[kept] / length[kept, None]

    seen, unseen = _split(np.vstack([rows, sums[:, :-1]]), noise)
    flat, rows, centre = _interior(rows, sums, seen, noise)
    rows, centre = _centred(rows, flat, centre)

    null = _aligned(unseen, scale)
    basis = _aligned(np.hstack([flat.free, unseen]), scale)
    if null.size:
        basis = basis @ _aligned(scipy.linalg.null_space(null.T @ basis), np.ones(basis.shape[1]))
    origin = _snapped(centre) / scale
    origin -= null @ (null.T @ origin)
    normals, margins = -rows @ (scale[:, None] * basis), rows @ centre
    length = np.linalg.norm(normals, axis=1)
    extent = np.zeros(0)
    if basis.size:
        extent = inequalities.reach(-rows @ flat.free, margins, basis.T @ (flat.free / scale[:, None]))
    slack = 4 * max(rounding, 2 * ROUNDING64) * (np.linalg.norm(origin) + np.linalg.norm(extent))
    normals, offsets = normals / length[:, None], margins / length
    found = Polytope(origin, basis, null, normals, offsets, extent, np.array(slack))
    return found.replace(slack=np.array(max(slack, 2 * distance(found, theta)))) if known else found


def _split(rows: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal bases [d, any] of the directions that unit rows[m, d] see, and of those they do not."""
    _, singular, right = np.linalg.svd(np.linalg.qr(rows, mode="r"))
    rank = np.sum(singular > noise * np.sqrt(len(rows)))
    return (np.eye(rank) if rank == len(right) else right[:rank].T), right[rank:].T


def _solved(sums: np.ndarray, seen: np.ndarray, noise: float) -> _Flat:
    """The solutions in the span of seen[d, any] of the equalities sums[e, d + 1], target last."""
    matrix, target = sums[:, :-1] @ seen, sums[:, -1]
    left, singular, right = np.linalg.svd(matrix, full_matrices=len(matrix) < seen.shape[1])
    floor = noise * np.sqrt(len(sums))
    rank = np.sum(singular > floor)
    inverse = right[:rank].T / singular[:rank] @ left[:, :rank].T
    point = inverse @ target
    point += inverse @ (target - matrix @ point)
    return _Flat(seen @ point, seen @ right[rank:].T, min(floor / singular[rank - 1], 1e-4))


def _interior(
    rows: np.ndarray, sums: np.ndarray, seen: np.ndarray, noise: float
) -> tuple[_Flat, np.ndarray, np.ndarray]:
    """The flat that the set fills, the rows[m, d] that vary on it, and an interior y[k].

    Inequalities that leave no room between them become equalities. Each round removes a dimension.
    """
    for _ in range(rows.shape[1] + 1):
        flat = _solved(sums, seen, noise)
        normals = -rows @ flat.free
        length = np.linalg.norm(normals, axis=1)
        varies = length > 4 * flat.tilt
        if not varies.any():
            break
        rows, length = rows[varies], length[varies]
        normals, offsets = normals[varies] / length[:, None], rows @ flat.point / length
        kept = inequalities.tightest(normals, offsets)
        rows, length = rows[kept], length[kept]
        centre, radius, multipliers = inequalities.largest_ball(normals[kept], offsets[kept])
        # Rounding moves a row further, the nearer it is to parallel with the flat.
        blur = flat.tilt * np.linalg.norm(flat.point) * (multipliers @ (1 / length))
        if radius > max(blur, inequalities.LP_TOLERANCE):
            return flat, rows, centre
        share = multipliers / length
        forced = share >= 0.1 * share.max()
        sums = np.vstack([sums, np.pad(rows[forced], ((0, 0), (0, 1)))])
        rows = rows[~forced]
    return flat._replace(free=flat.free[:, :0]), rows[:0], np.zeros(0)


def _centred(rows: np.ndarray, flat: _Flat, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows[m, d] that are not redundant, and their analytic centre x[d]."""
    if not inside.size:
        return rows, flat.point
    normals, offsets = -rows @ flat.free, rows @ flat.point
    inside = inequalities.analytic_centre(normals, offsets, inside)
    kept = inequalities.vertices(normals / (offsets - normals @ inside)[:, None])  # of the polar polytope
    inside = inequalities.analytic_centre(normals[kept], offsets[kept], inside)
    return rows[kept], flat.point + flat.free @ inside


def _snapped(columns: np.ndarray) -> np.ndarray:
    """Zero where an entry is dust next to the largest of its column."""
    return np.where(np.abs(columns) > DUST * np.abs(columns).max(axis=0), columns, 0.0)


def _aligned(span: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """An orthonormal basis in θ of a span[d, k] given in x. It includes every axis that lies in the span.

    The echelon form is well conditioned in θ however the columns are scaled, and keeps small entries exact.
    """
    if not span.size:
        return span
    pivots = np.sort(scipy.linalg.qr(span.T / scale, mode="r", pivoting=True)[1][: span.shape[1]])
    echelon = np.linalg.solve(span[pivots].T, span.T).T
    echelon[pivots] = np.eye(len(pivots))
    echelon = _snapped(echelon) / scale[:, None] * scale[pivots]
    return np.linalg.solve(np.linalg.cholesky(echelon.T @ echelon), echelon.T).T


def distance(polytope: Polytope, theta: np.ndarray) -> float:
    """An upper bound on the distance from θ to the set: to its flat, and then towards its origin."""
    shift = theta - polytope.origin
    z = polytope.basis.T @ shift
    off = shift - polytope.basis @ z - polytope.null @ (polytope.null.T @ shift)
    gauge = np.max(polytope.normals @ z / polytope.offsets, initial=1.0)
    return float(np.linalg.norm(off) + np.linalg.norm(z) * (1 - 1 / gauge))
