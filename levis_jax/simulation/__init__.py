"""Seeds and devices: the only layer that sees both a learner and the true problem."""

from levis_jax.simulation.agent import Agent
from levis_jax.simulation.request import MAX_EPISODES, MAX_SEED, MAX_STEPS
from levis_jax.simulation.running.simulation import Simulation, simulate
from levis_jax.simulation.runs import Runs
from levis_jax.simulation.trace import trace
from levis_jax.simulation.traces import Trace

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
