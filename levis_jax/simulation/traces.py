"""One seed in full, as tables of NumPy columns."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from levis_jax.simulation.runs import Runs

if TYPE_CHECKING:
    import pandas


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Each field is a column. `table[i]` is a row, and a slice or a mask gives some rows."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(**jax.tree.map(lambda column: column[rows], vars(self)))

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))


@dataclasses.dataclass(frozen=True, eq=False)
class Epochs(Table):
    """Row 0 is from `start`, and is not judged. A column that the learner does not give is None.

    For a `StepLearner`, the later rows are its summaries at the checkpoints.
    """

    step: np.ndarray  # [E], the steps before the epoch
    episode: np.ndarray  # [E], the episodes finished by then
    gap_regret: np.ndarray  # [E], by then
    status: np.ndarray  # [E], a `Status`
    policy: np.ndarray  # [E, S] actions, or [E, S, A] probabilities
    info: dict[str, np.ndarray]  # [E, ...]
    value: np.ndarray | None = None  # [E, S]
    optimistic: np.ndarray | None = None  # [E] bool
    center: np.ndarray | None = None  # [E, d]
    radius: np.ndarray | None = None  # [E]
    half_width: np.ndarray | None = None  # [E, d], of the ellipsoid along each coordinate
    distance: np.ndarray | None = None  # [E], from the centre to θ*, in the precision's norm
    covered: np.ndarray | None = None  # [E] bool
    problem: np.ndarray | None = None  # [E], if the problem changes: the one that it was planned in


@dataclasses.dataclass(frozen=True, eq=False)
class Transitions(Table):
    """Row t is step t, counted from 0."""

    state: np.ndarray  # [T] int32
    action: np.ndarray  # [T] int32
    next_state: np.ndarray  # [T] int32
    cost: np.ndarray  # [T]
    problem: np.ndarray | None = dataclasses.field(default=None, kw_only=True)  # [T], if the problem changes


@dataclasses.dataclass(frozen=True, eq=False)
class EpochCounts(Transitions):
    """A row for each outcome that an epoch met."""

    epoch: np.ndarray  # a row of `Trace.epochs`
    count: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """What `trace` returns. With changing problems, `theta`, `optimal_value` and `gap` gain a first axis."""

    epochs: Epochs
    transitions: Transitions | None  # None under leaps
    counts: EpochCounts | None  # None under leaps for a learner with no trigger, which counts nothing
    runs: Runs  # of this one seed
    theta: np.ndarray | None  # [d], the θ* that `covered` looks for
    optimal_value: np.ndarray  # [S], the V* that `optimistic` compares with: under the learner's cost floor
    gap: np.ndarray  # [S, A], Q* - V*
    state_names: np.ndarray | None = None  # [S], if the problem has them
    action_names: np.ndarray | None = None  # [A]

    def to_pandas(self) -> "pandas.DataFrame":
        """The transitions, or under leaps the counts, with any names of states and actions."""
        import pandas

        table = self.counts if self.transitions is None else self.transitions
        if table is None:
            raise ValueError("A leapt trace of a learner with no trigger has no transitions and no counts.")
        columns, states = {name: x for name, x in vars(table).items() if x is not None}, self.state_names
        for column, names in (("state", states), ("action", self.action_names), ("next_state", states)):
            if names is not None:
                columns[column] = names[columns[column]]
        return pandas.DataFrame(columns)

    def __repr__(self) -> str:
        return (
            f"<Trace of seed {self.runs.seeds[0]}: {self.runs.steps[0]:,} steps, {len(self.epochs):,} epochs>"
        )

    def __str__(self) -> str:
        """The totals, and the first epoch that failed in each way."""
        epochs, runs = self.epochs, self.runs
        plans = "" if runs.stepwise else f"{runs.epochs[0]:,} plans, "
        lines = [f"{runs.steps[0]:,} steps, {plans}gap regret {runs.gap_regret[0, -1]:,.6g}"]
        held = {
            "Coverage": epochs.covered,
            "Optimism": epochs.optimistic,
            "The status OK": epochs.status == 0,
        }
        for name, flags in held.items():
            if flags is not None and not flags.all():
                first = epochs[flags.argmin()]
                count = np.sum(~flags)
                where = f"at {count:,} checkpoints" if runs.stepwise else f"in {count:,} epochs"
                lines.append(
                    f"{name} failed {where}. First in number {flags.argmin()}, after {first.step:,} steps "
                    f"and {first.episode:,} episodes."
                )
            elif flags is not None and runs.stepwise:
                lines.append(f"{name} held at the checkpoints. Nothing between them was checked.")
            elif flags is not None:
                lines.append(f"{name} held in every epoch.")
        return "\n".join(lines)
