"""Finding, with bounded work, the rows that other rows make redundant.

Each function may keep a row that it could have dropped. That costs time later, and changes no answer.
"""

import numpy as np
import scipy

INSIDE = 1e-12  # the distance from the hull that counts as none, in a cloud of unit spread
QHULL_DIMENSION = 3  # above this a hull can have far more facets than points
WORK = 1.5e9  # operations; a count, unlike a clock, gives the same rows on every run
CALL_WORK = 1e5  # the fixed cost of one test
BATCH = 4096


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
