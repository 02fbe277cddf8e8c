"""The last steps of every constructor: mean costs, dead ends, and the `SSP`.

A *dead end* is a state from which the goal cannot be reached, or not for certain.
"""

import numpy as np
import scipy.sparse as sp

from levis_jax._host.errors import warn
from levis_jax.problems import graph, inputs
from levis_jax.problems.entries import Entries, Family
from levis_jax.problems.frame import Frame, mean_costs
from levis_jax.problems.model import Model
from levis_jax.problems.ssp import SSP


def settled(frame: Frame, truth: Entries, dead_end_cost: float | None, *, charged: bool = True) -> Frame:
    """The frame of a proper problem, with mean costs. Dead ends keep their numbers.

    With a cost, one more step pays it and ends the episode, so a learner knows the price and not the risk.
    Features that cannot hold that step are not `charged`: they get price times risk as a known cost.
    Without a cost, no action that risks a dead end is left.
    """
    allowed, cost = frame.acting, frame.cost
    if cost.ndim == 3:
        cost = mean_costs(cost, *truth.successor_lists(), allowed)
    penalty = None if dead_end_cost is None else inputs.number("dead_end_cost", dead_end_cost)
    truth = truth.select(truth.weight > 0)
    kernel = sp.csr_array((truth.weight, (truth.pair, truth.successor)), (cost.size, len(cost)))
    trapped = dead = ~graph.reaches(graph.policy_chain(kernel, allowed), frame.goal)
    if not dead.any():
        return frame._replace(cost=cost)
    priced = np.zeros_like(dead)
    if penalty is None:
        dead, allowed = _unavoidable(kernel, allowed, frame.goal, trapped)
    elif penalty:
        priced = dead & (kernel.T @ (allowed & ~dead[:, None]).ravel() > 0)
    if priced.any() and not charged:
        cost, priced = cost + penalty * (kernel @ dead).reshape(cost.shape), np.zeros_like(dead)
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
            f"{truth.name(removed[0])}. States {traps} cannot reach the goal. This tells a learner which "
            "actions are safe. To keep them all at a price, pass `dead_end_cost`."
        )
    acting = allowed & ~dead[:, None]
    cost = np.where(acting, cost, 0.0)
    acting[priced, 0], cost[priced, 0] = True, penalty or 0.0
    return frame._replace(acting=acting, cost=cost, priced=priced)


def acting_entries(frame: Frame, entries: Entries) -> Entries:
    """Those of a settled frame's acting pairs, with the step from each priced dead end to the goal."""
    kept = entries.within(frame.acting & ~frame.priced[:, None])
    if not frame.priced.any():
        return kept
    # The sum of any pair's weights is that of an event that is certain under every valid θ.
    certain = kept.weight[kept.pair == kept.pair[0]].sum(axis=0) if kept.weight.ndim > 1 else 1.0
    pairs = np.flatnonzero(frame.priced) * frame.acting.shape[1]
    at = np.searchsorted(kept.pair, pairs)
    pair, successor = np.insert(kept.pair, at, pairs), np.insert(kept.successor, at, frame.goal.argmax())
    return Entries(pair, successor, np.insert(kept.weight, at, certain, axis=0), frame.acting)


def assemble(
    frame: Frame,
    truth: Entries,
    family: Family,
    theta: np.ndarray | None,
    goal_features: np.ndarray | None = None,
) -> SSP:
    """For a `settled` frame. `truth` holds the distributions of at least its acting pairs."""
    model, lists = Model._of(frame, *family), acting_entries(frame, truth).successor_lists()
    if theta is not None:
        theta = theta.copy()
        if np.linalg.norm(theta) > np.sqrt(len(theta)) * (1 + inputs.TOLERANCE):
            warn(
                f"the norm of theta, ‖θ*‖ = {np.linalg.norm(theta):.6g}, is above √d = "
                f"{np.sqrt(len(theta)):.6g} (Assumption 3.1), so the paper's confidence sets may miss it. "
                "Divide theta by a constant and multiply the features by it"
            )
    dead_ends = np.flatnonzero((model.goal & ~frame.goal) | frame.priced)
    return SSP(
        model,
        *lists,
        frame.start,
        theta,
        goal_features,
        dead_ends=dead_ends if dead_ends.size else None,
        state_names=frame.names.states,
        action_names=frame.names.actions,
    )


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
