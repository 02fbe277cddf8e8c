"""The results of a batch of seeds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

NEVER, UNRECORDED = -1, -2  # in place of the step of a failure: there was none, or an older release ran it
INFO = "info."  # before each stored name that a learner reports
COMMON = ("episodes", "changes")  # the arrays that have no row for each seed


@dataclasses.dataclass(frozen=True, eq=False)
class Runs:
    """NumPy arrays, with one row for each seed. A checkpoint that a seed did not reach is NaN."""

    episodes: np.ndarray  # [N], the checkpoints
    regret: np.ndarray  # [seeds, N] float64, equation (3.3)
    gap_regret: np.ndarray  # [seeds, N] float64, the sum of Q* - V* over the steps: the same mean, less noise
    seeds: np.ndarray  # [seeds], the seed numbers
    steps: np.ndarray  # [seeds]
    epochs: np.ndarray  # [seeds], the plans made after the start: the paper's J
    status: np.ndarray  # [seeds], the worst `Status` met
    empty_epochs: np.ndarray  # [seeds]
    unconverged_epochs: np.ndarray  # [seeds]
    # [seeds] bool: θ* was in every confidence set. None if there were none, and for a `StepLearner`.
    covered: np.ndarray | None
    # [seeds] bool: every planned V was at most V*, or for a `StepLearner` every V at a checkpoint. Or None.
    optimistic: np.ndarray | None
    overshoots: np.ndarray = None  # type: ignore[assignment]  # [seeds], the leaps that passed a trigger
    policy: np.ndarray | None = None  # [seeds, S] actions or [seeds, S, A] probabilities: the last one
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # [seeds, N, ...]: `Epoch.info`
    uncovered_step: np.ndarray | None = None  # [seeds], the step of the first set that missed θ*, or -1
    unoptimistic_step: np.ndarray | None = None  # [seeds], the step of the first plan above V*, or -1
    visits: np.ndarray | None = None  # [seeds, S, A] int64, over the whole run, if they were asked for
    stepwise: bool = False  # of a `StepLearner`, which makes no plans and is looked at only at checkpoints
    static_regret: np.ndarray | None = None  # [seeds, N], against the best fixed policy, if only costs change
    policy_gap: np.ndarray | None = None  # [seeds, N], V^π - V* at the start, if it was asked for
    changes: np.ndarray | None = None  # if the problem changes, the episodes after which it did: 100 at most

    def __post_init__(self) -> None:
        if self.overshoots is None:
            object.__setattr__(self, "overshoots", np.zeros(np.shape(self.seeds), np.int32))
        for name, held in (("uncovered_step", self.covered), ("unoptimistic_step", self.optimistic)):
            if getattr(self, name) is None and held is not None:
                object.__setattr__(self, name, np.where(held, NEVER, UNRECORDED))

    def arrays(self) -> dict[str, np.ndarray]:
        """By their stored names, without those that are None. A policy that all seeds share has one row."""
        arrays = {name: x for name, x in _by_seed(self).items() if name != "info" and x is not None}
        if self.policy is not None and _is_shared(self.policy):
            arrays["policy"] = self.policy[:1]
        arrays |= {name: x for name in COMMON if (x := getattr(self, name)) is not None}
        return arrays | {INFO + name: x for name, x in self.info.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], *, stepwise: bool = False) -> Self:
        """The inverse of `arrays`. Other names are passed over."""
        fields: dict[str, Any] = {field.name: arrays.get(field.name) for field in dataclasses.fields(cls)}
        fields["info"] = {name.removeprefix(INFO): x for name, x in arrays.items() if name.startswith(INFO)}
        if (policy := fields["policy"]) is not None and len(policy) == 1:
            fields["policy"] = np.broadcast_to(policy[0], (len(fields["seeds"]), *policy.shape[1:]))
        fields["stepwise"] = stepwise
        return cls(**fields)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The seeds of all the parts, in order."""
        if not parts or any(not np.array_equal(part.episodes, parts[0].episodes) for part in parts):
            raise ValueError("Runs can be joined only if there are some, and all have the same checkpoints.")
        if len(parts) == 1:
            return parts[0]
        columns = {name: _joined([getattr(part, name) for part in parts]) for name in _by_seed(parts[0])}
        return dataclasses.replace(parts[0], **columns)


def rows_of(runs: Runs, rows: Any) -> Runs:
    """Some of the seeds."""
    return dataclasses.replace(runs, **jax.tree.map(lambda x: x[rows], _by_seed(runs)))


def _by_seed(runs: Runs) -> dict[str, Any]:
    return {name: x for name, x in vars(runs).items() if name not in (*COMMON, "stepwise")}


def _is_shared(rows: np.ndarray) -> bool:
    """Whether rows[seeds, ...] is a read-only view of one row, as a policy that all seeds have is."""
    return rows.strides[0] == 0 and len(rows) > 0


def _joined(columns: list[Any]) -> Any:
    first = columns[0]
    if any(column is None for column in columns):
        return None
    if isinstance(first, dict):
        return {name: _joined([column[name] for column in columns]) for name in first}
    if all(_is_shared(np.asarray(column)) and np.array_equal(column[0], first[0]) for column in columns):
        return np.broadcast_to(first[0], (sum(map(len, columns)), *first.shape[1:]))
    return np.concatenate(columns)
