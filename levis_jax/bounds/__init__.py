"""What is possible on a problem: its lower bound, its measures of hardness, and the paper's theorems."""

from levis_jax.bounds.graves_lai import LowerBound, lower_bound
from levis_jax.bounds.theorems import Hardness, hardness, minimax_bound, regret_bound

__all__ = ["Hardness", "LowerBound", "hardness", "lower_bound", "minimax_bound", "regret_bound"]
