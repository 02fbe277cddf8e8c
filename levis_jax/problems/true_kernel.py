"""The true kernel that a θ gives under a model."""

from typing import Any

import jax
import numpy as np

from levis_jax.problems import inputs
from levis_jax.problems.entries import Entries, normalised, successor_lists
from levis_jax.problems.frame import Frame
from levis_jax.problems.model import Model
from levis_jax.problems.polytope.derive import distance
from levis_jax.problems.valid import Simplices


def true_kernel(model: Model, theta: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """successor[S, A, M], probability[S, A, M], and the checked θ as an `SSP` holds it."""
    frame, valid = Frame(model.cost, model.available, model.goal, np.zeros(0)), model.valid
    theta = inputs.floats("theta", theta)
    if model.tabular and theta.shape == (model.states, model.actions, model.states):
        theta = theta.ravel()
    theta = inputs.finite("theta", theta, feature=model.dimension).copy()
    if isinstance(valid, Simplices) and not model.tabular:
        axes = {"simplex": valid.blocks} if valid.blocks > 1 else {}
        rows = theta.reshape(*axes.values(), valid.size)
        theta = inputs.distributions("theta", rows, **axes, feature=valid.size).ravel()

    successor, probability = model.kernel(theta)
    size = jax.tree.map(np.abs, model).kernel(np.abs(theta)).probability
    possible = np.abs(probability) > 4 * inputs.rounding(theta) * size  # not what is left of a cancellation
    live_index, action, slot = np.nonzero(possible.T & model.available[model.live, :, None])
    entries = Entries(
        model.live[live_index] * model.actions + action,
        np.broadcast_to(successor, probability.shape)[slot, action, live_index],
        probability[slot, action, live_index],
    )
    lists = successor_lists(frame, normalised(frame, entries))
    room = inputs.TOLERANCE * (1 + np.linalg.norm(theta))
    if not isinstance(valid, Simplices) and distance(valid, theta) > room + valid.slack:
        raise ValueError("theta is outside the model's valid set: under it, a goal would not be absorbing")
    return *lists, None if model.tabular else theta
