"""Seeds and devices: the only layer that sees both a learner and the true problem."""

from levis_jax.simulation.inspection.agent import Agent
from levis_jax.simulation.inspection.traces import Trace
from levis_jax.simulation.inspection.tracing import trace
from levis_jax.simulation.request import MAX_EPISODES, MAX_SEED, MAX_STEPS
from levis_jax.simulation.running.simulation import Simulation, simulate
from levis_jax.simulation.runs import Runs

__all__ = [
    "MAX_EPISODES",
    "MAX_SEED",
    "MAX_STEPS",
    "Agent",
    "Runs",
    "Simulation",
    "Trace",
    "simulate",
    "trace",
]
