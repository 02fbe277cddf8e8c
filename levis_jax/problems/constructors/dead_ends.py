"""States from which the goal cannot be reached, or not for certain."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from levis_jax._host.errors import warn
from levis_jax.problems import graph, inputs
from levis_jax.problems.entries import Entries
from levis_jax.problems.frame import Frame


def without_dead_ends(frame: Frame, truth: Entries, dead_end_cost: float | None) -> Frame:
    """The frame of a proper problem. Dead ends keep their numbers, and no step is taken from them.

    With a cost, entering one ends the episode at that price. Without, no action that risks one is left.
    """
    penalty = None if dead_end_cost is None else inputs.number("dead_end_cost", dead_end_cost)
    truth, shape = truth.select(truth.weight > 0), frame.cost.shape
    kernel = sp.csr_array(
        (truth.weight, (truth.pair, truth.successor)), shape=(frame.cost.size, frame.states)
    )
    goal, allowed, cost = frame.true_goal, frame.acting, frame.cost
    trapped = dead = ~graph.reaches(graph.policy_chain(kernel, allowed), goal)
    if not dead.any():
        return frame
    if penalty is None:
        dead, allowed = _unavoidable(kernel, allowed, goal, trapped)
    else:
        cost = cost + penalty * (kernel @ dead).reshape(shape)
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
            f"Removed {len(removed):,} action{'s' * (len(removed) > 1)} that can lead to a dead end, such as "
            f"{frame.name(removed[0])}. States {traps} cannot reach the goal. This tells a learner which "
            "actions are safe. To keep them all at a price, pass `dead_end_cost`."
        )
    ends = goal | dead
    cost = np.where(allowed & ~ends[:, None], cost, 0.0)
    return dataclasses.replace(frame, cost=cost, available=allowed | ends[:, None], goal=ends, dead_ends=dead)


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
