"""The last step of every constructor."""

import numpy as np

from levis_jax._host.errors import warn
from levis_jax.problems import graph, inputs
from levis_jax.problems.entries import Entries, successor_lists
from levis_jax.problems.features import Features
from levis_jax.problems.frame import Frame
from levis_jax.problems.model import Model
from levis_jax.problems.ssp import SSP
from levis_jax.problems.valid import Polytope, Simplices


def assemble(
    frame: Frame,
    truth: Entries,
    features: Features,
    valid: Polytope | Simplices,
    theta: np.ndarray | None,
    *,
    goal_features: np.ndarray | None = None,
) -> SSP:
    """A proper problem. `truth` holds the distributions of the acting pairs."""
    successor, probability = successor_lists(frame, truth)
    graph.require_proper(successor, probability, frame.goal)
    if theta is not None:
        theta = theta.copy()
        if np.linalg.norm(theta) > np.sqrt(len(theta)) * (1 + inputs.TOLERANCE):
            warn(
                f"the norm of theta, ‖θ*‖ = {np.linalg.norm(theta):.6g}, is above √d = "
                f"{np.sqrt(len(theta)):.6g} (Assumption 3.1), so the paper's confidence sets may miss it. "
                "Divide theta by a constant and multiply the features by it"
            )
    return SSP(Model._of(frame, features, valid), successor, probability, frame.start, theta, goal_features)
