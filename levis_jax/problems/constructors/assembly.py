"""The last steps of every constructor: mean costs, dead ends, and the `SSP`.

A *dead end* is a state from which the goal cannot be reached, or not for certain.
"""

import dataclasses

import numpy as np
import scipy.sparse as sp

from levis_jax._host.errors import warn
from levis_jax.problems import graph, inputs
from levis_jax.problems.entries import Entries, successor_lists
from levis_jax.problems.features import Features
from levis_jax.problems.frame import Frame, mean_costs
from levis_jax.problems.model import Model
from levis_jax.problems.ssp import SSP
from levis_jax.problems.valid import Polytope, Simplices


def settled(frame: Frame, truth: Entries, dead_end_cost: float | None, *, charged: bool = True) -> Frame:
    """With what needs the true kernel: mean costs, and dead ends. Fewer pairs may then be acting."""
    if frame.paid is not None:
        cost = mean_costs(frame.paid, *successor_lists(frame, truth), frame.acting)
        frame = dataclasses.replace(frame, cost=cost, paid=None)
    return _without_dead_ends(frame, truth, dead_end_cost, charged=charged)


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


def _without_dead_ends(
    frame: Frame, truth: Entries, dead_end_cost: float | None, *, charged: bool = True
) -> Frame:
    """The frame of a proper problem. Dead ends keep their numbers.

    With a cost, one more step pays it and ends the episode, so a learner knows the price and not the risk.
    Features that cannot hold that step are not `charged`: they get price times risk as a known cost.
    Without a cost, no action that risks a dead end is left.
    """
    penalty = None if dead_end_cost is None else inputs.number("dead_end_cost", dead_end_cost)
    truth, shape = truth.select(truth.weight > 0), frame.cost.shape
    kernel = sp.csr_array((truth.weight, (truth.pair, truth.successor)), (frame.cost.size, frame.states))
    goal, allowed, cost = frame.true_goal, frame.acting, frame.cost
    trapped = dead = ~graph.reaches(graph.policy_chain(kernel, allowed), goal)
    if not dead.any():
        return frame
    priced = np.zeros_like(dead)
    if penalty is None:
        dead, allowed = _unavoidable(kernel, allowed, goal, trapped)
    elif penalty:
        priced = dead & (kernel.T @ (allowed & ~dead[:, None]).ravel() > 0)
    if priced.any() and not charged:
        cost, priced = cost + penalty * (kernel @ dead).reshape(shape), np.zeros_like(dead)
        warn(
            "These features cannot hold a step that pays `dead_end_cost`, so it is added to each action's "
            "known cost, times its risk. This tells a learner the risks. `from_features` does not."
        )
    traps = frame.names.listing(np.flatnonzero(trapped))
    if frame.start[dead].any():
        state = np.flatnonzero(dead & (frame.start > 0))[0]
        advice = "" if trapped[state] else " To end an episode there at a price, pass `dead_end_cost`."
        raise ValueError(
            f"no proper policy exists: states {traps} are trapped, and cannot reach the goal under any "
            f"policy, and the start {frame.names.state(state)} cannot avoid them. Check `goal`.{advice}"
        )
    if (removed := np.flatnonzero(frame.acting & ~allowed & ~dead[:, None])).size:
        warn(
            f"Removed {inputs.counted(len(removed), 'action')} that can lead to a dead end, such as "
            f"{frame.name(removed[0])}. States {traps} cannot reach the goal. This tells a learner which "
            "actions are safe. To keep them all at a price, pass `dead_end_cost`."
        )
    ends = (goal | dead) & ~priced
    allowed = np.where(priced[:, None], np.arange(frame.actions) == 0, allowed) & ~ends[:, None]
    cost = np.where(allowed, np.where(priced[:, None], penalty or 0.0, cost), 0.0)
    frame = dataclasses.replace(frame, cost=cost, available=allowed | ends[:, None], goal=ends)
    return dataclasses.replace(frame, dead_ends=dead, priced=priced if priced.any() else None)


def acting_entries(frame: Frame, entries: Entries) -> Entries:
    """Those of a settled frame's acting pairs, with the step from each priced dead end to the goal."""
    if frame.priced is None:
        return entries.within(frame.acting)
    kept = entries.within(frame.acting & ~frame.priced[:, None])
    # The sum of any pair's weights is that of an event that is certain under every valid θ.
    certain = kept.weight[kept.pair == kept.pair[0]].sum(axis=0) if kept.weight.ndim > 1 else 1.0
    pairs = np.flatnonzero(frame.priced) * frame.actions
    at, goal = np.searchsorted(kept.pair, pairs), frame.true_goal.argmax()
    added = zip(kept, (pairs, goal, certain), strict=True)
    return Entries(*(np.insert(old, at, new, axis=0) for old, new in added))


def _unavoidable(
    kernel: sp.csr_array, allowed: np.ndarray, goal: np.ndarray, dead: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The states [S] from which no policy is certain of the goal, and the pairs [S, A] that avoid them."""
    for _ in range(len(goal)):  # each round but the last loses a state
        lost = np.ones(len(goal), bool)
        lost[graph.closed_states(kernel, (allowed & ~dead[:, None]) | goal[:, None])] = False
        allowed = allowed & ~lost[:, None] & (kernel @ lost == 0).reshape(allowed.shape)
        dead = ~graph.reaches(graph.policy_chain(kernel, allowed), goal)
        if np.array_equal(dead, lost):
            break
    return dead, allowed
