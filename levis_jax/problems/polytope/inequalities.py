"""Centres, widths and redundant rows of a bounded set {y: normals·y <= offsets}, with unit normals[m, k].

The work is bounded, so a row may be kept that could have been dropped. That changes no answer.
"""

from typing import Any

import numpy as np
import scipy

LP_TOLERANCE = 1e-10
LP_ROWS = 200  # how many violated rows join a linear program at a time
LP_ROUNDS = 200
LP_WORK = 5e7
NEWTON_STEPS = 200
CENTRED = 1e-3  # Newton's decrement before the last step, which squares it. `reach` relies on the centre.
INFEASIBLE_OR_UNBOUNDED = (2, 3)  # statuses of linprog, which a sound set cannot have
INSIDE = 1e-12  # the distance from the hull that counts as none, in a cloud of unit spread
QHULL_DIMENSION = 3  # above this a hull can have far more facets than points
WORK = 1.5e9  # operations; a count, unlike a clock, gives the same rows on every run
CALL_WORK = 1e5  # the fixed cost of one test
BATCH = 4096


def tightest(normals: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Ascending indices that keep, of each set of parallel rows, the one with the least offset."""
    order = np.argsort(offsets, kind="stable")
    return np.sort(order[distinct(np.round(normals[order], 13))])


def largest_ball(normals: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """The centre[k] and radius of the largest ball inside, and multipliers[m] that sum to 1.

    A radius of 0 means that rows with positive multipliers hold with equality in the whole set.
    """
    rows = np.column_stack([normals, np.ones(len(normals))])
    point, multipliers = _maximise(np.eye(rows.shape[1])[-1], rows, offsets)
    return point[:-1], float((offsets - normals @ point[:-1]).min()), multipliers


def analytic_centre(normals: np.ndarray, offsets: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """[k], the point with the greatest product of margins, by Newton's method from an interior point."""
    point = inside
    for _ in range(NEWTON_STEPS):
        scaled = normals / (offsets - normals @ point)[:, None]
        step = -np.linalg.lstsq(scaled, np.ones(len(scaled)))[0]
        used = scaled @ step  # the share of each margin that a full step takes
        decrement = np.linalg.norm(used)
        lengths = np.append(0.5 ** np.arange(8), 1 / (1 + decrement))  # the last is always safe
        lengths = lengths[lengths * used.max() < 1]
        gains = [np.log1p(-length * used).sum() for length in lengths]
        point = point + step * (1.0 if decrement < 0.1 else lengths[np.argmax(gains)])
        if decrement < 1e-9:
            break
    if not decrement < CENTRED:
        raise ValueError(
            f"the valid set could not be derived, because its centre was not found in {NEWTON_STEPS} steps. "
            "Remove or orthogonalise the features that nearly repeat others"
        )
    return point


def reach(normals: np.ndarray, margins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[J], the largest |direction·y| for directions[J, k], with y measured from the analytic centre.

    Past a budget of work it is an upper bound instead, which is exact for a simplex.
    """
    count, dimension = normals.shape
    # In these coordinates the set holds the unit ball and lies in the ball of radius m.
    rows, triangle = np.linalg.qr(normals / margins[:, None])
    aims = np.linalg.solve(triangle.T, directions.T).T
    if count == dimension + 1 or len(aims) * dimension**2 * min(count, 5 * LP_ROWS) > LP_WORK:
        # The m margins sum to m. If that is all that binds them, one takes it all at each vertex.
        return count * np.abs(rows @ aims.T).max(axis=0)
    length = np.linalg.norm(aims, axis=1)
    ones = np.ones(count)
    return length * [
        max(aim @ _maximise(aim, rows, ones)[0] for aim in (unit, -unit)) for unit in aims / length[:, None]
    ]


def _maximise(aim: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The maximiser[k] of aim·y and its multipliers[m]. Rows join the program as they are violated."""
    used = np.full(len(rows), len(rows) <= 5 * LP_ROWS)
    used[rows.argmax(axis=0)] = used[rows.argmin(axis=0)] = True
    used[np.argsort(offsets - rows @ aim, kind="stable")[:LP_ROWS]] = True
    options: Any = {"primal_feasibility_tolerance": LP_TOLERANCE, "dual_feasibility_tolerance": LP_TOLERANCE}
    for attempt in range(LP_ROUNDS):
        result = scipy.optimize.linprog(-aim, rows[used], offsets[used], bounds=(None, None), options=options)
        if not result.success:
            if used.all():
                break
            # Too few rows to bound the program: take an even sample, twice as dense each time.
            used[:: max(1, len(rows) // (LP_ROWS << min(attempt, 30)))] = True
            continue
        excess = np.where(used, 0.0, rows @ result.x - offsets)
        if excess.max() <= LP_TOLERANCE:
            multipliers = np.zeros(len(rows))
            multipliers[used] = -result.ineqlin.marginals
            return np.asarray(result.x), multipliers
        used[np.argsort(-excess, kind="stable")[:LP_ROWS]] = True
    if result.success:
        cause = f"its linear program still broke rows after {LP_ROUNDS} rounds"
    elif result.status in INFEASIBLE_OR_UNBOUNDED:
        cause = (
            "the features are too close to linearly dependent. Remove or orthogonalise the columns that "
            "nearly repeat others"
        )
    else:
        cause = "HiGHS failed on a linear program. A mixture can use from_kernels, which needs none"
    raise ValueError(f"the valid set could not be derived, because {cause}. HiGHS said: {result.message}")


def distinct(rows: np.ndarray) -> np.ndarray:
    """The index of the first of each set of equal rows[m, k], ascending."""
    if not rows.size:
        return np.arange(min(len(rows), 1))
    packed = np.ascontiguousarray(rows + 0.0).view(np.dtype((np.void, 8 * rows.shape[1])))
    return np.sort(np.unique(packed.ravel(), return_index=True)[1])


def vertices(points: np.ndarray) -> np.ndarray:
    """Ascending indices of points[m, k] that have the same convex hull as all of them."""
    if len(points) <= 2:
        return np.arange(len(points))
    size = np.abs(points).max(axis=0)
    scaled = points / np.where(size > 0, size, 1.0)
    left, spread, _ = np.linalg.svd(scaled - scaled.mean(axis=0), full_matrices=False)
    cloud = left[:, spread > 1e-14 * np.sqrt(points.size)] * np.sqrt(len(points))
    if cloud.shape[1] == 0:
        return np.arange(1)
    if cloud.shape[1] == 1:
        return np.unique([cloud.argmin(), cloud.argmax()])
    if cloud.shape[1] <= QHULL_DIMENSION:
        try:
            return np.sort(scipy.spatial.ConvexHull(cloud).vertices)
        except scipy.spatial.QhullError:
            pass  # too degenerate for Qhull, but not for the general method
    return _clarkson(cloud)


def extreme_rays(rows: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Ascending indices of rows[m, k] that span the same cone, given rows·inside >= 0."""
    index = distinct(rows)
    index = index[rows[index].any(axis=1)]
    height = rows[index] @ inside
    clear = height > 1e-4 * (np.abs(rows[index]) @ np.abs(inside))
    return np.union1d(index[~clear], index[clear][vertices(rows[index[clear]] / height[clear, None])])


def _clarkson(cloud: np.ndarray) -> np.ndarray:
    """Clarkson's method: test each point against the vertices found so far, from the inside out.

    A point outside their hull gives a separating direction, and the furthest point along it is a new vertex.
    """
    count, dimension = cloud.shape
    lifted = np.column_stack([cloud, np.ones(count)])
    length = np.linalg.norm(cloud, axis=1)
    pending = np.argsort(length, kind="stable")
    if length.min() > (1 - INSIDE) * length.max():  # points on a sphere are all vertices
        return np.arange(count)
    found = np.zeros(count, bool)
    found[cloud.argmin(axis=0)] = found[cloud.argmax(axis=0)] = True
    known, work = lifted[found].T, 0.0
    while pending.size and work < WORK:
        if found[pending[0]]:
            pending = pending[1:]
            continue
        point = lifted[pending[0]]
        work += CALL_WORK + known.size * dimension
        try:
            weight = scipy.optimize.nnls(known, point)[0]
        except RuntimeError:  # out of iterations
            weight = np.zeros(known.shape[1])
        away = point - known @ weight
        if np.linalg.norm(away) > INSIDE:
            furthest = (lifted @ away).argmax()
            found[pending[0] if found[furthest] else furthest] = True
            known, work = lifted[found].T, work + lifted.size
            continue
        pending = pending[1:]
        corners = known[:, weight > 0]
        if len(pending) > BATCH and corners.shape[1] == dimension + 1 and np.linalg.cond(corners) < 1e6:
            # The simplex that holds this point holds others too, and one product finds them.
            outside = (np.linalg.inv(corners) @ lifted[pending[:BATCH]].T).min(axis=0) < 0
            pending = np.concatenate([pending[:BATCH][outside], pending[BATCH:]])
            work += BATCH * dimension**2
    found[pending] = True
    return np.flatnonzero(found)
