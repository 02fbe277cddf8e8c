"""LEVIS for linear mixture stochastic shortest path problems, as JAX kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from levis_jax import bounds, instances, learners
from levis_jax._compilation.code import seal as _seal
from levis_jax._host.version import __version__ as __version__
from levis_jax.bounds import lower_bound
from levis_jax.learners import (
    AnytimeLevis,
    BernsteinLevis,
    BernsteinSsp,
    Betting,
    EbSsp,
    FixedPolicy,
    Greedy,
    HomeLevis,
    Learner,
    Levis,
    LikelihoodLevis,
    LinearPosteriorSampling,
    OReps,
    PosteriorSampling,
    QLearning,
    RealTimeBetting,
    Restarted,
    StepLearner,
    TightLevis,
    UcSsp,
    UniformRandom,
    ViSsp,
)
from levis_jax.planning import (
    Ellipsoid,
    bellman_residual,
    evi,
    optimistic_expectation,
    optimistic_parameters,
    plan,
)
from levis_jax.problems import (
    SSP,
    LevisWarning,
    Model,
    changing,
    evaluate,
    from_csv,
    from_discounted,
    from_factors,
    from_features,
    from_gymnasium,
    from_kernels,
    from_storm,
    from_transitions,
    solve,
    to_gymnasium,
)
from levis_jax.problems.files import load_problem, save_problem
from levis_jax.simulation import Agent, Runs, Trace, simulate, trace
from levis_jax.status import Status

if TYPE_CHECKING:
    from levis_jax.study import load

_seal()

__all__ = [
    "SSP",
    "Agent",
    "AnytimeLevis",
    "BernsteinLevis",
    "BernsteinSsp",
    "Betting",
    "EbSsp",
    "Ellipsoid",
    "FixedPolicy",
    "Greedy",
    "HomeLevis",
    "Learner",
    "Levis",
    "LevisWarning",
    "LikelihoodLevis",
    "LinearPosteriorSampling",
    "Model",
    "OReps",
    "PosteriorSampling",
    "QLearning",
    "RealTimeBetting",
    "Restarted",
    "Runs",
    "Status",
    "StepLearner",
    "TightLevis",
    "Trace",
    "UcSsp",
    "UniformRandom",
    "ViSsp",
    "bellman_residual",
    "bounds",
    "changing",
    "evaluate",
    "evi",
    "from_csv",
    "from_discounted",
    "from_factors",
    "from_features",
    "from_gymnasium",
    "from_kernels",
    "from_storm",
    "from_transitions",
    "instances",
    "learners",
    "load",
    "load_problem",
    "lower_bound",
    "optimistic_expectation",
    "optimistic_parameters",
    "plan",
    "save_problem",
    "simulate",
    "solve",
    "to_gymnasium",
    "trace",
]


def __getattr__(name: str) -> Any:
    """`load`, whose libraries are imported only when it is first used."""
    if name != "load":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.study").load
