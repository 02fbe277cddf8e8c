"""Centres and widths of a bounded set {y: normals·y <= offsets}, with unit rows normals[m, k]."""

from typing import Any

import numpy as np
import scipy

from levis_jax.problems.polytope.hull import distinct, vertices

LP_TOLERANCE = 1e-10
LP_ROWS = 200  # how many violated rows join a linear program at a time
LP_ROUNDS = 200
LP_WORK = 5e7
NEWTON_STEPS = 200
INFEASIBLE_OR_UNBOUNDED = (2, 3)  # statuses of linprog, which a sound set cannot have


def tightest(normals: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Ascending indices that keep, of each set of parallel rows, the one with the least offset."""
    order = np.argsort(offsets, kind="stable")
    return np.sort(order[distinct(np.round(normals[order], 13))])


def irredundant(normals: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Indices of rows that give the same set, for the margins[m] of a strictly interior point.

    They are the vertices of the polar polytope.
    """
    return vertices(normals / margins[:, None])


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
