"""Checking tables of costs."""

from typing import Any

import numpy as np

from levis_jax.problems import inputs

NEGATIVE_COST_ADVICE = (
    "Costs are never shifted or clipped, since that changes the optimal policy of a shortest path problem. "
    "Supply costs of at least 0 with `cost=`, such as 1 for every step"
)


def cost_table(cost: Any, acting: np.ndarray) -> np.ndarray:
    """[S, A], from a table or one number. Pairs from which no step is taken cost 0, whatever is given."""
    states, actions = acting.shape
    table = inputs.floats("cost", cost)
    if table.ndim:
        inputs.shaped("cost", table, state=states, action=actions)
    table = inputs.finite("cost", np.where(acting, table, 0.0), state=states, action=actions)
    if table.min() < 0:
        state, action = np.argwhere(table < 0)[0]
        raise ValueError(
            f"cost is negative ({table[state, action]:.10g}) at state {state}, action {action}. "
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
