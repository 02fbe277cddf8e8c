"""The memory that one seed's learner needs, and which learners a problem leaves room for."""

import contextlib
import warnings
from typing import Any

import jax
import numpy as np

from levis_jax._numerics.arrays import power_of_two, tree_bytes
from levis_jax.learners import BUILT_IN
from levis_jax.learners.protocol import Learner, most_outcomes
from levis_jax.limits import TooLargeError, memory_limit, require_memory
from levis_jax.problems import SSP
from levis_jax.problems.model import Model
from levis_jax.simulation.decisions import prepared

_BASELINES = ("uniform_random", "fixed_policy")


def checked_workspace(ssp: SSP, model: Model, learner: Learner) -> int:
    """An estimate of the temporary bytes of one plan, for a model and a learner that are `prepared`."""
    needed = _workspace(ssp, model, learner)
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
            if _workspace(ssp, *prepared(ssp.model, kind(**options))) <= memory_limit():
                names.append(kind.__name__)
    return names


def _workspace(ssp: SSP, model: Model, learner: Learner) -> int:
    def kept(learner: Learner, model: Model) -> tuple[Any, Any]:
        epoch = learner.start(model, jax.random.key(0))
        return getattr(epoch, "memory", None), getattr(epoch, "trigger", None)

    with most_outcomes(power_of_two(int(np.count_nonzero(ssp.outcomes()[1], axis=2).max()))):
        memory, trigger = jax.eval_shape(kept, learner, model)
    own = 16 * tree_bytes(memory) + learner._workspace(model)
    if model.tabular or trigger is None or not learner._uses_features:
        return own + 1
    return own + 8 * model.actions * len(model.live) * (6 * model.valid.dimension**2 + 12 * model.dimension)
