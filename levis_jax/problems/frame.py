"""The part of a problem that every feature family shares: costs, action sets, goals and the start.

These arguments can be masks, lists or distributions. None is read in two ways silently.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from levis_jax._host.errors import warn
from levis_jax.problems import inputs
from levis_jax.problems.names import NO_NAMES, Names

NO_START = object()  # for a model, which has none
NEGATIVE_COST_ADVICE = (
    "Costs are never shifted or clipped, since that changes the optimal policy of a shortest path problem. "
    "Supply costs of at least 0 with `cost=`, such as 1 for every step"
)


class Frame(NamedTuple):
    """Checked arguments. A model lists all states without an action as goals: the user's, and dead ends."""

    acting: np.ndarray  # [S, A] bool, the pairs from which a step can be taken
    cost: np.ndarray  # [S, A], and 0 where no step is taken. Or [S, A, S'], until the true kernel is known.
    goal: np.ndarray  # [S] bool, the user's
    start: np.ndarray  # [S]
    names: Names
    priced: np.ndarray  # [S] bool, dead ends that are live: action 0 pays, and goes to a goal

    @classmethod
    def checked(cls, listed: np.ndarray, cost: Any, start: Any, goal: Any, names: Names = NO_NAMES) -> Self:
        """listed[S, A] marks the available pairs of the states that have any transition."""
        states, actions = listed.shape
        goals, cost = goal_mask(goal, states), inputs.floats("cost", cost)
        acting = listed & ~barred(cost, states, actions) & ~goals[:, None]
        stuck = ~goals & ~acting.any(axis=1)
        if start is NO_START and stuck.any():
            raise ValueError(
                f"no proper policy exists: states {names.listing(np.flatnonzero(stuck))} have no available "
                "action, so they cannot reach the goal. Give them transitions, or list them in `goal`"
            )
        begins = np.zeros(states) if start is NO_START else start_distribution(start, goals)
        if begins[stuck].any():
            state = np.flatnonzero(stuck & (begins > 0))[0]
            from_one = state == 0 and names.states is None
            advice = " If states are numbered from 1, pass start=1" if from_one else ""
            raise ValueError(
                f"no proper policy exists: the start {names.state(state)} has no available action.{advice}"
            )
        if cost.ndim != 3:
            cost = cost_table(cost, acting, names)
        elif start is NO_START:
            raise ValueError("Costs by transition need a θ to be averaged under. Give a model cost[S, A]")
        else:
            inputs.shaped("cost", cost, state=states, action=actions, next_state=states)
        return cls(acting, cost, goals, begins, names, np.zeros(states, bool))


def goal_mask(goal: Any, states: int) -> np.ndarray:
    """[S] bool, from one state, several states or a mask."""
    given = _array("goal", goal)
    if given.dtype != bool and not isinstance(goal, set | frozenset) and _has_only_bits(given):
        if given.shape == (states,):
            given = given == 1
        elif given.size > 2 and given.min() < given.max():
            raise ValueError(
                f"goal holds {given.size} zeros and ones, and is ambiguous: a mask needs one for each of the "
                f"{states} states, and a list of states has no need of repeats"
            )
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
    if not _has_only_bits(mask):
        raise ValueError("available must hold only True and False. It is a mask, and not lists of actions")
    if np.asarray(available).dtype != bool and actions == 2 and np.all(mask == [0, 1]):
        raise ValueError(
            "available is [0, 1] in every state, and is ambiguous: it could list both actions, or be a mask "
            "that allows only action 1. Write it with True and False"
        )
    return mask == 1


def start_distribution(start: Any, goal: np.ndarray) -> np.ndarray:
    """[S], from one state, a distribution, or several states or a mask, which are then equally likely."""
    given, states = _array("start", start), len(goal)
    whole = given.dtype == bool or np.all(given == np.round(given))
    by_state = given.shape == (states,) and not isinstance(start, set | frozenset)
    if given.dtype == bool or (by_state and _has_only_bits(given)):
        weight = inputs.shaped("a start mask", given, state=states).astype(float)
    elif given.ndim and not whole:
        weight = inputs.distributions("start", given, state=states)
    else:
        if given.ndim > 1:
            inputs.shaped("start", given, state=states)
        numbers = _state_numbers("start", given, states)
        weight = np.bincount(numbers.ravel(), minlength=states).astype(float)
        if weight.max() > 1:
            raise ValueError(
                f"start is ambiguous: as a list of states it repeats state {weight.argmax()}, and as a "
                f"distribution it needs {states} entries that sum to 1"
            )
    if not weight.any():
        raise ValueError("start is empty: a problem needs a state to start from")
    if not weight[~goal].any():
        state = weight.argmax()
        raise ValueError(f"every start is a goal, such as state {state}, so there would be no step to take")
    return weight / weight.sum() if whole else weight


def _array(name: str, given: Any) -> np.ndarray:
    given = sorted(given) if isinstance(given, set | frozenset) else given
    numbers = inputs.floats(name, given)
    return numbers == 1 if np.asarray(given).dtype == bool else numbers


def _has_only_bits(array: np.ndarray) -> bool:
    return array.size > 0 and bool(np.isin(array, (0, 1)).all())


def _state_numbers(name: str, given: Any, states: int) -> np.ndarray:
    """Negative ones count from the end."""
    index = inputs.integers(name, given)
    outside = (index < -states) | (index >= states)
    if outside.any():
        raise ValueError(f"{name} state {index[outside][0]} is out of range: there are {states} states")
    return index % states


def pair_table(name: str, given: Any, acting: np.ndarray) -> np.ndarray:
    """[S, A], from such a table, one by state, or one number. It is 0 where no step is taken."""
    states, actions = acting.shape
    table = inputs.floats(name, given)
    if table.shape == (states,):
        if states == actions and np.ptp(table) > 0:
            warn(
                f"{name} has {states} entries, and there are {states} states and {actions} actions. It is "
                f"read by state. Say which you mean with {name}[:, None] for states, or {name}[None, :] for "
                "actions."
            )
        table = table[:, None]
    elif table.ndim and table.shape not in ((states, 1), (1, actions)):
        inputs.shaped(name, table, state=states, action=actions)
    return inputs.finite(name, np.where(acting, table, 0.0), state=states, action=actions)


def cost_table(cost: Any, acting: np.ndarray, names: Names = NO_NAMES) -> np.ndarray:
    """`pair_table`, with no entry under 0."""
    table = pair_table("cost", cost, acting)
    if table.min() < 0:
        state, action = np.argwhere(table < 0)[0]
        raise ValueError(
            f"cost is negative ({table[state, action]:.10g}) at {names.pair(state, action)}. "
            + NEGATIVE_COST_ADVICE
        )
    return table


def transition_costs(cost: Any, successor: np.ndarray, acting: np.ndarray) -> np.ndarray:
    """The cost of each successor[S, A, M], from a table [S, A, S'] or a function of three arrays."""
    states, actions = acting.shape
    index = np.broadcast_arrays(np.arange(states)[:, None, None], np.arange(actions)[:, None], successor)
    if callable(cost):
        paid = inputs.floats("cost", cost(*index))
    else:
        table = inputs.floats("cost", cost)
        paid = inputs.shaped("cost", table, state=states, action=actions, next_state=states)[*index]
    paid = np.where(acting[..., None], np.broadcast_to(paid, successor.shape), 0.0)
    if (wrong := ~(np.isfinite(paid) & (paid >= 0))).any():
        at = tuple(np.argwhere(wrong)[0])
        raise ValueError(
            f"cost must be finite and at least 0, but is {inputs.spelled(paid[at])} at state {at[0]}, action "
            f"{at[1]}, next state {successor[at]}"
        )
    return paid


def expected(pair: np.ndarray, probability: np.ndarray, cost: np.ndarray, pairs: int) -> np.ndarray:
    """[S·A], the mean of each pair's cost[E]. A pair whose entries share one cost gets it exactly."""
    least = np.full(pairs, np.inf)
    np.minimum.at(least, pair, cost)
    mass = np.bincount(pair, probability, pairs)
    return least + np.bincount(pair, probability * (cost - least[pair]), pairs) / np.where(mass > 0, mass, 1)


def mean_costs(
    cost: np.ndarray, successor: np.ndarray, probability: np.ndarray, acting: np.ndarray
) -> np.ndarray:
    """[S, A], from cost[S, A, S'] and successor lists. What impossible transitions cost is ignored."""
    paid, pair = transition_costs(cost, successor, acting), np.arange(successor.size) // successor.shape[2]
    return expected(pair, probability.ravel(), paid.ravel(), acting.size).reshape(acting.shape)


def barred(cost: np.ndarray, states: int, actions: int) -> np.ndarray:
    """[S, A] bool, the actions that an infinite cost makes unavailable. A wrong shape bars none."""
    infinite: Any = np.isposinf(cost)
    infinite = infinite.all(axis=2) if cost.ndim == 3 else infinite[:, None] if cost.ndim == 1 else infinite
    fits = infinite.shape in ((states, actions), (states, 1), (1, actions))
    return np.broadcast_to(infinite if fits else False, (states, actions))
