"""Problems from a table with one entry for each transition: the form in which every reader hands one over."""

from typing import Any, NamedTuple, Self

import numpy as np

from levis_jax._host.errors import warn
from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.assembly import acting_entries, assemble, settled
from levis_jax.problems.entries import (
    PAIR_BYTES,
    Entries,
    distribution_constraints,
    normalised,
    packed_features,
    tabular_simplices,
    unprinted_features,
)
from levis_jax.problems.features import Tabular
from levis_jax.problems.frame import NEGATIVE_COST_ADVICE, Frame, action_mask, expected, goal_mask
from levis_jax.problems.inputs import TOLERANCE, half_units, unprinted
from levis_jax.problems.names import NO_NAMES, Names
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
    names = Names.checked(state_names, action_names)
    listing = Listing.checked(state, action, next_state, probability, names, features, theta)
    cost, (states, _) = inputs.floats("cost", cost), listing.shape
    ambiguous = cost.shape == (states,) == listing.state.shape
    if ambiguous and not np.array_equal(cost, cost[listing.state], equal_nan=True):
        warn(
            f"cost has {states} entries, and there are {states} transitions and {states} states. It is read "
            "by transition. For costs by state, pass cost[:, None]."
        )
    by_state = cost.shape == (states,) != listing.state.shape
    return from_listing(listing, cost[:, None] if by_state else cost, start, goal, available, dead_end_cost)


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
    def checked(
        cls,
        state: Any,
        action: Any,
        next_state: Any,
        probability: Any,
        names: Names = NO_NAMES,
        features: Any = None,
        theta: Any = None,
    ) -> Self:
        """Only the shapes and the numbering. An entry's values are checked if it is used."""
        if (features is None) != (theta is None):
            raise ValueError("features and theta must be given together, or neither for tabular features")
        state = _numbers("state", state, None)
        action = _numbers("action", action, len(state))
        next_state = _numbers("next_state", next_state, len(state))
        states = _count("state", max(state.max(), next_state.max()), names.states)
        actions = _count("action", action.max(), names.actions)
        require_pairs(states, actions)
        probability = inputs.floats("probability", probability)
        inputs.shaped("probability", probability, entry=len(state))
        if theta is not None:
            theta = inputs.finite("theta", theta, feature=None)
            features = inputs.floats("features", features)
            inputs.shaped("features", features, entry=len(state), feature=len(theta))
        return cls(state, action, next_state, probability, (states, actions), names, features, theta)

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

    def with_state(self, name: str, entering: np.ndarray) -> Self:
        """With one more state, to which the transitions entering[E] lead."""
        next_state = np.where(entering, self.shape[0], self.next_state)
        shape = self.shape[0] + 1, self.shape[1]
        return self._replace(next_state=next_state, shape=shape, names=self.names.with_states(name))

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

    def merged(self, frame: Frame) -> tuple[Entries, Entries | None, np.ndarray | None]:
        """The acting pairs' distributions, their features and θ, with repeats added and printing undone."""
        acting, states = frame.acting, self.shape[0]
        pair, next_state = (x[acting[self.state, self.action]] for x in (self.pair, self.next_state))
        printed = self.used("probability", self.probability, acting, -TOLERANCE)
        keys, group = np.unique(pair * states + next_state, return_inverse=True)
        given = Entries(keys // states, keys % states, np.bincount(group, unprinted(printed, pair)))
        truth = normalised(frame, given)
        if self.features is None or self.theta is None:
            return truth, None, None

        features = self.used("features", self.features, acting, -np.inf)
        columns, theta = unprinted_features(frame, Entries(pair, pair, features), self.theta)
        entries = given.weighted(np.column_stack([np.bincount(group, column) for column in columns.weight.T]))
        mixed = entries.mixed(theta, 0.0)
        error = np.abs(mixed.weight - given.weight)
        if np.all(error <= TOLERANCE):
            return truth, entries, theta
        # The features, θ and the probabilities may each have been printed.
        excess = error - 4 * np.bincount(group, half_units(printed, pair))
        if not excess[at := excess.argmax()] <= TOLERANCE:
            raise ValueError(
                f"features @ theta is {mixed.weight[at]:.10g}, but probability is {given.weight[at]:.10g}, "
                f"at {frame.name(given.pair[at])}, next state {self.names.state(given.successor[at])}"
            )
        return normalised(frame, mixed, what="the probabilities features @ theta"), entries, theta


def from_listing(
    listing: Listing,
    cost: np.ndarray,
    start: Any,
    goal: Any,
    available: Any = None,
    dead_end_cost: float | None = None,
) -> SSP:
    """A cost with one axis is by entry."""
    (states, actions), names = listing.shape, listing.names
    goals = goal_mask(names.numbered("goal", goal), states)
    acting = listing.listed() & action_mask(available, states, actions) & ~goals[:, None]
    if cost.ndim == 1:
        acting &= ~listing.barred(cost)
        cost = listing.mean("cost", cost, acting, 0.0, NEGATIVE_COST_ADVICE)
    frame = Frame.checked(states, actions, cost, start, goals, acting, names=names)
    truth, entries, theta = listing.merged(frame)
    frame = settled(frame, truth, dead_end_cost)
    if entries is None or theta is None or listing.features is None:
        return assemble(frame, truth, Tabular(states, actions), tabular_simplices(frame), None)

    entries = acting_entries(frame, entries)
    packed = packed_features(frame, entries, sparse=True)
    constraints = distribution_constraints(frame, entries)
    simplex = _is_simplex(entries.weight, constraints.equal) and theta.min() >= -inputs.TOLERANCE
    if listing.mixture or simplex:
        theta = inputs.distributions("theta", theta, feature=len(theta))
        return assemble(frame, truth, packed, Simplices.product(1, len(theta)), theta)
    rounding = inputs.rounding(listing.features[acting[listing.state, listing.action]])
    return assemble(frame, truth, packed, derive_polytope(constraints, theta, rounding), theta)


def _is_simplex(features: np.ndarray, sums: np.ndarray) -> bool:
    """Whether each column of features[E, d] is a kernel, and is alone in allowing some transition."""
    alone = features[np.count_nonzero(features, axis=1) == 1]
    return bool(features.min() >= 0 and np.abs(sums - 1).max() <= 1e-14 and alone.any(axis=0).all())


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


def require_pairs(states: int, actions: int) -> None:
    require_memory(PAIR_BYTES * states * actions, f"A problem of {states:,} states and {actions:,} actions")


def _numbers(name: str, given: Any, length: int | None) -> np.ndarray:
    array = inputs.shaped(name, inputs.integers(name, given), entry=length)
    if array.min() < 0:
        raise ValueError(f"{name} must count from 0, but is {array.min()} at entry {array.argmin()}")
    return array


def _count(what: str, largest: int, names: np.ndarray | None) -> int:
    if names is not None and len(names) <= largest:
        raise ValueError(f"{what}_names has {len(names)} names, but there is a {what} {largest}")
    return int(largest) + 1 if names is None else len(names)
