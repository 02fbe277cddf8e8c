"""Transitions as a flat list: the form in which constructors check their input and pack it into features."""

import functools
import math
import operator
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.features import Dense, Features, Product, Sparse, Tabular
from levis_jax.problems.frame import Frame, action_mask
from levis_jax.problems.inputs import ADVICE, TOLERANCE, unprinted
from levis_jax.problems.names import NO_NAMES, Names
from levis_jax.problems.polytope.derive import derive_polytope
from levis_jax.problems.polytope.inequalities import distinct
from levis_jax.problems.valid import Polytope, Simplices

# Up to this many states, a gather costs more than the zeros that it skips.
FEW_STATES = 8
# Bytes at the peak of construction, for each number in a table of features or of base kernels.
FEATURE_BYTES = 96
KERNEL_BYTES = 64

Family = tuple[Features, Polytope | Simplices]  # features, and their valid set


class Entries(NamedTuple):
    """E distinct transitions, sorted by pair (s·A + a) and then by successor."""

    pair: np.ndarray  # [E]
    successor: np.ndarray  # [E]
    weight: np.ndarray  # [E] probabilities, or [E, d] features
    covered: np.ndarray  # [S, A] bool, the pairs whose transitions these are
    names: Names = NO_NAMES

    @classmethod
    def from_dense(cls, table: np.ndarray) -> Self:
        """The transitions of table[S, A, S'] or table[S, A, S', d] that are not zero."""
        flat = table.reshape(-1, *table.shape[2:])
        pair, successor = np.nonzero(flat if flat.ndim == 2 else flat.any(axis=2))
        return cls(pair, successor, flat[pair, successor], np.ones(table.shape[:2], bool))

    def select(self, keep: np.ndarray) -> Self:
        """The entries at which keep[E] is true."""
        if keep.all():
            return self
        return self._replace(pair=self.pair[keep], successor=self.successor[keep], weight=self.weight[keep])

    def within(self, pairs: np.ndarray) -> Self:
        """The entries of the pairs at which pairs[S, A] is true."""
        return self.select(pairs.ravel()[self.pair])._replace(covered=pairs)

    def weighted(self, weight: np.ndarray) -> Self:
        """The same transitions with other weights."""
        return self._replace(weight=weight)

    def name(self, pair: Any) -> str:
        """A pair in words."""
        return self.names.pair(*divmod(pair, self.covered.shape[1]))

    def sums(self) -> np.ndarray:
        """The weights summed over successors, as [S, A] or [S, A, d]."""
        total = np.zeros((self.covered.size, *self.weight.shape[1:]))
        first = np.flatnonzero(np.diff(self.pair, prepend=-1))
        total[self.pair[first]] = np.add.reduceat(self.weight, first)
        return total.reshape(self.covered.shape + self.weight.shape[1:])

    def slots(self) -> np.ndarray:
        """[E], the position of each entry among those of its pair."""
        sizes = np.bincount(self.pair)
        return np.arange(len(self.pair)) - (np.cumsum(sizes) - sizes)[self.pair]

    def mixed(self, theta: np.ndarray, rounding: float = 0.0) -> Self:
        """The probabilities <φ, θ>. Those that cancel to within `rounding` are exactly 0.

        The sum runs in a fixed order, so that every machine gets the same bits.
        """
        total, size = np.zeros((2, len(self.pair)))
        for column, coefficient in zip(self.weight.T, theta, strict=True):
            total += column * coefficient
            size += np.abs(column * coefficient)
        return self.weighted(np.where(np.abs(total) <= 4 * rounding * size, 0.0, total))

    def normalised(self, what: str = "the transition probabilities") -> Self:
        """Check that each pair has a distribution, and remove rounding from its sum."""
        if not np.all(self.weight >= -TOLERANCE):
            at = self.weight.argmin()
            raise ValueError(
                f"{what} of {self.name(self.pair[at])} include a negative one: "
                f"{self.weight[at]:.10g} for next state {self.names.state(self.successor[at])}"
            )
        weight = np.maximum(self.weight, 0.0)
        sums = self.weighted(weight).sums().ravel()
        wrong = np.flatnonzero(self.covered.ravel() & ~(np.abs(sums - 1) <= TOLERANCE))
        if wrong.size:
            advice = ". Mark an action that does not exist with `available=`" if sums[wrong[0]] == 0 else ""
            advice = f". {ADVICE}" if abs(sums[wrong[0]] - 1) < 0.02 else advice
            raise ValueError(f"{what} of {self.name(wrong[0])} sum to {sums[wrong[0]]:.10g}, not 1{advice}")
        return self.weighted(weight / sums[self.pair])

    def unprinted(self, theta: np.ndarray) -> tuple[Self, np.ndarray]:
        """If they give no kernel as they are: with printing undone in θ, and in features that are kernels."""
        sums = np.bincount(self.pair, self.mixed(theta).weight, self.covered.size)
        if not self.pair.size or np.all(np.abs(sums - 1)[self.covered.ravel()] <= TOLERANCE):
            return self, theta
        columns = [unprinted(column, self.pair) if column.min() >= 0 else column for column in self.weight.T]
        return self.weighted(np.column_stack(columns)), unprinted(theta) if theta.min() >= 0 else theta

    @property
    def stays(self) -> np.ndarray:
        """[E] bool."""
        return self.successor == self.pair // self.covered.shape[1]

    def require_absorbing(self, what: str = "the transition probabilities") -> None:
        """Check that these probabilities, which are those of goals' pairs, stay where they are."""
        kept = self.select(self.stays).sums().ravel()[self.pair]
        wrong = (np.abs(kept - 1) > TOLERANCE) | (~self.stays & (np.abs(self.weight) > TOLERANCE))
        if wrong.any():
            at = wrong.argmax()
            raise ValueError(
                f"a goal must be absorbing, but under {what}, goal {self.name(self.pair[at])} stays with "
                f"probability {kept[at]:.10g} and moves to state {self.successor[at]} with probability "
                f"{self.weight[at]:.10g}. Check `goal`, or leave the goal's rows all zero"
            )

    def successor_lists(self) -> tuple[np.ndarray, np.ndarray]:
        """successor[S, A, M] and probability[S, A, M]. Pairs that are not covered stay where they are."""
        possible = self.select(self.weight > 0)
        slot = possible.slots()
        shape = (*self.covered.shape, int(slot.max()) + 1)
        require_memory(12 * math.prod(shape), f"A kernel with successor lists of shape {shape}")
        successor, probability = np.zeros(shape, np.int32), np.zeros(shape)
        index = (*np.divmod(possible.pair, shape[1]), slot)
        successor[index], probability[index] = possible.successor, possible.weight
        state, action = np.nonzero(~self.covered)
        successor[state, action, 0], probability[state, action, 0] = state, 1.0
        # Padding repeats the last successor, so a draw that rounding pushes past the end is still possible.
        return np.maximum.accumulate(successor, axis=2), probability

    def packed(self, *, sparse: bool = False) -> Dense | Sparse:
        """The features, as successor lists if `sparse` is set or if they are short."""
        slot, live, (states, actions) = self.slots(), self.covered.any(axis=1), self.covered.shape
        width = int(slot.max()) + 1
        sparse = sparse or (states > FEW_STATES and 2 * width <= states)
        shape = (width if sparse else states, self.weight.shape[1], actions, int(live.sum()))
        require_memory(8 * math.prod(shape), f"A feature table of shape {shape}")
        state, action = np.divmod(self.pair, actions)
        column = (np.cumsum(live) - 1)[state]
        weight = np.zeros(shape)
        weight[slot if sparse else self.successor, :, action, column] = self.weight
        if not sparse:
            return Dense(weight)
        successor = np.zeros((width, *shape[2:]), np.int32)
        successor[slot, action, column] = self.successor
        return Sparse(successor, weight)

    def polytope(self, fixed: np.ndarray, theta: np.ndarray | None, rounding: float) -> Polytope:
        """The θ under which each pair's features give a distribution. `fixed` is as in `derive_polytope`."""
        sums, magnitude = self.sums()[self.covered], self.weighted(np.abs(self.weight)).sums()[self.covered]
        return derive_polytope(self.weight, sums, magnitude, fixed, theta, rounding)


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
        return cls._framed(Entries.from_dense(phi), *framing)

    @classmethod
    def of_kernels(cls, kernels: Any, *framing: Any) -> Self:
        _, entries, at_goals = table = cls._framed(_kernel_entries(kernels), *framing)
        for index in range(entries.weight.shape[1]):
            what = f"kernel {index}'s probabilities"
            column = entries.weighted(unprinted(entries.weight[:, index], entries.pair))
            entries.weight[:, index] = column.normalised(what).weight
            column = at_goals.weighted(at_goals.weight[:, index])
            column.select(column.weight != 0).require_absorbing(what)
        return table

    @classmethod
    def _framed(cls, given: Entries, cost: Any, start: Any, goal: Any, available: Any) -> Self:
        states, actions = given.covered.shape
        given = given.within(action_mask(available, states, actions))
        has_rows = np.bincount(given.pair // actions, minlength=states) > 0
        frame = Frame.checked(given.covered & has_rows[:, None], cost, start, goal)
        return cls(frame, given.within(frame.acting), given.within(given.covered & frame.goal[:, None]))

    @property
    def rounding(self) -> float:
        return inputs.rounding(np.vstack([self.entries.weight, self.at_goals.weight]))

    def valid_set(self, theta: np.ndarray | None) -> tuple[Polytope, np.ndarray]:
        """The paper's set, and the goals' features [any, d] that shaped it."""
        fixed = np.column_stack([self.at_goals.weight, self.at_goals.stays])
        fixed = fixed[distinct(fixed)]
        return self.entries.polytope(fixed, theta, self.rounding), fixed[:, :-1]


def checked_shares(psi: Any, acting: np.ndarray) -> np.ndarray:
    """[S, A, d'], the ψ of Example A.2. Its rows are equal shares where no step is taken."""
    axes = {"state": acting.shape[0], "action": acting.shape[1], "feature": None}
    psi, acting = inputs.finite("psi", psi, **axes), acting[..., None]
    equal = 1 / psi.shape[2]
    return np.where(acting, inputs.distributions("psi", np.where(acting, psi, equal), **axes), equal)


def product(psi: np.ndarray, acting: np.ndarray, inner: Features) -> Product:
    """The features psi[S, A, d'] ⊗ inner of the pairs acting[S, A]."""
    return Product(np.ascontiguousarray((psi * acting[..., None])[acting.any(axis=1)].T), inner)


def mixture_family(entries: Entries, psi: np.ndarray | None) -> Family:
    """For the acting pairs' base kernels, with weights [E, m], and any `checked_shares`."""
    features, count = entries.packed(), entries.weight.shape[1]
    if psi is None:
        return features, Simplices.product(1, count)
    return product(psi, entries.covered, features), Simplices.product(psi.shape[2], count)


def tabular_family(acting: np.ndarray) -> Family:
    """One distribution for each pair. Those from which no step is taken are pinned to their own state."""
    vertex = np.where(acting, -1, np.arange(len(acting))[:, None]).ravel().astype(np.int32)
    return Tabular(*acting.shape), Simplices(np.flatnonzero(acting).astype(np.int32), vertex, len(acting))


def _require_room(name: str, table: Any, bytes_each: int) -> None:
    """Refuse a dense array that is too large to copy, or has too many numbers that are not zero."""
    if hasattr(table, "shape") and not sp.issparse(table):
        what = f"A problem with dense {name} of shape {table.shape}"
        require_memory(10 * math.prod(table.shape), what)
        require_memory(bytes_each * int(np.count_nonzero(table)), what)


def _kernel_entries(kernels: Any) -> Entries:
    """Every transition that some kernel allows, with a fresh array of weights [E, m]."""
    if not (isinstance(kernels, list | tuple) and any(sp.issparse(kernel) for kernel in kernels)):
        _require_room("kernels", kernels, KERNEL_BYTES)
        table = inputs.finite("kernels", kernels, kernel=None, state=None, action=None, next_state=None)
        count, states, actions, _ = table.shape
        inputs.shaped("kernels", table, kernel=count, state=states, action=actions, next_state=states)
        return Entries.from_dense(np.moveaxis(table, 0, -1))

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
    return Entries(pair, successor, weight, np.ones((states, actions), bool))
