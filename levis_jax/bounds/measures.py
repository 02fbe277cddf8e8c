"""The usual measures of how hard a problem is."""

import dataclasses

import numpy as np

from levis_jax._host.scalars import check_number
from levis_jax.problems import SSP, Solution, solve

TIE = 1e-9


@dataclasses.dataclass(frozen=True)
class Hardness:
    """What regret bounds are written in."""

    b_star: float  # the largest V*
    t_star: float  # the longest expected time that the optimal policy takes to a goal
    diameter: float  # the same for the quickest policy
    c_min: float  # the least mean cost of a step
    smallest_gap: float  # the least Q* - V* that is no tie, or infinity

    def __str__(self) -> str:
        names = "B*", "T*", "diameter", "c_min", "smallest gap"
        numbers = zip(names, dataclasses.astuple(self), strict=True)
        return ", ".join(f"{name} = {x:.6g}" for name, x in numbers)


def hardness(ssp: SSP, *, tie_tolerance: float = TIE) -> Hardness:
    """B*, T*, the diameter, c_min and the smallest gap, for a problem of any size.

    Args:
        ssp: the problem.
        tie_tolerance: a gap of at most this fraction of B* counts as 0.
    """
    best = solve(ssp)
    gap = gaps(best, tie_tolerance)[ssp._acting]
    least = float(ssp.cost[ssp._acting].min()), float(gap.min(where=gap > 0, initial=np.inf))
    return Hardness(best.b_star, best.t_star, solve(ssp._timed()).b_star, *least)


def gaps(best: Solution, tie_tolerance: float) -> np.ndarray:
    """[S, A]: Q* - V*, with 0 for a tie, and infinity for an unavailable action."""
    check_number("tie_tolerance", tie_tolerance, at_least=0)
    gap = best.q - best.value[:, None]
    return np.where(gap <= tie_tolerance * best.b_star, 0, gap)
