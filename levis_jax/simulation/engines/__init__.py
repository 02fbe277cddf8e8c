"""Engines: the ways of taking a batch of seeds through its steps and plans."""

from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.leaps import LeapsEngine
from levis_jax.simulation.engines.plain import PlainEngine
from levis_jax.simulation.engines.steps import StepsEngine

ENGINES: dict[str, type[Engine]] = {"steps": StepsEngine, "plain": PlainEngine, "leaps": LeapsEngine}
