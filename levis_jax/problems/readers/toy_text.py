"""Problems from and to Gymnasium environments that publish their table, such as the toy-text ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from levis_jax._host.errors import warn
from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.discounted import ENTRY_BYTES, from_episodes
from levis_jax.problems.constructors.transitions import Listing, final_states, resting_states
from levis_jax.problems.frame import (
    NEGATIVE_COST_ADVICE,
    action_mask,
    barred,
    cost_table,
    pair_table,
    start_distribution,
)
from levis_jax.problems.ssp import SSP, require_problem

# Gymnasium's own that leave every step as it is.
ONLOOKERS = (
    "PassiveEnvChecker OrderEnforcing RecordEpisodeStatistics RecordVideo RenderCollection HumanRendering"
)
TRIALS = 8  # of a wrapper on each row, to see that it is a function


def from_gymnasium(
    env: Any,
    *,
    cost: Any = None,
    start: Any = None,
    available: Any = None,
    discount: float | None = None,
    dead_end_cost: float | None = None,
) -> SSP:
    """A tabular problem from `env.unwrapped.P`. Wrappers that map rewards or actions are applied.

    The environment's usual time limit plays no part. Any other wrapper that is left out gets a warning.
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
        ValueError: there is no table, a reward is positive without a discount, or as in `from_features`.
    """
    inner = getattr(env, "unwrapped", env)
    arrays = isinstance(getattr(inner, "P", None), np.ndarray) and inner.P.ndim == 3
    rows = _wrapped(env, _array_rows(inner) if arrays else _rows(inner))
    state, action, next_state = (inputs.integers("env.unwrapped.P", rows[:, i]) for i in range(3))
    reward, terminated = rows[:, 3], rows[:, 4] != 0
    listing = Listing.checked(state, action, next_state, rows[:, 5])
    states, actions = listing.shape

    for name in ("initial_state_distrib", "initial_state_distribution"):
        start = getattr(inner, name, None) if start is None else start
    if start is None:
        raise ValueError("the environment has no `initial_state_distrib`: pass `start=`")
    start = start_distribution(start, np.zeros(states, bool))
    if arrays and discount is None and not terminated.any():
        terminated = resting_states(listing, reward)[next_state]
    goal = final_states(listing, terminated, start) if discount is None else np.zeros(states, bool)
    acting = action_mask(available, states, actions) & ~goal[:, None] & ~listing.barred(-reward)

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
        inputs.shaped("cost", table, state=states, action=actions, next_state=states)
        paid = table[state, action, next_state]
    else:
        acting &= ~barred(table, states, actions)
        table = cost_table(table, acting) if discount is None else pair_table("cost", table, acting)
        paid = table[state, action]
    return from_episodes(listing, paid, start, goal, discount, dead_end_cost, terminated, available=acting)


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


def _wrapped(env: Any, rows: np.ndarray) -> np.ndarray:
    """rows[E, 6] of the inner environment as `env` shows them. Wrappers that are left out get a warning."""
    if getattr(env, "unwrapped", env) is env or not hasattr(env, "env"):
        return rows
    rows = _wrapped(env.env, rows)
    if (changed := _applied(env, rows)) is None:
        warn(
            f"The wrapper {type(env).__name__} cannot be applied to a table, so the problem is the one "
            "without it. If that is what you want, leave it out."
        )
    return rows if changed is None else changed


def _applied(wrapper: Any, rows: np.ndarray) -> np.ndarray | None:
    import gymnasium as gym

    kind, inner = type(wrapper), wrapper.unwrapped

    def plain(base: Any) -> bool:
        return isinstance(wrapper, base) and kind.step is base.step and kind.reset is base.reset

    if plain(gym.Wrapper) or any(kind is getattr(gym.wrappers, name) for name in ONLOOKERS.split()):
        return rows
    if kind is gym.wrappers.TimeLimit:  # `make` adds one unasked
        usual = gym.registry.get(inner.spec.id) if inner.spec else None
        return rows if usual and usual.max_episode_steps == wrapper._max_episode_steps else None
    if plain(gym.RewardWrapper):
        rewards = _answers(inner, wrapper.reward, rows[:, 2], rows[:, 3].tolist())
        return None if rewards is None else np.column_stack([rows[:, :3], rewards, rows[:, 4:]])
    states = np.unique(rows[:, 0]).astype(int)
    if plain(gym.ActionWrapper) and isinstance(space := wrapper.action_space, gym.spaces.Discrete):
        state, outer = np.repeat(states, space.n), np.tile(np.arange(space.n), len(states))
        if (chosen := _answers(inner, wrapper.action, state, (outer + space.start).tolist())) is None:
            return None
        meant = chosen.reshape(len(states), -1)[np.searchsorted(states, rows[:, 0])]
        entry, action = np.nonzero(meant == rows[:, 1:2])
        return np.column_stack([rows[entry, 0], action, rows[entry, 2:]])
    if plain(gym.ObservationWrapper):  # it changes nothing, if states can still be told apart
        layers = [wrapper]
        while layers[0].env is not inner:
            layers.insert(0, layers[0].env)
        seen = states.tolist()
        for layer in layers:
            seen = list(map(layer.observation, seen)) if isinstance(layer, gym.ObservationWrapper) else seen
        return rows if len({str(np.asarray(each).tolist()) for each in seen}) == len(states) else None
    return None


def _answers(
    inner: Any, function: Callable[[Any], Any], states: np.ndarray, given: list
) -> np.ndarray | None:
    """[n]: the function of each value, with the environment in its state. None if the answers vary."""
    answers, rng = np.empty((TRIALS, len(given))), np.random.default_rng(0)
    before = dict(vars(inner))
    try:
        for trial in answers:
            for at in rng.permutation(len(given)):
                inner.s = inner.state = int(states[at])
                trial[at] = function(given[at])
    finally:
        vars(inner).clear()
        vars(inner).update(before)
    return answers[0] if (answers == answers[0]).all() else None
