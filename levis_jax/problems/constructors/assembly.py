"""The last steps of every constructor."""

import dataclasses

import numpy as np

from levis_jax._host.errors import warn
from levis_jax.problems import inputs
from levis_jax.problems.constructors.dead_ends import acting_entries, without_dead_ends
from levis_jax.problems.costs import mean_costs
from levis_jax.problems.entries import Entries, successor_lists
from levis_jax.problems.features import Features
from levis_jax.problems.frame import Frame
from levis_jax.problems.model import Model
from levis_jax.problems.ssp import SSP
from levis_jax.problems.valid import Polytope, Simplices


def settled(frame: Frame, truth: Entries, dead_end_cost: float | None, *, charged: bool = True) -> Frame:
    """With what needs the true kernel: mean costs, and dead ends. Fewer pairs may then be acting."""
    if frame.paid is not None:
        cost = mean_costs(frame.paid, *successor_lists(frame, truth), frame.acting)
        frame = dataclasses.replace(frame, cost=cost, paid=None)
    return without_dead_ends(frame, truth, dead_end_cost, charged=charged)


def assemble(
    frame: Frame,
    truth: Entries,
    features: Features,
    valid: Polytope | Simplices,
    theta: np.ndarray | None,
    *,
    goal_features: np.ndarray | None = None,
) -> SSP:
    """For a `settled` frame. `truth` holds the distributions of at least its acting pairs."""
    successor, probability = successor_lists(frame, acting_entries(frame, truth))
    if theta is not None:
        theta = theta.copy()
        if np.linalg.norm(theta) > np.sqrt(len(theta)) * (1 + inputs.TOLERANCE):
            warn(
                f"the norm of theta, ‖θ*‖ = {np.linalg.norm(theta):.6g}, is above √d = "
                f"{np.sqrt(len(theta)):.6g} (Assumption 3.1), so the paper's confidence sets may miss it. "
                "Divide theta by a constant and multiply the features by it"
            )
    return SSP(
        Model._of(frame, features, valid),
        successor,
        probability,
        frame.start,
        theta,
        goal_features,
        dead_ends=None if frame.dead_ends is None else np.flatnonzero(frame.dead_ends),
        state_names=frame.names.states,
        action_names=frame.names.actions,
    )
