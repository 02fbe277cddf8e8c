"""Problems from and to Gymnasium environments that publish their table, such as the toy-text ones."""

import re
from typing import Any

import numpy as np

from levis_jax._host.errors import warn
from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.discounted import (
    ENTRY_BYTES,
    final_states,
    from_episodes,
    resting_states,
)
from levis_jax.problems.constructors.transitions import Listing
from levis_jax.problems.frame import action_mask, barred, cost_table, pair_table, start_distribution
from levis_jax.problems.readers.stepping import check_steps, wrapped
from levis_jax.problems.ssp import SSP, require_problem

# Gymnasium's own wrappers that change no transition.
_IDLE = r"PassiveEnvChecker|OrderEnforcing|TimeLimit|Record\w+|RenderCollection|HumanRendering"


def from_gymnasium(
    env: Any,
    *,
    cost: Any = None,
    start: Any = None,
    available: Any = None,
    discount: float | None = None,
    dead_end_cost: float | None = None,
) -> SSP:
    """A tabular problem from the table `P` of an environment or a wrapper.

    Wrappers are applied to each transition, and time limits play no part. The environment is then stepped,
    to see that it agrees with the table, and its attributes are put back.
    Without a discount, a state that only terminating transitions enter is a goal. Any other terminating
    transition leads to one extra goal, numbered after the environment's states.

    Args:
        env: one that publishes its table, such as FrozenLake, CliffWalking or Taxi. Or one with arrays
            P[S, A, S'] and R[S, A], as in rlberry: a step from a state that `is_terminal` ends an episode.
        cost: minus the reward by default. Otherwise any form that `from_features` takes, or a function of
            (state, action, next_state, reward, terminated).
        start: as in `from_features`. The default is the environment's `initial_state_distrib` or
            `initial_state_distribution`.
        available: [S, A] bool, to switch actions off.
        discount: as in `from_discounted`, for rewards of any sign. Terminating transitions lead to state S,
            which earns 0 until the exit, state S + 1.
        dead_end_cost: as in `from_features`.

    Raises:
        ValueError: there is no table, stepping disagrees with it, a reward is positive without a discount, or
            as in `from_features`.
    """
    layers, discount = _layers(env), None if discount == 1 else discount
    if not (tables := [(layer.P, layer) for layer in layers if hasattr(layer, "P")]):
        raise ValueError(
            f"{type(layers[-1]).__name__} has no transition table `P`. Only environments that publish one "
            "can be converted, such as FrozenLake, CliffWalking and Taxi"
        )
    owner = next(layer for table, layer in reversed(tables) if table is tables[0][0])
    arrays = isinstance(owner.P, np.ndarray) and owner.P.ndim == 3
    rows = _array_rows(owner) if arrays else _rows(owner.P)
    rows = rows if layers[0] is owner else wrapped(layers, owner, rows)
    reward, terminated = rows[:, 3], rows[:, 4] != 0
    state, action, named = inputs.integers("P", rows[:, :3]).T
    next_state = np.where(nowhere := terminated & (named < 0), 0, named)
    listing = Listing.checked(state, action, next_state, rows[:, 5])
    states, actions = listing.shape

    names = "initial_state_distrib", "initial_state_distribution"
    published = (getattr(layer, name, None) for layer in layers for name in names)
    if (begins := next((x for x in (start, *published) if x is not None), None)) is None:
        raise ValueError("the environment has no `initial_state_distrib`: pass `start=`")
    begins = start_distribution(begins, np.zeros(states, bool))
    listing.next_state[nowhere] = begins.argmax()  # which is never taken for a goal
    if arrays and discount is None and not terminated.any():
        terminated = resting_states(listing, reward)[next_state]
    goal = final_states(listing, terminated, begins) if discount is None else np.zeros(states, bool)
    acting = action_mask(available, states, actions) & ~goal[:, None] & ~listing.barred(-reward)
    going = (reward != 0) | ~(terminated | (named == state))
    over, used = set(np.setdiff1d(state, state[going]) if arrays else ()), rows[acting[state, action]]
    paying = cost is None or callable(cost)
    check_steps(layers, owner, used, begins if start is None else None, over, paying=paying)

    if cost is None:
        paid = 0.0 - reward
    elif callable(cost):
        arguments = (column.tolist() for column in (state, action, named, reward, terminated))
        paid = inputs.floats("cost", list(map(cost, *arguments)))
    elif (table := inputs.floats("cost", cost)).ndim == 3:
        inputs.shaped("cost", table, state=states, action=actions, next_state=states)
        paid = table[state, action, named]
    else:
        acting &= ~barred(table, states, actions)
        table = cost_table(table, acting) if discount is None else pair_table("cost", table, acting)
        paid = table[state, action]
    paid = np.where(acting[state, action], paid, np.inf)  # which marks an action as unavailable
    return from_episodes(listing, paid, begins, goal, discount, dead_end_cost, terminated)


def to_gymnasium(ssp: SSP) -> Any:
    """The problem as an environment with discrete spaces, whose reward is minus the cost.

    An episode terminates at a goal, and is never truncated. `info["action_mask"]` marks the available
    actions. Any other stays where it is, at the largest cost. No episode begins at a goal.

    Args:
        ssp: any problem.

    Raises:
        ImportError: Gymnasium is not installed.
    """
    from levis_jax.problems.gym_environment import Environment

    require_problem(ssp)
    return Environment(ssp)


def _array_rows(env: Any) -> np.ndarray:
    """`_rows`, from P[S, A, S'] and R[S, A] or R[S, A, S']."""
    if not hasattr(env, "R"):
        raise ValueError("`env.unwrapped.P` is an array, so the rewards must be an array `env.unwrapped.R`")
    (states, actions, _), reward = env.P.shape, inputs.floats("env.unwrapped.R", env.R)
    kernel = inputs.shaped("env.unwrapped.P", env.P, state=states, action=actions, next_state=states)
    axes = {"state": states, "action": actions} | ({"next_state": states} if reward.ndim == 3 else {})
    require_memory(ENTRY_BYTES * int(np.count_nonzero(kernel)), "A problem of so many transitions")
    listed = kernel != 0
    listed[..., 0] |= ~listed.any(axis=2)  # so that its sum is reported
    index = np.nonzero(listed)
    is_terminal = getattr(env, "is_terminal", lambda state: False)
    ends = np.array([is_terminal(state) for state in range(states)])
    earned = inputs.shaped("env.unwrapped.R", reward, **axes)[index[: reward.ndim]]
    return np.column_stack([*index, earned, ends[index[0]], kernel[index]])


def _rows(table: Any) -> np.ndarray:
    """[E, 6]: the state, action, next state, reward, end flag and probability of each possible transition."""

    def items(table: Any) -> Any:
        return table.items() if hasattr(table, "items") else enumerate(table)

    try:
        rows = [
            (state, action, -1 if next_state is None else next_state, reward, terminated, probability)
            for state, choices in items(table)
            for action, outcomes in items(choices)
            for probability, next_state, reward, terminated in outcomes
        ]
        table = inputs.shaped("the table", np.array(rows, float), entry=None, field=6)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"P[state][action] must list (probability, next_state, reward, terminated): {error}"
        ) from error
    # An action whose outcomes are all impossible keeps them, so that its sum is reported.
    pair = np.unique(table[:, :2], axis=0, return_inverse=True)[1].ravel()
    return table[(table[:, 5] != 0) | (np.bincount(pair, np.abs(table[:, 5])) == 0)[pair]]


def _layers(env: Any) -> list[Any]:
    """The wrappers that can change a transition, outermost first, and then the environment."""
    if (inner := getattr(env, "unwrapped", env)) is env:
        return [env]
    if (kind := type(env)).__name__ == "TimeLimit":
        import gymnasium as gym

        usual = inner.spec and gym.registry.get(inner.spec.id)  # `make` adds this one unasked
        if not usual or usual.max_episode_steps != env._max_episode_steps:
            warn("The wrapper TimeLimit cannot be applied to a table, so the problem is the one without it.")
    idle = kind.__module__.startswith("gymnasium.") and re.fullmatch(_IDLE, kind.__name__)
    return [*([] if idle and "P" not in vars(env) else [env]), *_layers(getattr(env, "env", inner))]
