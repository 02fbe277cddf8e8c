"""The results of a batch of seeds."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np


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
    covered: np.ndarray | None  # [seeds] bool: θ* was in every confidence set. None if there were none.
    optimistic: (
        np.ndarray | None
    )  # [seeds] bool: every planned V was at most V*. None if there were no plans.
    overshoots: np.ndarray = None  # type: ignore[assignment]  # [seeds], the leaps that passed a trigger

    def __post_init__(self) -> None:
        if self.overshoots is None:
            object.__setattr__(self, "overshoots", np.zeros(np.shape(self.seeds), np.int32))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The seeds of all the parts, in order."""
        if not parts or any(not np.array_equal(part.episodes, parts[0].episodes) for part in parts):
            raise ValueError("Runs can be joined only if there are some, and all have the same checkpoints.")
        columns = {
            field.name: np.concatenate([getattr(part, field.name) for part in parts])
            for field in dataclasses.fields(cls)
            if field.name != "episodes" and getattr(parts[0], field.name) is not None
        }
        return dataclasses.replace(parts[0], **columns)
