"""Seeds and devices: the only layer that sees both a learner and the true problem."""

from levis_jax.simulation.request import MAX_EPISODES, MAX_SEED, MAX_STEPS
from levis_jax.simulation.runs import Runs
from levis_jax.simulation.simulation import Simulation, simulate

__all__ = ["MAX_EPISODES", "MAX_SEED", "MAX_STEPS", "Runs", "Simulation", "simulate"]
