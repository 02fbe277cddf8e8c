"""From a θ to its kernel under a model, and from a kernel to the nearest θ.

The *misfit* is the least, over the valid θ, of the largest total variation distance at any state and action.
"""

from typing import Any

import jax
import numpy as np
import scipy
import scipy.sparse as sp

from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.entries import Entries
from levis_jax.problems.model import Model
from levis_jax.problems.polytope.derive import distance
from levis_jax.problems.valid import Polytope, Simplices

SOLVED = 1e-9  # the accuracy of the linear programs


def true_kernel(model: Model, theta: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """successor[S, A, M], probability[S, A, M], and the checked θ as an `SSP` holds it."""
    valid, theta = model.valid, inputs.floats("theta", theta)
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
        model.available & ~model.goal[:, None],
    )
    lists = entries.normalised().successor_lists()
    room = inputs.TOLERANCE * (1 + np.linalg.norm(theta))
    if not isinstance(valid, Simplices) and distance(valid, theta) > room + valid.slack:
        raise ValueError("theta is outside the model's valid set: under it, a goal would not be absorbing")
    return *lists, None if model.tabular else theta


def nearest_theta(model: Model, kernel: sp.csr_array) -> tuple[np.ndarray, float]:
    """The valid θ[d] nearest to kernel[S·A, S'], and its misfit, which is 0 if it is under `TOLERANCE`."""
    valid, acting = model.valid.polytope(np), model.available[model.live]
    successor, base = model.kernel(valid.origin)
    require_memory(32 * base.size * (valid.dimension + 1), "Fitting the model to the true kernel")
    pair = (model.live[:, None] * model.actions + np.arange(model.actions))[acting]
    successor = np.broadcast_to(successor, base.shape).T[acting]
    columns = np.stack([model.kernel(x).probability.T[acting] for x in (valid.origin, *valid.basis.T)], -1)
    truth = kernel[np.repeat(pair, len(base)), successor.ravel()].reshape(successor.shape)
    truth = np.where(columns.any(axis=2), truth, 0)  # padding names a successor too
    slopes, errors, unlisted = columns[..., 1:], truth - columns[..., 0], 1 - truth.sum(axis=1)

    def distances(z: np.ndarray) -> np.ndarray:
        return (np.abs(slopes @ z - errors).sum(axis=1) + unlisted) / 2

    z = np.linalg.lstsq(slopes.reshape(errors.size, valid.dimension), errors.ravel())[0]
    level = 0.0 if np.all(valid.normals @ z <= valid.offsets + 1e-12) else -np.inf
    held = np.zeros(len(pair), bool)
    for _ in range(len(pair)):  # each round holds more pairs to the level: those that were farthest
        over = np.where(held, -np.inf, distances(z))
        if over.max() <= level + SOLVED:
            break
        held[np.argsort(-over)[: 16 + valid.dimension]] = True
        z, level = _least_distance(valid, slopes[held], errors[held], unlisted[held])
    misfit = float(distances(z).max())
    return valid.origin + valid.basis @ z, misfit if misfit > inputs.TOLERANCE else 0.0


def _least_distance(
    valid: Polytope, slopes: np.ndarray, errors: np.ndarray, unlisted: np.ndarray
) -> tuple[np.ndarray, float]:
    """The valid z[k] with the least largest distance, for slopes[pairs, M, k], and that distance."""
    pairs, width, size = slopes.shape
    rows, each = sp.csr_array(slopes.reshape(pairs * width, size)), -sp.eye_array(pairs * width)
    sums = sp.kron(sp.eye_array(pairs), np.ones((1, width)))
    # The variables are z, a bound on each entry's error, and the level.
    blocks = [[rows, each, None], [-rows, each, None], [None, sums, sp.csr_array(np.full((pairs, 1), -2.0))]]
    found = scipy.optimize.linprog(
        np.append(np.zeros(size + pairs * width), 1),
        sp.block_array([*blocks, [sp.csr_array(valid.normals), None, None]]),
        np.concatenate([errors.ravel(), -errors.ravel(), -unlisted, valid.offsets]),
        bounds=(None, None),
        options={"primal_feasibility_tolerance": SOLVED, "dual_feasibility_tolerance": SOLVED},
    )
    if not found.success:
        raise ValueError(f"The model could not be fitted to the true kernel: {found.message}")
    return found.x[:size], found.fun
