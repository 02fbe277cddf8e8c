"""Optimistic planning: confidence sets, the inner solvers, and extended value iteration."""

from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import Expectation, Plan, evi, optimistic_expectation

__all__ = ["Ellipsoid", "Expectation", "Plan", "evi", "optimistic_expectation"]
