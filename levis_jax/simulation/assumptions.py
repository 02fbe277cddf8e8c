"""Warning, before a run, where the true problem breaks what a learner assumes."""

import numpy as np

from levis_jax._host.errors import warn
from levis_jax.learners.protocol import Declaration
from levis_jax.problems import SSP, Solution
from levis_jax.problems.ssp import cycle_within

SWEEPS = 10_000  # the default limit of `evi`


def warn_of_assumptions(ssp: SSP, declared: Declaration, floored: Solution) -> None:
    """`floored` is the optimum under the learner's cost floor."""
    if declared.value_bound is not None:
        _check_radius(ssp, declared.value_bound, floored.b_star)
    if declared.cost_floor is not None:
        _check_cycles(ssp, declared.cost_floor, floored.value, max(declared.max_sweeps or 0, SWEEPS))


def _check_radius(ssp: SSP, bound: float, b_star: float) -> None:
    if bound < b_star * (1 - 1e-6):
        warn(f"value_bound = {bound:g} is under the true B* = {b_star:.7g}, so the radius has no guarantee.")
    root = np.sqrt(ssp.model.dimension)
    if not ssp.model.tabular and np.linalg.norm(ssp.theta) > root * (1 + 1e-6):
        warn(
            f"‖θ*‖ = {np.linalg.norm(ssp.theta):.4g} is above √d = {root:.4g}, so the radius has no "
            "guarantee. Scale the features up and theta down."
        )


def _check_cycles(ssp: SSP, floor: float, value: np.ndarray, sweeps: int) -> None:
    """A sweep raises a cycle's value by its cost, and it looks best until that has passed V*."""
    cost = np.maximum(ssp.model.cost, floor)
    if len(cycle := cycle_within(ssp, cost == 0)):
        warn(
            f"The problem has a cycle of zero cost (states {cycle[:8].tolist()}), in which a learner with "
            "cost_floor=0 can stay for ever. Theorem 5.4 sets cost_floor = episodes ** (-1/3)."
        )
    elif len(cycle := cycle_within(ssp, cost * sweeps < value[:, None])):
        warn(
            f"The problem has a cycle whose steps cost under 1/{sweeps:,} of V* (states "
            f"{cycle[:8].tolist()}), in which a learner can stay until max_steps. Raise cost_floor, or else "
            "max_sweeps and max_steps."
        )
