"""Problems from a table with one entry for each transition."""

from typing import Any

import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.assembly import assemble
from levis_jax.problems.costs import NEGATIVE_COST_ADVICE
from levis_jax.problems.entries import Entries, normalised, packed_features
from levis_jax.problems.families import PAIR_BYTES, distribution_constraints, tabular_simplices
from levis_jax.problems.features import Tabular
from levis_jax.problems.frame import Frame, action_mask, goal_mask
from levis_jax.problems.polytope.derive import derive_polytope
from levis_jax.problems.ssp import SSP
from levis_jax.problems.valid import Simplices


def from_transitions(
    state: Any,
    action: Any,
    next_state: Any,
    probability: Any,
    cost: Any,
    *,
    start: Any = 0,
    goal: Any = -1,
    features: Any = None,
    theta: Any = None,
    available: Any = None,
) -> SSP:
    """A problem from E transitions. Repeated ones add up, and those that leave a goal are ignored.

    Args:
        state, action, next_state: [E], numbered from 0. An action without entries is unavailable.
        probability: [E].
        cost: [E], averaged over each action's successors; or [S, A]; or one number for every step.
        start: a state, or a distribution [S].
        goal: a state, several states, or a mask [S]. Negative numbers count from the end.
        features: [E, d], with features @ theta = probability. List also the transitions that have
            probability 0 under theta but not under every θ. None means the tabular features of Example A.1.
        theta: [d], given together with `features`.
        available: [S, A] bool, to switch off actions that have entries.
    """
    if (features is None) != (theta is None):
        raise ValueError("features and theta must be given together, or neither for tabular features")
    state = _numbers("state", state, None)
    action, next_state = (
        _numbers("action", action, len(state)),
        _numbers("next_state", next_state, len(state)),
    )
    states, actions = int(max(state.max(), next_state.max())) + 1, int(action.max()) + 1
    require_memory(PAIR_BYTES * states * actions, f"A problem of {states:,} states and {actions:,} actions")
    listed = np.zeros((states, actions), bool)
    listed[state, action] = True
    listed &= action_mask(available, states, actions) & ~goal_mask(goal, states)[:, None]
    used = listed[state, action]
    pair = (state * actions + action)[used]

    def column(name: str, given: Any, *, least: float, advice: str = "", **axes: int) -> np.ndarray:
        """The used entries of an argument, checked to be finite and at least `least`."""
        array = inputs.shaped(name, inputs.floats(name, given), entry=len(state), **axes)
        wrong = np.argwhere((~(np.isfinite(array) & (array >= least)).T & used).T)
        if wrong.size:
            at, value = wrong[0, 0], array[tuple(wrong[0])]
            fault = f"is negative ({value:.10g})" if np.isfinite(value) else f"is {inputs.spelled(value)}"
            raise ValueError(
                f"{name} {fault} at state {state[at]}, action {action[at]}, next state {next_state[at]}"
                + (f". {advice}" if advice and np.isfinite(value) else "")
            )
        return array[used]

    probability = column("probability", probability, least=-inputs.TOLERANCE)
    if inputs.floats("cost", cost).ndim == 1:
        paid = column("cost", cost, least=0.0, advice=NEGATIVE_COST_ADVICE)
        cost = _expected(pair, np.maximum(probability, 0.0), paid, listed.size).reshape(states, actions)
    frame = Frame.checked(states, actions, cost, start, goal, listed)
    keys, group = np.unique(pair * states + next_state[used], return_inverse=True)
    given = Entries(keys // states, keys % states, np.bincount(group, probability))
    truth = normalised(frame, given)
    if features is None:
        return assemble(frame, truth, Tabular(states, actions), tabular_simplices(frame), None)

    theta = inputs.finite("theta", theta, feature=None)
    features = column("features", features, least=-np.inf, feature=len(theta))
    entries = given.weighted(np.column_stack([np.bincount(group, feature) for feature in features.T]))
    _require_match(frame, entries.mixed(theta, 0.0), given)
    packed = packed_features(frame, entries, sparse=True)
    constraints = distribution_constraints(frame, entries)
    if _is_simplex(entries.weight, constraints.equal) and theta.min() >= -inputs.TOLERANCE:
        theta = inputs.distributions("theta", theta, feature=len(theta))
        return assemble(frame, truth, packed, Simplices.product(1, len(theta)), theta)
    return assemble(
        frame, truth, packed, derive_polytope(constraints, theta, inputs.rounding(features)), theta
    )


def _numbers(name: str, given: Any, length: int | None) -> np.ndarray:
    array = inputs.shaped(name, inputs.integers(name, given), entry=length)
    if array.min() < 0:
        raise ValueError(f"{name} must count from 0, but is {array.min()} at entry {array.argmin()}")
    return array


def _expected(pair: np.ndarray, probability: np.ndarray, cost: np.ndarray, pairs: int) -> np.ndarray:
    """[S·A], the mean of each pair's costs. A pair whose entries share one cost gets it exactly."""
    least = np.full(pairs, np.inf)
    np.minimum.at(least, pair, cost)
    mass = np.bincount(pair, probability, pairs)
    return least + np.bincount(pair, probability * (cost - least[pair]), pairs) / np.where(mass > 0, mass, 1)


def _require_match(frame: Frame, mixed: Entries, given: Entries) -> None:
    at = np.abs(mixed.weight - given.weight).argmax()
    if not abs(mixed.weight[at] - given.weight[at]) <= inputs.TOLERANCE:
        raise ValueError(
            f"features @ theta is {mixed.weight[at]:.10g}, but probability is {given.weight[at]:.10g}, at "
            f"{frame.name(given.pair[at])}, next state {given.successor[at]}"
        )


def _is_simplex(features: np.ndarray, sums: np.ndarray) -> bool:
    """Whether each column of features[E, d] is a kernel, and is alone in allowing some transition."""
    alone = features[np.count_nonzero(features, axis=1) == 1]
    return bool(features.min() >= 0 and np.abs(sums - 1).max() <= 1e-14 and alone.any(axis=0).all())
