"""Transitions as a flat list: the form in which constructors check their input and pack it into features."""

import functools
import math
import operator
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.features import Dense, Features, Product, Sparse
from levis_jax.problems.frame import Frame, action_mask
from levis_jax.problems.inputs import ADVICE, TOLERANCE, unprinted
from levis_jax.problems.polytope.derive import Constraints, derive_polytope
from levis_jax.problems.polytope.inequalities import distinct
from levis_jax.problems.valid import Polytope, Simplices

# Up to this many states, a gather costs more than the zeros that it skips.
FEW_STATES = 8
# Bytes at the peak of construction, for each number in a table of features or of base kernels.
FEATURE_BYTES = 96
KERNEL_BYTES = 64
PAIR_BYTES = 128  # and for each state and action of a tabular problem


class Entries(NamedTuple):
    """E distinct transitions, sorted by pair (s·A + a) and then by successor."""

    pair: np.ndarray  # [E]
    successor: np.ndarray  # [E]
    weight: np.ndarray  # [E] probabilities, or [E, d] features

    @classmethod
    def from_dense(cls, table: np.ndarray) -> "Entries":
        """The transitions of table[S, A, S'] or table[S, A, S', d] that are not zero."""
        flat = table.reshape(-1, *table.shape[2:])
        pair, successor = np.nonzero(flat if flat.ndim == 2 else flat.any(axis=2))
        return cls(pair, successor, flat[pair, successor])

    def select(self, keep: np.ndarray) -> "Entries":
        """The entries at which keep[E] is true."""
        return self if keep.all() else Entries(self.pair[keep], self.successor[keep], self.weight[keep])

    def within(self, pairs: np.ndarray) -> "Entries":
        """The entries of the pairs at which pairs[S, A] is true."""
        return self.select(pairs.ravel()[self.pair])

    def weighted(self, weight: np.ndarray) -> "Entries":
        """The same transitions with other weights."""
        return Entries(self.pair, self.successor, weight)

    def sums(self, frame: Frame) -> np.ndarray:
        """The weights summed over successors, as [S·A] or [S·A, d]."""
        total = np.zeros((frame.cost.size, *self.weight.shape[1:]))
        first = np.flatnonzero(np.diff(self.pair, prepend=-1))
        total[self.pair[first]] = np.add.reduceat(self.weight, first)
        return total

    def slots(self) -> np.ndarray:
        """[E], the position of each entry among those of its pair."""
        sizes = np.bincount(self.pair)
        return np.arange(len(self.pair)) - (np.cumsum(sizes) - sizes)[self.pair]

    def mixed(self, theta: np.ndarray, rounding: float) -> "Entries":
        """The probabilities <φ, θ>. Those that cancel to within `rounding` are exactly 0.

        The sum runs in a fixed order, so that every machine gets the same bits.
        """
        total, size = np.zeros((2, len(self.pair)))
        for column, coefficient in zip(self.weight.T, theta, strict=True):
            total += column * coefficient
            size += np.abs(column * coefficient)
        return self.weighted(np.where(np.abs(total) <= 4 * rounding * size, 0.0, total))


def normalised(frame: Frame, entries: Entries, *, what: str = "the transition probabilities") -> Entries:
    """Check that each acting pair has a distribution, and remove rounding from its sum."""
    if not np.all(entries.weight >= -TOLERANCE):
        at = entries.weight.argmin()
        raise ValueError(
            f"{what} of {frame.name(entries.pair[at])} include a negative one: "
            f"{entries.weight[at]:.10g} for next state {frame.names.state(entries.successor[at])}"
        )
    entries = entries.weighted(np.maximum(entries.weight, 0.0))
    sums = entries.sums(frame)
    wrong = np.flatnonzero(frame.acting.ravel() & ~(np.abs(sums - 1) <= TOLERANCE))
    if wrong.size:
        advice = ". Mark an action that does not exist with `available=`" if sums[wrong[0]] == 0 else ""
        advice = f". {ADVICE}" if abs(sums[wrong[0]] - 1) < 0.02 else advice
        raise ValueError(f"{what} of {frame.name(wrong[0])} sum to {sums[wrong[0]]:.10g}, not 1{advice}")
    return entries.weighted(entries.weight / sums[entries.pair])


def unprinted_features(frame: Frame, entries: Entries, theta: np.ndarray) -> tuple[Entries, np.ndarray]:
    """If they give no kernel as they are: with printing undone in the features that are kernels, and in θ."""
    sums = np.bincount(entries.pair, entries.mixed(theta, 0.0).weight, frame.cost.size)
    if not entries.pair.size or np.all(np.abs(sums - 1)[frame.acting.ravel()] <= TOLERANCE):
        return entries, theta
    columns = [
        unprinted(column, entries.pair) if column.min() >= 0 else column for column in entries.weight.T
    ]
    return entries.weighted(np.column_stack(columns)), unprinted(theta) if theta.min() >= 0 else theta


def require_absorbing(frame: Frame, entries: Entries, *, what: str = "the transition probabilities") -> None:
    """Check that the given probabilities, which are those of goals' pairs, stay where they are."""
    stays = entries.successor == entries.pair // frame.actions
    kept = entries.select(stays).sums(frame)[entries.pair]
    wrong = (np.abs(kept - 1) > TOLERANCE) | (~stays & (np.abs(entries.weight) > TOLERANCE))
    if wrong.any():
        at = wrong.argmax()
        raise ValueError(
            f"a goal must be absorbing, but under {what}, goal {frame.name(entries.pair[at])} stays with "
            f"probability {kept[at]:.10g} and moves to state {entries.successor[at]} with probability "
            f"{entries.weight[at]:.10g}. Check `goal`, or leave the goal's rows all zero"
        )


def successor_lists(frame: Frame, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    """successor[S, A, M] and probability[S, A, M], from the distributions of the acting pairs."""
    entries = entries.select(entries.weight > 0)
    slot = entries.slots()
    shape = (frame.states, frame.actions, int(slot.max()) + 1)
    require_memory(12 * frame.cost.size * shape[2], f"A kernel with successor lists of shape {shape}")
    successor, probability = np.zeros(shape, np.int32), np.zeros(shape)
    index = (*np.divmod(entries.pair, frame.actions), slot)
    successor[index], probability[index] = entries.successor, entries.weight
    state, action = np.nonzero(~frame.acting)
    successor[state, action, 0], probability[state, action, 0] = state, 1.0
    # Padding repeats the last successor, so a draw that rounding pushes past the end is still possible.
    return np.maximum.accumulate(successor, axis=2), probability


def packed_features(frame: Frame, entries: Entries, *, sparse: bool = False) -> Dense | Sparse:
    """The acting pairs' features, as successor lists if `sparse` is set or if they are short."""
    slot = entries.slots()
    width, live = int(slot.max()) + 1, frame.live
    sparse = sparse or (frame.states > FEW_STATES and 2 * width <= frame.states)
    shape = (width if sparse else frame.states, entries.weight.shape[1], frame.actions, len(live))
    require_memory(8 * np.prod(shape, dtype=float), f"A feature table of shape {shape}")
    state, action = np.divmod(entries.pair, frame.actions)
    column = (np.cumsum(~frame.goal) - 1)[state]
    weight = np.zeros(shape)
    weight[slot if sparse else entries.successor, :, action, column] = entries.weight
    if not sparse:
        return Dense(weight)
    successor = np.zeros((width, frame.actions, len(live)), np.int32)
    successor[slot, action, column] = entries.successor
    return Sparse(successor, weight)


class FeatureTable(NamedTuple):
    """Any φ in full, or base kernels as its columns. `framing` is `cost, start, goal, available`."""

    frame: Frame
    entries: Entries  # of the acting pairs, with weights [E, d]
    at_goals: Entries

    @classmethod
    def of_features(cls, phi: Any, *framing: Any) -> Self:
        _require_room("features", phi, FEATURE_BYTES)
        phi = inputs.finite("phi", phi, state=None, action=None, next_state=None, feature=None)
        states, actions, _, d = phi.shape
        inputs.shaped("phi", phi, state=states, action=actions, next_state=states, feature=d)
        return cls._framed(states, actions, Entries.from_dense(phi), *framing)

    @classmethod
    def of_kernels(cls, kernels: Any, *framing: Any) -> Self:
        frame, entries, at_goals = table = cls._framed(*_kernel_entries(kernels), *framing)
        for index in range(entries.weight.shape[1]):
            what = f"kernel {index}'s probabilities"
            column = entries.weighted(unprinted(entries.weight[:, index], entries.pair))
            entries.weight[:, index] = normalised(frame, column, what=what).weight
            column = at_goals.weighted(at_goals.weight[:, index])
            require_absorbing(frame, column.select(column.weight != 0), what=what)
        return table

    @classmethod
    def _framed(
        cls, states: int, actions: int, given: Entries, cost: Any, start: Any, goal: Any, available: Any
    ) -> Self:
        given = given.within(action_mask(available, states, actions))
        listed = np.bincount(given.pair // actions, minlength=states) > 0
        frame = Frame.checked(states, actions, cost, start, goal, available, listed=listed)
        return cls(frame, given.within(frame.acting), given.within(frame.at_goals))

    @property
    def rounding(self) -> float:
        return inputs.rounding(np.vstack([self.entries.weight, self.at_goals.weight]))

    def valid_set(self, theta: np.ndarray | None) -> tuple[Polytope, np.ndarray]:
        """The paper's set, and the goals' features [any, d] that shaped it."""
        frame, entries, at_goals = self
        fixed = np.column_stack([at_goals.weight, at_goals.successor == at_goals.pair // frame.actions])
        fixed = fixed[distinct(fixed)]
        constraints = distribution_constraints(frame, entries).with_equalities(fixed[:, :-1], fixed[:, -1])
        return derive_polytope(constraints, theta, self.rounding), fixed[:, :-1]


def checked_shares(frame: Frame, psi: Any) -> np.ndarray:
    """[S, A, d'], the ψ of Example A.2. Its rows are equal shares where no step is taken."""
    axes = {"state": frame.states, "action": frame.actions, "feature": None}
    psi, acting = inputs.finite("psi", psi, **axes), frame.acting[..., None]
    equal = 1 / psi.shape[2]
    return np.where(acting, inputs.distributions("psi", np.where(acting, psi, equal), **axes), equal)


def mixture_family(frame: Frame, entries: Entries, psi: np.ndarray | None) -> tuple[Features, Simplices]:
    """For the acting pairs' base kernels, with weights [E, m], and any `checked_shares`."""
    features, count = packed_features(frame, entries), entries.weight.shape[1]
    if psi is None:
        return features, Simplices.product(1, count)
    shares = np.ascontiguousarray((psi * frame.acting[..., None])[frame.live].T)
    return Product(shares, features), Simplices.product(psi.shape[2], count)


def distribution_constraints(frame: Frame, entries: Entries) -> Constraints:
    """The constraints under which the features of each acting pair give a distribution."""
    acting = frame.acting.ravel()
    sums, magnitude = entries.sums(frame), entries.weighted(np.abs(entries.weight)).sums(frame)
    return Constraints(entries.weight, sums[acting], np.ones(acting.sum()), magnitude[acting])


def tabular_simplices(frame: Frame) -> Simplices:
    """One distribution for each pair. Those from which no step is taken are pinned to their own state."""
    vertex = np.where(frame.acting, -1, np.arange(frame.states)[:, None]).ravel().astype(np.int32)
    return Simplices(np.flatnonzero(vertex < 0).astype(np.int32), vertex, frame.states)


def _require_room(name: str, table: Any, bytes_each: int) -> None:
    """Refuse a dense array that is too large to copy, or has too many numbers that are not zero."""
    if hasattr(table, "shape") and not sp.issparse(table):
        what = f"A problem with dense {name} of shape {table.shape}"
        require_memory(10 * math.prod(table.shape), what)
        require_memory(bytes_each * int(np.count_nonzero(table)), what)


def _kernel_entries(kernels: Any) -> tuple[int, int, Entries]:
    """S, A, and every transition that some kernel allows, with a fresh array of weights [E, m]."""
    if not (isinstance(kernels, list | tuple) and any(sp.issparse(kernel) for kernel in kernels)):
        _require_room("kernels", kernels, KERNEL_BYTES)
        table = inputs.finite("kernels", kernels, kernel=None, state=None, action=None, next_state=None)
        count, states, actions, _ = table.shape
        inputs.shaped("kernels", table, kernel=count, state=states, action=actions, next_state=states)
        return states, actions, Entries.from_dense(np.moveaxis(table, 0, -1))

    shapes = [np.shape(kernel) for kernel in kernels]
    if len(set(shapes)) > 1 or len(shapes[0]) != 2 or 0 in shapes[0] or shapes[0][0] % shapes[0][1]:
        raise ValueError(f"sparse kernels must share one shape [S·A, S], not {shapes}")
    states, actions = shapes[0][1], shapes[0][0] // shapes[0][1]
    matrices: list[Any] = [sp.csr_array(kernel) for kernel in kernels]
    union = sp.csr_array(functools.reduce(operator.add, (matrix != 0 for matrix in matrices)))
    what = f"A mixture of {len(matrices)} kernels over {union.nnz:,} transitions"
    require_memory(KERNEL_BYTES * union.nnz * len(matrices), what)
    union.sort_indices()
    pair, successor = (index.astype(np.int64) for index in union.nonzero())
    weight = np.zeros((len(pair), len(matrices)))
    for index, matrix in enumerate(matrices if len(pair) else []):
        weight[:, index] = inputs.floats("kernels", matrix[pair, successor])
    if not np.isfinite(weight).all():
        at, index = np.argwhere(~np.isfinite(weight))[0]
        raise ValueError(
            f"kernels must be finite, but kernel {index} is {inputs.spelled(weight[at, index])} at state "
            f"{pair[at] // actions}, action {pair[at] % actions}, next state {successor[at]}"
        )
    return states, actions, Entries(pair, successor, weight)
