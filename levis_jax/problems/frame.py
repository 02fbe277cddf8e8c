"""The part of a problem that every feature family shares: costs, action sets, goals and the start."""

import dataclasses
from typing import Any

import numpy as np

from levis_jax.problems import inputs
from levis_jax.problems.costs import cost_table

NO_START = object()  # for a model, which has none


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """Checked arguments. A *pair* is a state and an action, numbered s·A + a."""

    cost: np.ndarray  # [S, A], 0 where no step is taken
    available: np.ndarray  # [S, A] bool, all true at goals
    goal: np.ndarray  # [S] bool
    start: np.ndarray  # [S]

    @classmethod
    def checked(cls, states: int, actions: int, cost: Any, start: Any, goal: Any, available: Any) -> "Frame":
        goals = goal_mask(goal, states)
        allowed = action_mask(available, states, actions) | goals[:, None]
        if not allowed.any(axis=1).all():
            stuck = inputs.listing(np.flatnonzero(~allowed.any(axis=1)))
            raise ValueError(
                f"no proper policy exists: states {stuck} have no available action, so they cannot reach "
                "the goal. Give them transitions, or list them in `goal`"
            )
        acting = allowed & ~goals[:, None]
        begins = np.zeros(states) if start is NO_START else start_distribution(start, goals)
        return cls(cost_table(cost, acting), allowed, goals, begins)

    @property
    def states(self) -> int:
        return self.cost.shape[0]

    @property
    def actions(self) -> int:
        return self.cost.shape[1]

    @property
    def live(self) -> np.ndarray:
        """[n] int32, the states that are not goals."""
        return np.flatnonzero(~self.goal).astype(np.int32)

    @property
    def acting(self) -> np.ndarray:
        """[S, A] bool, the pairs from which a step can be taken."""
        return self.available & ~self.goal[:, None]

    def name(self, pair: Any) -> str:
        """A pair in words."""
        return f"state {pair // self.actions}, action {pair % self.actions}"


def _state_numbers(name: str, given: Any, states: int) -> np.ndarray:
    """Checked state numbers. Negative ones count from the end."""
    index = inputs.integers(name, given)
    outside = (index < -states) | (index >= states)
    if outside.any():
        raise ValueError(f"{name} state {index[outside][0]} is out of range: there are {states} states")
    return index % states


def goal_mask(goal: Any, states: int) -> np.ndarray:
    """[S] bool, from one state, several states or a mask."""
    given = np.asarray(sorted(goal) if isinstance(goal, set | frozenset) else goal)
    if given.dtype == bool:
        mask = inputs.shaped("a goal mask", given, state=states).copy()
    else:
        mask = np.zeros(states, bool)
        mask[_state_numbers("goal", given, states)] = True
    if not mask.any():
        raise ValueError("goal is empty: a problem needs at least one goal state")
    if mask.all():
        raise ValueError("every state is a goal: a problem needs a state to start from")
    return mask


def action_mask(available: Any, states: int, actions: int) -> np.ndarray:
    """[S, A] bool. None allows every action."""
    if available is None:
        return np.ones((states, actions), bool)
    mask = inputs.finite("available", available, state=states, action=actions)
    if not np.isin(mask, (0, 1)).all():
        raise ValueError("available must hold only True and False")
    return mask == 1


def start_distribution(start: Any, goal: np.ndarray) -> np.ndarray:
    """[S], from one state or a distribution."""
    if np.ndim(start) == 0:
        weight = np.zeros(len(goal))
        weight[_state_numbers("start", start, len(goal))] = 1.0
    else:
        weight = inputs.distributions("start", start, state=len(goal))
    if weight[goal].any():
        state = np.flatnonzero(goal & (weight > 0))[0]
        raise ValueError(f"start has probability {weight[state]:.10g} on state {state}, which is a goal")
    return weight
