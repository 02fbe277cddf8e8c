"""Discounted MDPs, as problems that each step leaves with probability 1 - γ.

Every policy then takes 1/(1 - γ) steps on average. So the cost `largest reward - reward` changes all values
by one constant, and keeps the optimal policy and the regret.
"""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from levis_jax._host.errors import warn
from levis_jax._host.scalars import check_choice
from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.mixtures import from_kernels
from levis_jax.problems.constructors.transitions import Listing, from_listing
from levis_jax.problems.entries import Entries
from levis_jax.problems.frame import action_mask, barred, goal_mask, pair_table, start_distribution
from levis_jax.problems.ssp import SSP

ENTRY_BYTES = 300  # at the peak, for each transition
_LAYOUTS = {"sas": "[S, A, S']", "ass": "[A, S, S']"}


def from_discounted(
    transitions: Any,
    reward: Any,
    discount: float,
    start: Any = 0,
    axes: str | None = None,
    *,
    weights: Any = None,
    goal: Any = None,
    available: Any = None,
) -> SSP:
    """A discounted MDP of S states, with state S as the exit. `ssp.to_return` turns its values into returns.

    With tabular features a learner is not told γ, and has to learn each pair's chance of exit.

    Args:
        transitions: a dense or sparse array with three axes, a list of sparse matrices along the first of
            them, or one sparse matrix with the first two joined. With `weights`, a list of m such kernels.
        reward: of any sign. [S, A] in either order of axes, [S], one number, or laid out like one kernel.
            Minus infinity marks an unavailable action.
        discount: γ, from 0 up to but not including 1.
        start: as in `from_features`.
        axes: "sas" for [S, A, S'], the default, or "ass" for [A, S, S'], as in pymdptoolbox.
        weights: a distribution [m]. The learner then knows the kernels, as in `from_kernels`. Otherwise the
            features are tabular.
        goal: states that earn nothing more, whatever their rows say.
        available: [S, A] bool.

    Raises:
        ValueError: shapes that do not fit `axes`, a discount of 1 or more, or as in `from_features`.
    """
    order = "sas" if axes is None else axes
    check_choice("axes", order, _LAYOUTS)
    given = [transitions] if weights is None else list(transitions)
    kernels = [_listing("transitions", each, order) for each in given]
    if len({each.shape for each in kernels}) != 1:
        raise ValueError("with weights, transitions must be a list of kernels that share one shape")
    states, actions = kernels[0].shape
    if axes is None and states == actions > 1:
        warn(
            f"There are {states} states and {actions} actions, so the shape fits both orders of axes. It is "
            "read as [S, A, S']. Say which with `axes`."
        )
    entries = len(kernels) * sum(len(each.state) for each in kernels)
    require_memory(ENTRY_BYTES * entries, "A problem of so many transitions")
    final = np.zeros(states, bool) if goal is None else goal_mask(goal, states)
    has_rows = np.any([each.listed().any(axis=1) for each in kernels], axis=0)
    acting = action_mask(available, states, actions) & (has_rows & ~final)[:, None]
    theta = np.ones(1) if weights is None else inputs.distributions("weights", weights, kernel=len(kernels))

    mean, acting = _mean_reward(reward, order, kernels, theta, acting)
    begins = np.append(start_distribution(start, np.zeros(states, bool)), 0.0)
    kernels = [_with_exit(each, acting, final, discount) for each in kernels]
    cost, offset = _shifted(mean, acting, final)
    if weights is None:
        ssp = from_listing(kernels[0], cost, begins, states, None)
    else:
        matrices = [each.matrix() for each in kernels]
        ssp = from_kernels(matrices, theta, cost, start=begins, goal=states, available=kernels[0].listed())
    return dataclasses.replace(ssp, discount=float(discount), reward_offset=offset)


def from_episodes(
    listing: Listing,
    cost: np.ndarray,
    start: np.ndarray,
    final: np.ndarray,
    discount: float | None,
    dead_end_cost: float | None,
    ends: np.ndarray | bool = False,
    least_offset: float = -np.inf,
) -> SSP:
    """A reader's problem, discounted or not, for cost[E] and start[S].

    Nothing is paid after the states final[S] or the transitions ends[E], which get one more final state.
    """
    if discount is None:
        _require_no_gain(listing, cost, final)
        ends = ends & ~final[listing.next_state] & ~final[listing.state]  # a goal needs no other
    if np.any(ends):
        (states, actions), names = listing.shape, listing.names.with_state("(ended)")
        next_state = np.where(ends, states, listing.next_state)
        listing = listing._replace(next_state=next_state, shape=(states + 1, actions), names=names)
        start, final = np.append(start, 0.0), np.append(final, True)
    if discount is None:
        return from_listing(listing, cost, start, final, dead_end_cost)
    acting = listing.listed() & ~listing.barred(cost) & ~final[:, None]
    cost, offset = _shifted(listing.mean("reward", 0.0 - cost, acting), acting, final, least_offset)
    exiting = _with_exit(listing, acting, final, discount)
    ssp = from_listing(exiting, cost, np.append(start, 0.0), len(final), None)
    return dataclasses.replace(ssp, discount=float(discount), reward_offset=offset)


def final_states(listing: Listing, ends: np.ndarray, start: np.ndarray) -> np.ndarray:
    """[S] bool, the states where episodes end and in which none ever starts or goes on."""
    if not ends.any():
        raise ValueError(
            "no transition is `terminated`, so there is no goal. For a task without end, pass `discount`"
        )
    goal = np.zeros(len(start), bool)
    goal[listing.next_state[ends]] = True
    goal &= start == 0
    for _ in range(len(start)):  # each round rules out at least one state
        passed = listing.next_state[~ends & ~goal[listing.state] & goal[listing.next_state]]
        if not passed.size:
            break
        goal[passed] = False
    return goal


def resting_states(listing: Listing, cost: np.ndarray) -> np.ndarray:
    """[S] bool, those where every action stays, and cost[E] is 0."""
    active = (listing.probability > 0) & ((listing.next_state != listing.state) | (cost != 0))
    possible, moving = (listing.listed(x & np.isfinite(cost)) for x in (listing.probability > 0, active))
    return np.asarray(possible.any(axis=1) & ~moving.any(axis=1))


def _require_no_gain(listing: Listing, cost: np.ndarray, final: np.ndarray) -> None:
    if (wrong := (cost < 0) & ~(final[:, None] | listing.barred(cost))[listing.state, listing.action]).any():
        at, names = np.where(wrong, cost, 0).argmin(), listing.names
        raise ValueError(
            f"{names.pair(listing.state[at], listing.action[at])} has reward {-cost[at]:+g}, or the negative "
            f"cost {cost[at]:g}, with next state {names.state(listing.next_state[at])}. Rewards above 0 need "
            "a `discount` under 1. Without one, give costs of at least 0, in the table or with `cost=`. They "
            "are never shifted, since that changes the optimal policy"
        )


def _shifted(
    mean: np.ndarray, acting: np.ndarray, final: np.ndarray, least: float = -np.inf
) -> tuple[np.ndarray, float]:
    """cost[S + 1, A], and the reward that costs nothing. A final state goes on paying for its reward of 0."""
    offset = float(mean.max(where=acting, initial=max(least, 0.0 if final.any() else -np.inf)))
    return np.pad(np.where(acting | final[:, None], offset - mean, 0.0), ((0, 1), (0, 0))), offset


def _with_exit(listing: Listing, acting: np.ndarray, final: np.ndarray, discount: float) -> Listing:
    """The acting pairs' transitions, checked as given. A final state has action 0, which stays."""
    (states, actions), names = listing.shape, listing.names
    if (discount := inputs.number("discount", discount, most=1.0)) == 1:
        raise ValueError("discount must be under 1. A task without one needs a goal, and costs of at least 0")
    if not acting.any():
        raise ValueError("no state has an available action")
    truth, features, theta = listing.merged(acting)
    entered = np.unique(truth.successor[truth.weight > 0])
    if (stuck := entered[~(acting.any(axis=1) | final)[entered]]).size:
        raise ValueError(
            f"states {names.listing(stuck)} can be entered, and have no available action. If nothing more is "
            "earned there, list them in `goal`"
        )
    own, waiting = np.flatnonzero(acting), np.flatnonzero(final)
    pair = np.concatenate([truth.pair, waiting * actions, own, waiting * actions])
    successor = np.concatenate([truth.successor, waiting, np.full(len(own) + len(waiting), states)])

    def weights(entries: Entries) -> np.ndarray:
        # As features: those of an event that is certain under every valid θ.
        certain = entries.sums()[acting]
        staying = np.repeat(certain[:1], len(waiting), axis=0)
        going, leaving = np.concatenate([entries.weight, staying]), np.concatenate([certain, staying])
        return np.concatenate([discount * going, (1 - discount) * leaving])

    columns = *np.divmod(pair, actions), successor, weights(truth)
    mixed = features and weights(features), theta, listing.mixture
    return Listing(*columns, (states + 1, actions), names.with_state("(exit)"), *mixed)


def _mean_reward(
    reward: Any, axes: str, kernels: list[Listing], theta: np.ndarray, acting: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[S, A], and 0 where no step is taken. Also `acting`, without the pairs that earn minus infinity."""
    states, actions = acting.shape
    if sp.issparse(reward) and reward.shape == acting.shape:
        reward = reward.toarray()
    if not _is_sparse(reward):
        if (reward := inputs.floats("reward", reward)).ndim < 3:
            acting = acting & ~barred(-reward, states, actions)
            return pair_table("reward", reward, acting), acting
        reward = reward if axes == "sas" else reward.swapaxes(0, 1)
        acting = acting & ~barred(-reward, states, actions)
        inputs.shaped("reward", reward, state=states, action=actions, next_state=states)
        table = reward.reshape(-1, states)
    elif (table := _listing("reward", reward, axes).matrix()).shape != (acting.size, states):
        raise ValueError("reward by transition must have the shape of transitions")
    earned = [(each, np.asarray(table[each.pair, each.next_state])) for each in kernels]
    acting = acting & ~np.any([each.barred(-values) for each, values in earned], axis=0)
    means = [each.mean("reward", values, acting & each.listed()) for each, values in earned]
    mean = means[0] + sum(weight * (mean - means[0]) for weight, mean in zip(theta, means, strict=True))
    return mean, acting


def _is_sparse(table: Any) -> bool:
    listed = isinstance(table, list | tuple) or getattr(table, "dtype", None) == np.dtype(object)
    return sp.issparse(table) or (listed and any(map(sp.issparse, table)))


def _listing(name: str, table: Any, axes: str) -> Listing:
    """The numbers of a table in any of the layouts, as its probabilities."""
    if not _is_sparse(table):
        require_memory(10 * math.prod(getattr(table, "shape", ())), f"Dense {name} of this size")
        table = inputs.floats(name, table)
        if table.ndim != 3:
            raise ValueError(
                f"{name} must have the three axes {_LAYOUTS[axes]}, not the shape {list(table.shape)}"
            )
        require_memory(ENTRY_BYTES * int(np.count_nonzero(table)), "A problem of so many transitions")
    elif not sp.issparse(table):
        if len({np.shape(each) for each in table}) > 1:
            raise ValueError(f"the sparse matrices of {name} must share one shape")
        table = sp.vstack([sp.coo_array(each) for each in table]), (len(table), *np.shape(table[0]))
    table, shape = table if isinstance(table, tuple) else (table, table.shape)
    states = shape[-1]
    if len(shape) == 2:
        actions = shape[0] // states
        shape = (states, actions, states) if axes == "sas" else (actions, states, states)
    if shape[axes.index("s")] != states or np.prod(shape) != np.prod(table.shape) or 0 in shape:
        other = "ass" if axes == "sas" else "sas"
        advice = f' For {_LAYOUTS[other]}, pass axes="{other}".' if shape[other.index("s")] == states else ""
        raise ValueError(
            f"{name} must be laid out as {_LAYOUTS[axes]}, and has the shape {list(shape)}.{advice}"
        )
    actions = shape[axes.index("a")]
    inputs.require_pairs(states, actions)
    flat = sp.coo_array(table.reshape((states * actions, states)))
    first, second = np.divmod(flat.row.astype(np.int64), shape[1])
    pair = (first, second) if axes == "sas" else (second, first)
    return Listing(*pair, flat.col.astype(np.int64), inputs.floats(name, flat.data), (states, actions))
