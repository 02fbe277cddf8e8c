"""Transitions as a flat list: the form through which constructors check and pack their input."""

from typing import NamedTuple

import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems.features import Dense, Sparse
from levis_jax.problems.frame import Frame
from levis_jax.problems.printing import ADVICE, TOLERANCE, unprinted

# Up to this many states, a gather costs more than the zeros that it skips.
FEW_STATES = 8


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

    def listed(self, states: int, actions: int) -> np.ndarray:
        """[S] bool, the states that have an entry."""
        return np.bincount(self.pair // actions, minlength=states) > 0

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
