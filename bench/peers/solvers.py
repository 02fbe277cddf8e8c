"""General solvers for the inner problem.

Each takes the valid set (E, e, G) and returns a function from one confidence set and its objectives[J, d]
to their minima[J], with NaN where the solver fails. Work that the objectives can share is done once.
"""

from collections.abc import Callable

import clarabel
import cvxpy
import numpy as np
import scipy.optimize

from bench.reference.inner import Inner, Valid

Minimiser = Callable[[np.ndarray, np.ndarray, float, np.ndarray], np.ndarray]
CLARABEL_TOLERANCE = 1e-8  # its default
SLSQP_TOLERANCE = 1e-12  # at 1e-10, one short step can end a solve 2e-6 above the minimum


def with_clarabel(valid: Valid) -> Minimiser:
    def minimise(center: np.ndarray, precision: np.ndarray, radius: float, objectives: np.ndarray):
        cone = Inner(valid, center, precision, radius, CLARABEL_TOLERANCE)
        cone.settings.presolve_enable = False  # which lets one solver take new objectives
        solver = clarabel.DefaultSolver(
            cone.quadratic, objectives[0], cone.matrix, cone.right, cone.cones, cone.settings
        )
        minima = objectives @ center
        for j, objective in enumerate(objectives):
            solver.update(q=objective)
            found = solver.solve()
            minima[j] += found.obj_val if "Solved" in str(found.status) else np.nan
        return minima

    return minimise


def with_cvxpy(valid: Valid) -> Minimiser:
    equalities, sums, inequalities = valid
    d = equalities.shape[1]
    theta, direction = cvxpy.Variable(d), cvxpy.Parameter(d)
    root, shift = cvxpy.Parameter((d, d)), cvxpy.Parameter(d)
    problem = cvxpy.Problem(
        cvxpy.Minimize(direction @ theta),
        [equalities @ theta == sums, inequalities @ theta >= 0, cvxpy.norm(root @ theta - shift) <= 1],
    )

    def minimise(center: np.ndarray, precision: np.ndarray, radius: float, objectives: np.ndarray):
        root.value = np.linalg.cholesky(precision).T / radius
        shift.value = root.value @ center
        minima = np.full(len(objectives), np.nan)
        for j, objective in enumerate(objectives):
            direction.value = objective
            problem.solve(solver=cvxpy.CLARABEL, enforce_dpp=True)
            minima[j] = problem.value if problem.status in cvxpy.settings.SOLUTION_PRESENT else np.nan
        return minima

    return minimise


def with_slsqp(valid: Valid) -> Minimiser:
    equalities, sums, inequalities = valid

    def minimise(center: np.ndarray, precision: np.ndarray, radius: float, objectives: np.ndarray):
        # θ = center + lift·u makes the ellipsoid a ball, without which SLSQP often stops far away.
        lift = np.linalg.inv(np.linalg.cholesky(precision).T)
        size = np.linalg.norm(lift, 2)
        lift, square = lift / size, (radius * size) ** 2
        plane, miss = equalities @ lift, equalities @ center - sums
        walls, room = inequalities @ lift, inequalities @ center
        constraints = [
            {"type": "eq", "fun": lambda u: plane @ u + miss, "jac": lambda u: plane},
            {"type": "ineq", "fun": lambda u: walls @ u + room, "jac": lambda u: walls},
            {"type": "ineq", "fun": lambda u: 1 - u @ u / square, "jac": lambda u: -2 * u / square},
        ]
        minima = objectives @ center
        for j, slope in enumerate(objectives @ lift):
            found = scipy.optimize.minimize(
                lambda u, g: (g @ u, g), np.zeros(len(center)), args=(slope,), jac=True, method="SLSQP",
                constraints=constraints, options={"ftol": SLSQP_TOLERANCE, "maxiter": 500},
            )  # fmt: skip
            # Status 8 is a line search with no descent left, which is also how it ends at the minimum.
            minima[j] += found.fun if found.status in (0, 8) else np.nan
        return minima

    return minimise


SOLVERS = {"clarabel": with_clarabel, "cvxpy": with_cvxpy, "slsqp": with_slsqp}
