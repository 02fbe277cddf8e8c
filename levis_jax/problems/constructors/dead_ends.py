"""States from which the goal cannot be reached, or not for certain."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from levis_jax._host.errors import warn
from levis_jax.problems import graph, inputs
from levis_jax.problems.entries import Entries
from levis_jax.problems.frame import Frame


def without_dead_ends(
    frame: Frame, truth: Entries, dead_end_cost: float | None, *, charged: bool = True
) -> Frame:
    """The frame of a proper problem. Dead ends keep their numbers.

    With a cost, one more step pays it and ends the episode, so a learner knows the price and not the risk.
    Features that cannot hold that step are not `charged`: they get price times risk as a known cost.
    Without a cost, no action that risks a dead end is left.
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
    priced = np.zeros_like(dead)
    if penalty is None:
        dead, allowed = _unavoidable(kernel, allowed, goal, trapped)
    elif (
        penalty
        and (priced := dead & (kernel.T @ (allowed & ~dead[:, None]).ravel() > 0)).any()
        and not charged
    ):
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
            f"Removed {len(removed):,} action{'s' * (len(removed) > 1)} that can lead to a dead end, such as "
            f"{frame.name(removed[0])}. States {traps} cannot reach the goal. This tells a learner which "
            "actions are safe. To keep them all at a price, pass `dead_end_cost`."
        )
    ends = (goal | dead) & ~priced
    allowed = np.where(priced[:, None], np.arange(frame.actions) == 0, allowed) & ~ends[:, None]
    cost = np.where(allowed, np.where(priced[:, None], penalty or 0.0, cost), 0.0)
    changes: dict[str, Any] = {"dead_ends": dead, "priced": priced if priced.any() else None}
    return dataclasses.replace(frame, cost=cost, available=allowed | ends[:, None], goal=ends, **changes)


def acting_entries(frame: Frame, entries: Entries) -> Entries:
    """Those of a settled frame's acting pairs, with the step from each priced dead end to the goal."""
    if frame.priced is None:
        return entries.within(frame.acting)
    kept = entries.within(frame.acting & ~frame.priced[:, None])
    # The sum of any pair's weights is that of an event that is certain under every valid θ.
    certain = kept.weight[kept.pair == kept.pair[0]].sum(axis=0) if kept.weight.ndim > 1 else 1.0
    pairs = np.flatnonzero(frame.priced) * frame.actions
    at, goal = np.searchsorted(kept.pair, pairs), frame.true_goal.argmax()
    return Entries(
        *(np.insert(old, at, new, axis=0) for old, new in zip(kept, (pairs, goal, certain), strict=True))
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
