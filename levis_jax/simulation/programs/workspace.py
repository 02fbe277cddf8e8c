"""The memory that one seed's learner needs, and which learners a problem leaves room for."""

import contextlib
import warnings
from typing import Any

import jax
import numpy as np

from levis_jax._compilation.code import Code
from levis_jax._compilation.executables import Request, abstract, result_shapes
from levis_jax._numerics.arrays import power_of_two, tree_bytes
from levis_jax.learners import BUILT_IN, Assembled, EviPlanner, StepLearner
from levis_jax.learners.protocol import Learner, most_outcomes
from levis_jax.limits import TooLargeError, memory_limit, require_memory
from levis_jax.problems import SSP, Model
from levis_jax.simulation.core.decisions import advising_static, prepared, started

_BASELINES = ("uniform_random", "fixed_policy")
DENSE_WORK, SPARSE_PAIRS = 10**7, 4000  # (n·A)²·S where a pair's row is dense, and n·A where it is not


def checked_workspace(ssp: SSP, model: Model, learner: Learner, code: Code) -> int:
    """An estimate of the temporary bytes of one plan, for a model and a learner that are `prepared`."""
    needed = _workspace(ssp, model, learner, code)
    try:
        require_memory(needed, f"One seed of {type(learner).__name__} in d = {model.dimension:,}")
    except TooLargeError as error:
        names = ", ".join(learners_that_fit(ssp))
        raise TooLargeError(f"{error} Built-in learners that fit: {names or 'none'}.") from None
    return needed


def learners_that_fit(ssp: SSP) -> list[str]:
    """The classes of the built-in learners that accept the problem with their defaults, within the limit."""
    names = []
    for kind in (kind for name, kind in BUILT_IN.items() if name not in _BASELINES):
        options: dict[str, Any] = {"value_bound": 1.0} if "value_bound" in kind.__annotations__ else {}
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            both = prepared(ssp.model, kind(**options)._informed([ssp], 1))
            if _workspace(ssp, *both, Code.of(both)) <= memory_limit():
                names.append(kind.__name__)
    return names


def learners_that_suit(ssp: SSP, fitting: list[str]) -> list[str]:
    """Of those that fit, the ones that learn a problem of this size in about a minute a seed, or less.

    A tabular learner with epochs plans several times for each pair, and every plan sweeps all of them.
    """
    model, kinds = ssp.model, {kind.__name__: kind for kind in BUILT_IN.values()}
    pairs = len(model.live) * model.actions

    def suits(kind: type[Learner]) -> bool:
        if issubclass(kind, StepLearner) or (issubclass(kind, Assembled) and not model.tabular):
            return True
        return pairs**2 * model.states <= DENSE_WORK if kind._uses_features else pairs <= SPARSE_PAIRS

    names = [name for name in fitting if suits(kinds[name])]
    sparse = "PosteriorSampling" not in names and pairs <= SPARSE_PAIRS and model.cost_bound is None
    return names + ["PosteriorSampling(prior_mass=1)"] * sparse


def _kept(outcomes: int, learner: Learner, model: Model) -> tuple[Any, Any]:
    with most_outcomes(outcomes):
        epoch = started(learner, model, jax.random.key(0, impl="threefry2x32"))
    if isinstance(learner, StepLearner):
        return [x for x in jax.tree.leaves(epoch) if isinstance(x, jax.Array)], None
    return getattr(epoch, "memory", None), getattr(epoch, "trigger", None)


def _workspace(ssp: SSP, model: Model, learner: Learner, code: Code) -> int:
    outcomes = power_of_two(int(np.count_nonzero(ssp.outcomes()[1], axis=2).max()))
    request = Request(_kept, (outcomes,), abstract((learner, model)), type(learner).__name__)
    with advising_static(learner):
        memory, trigger = result_shapes(request, code)
    learner = learner._unwrapped
    own = (2 if isinstance(learner, StepLearner) else 16) * tree_bytes(memory) + learner._workspace(model)
    if model.tabular or trigger is None or not learner._uses_features:
        return own + 1
    planner = learner.parts().planner if isinstance(learner, Assembled) else None
    pairs, size, d = model.actions * len(model.live), model.valid.dimension, model.dimension
    solved = len(model.live) if isinstance(planner, EviPlanner) and planner.is_lazy(model) else pairs
    return own + 8 * (solved * (6 * size**2 + 10 * d) + pairs * (2 * d + 6))
