"""Engines: the ways of taking a batch of seeds through its steps and plans."""

from levis_jax.learners import Learner, StepLearner
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.leaps import LeapsEngine
from levis_jax.simulation.engines.plain import PlainEngine
from levis_jax.simulation.engines.steps import StepsEngine
from levis_jax.simulation.engines.stepwise import LockstepEngine, SerialEngine

ENGINES: dict[str, type[Engine]] = {"steps": StepsEngine, "plain": PlainEngine, "leaps": LeapsEngine}


def engine_for(name: str, learner: Learner, platform: str) -> type[Engine]:
    """A `StepLearner` has its own two, and "plain" is the one that takes a seed at a time."""
    if isinstance(learner, StepLearner):
        return SerialEngine if platform == "cpu" or name == "plain" else LockstepEngine
    return ENGINES[name]
