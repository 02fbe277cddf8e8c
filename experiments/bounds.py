"""The paper's bounds that have explicit constants. T is a seed's own number of steps."""

import jax
import numpy as np
from numpy.typing import ArrayLike

from levis_jax import study
from levis_jax.learners.parts.radii import Evidence, paper_radius


def regret_bound(
    steps: ArrayLike, *, d: int, b_star: float, value_bound: float, ridge: float, failure_probability: float
) -> np.ndarray:
    """Theorem 6.1."""
    t = np.asarray(steps, float)
    with jax.enable_x64(True):
        known = t, d, np.nan, value_bound, ridge, failure_probability
        beta = np.asarray(paper_radius(Evidence(*map(jax.numpy.asarray, known))))
    leading = 6 * beta * np.sqrt(d * t * np.log1p(t * b_star**2 / ridge))
    return leading + 7 * d * b_star * np.log(t + t**2 * b_star**2 * d / ridge)


def cell_bound(cell: study.Cell) -> np.ndarray:
    """Theorem 6.1 as [seeds, N], for LEVIS on the hard instance, where the cost paid tells the steps."""
    steps = (cell.runs.regret + cell.checkpoints * cell.optimal_value) / cell["cost"]
    settings = {name: cell[name] for name in ("d", "value_bound", "ridge", "failure_probability")}
    return regret_bound(steps, b_star=cell.b_star, **settings)


def epoch_bound(steps: ArrayLike, *, d: int, b_star: float, ridge: float) -> np.ndarray:
    """Lemma C.1."""
    t = np.asarray(steps, float)
    return 2 * d * np.log1p(t * b_star**2 * d / ridge) + 2 * np.log(t)


def lower_bound(episodes: ArrayLike, *, d: int, b_star: float) -> np.ndarray:
    """Theorem 5.5."""
    return d * b_star * np.sqrt(episodes) / 1024
