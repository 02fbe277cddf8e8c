"""One seed of a `StepLearner`: asking it for an action, a memory and a summary, and checking each."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, real, same_structure
from levis_jax.learners.stepwise import StepLearner
from levis_jax.problems.model import Model
from levis_jax.simulation.core.answers import Answer, checked
from levis_jax.simulation.core.decisions import conformed, is_plain, require_same_layout, started
from levis_jax.simulation.core.draws import learner_key


def first_memory(model: Model, learner: StepLearner, seed: Array) -> Any:
    """A plain number in it, such as 0, stands for whatever type `observe` has in its place."""
    given = started(learner, model, learner_key(seed, jnp.int32(0)))
    try:
        memory = jax.tree.map(jnp.asarray, given)
    except TypeError as error:
        name = type(learner).__name__
        raise ValueError(
            f"The memory of {name} must be a pytree of arrays, or declare `class {name}(..., jit=False)`. "
            f"{error}"
        ) from error
    index = jnp.int32(0)
    later = jax.eval_shape(learner.observe, model, memory, index, index, index, real(0))
    if not same_structure(later, memory):
        later = memory

    def typed(x: Array, new: Any) -> Array:
        return x.astype(jnp.promote_types(x.dtype, new.dtype)) if is_plain(x) else x

    return jax.tree.map(typed, memory, later)


def action_of(model: Model, learner: StepLearner, memory: Any, state: Array, key: Array) -> Array:
    """[] int32, or -1 if it is out of range."""
    given = learner.act(model, memory, state, key)
    action = jnp.asarray(np.nan if given is None else given)
    if action.shape or not jnp.issubdtype(action.dtype, jnp.integer):
        found = "None" if given is None else f"{action.dtype}{list(action.shape)}"
        raise ValueError(f"{type(learner).__name__}.act must give one integer, and gives {found}.")
    return jnp.where((action >= 0) & (action < model.actions), action.astype(jnp.int32), -1)


def observed(model: Model, learner: StepLearner, memory: Any, *transition: Array) -> Any:
    """The memory after the state, action, next state and cost of a step."""
    # A fresh tree, since the learner may assign to a dict or a list in it.
    new = learner.observe(model, jax.tree.map(lambda x: x, memory), *transition)
    if same_structure(new, memory):
        new = jax.tree.map(conformed, new, memory)
    require_same_layout(learner, "memory", "observe", memory, new)
    return new


def summarised(model: Model, learner: StepLearner, memory: Any) -> Answer:
    answer = checked(model, learner, learner.summary(model, memory))
    return answer.replace(decision=answer.decision.replace(weights=None))
