"""LEVIS for linear mixture stochastic shortest path problems, as JAX kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from levis_jax import instances, learners
from levis_jax.learners import (
    BernsteinLevis,
    FixedPolicy,
    Greedy,
    Learner,
    Levis,
    PosteriorSampling,
    TightLevis,
    UniformRandom,
)
from levis_jax.planning import Ellipsoid, evi, optimistic_expectation
from levis_jax.problems import (
    SSP,
    LevisWarning,
    Model,
    evaluate,
    from_factors,
    from_features,
    from_gymnasium,
    from_kernels,
    from_transitions,
    solve,
)
from levis_jax.problems.files import load_problem, save_problem
from levis_jax.simulation import Runs, simulate
from levis_jax.status import Status

if TYPE_CHECKING:
    from levis_jax.study import load

__all__ = [
    "SSP",
    "BernsteinLevis",
    "Ellipsoid",
    "FixedPolicy",
    "Greedy",
    "Learner",
    "Levis",
    "LevisWarning",
    "Model",
    "PosteriorSampling",
    "Runs",
    "Status",
    "TightLevis",
    "UniformRandom",
    "evaluate",
    "evi",
    "from_factors",
    "from_features",
    "from_gymnasium",
    "from_kernels",
    "from_transitions",
    "instances",
    "learners",
    "load",
    "load_problem",
    "optimistic_expectation",
    "save_problem",
    "simulate",
    "solve",
]


def __getattr__(name: str) -> Any:
    """`load`, whose libraries are imported only when it is first used."""
    if name != "load":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.study").load
