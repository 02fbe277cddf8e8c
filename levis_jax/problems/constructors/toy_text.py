"""Problems from and to Gymnasium environments that publish their table, such as the toy-text ones."""

from typing import Any

import numpy as np

from levis_jax.problems import inputs
from levis_jax.problems.constructors.transitions import from_transitions
from levis_jax.problems.costs import NEGATIVE_COST_ADVICE, cost_table
from levis_jax.problems.frame import action_mask, start_distribution
from levis_jax.problems.ssp import SSP, require_problem


def from_gymnasium(env: Any, *, cost: Any = None, start: Any = None, available: Any = None) -> SSP:
    """A tabular problem from `env.unwrapped.P`. Wrappers, the time limit among them, play no part.

    A state that only terminating transitions enter is a goal. Any other terminating transition leads to
    one extra goal, numbered after the environment's states.

    Args:
        cost: minus the reward by default. Otherwise one number for every step, a table [S, A], or a
            function of (state, action, next_state, reward, terminated).
        start: a state or a distribution [S]. The default is `env.unwrapped.initial_state_distrib`.
        available: [S, A] bool, to switch actions off.
    """
    inner = getattr(env, "unwrapped", env)
    rows = _rows(inner)
    state, action, next_state = (inputs.integers("env.unwrapped.P", rows[:, i]) for i in range(3))
    reward, terminated, probability = rows[:, 3], rows[:, 4] != 0, rows[:, 5]
    states, actions = int(max(state.max(), next_state.max())) + 1, int(action.max()) + 1

    start = getattr(inner, "initial_state_distrib", None) if start is None else start
    if start is None:
        raise ValueError("the environment has no `initial_state_distrib`: pass `start=`")
    start = start_distribution(start, np.zeros(states, bool))
    goal = _goals(state, next_state, terminated, start)
    acting = action_mask(available, states, actions) & ~goal[:, None]

    if cost is None:
        paid = 0.0 - reward
        if np.any(acting[state, action] & (reward > 0)):
            at = np.where(acting[state, action], reward, 0).argmax()
            raise ValueError(
                f"state {state[at]}, action {action[at]} has reward {reward[at]:+g}, which is a negative "
                f"cost. {NEGATIVE_COST_ADVICE}"
            )
    elif callable(cost):
        arguments = (column.tolist() for column in (state, action, next_state, reward, terminated))
        paid = inputs.floats("cost", list(map(cost, *arguments)))
    else:
        paid = cost_table(cost, acting)[state, action]

    stray = terminated & ~goal[next_state] & ~goal[state]
    if stray.any():
        next_state = np.where(stray, states, next_state)
        goal, start, acting = np.append(goal, True), np.append(start, 0.0), np.pad(acting, ((0, 1), (0, 0)))
    return from_transitions(
        state, action, next_state, probability, paid, start=start, goal=goal, available=acting
    )


def to_gymnasium(ssp: SSP) -> Any:
    """The problem as an environment with discrete spaces, whose reward is minus the cost.

    An episode terminates at a goal, and is never truncated. `info["action_mask"]` marks the available
    actions. Any other stays where it is, at the largest cost.
    """
    from levis_jax.problems.environment import Environment

    require_problem(ssp)
    return Environment(ssp)


def _rows(env: Any) -> np.ndarray:
    """[E, 6]: the state, action, next state, reward, end flag and probability of each possible transition."""
    if not hasattr(env, "P"):
        raise ValueError(
            f"{type(env).__name__} has no transition table `env.unwrapped.P`. Only environments that "
            "publish one can be converted, such as FrozenLake, CliffWalking and Taxi"
        )
    if getattr(env, "fickle_passenger", False):
        raise ValueError("a fickle passenger changes destination outside of the table `env.unwrapped.P`")

    def items(table: Any) -> Any:
        return table.items() if hasattr(table, "items") else enumerate(table)

    try:
        rows = [
            (state, action, next_state, reward, terminated, probability)
            for state, choices in items(env.P)
            for action, outcomes in items(choices)
            for probability, next_state, reward, terminated in outcomes
        ]
        table = inputs.shaped("the table", np.array(rows, float), entry=None, field=6)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"env.unwrapped.P[state][action] must list (probability, next_state, reward, terminated): {error}"
        ) from error
    # An action whose outcomes are all impossible keeps them, so that its sum is reported.
    pair = np.unique(table[:, :2], axis=0, return_inverse=True)[1].ravel()
    return table[(table[:, 5] != 0) | (np.bincount(pair, np.abs(table[:, 5])) == 0)[pair]]


def _goals(
    state: np.ndarray, next_state: np.ndarray, terminated: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """[S] bool, the states where episodes end and in which none ever starts or goes on."""
    if not terminated.any():
        raise ValueError("no transition of the environment is `terminated`, so it has no goal")
    goal = np.zeros(len(start), bool)
    goal[next_state[terminated]] = True
    goal &= start == 0
    for _ in range(len(start)):  # each round rules out at least one state
        passed = next_state[~terminated & ~goal[state] & goal[next_state]]
        if not passed.size:
            break
        goal[passed] = False
    return goal
