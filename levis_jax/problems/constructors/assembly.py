"""The last step of every constructor."""

import numpy as np

from levis_jax._host.errors import warn
from levis_jax.problems import graph, inputs
from levis_jax.problems.constructors.entries import Entries, successor_lists
from levis_jax.problems.constructors.frame import Frame
from levis_jax.problems.features import Features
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
    require_proper(successor, probability, frame.goal)
    if theta is not None:
        theta = theta.copy()
        if np.linalg.norm(theta) > np.sqrt(len(theta)) * (1 + inputs.TOLERANCE):
            warn(
                f"the norm of theta, ‖θ*‖ = {np.linalg.norm(theta):.6g}, is above √d = "
                f"{np.sqrt(len(theta)):.6g} (Assumption 3.1), so the paper's confidence sets may miss it. "
                "Divide theta by a constant and multiply the features by it"
            )
    model = Model(features, valid, frame.cost, frame.available, frame.goal, frame.live)
    return SSP(model, successor, probability, frame.start, theta, goal_features)


def require_proper(successor: np.ndarray, probability: np.ndarray, goal: np.ndarray) -> None:
    """Check Assumption 3.2, which holds exactly when every state has a path to a goal."""
    chain = graph.policy_chain(graph.pair_matrix(successor, probability), np.ones(successor.shape[:2]))
    trapped = np.flatnonzero(~graph.reaches(chain, goal))
    if trapped.size:
        raise ValueError(
            f"no proper policy exists: states {inputs.listing(trapped)} are trapped, and cannot reach the "
            "goal under any policy"
        )
