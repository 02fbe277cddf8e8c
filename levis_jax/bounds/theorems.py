"""The paper's bounds that have explicit constants, and the measures of hardness that they are written in."""

import dataclasses

import jax
import numpy as np
from numpy.typing import ArrayLike

from levis_jax._host.scalars import check_number
from levis_jax.learners import Evidence, paper_radius
from levis_jax.problems import SSP, Solution, solve

TIE = 1e-9


def regret_bound(
    steps: ArrayLike,
    *,
    d: int,
    b_star: float,
    value_bound: float,
    ridge: float = 1.0,
    failure_probability: float = 0.01,
) -> np.ndarray:
    """Theorem 6.1: with probability 1 - δ, the regret of `Levis` after T steps is at most this.

    Args:
        steps: T, in any shape. For a curve over episodes, give each seed's own steps.
        d, b_star: of the problem, whose costs are at most 1.
        value_bound, ridge, failure_probability: of the learner.
    """
    t = np.asarray(steps, float)
    with jax.enable_x64(True):
        known = t, d, np.nan, value_bound, ridge, failure_probability
        beta = np.asarray(paper_radius(Evidence(*map(jax.numpy.asarray, known))))
    leading = 6 * beta * np.sqrt(d * t * np.log1p(t * b_star**2 / ridge))
    return leading + 7 * d * b_star * np.log(t + t**2 * b_star**2 * d / ridge)


def minimax_bound(episodes: ArrayLike, *, d: int, b_star: float) -> np.ndarray:
    """Theorem 5.5: for any learner, some problem with this d and B* has at least this expected regret.

    That problem depends on K (see `instances.lower_bound`), so the curve is no floor for any one problem.

    Args:
        episodes: K, in any shape, and above (d - 1)²/2¹².
        d, b_star: both at least 2.
    """
    return d * b_star * np.sqrt(episodes) / 1024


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
