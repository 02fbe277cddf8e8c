"""Problems from and to Gymnasium environments that publish their table, such as the toy-text ones."""

from typing import Any

import numpy as np

from levis_jax.problems import inputs
from levis_jax.problems.constructors.discounted import from_discounted_listing
from levis_jax.problems.constructors.listing import Listing
from levis_jax.problems.constructors.transitions import final_states, from_episodes
from levis_jax.problems.costs import NEGATIVE_COST_ADVICE, cost_table, pair_table
from levis_jax.problems.selections import action_mask, start_distribution
from levis_jax.problems.ssp import SSP, require_problem


def from_gymnasium(
    env: Any,
    *,
    cost: Any = None,
    start: Any = None,
    available: Any = None,
    discount: float | None = None,
    dead_end_cost: float | None = None,
) -> SSP:
    """A tabular problem from `env.unwrapped.P`. Wrappers, the time limit among them, play no part.

    Without a discount, a state that only terminating transitions enter is a goal. Any other terminating
    transition leads to one extra goal, numbered after the environment's states.

    Args:
        env: one that publishes its table, such as FrozenLake, CliffWalking or Taxi.
        cost: minus the reward by default. Otherwise any form that `from_features` takes, or a function of
            (state, action, next_state, reward, terminated).
        start: as in `from_features`. The default is `env.unwrapped.initial_state_distrib`.
        available: [S, A] bool, to switch actions off.
        discount: as in `from_discounted`, for rewards of any sign. Terminating transitions lead to state S,
            which earns 0 until the exit, state S + 1.
        dead_end_cost: as in `from_features`.

    Raises:
        ValueError: there is no table, a reward is positive without a discount, or as in `from_features`.
    """
    inner = getattr(env, "unwrapped", env)
    rows = _rows(inner)
    state, action, next_state = (inputs.integers("env.unwrapped.P", rows[:, i]) for i in range(3))
    reward, terminated, listing = (
        rows[:, 3],
        rows[:, 4] != 0,
        Listing.checked(state, action, next_state, rows[:, 5]),
    )
    states, actions = listing.shape

    start = getattr(inner, "initial_state_distrib", None) if start is None else start
    if start is None:
        raise ValueError("the environment has no `initial_state_distrib`: pass `start=`")
    start = start_distribution(start, np.zeros(states, bool))
    goal = final_states(listing, terminated, start) if discount is None else np.zeros(states, bool)
    acting = action_mask(available, states, actions) & ~goal[:, None]

    if cost is None:
        paid = 0.0 - reward
        if discount is None and np.any(acting[state, action] & (reward > 0)):
            at = np.where(acting[state, action], reward, 0).argmax()
            raise ValueError(
                f"state {state[at]}, action {action[at]} has reward {reward[at]:+g}, which is a negative "
                f"cost. {NEGATIVE_COST_ADVICE}. Or pass `discount`, to keep the rewards"
            )
    elif callable(cost):
        arguments = (column.tolist() for column in (state, action, next_state, reward, terminated))
        paid = inputs.floats("cost", list(map(cost, *arguments)))
    elif (table := inputs.floats("cost", cost)).ndim == 3:
        paid = inputs.shaped("cost", table, state=states, action=actions, next_state=states)[
            state, action, next_state
        ]
    else:
        paid = (cost_table(table, acting) if discount is None else pair_table("cost", table, acting))[
            state, action
        ]

    if discount is None:
        return from_episodes(
            listing, paid, terminated, start, goal, available=acting, dead_end_cost=dead_end_cost
        )
    return from_discounted_listing(
        listing, 0.0 - paid, discount, start, goal, ends=terminated, available=acting
    )


def to_gymnasium(ssp: SSP) -> Any:
    """The problem as an environment with discrete spaces, whose reward is minus the cost.

    An episode terminates at a goal, and is never truncated. `info["action_mask"]` marks the available
    actions. Any other stays where it is, at the largest cost. No episode begins at a goal.

    Args:
        ssp: any problem.

    Raises:
        ImportError: Gymnasium is not installed.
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
