"""The paper's bounds, for a study's cells. T is a seed's own number of steps."""

import math

import numpy as np
from numpy.typing import ArrayLike

import levis_jax as lj
from levis_jax import study
from levis_jax.bounds import regret_bound
from levis_jax.problems import Changing


def cell_bound(cell: study.Cell) -> np.ndarray:
    """Theorem 6.1 as [seeds, N], for LEVIS on the hard instance, where the cost paid tells the steps."""
    steps = (cell.runs.regret + cell.checkpoints * cell.optimal_value) / cell["cost"]
    settings = {name: cell[name] for name in ("d", "value_bound", "ridge", "failure_probability")}
    return regret_bound(steps, b_star=cell.b_star, **settings)


def epoch_bound(steps: ArrayLike, *, d: int, b_star: float, ridge: float) -> np.ndarray:
    """Lemma C.1."""
    t = np.asarray(steps, float)
    return 2 * d * np.log1p(t * b_star**2 * d / ridge) + 2 * np.log(t)


def o_reps_bound(ssp: Changing, episodes: int) -> float:
    """2·√(DTK·ln(SAT)) times the largest cost, which holds while the default step size is under 1/2."""
    costs = np.array([each.cost for each in ssp])
    diameter = lj.solve(ssp[0]._timed()).b_star  # noqa: SLF001
    time = diameter * costs.max() / costs[costs > 0].min()
    return 2 * costs.max() * math.sqrt(diameter * time * episodes * math.log(costs[0].size * time))
