"""Arguments that can be a mask, a list or a distribution. None is read in two ways silently."""

from typing import Any

import numpy as np

from levis_jax.problems import inputs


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
        numbers = _state_numbers(
            "start", given if given.ndim < 2 else inputs.shaped("start", given, state=states), states
        )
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
    """Checked state numbers. Negative ones count from the end."""
    index = inputs.integers(name, given)
    outside = (index < -states) | (index >= states)
    if outside.any():
        raise ValueError(f"{name} state {index[outside][0]} is out of range: there are {states} states")
    return index % states
