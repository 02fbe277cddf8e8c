"""Problems from a table with one entry for each transition: the form in which every reader hands one over."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from levis_jax._host.errors import warn
from levis_jax.problems import inputs
from levis_jax.problems.constructors.assembly import acting_entries, assemble, settled
from levis_jax.problems.entries import Entries, tabular_family
from levis_jax.problems.frame import NEGATIVE_COST_ADVICE, Frame, action_mask, expected, goal_mask
from levis_jax.problems.inputs import TOLERANCE, half_units, unprinted
from levis_jax.problems.names import NO_NAMES, Names, checked_names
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
    dead_end_cost: float | None = None,
    state_names: Any = None,
    action_names: Any = None,
) -> SSP:
    """A problem from E transitions. Repeated ones add up, and those that leave a goal are ignored.

    Args:
        state, action, next_state: [E] numbers, which need not begin at 0. An action without entries is
            unavailable.
        probability: [E].
        cost: [E], averaged over each action's successors; or any form that `from_features` takes.
        start, goal, dead_end_cost: as in `from_features`. With names, they may be given by name.
        features: [E, d], with features @ theta = probability. List also the transitions that have
            probability 0 under theta but not under every θ. None means the tabular features of Example A.1.
        theta: [d], given together with `features`.
        available: [S, A] bool, to switch off actions that have entries.
        state_names, action_names: [S] and [A] text, for messages and traces.

    Raises:
        ValueError: as in `from_features`.
    """
    names = Names(checked_names("state_names", state_names), checked_names("action_names", action_names))
    listing = Listing.checked(state, action, next_state, probability, names).with_features(features, theta)
    cost, (states, actions) = inputs.floats("cost", cost), listing.shape
    ambiguous = cost.shape == (states,) == listing.state.shape
    if ambiguous and not np.array_equal(cost, cost[listing.state], equal_nan=True):
        warn(
            f"cost has {states} entries, and there are {states} transitions and {states} states. It is read "
            "by transition. For costs by state, pass cost[:, None]."
        )
    by_state = cost.shape == (states,) != listing.state.shape
    goal, start = names.numbered("goal", goal), names.numbered("start", start)
    allowed = action_mask(available, states, actions)
    return from_listing(listing, cost[:, None] if by_state else cost, start, goal, dead_end_cost, allowed)


class Listing(NamedTuple):
    """E transitions, in any order and perhaps repeated."""

    state: np.ndarray  # [E]
    action: np.ndarray  # [E]
    next_state: np.ndarray  # [E]
    probability: np.ndarray  # [E]
    shape: tuple[int, int]  # S and A
    names: Names = NO_NAMES
    features: np.ndarray | None = None  # [E, d]
    theta: np.ndarray | None = None  # [d]
    mixture: bool = False  # whether the features are kernels, and the valid θ their weights

    @classmethod
    def checked(cls, state: Any, action: Any, next_state: Any, chance: Any, names: Names = NO_NAMES) -> Self:
        """Only the shapes and the numbering. An entry's values are checked if it is used."""
        state = _numbers("state", state, None)
        action = _numbers("action", action, len(state))
        next_state = _numbers("next_state", next_state, len(state))
        states = _count("state", max(state.max(), next_state.max()), names.states)
        actions = _count("action", action.max(), names.actions)
        inputs.require_pairs(states, actions)
        chance = inputs.shaped("probability", inputs.floats("probability", chance), entry=len(state))
        return cls(state, action, next_state, chance, (states, actions), names)

    def with_features(self, features: Any, theta: Any) -> Self:
        """For features[E, d] and theta[d], or neither."""
        if (features is None) != (theta is None):
            raise ValueError("features and theta must be given together, or neither for tabular features")
        if theta is not None:
            theta, features = inputs.finite("theta", theta, feature=None), inputs.floats("features", features)
            inputs.shaped("features", features, entry=len(self.state), feature=len(theta))
        return self._replace(features=features, theta=theta)

    @property
    def pair(self) -> np.ndarray:
        """[E]."""
        return self.state * self.shape[1] + self.action

    def listed(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[S, A] bool, the pairs that have an entry, or one of those among[E]."""
        return np.bincount(self.pair[among], minlength=self.shape[0] * self.shape[1]).reshape(self.shape) > 0

    def barred(self, cost: np.ndarray) -> np.ndarray:
        """[S, A] bool, the pairs that cost[E] makes unavailable: it is infinite where it can be paid."""
        if cost.shape != self.state.shape or not (infinite := np.isposinf(cost)).any():
            return np.zeros(self.shape, bool)
        return self.listed(infinite & (self.probability > 0)) | (self.listed() & ~self.listed(~infinite))

    def matrix(self) -> sp.csr_array:
        """[S·A, S']."""
        states, actions = self.shape
        return sp.csr_array((self.probability, (self.pair, self.next_state)), (states * actions, states))

    def used(
        self, name: str, values: np.ndarray, acting: np.ndarray, least: float, advice: str = ""
    ) -> np.ndarray:
        """values[E, ...] at the pairs acting[S, A], checked to be finite and at least `least`."""
        used = acting[self.state, self.action]
        wrong = np.argwhere((~(np.isfinite(values) & (values >= least)).T & used).T)
        if wrong.size:
            at, value = wrong[0, 0], values[tuple(wrong[0])]
            fault = f"is negative ({value:.10g})" if np.isfinite(value) else f"is {inputs.spelled(value)}"
            raise ValueError(
                f"{name} {fault} at {self.names.pair(self.state[at], self.action[at])}, next state "
                f"{self.names.state(self.next_state[at])}"
                + (f". {advice}" if advice and np.isfinite(value) else "")
            )
        return values if used.all() else values[used]

    def mean(
        self, name: str, values: Any, acting: np.ndarray, least: float = -np.inf, advice: str = ""
    ) -> np.ndarray:
        """[S, A]: values[E] averaged over each acting pair's successors, and 0 elsewhere."""
        probability = np.maximum(self.used("probability", self.probability, acting, -TOLERANCE), 0.0)
        values = inputs.shaped(name, inputs.floats(name, values), entry=len(self.state))
        if np.isinf(values).any():  # at a transition that cannot happen, that is never paid
            values = np.where(np.isinf(values) & (self.probability == 0), 0.0, values)
        values = self.used(name, values, acting, least, advice)
        pair = self.pair[acting[self.state, self.action]]
        return np.where(acting, expected(pair, probability, values, acting.size).reshape(self.shape), 0.0)

    def merged(self, acting: np.ndarray) -> tuple[Entries, Entries | None, np.ndarray | None]:
        """The acting pairs' distributions, their features and θ, with repeats added and printing undone."""
        states = self.shape[0]
        pair, next_state = (x[acting[self.state, self.action]] for x in (self.pair, self.next_state))
        printed = self.used("probability", self.probability, acting, -TOLERANCE)
        keys, group = np.unique(pair * states + next_state, return_inverse=True)
        chance = np.bincount(group, unprinted(printed, pair))
        given = Entries(keys // states, keys % states, chance, acting, self.names)
        truth = given.normalised()
        if self.features is None or self.theta is None:
            return truth, None, None

        features = self.used("features", self.features, acting, -np.inf)
        columns, theta = Entries(pair, next_state, features, acting).unprinted(self.theta)
        entries = given.weighted(np.column_stack([np.bincount(group, column) for column in columns.weight.T]))
        mixed = entries.mixed(theta)
        error = np.abs(mixed.weight - given.weight)
        if np.all(error <= TOLERANCE):
            return truth, entries, theta
        # The features, θ and the probabilities may each have been printed.
        excess = error - 4 * np.bincount(group, half_units(printed, pair))
        if not excess[at := excess.argmax()] <= TOLERANCE:
            raise ValueError(
                f"features @ theta is {mixed.weight[at]:.10g}, but probability is {given.weight[at]:.10g}, "
                f"at {given.name(given.pair[at])}, next state {self.names.state(given.successor[at])}"
            )
        return mixed.normalised("the probabilities features @ theta"), entries, theta


def from_listing(
    listing: Listing,
    cost: np.ndarray,
    start: Any,
    goal: Any,
    dead_end_cost: float | None,
    allowed: np.ndarray | bool = True,
) -> SSP:
    """A cost with one axis is by entry. allowed[S, A] switches pairs off."""
    goals = goal_mask(goal, listing.shape[0])
    acting = listing.listed() & allowed & ~goals[:, None]
    if cost.ndim == 1:
        acting &= ~listing.barred(cost)
        cost = listing.mean("cost", cost, acting, 0.0, NEGATIVE_COST_ADVICE)
    frame = Frame.checked(acting, cost, start, goals, listing.names)
    truth, entries, theta = listing.merged(frame.acting)
    frame = settled(frame, truth, dead_end_cost)
    if entries is None or theta is None or listing.features is None:
        return assemble(frame, truth, tabular_family(frame.acting), None)

    entries = acting_entries(frame, entries)
    packed = entries.packed(sparse=True)
    if listing.mixture or (_is_simplex(entries) and theta.min() >= -TOLERANCE):
        theta = inputs.distributions("theta", theta, feature=len(theta))
        return assemble(frame, truth, (packed, Simplices.product(1, len(theta))), theta)
    rounding = inputs.rounding(listing.features[acting[listing.state, listing.action]])
    valid = entries.polytope(np.zeros((0, len(theta) + 1)), theta, rounding)
    return assemble(frame, truth, (packed, valid), theta)


def _is_simplex(entries: Entries) -> bool:
    """Whether each feature is a kernel, and is alone in allowing some transition."""
    features, sums = entries.weight, entries.sums()[entries.covered]
    alone = features[np.count_nonzero(features, axis=1) == 1]
    return bool(features.min() >= 0 and np.abs(sums - 1).max() <= 1e-14 and alone.any(axis=0).all())


def _numbers(name: str, given: Any, length: int | None) -> np.ndarray:
    array = inputs.shaped(name, inputs.integers(name, given), entry=length)
    if array.min() < 0:
        raise ValueError(f"{name} must count from 0, but is {array.min()} at entry {array.argmin()}")
    return array


def _count(what: str, largest: int, names: np.ndarray | None) -> int:
    if names is not None and len(names) <= largest:
        raise ValueError(f"{what}_names has {len(names)} names, but there is a {what} {largest}")
    return int(largest) + 1 if names is None else len(names)
