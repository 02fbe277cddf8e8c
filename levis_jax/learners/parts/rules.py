"""Rules that give each epoch its trigger."""

from typing import Any

from levis_jax._host.scalars import check_number
from levis_jax._numerics.arrays import Array, Data, real
from levis_jax._numerics.frozen import Frozen
from levis_jax.learners.parts.confidence import ConfidenceSet
from levis_jax.learners.parts.triggers import Doubling, Leverage, fraction_of, later
from levis_jax.problems.model import Model


class DoublingRule(Frozen):
    """Line 9: an epoch ends when det Σ has doubled or, with `time_trigger`, when t has."""

    time_trigger: bool = True

    def __post_init__(self) -> None:
        if self.time_trigger not in (True, False):
            raise ValueError(f"time_trigger must be True or False, and is {self.time_trigger!r}.")

    def trigger(self, model: Model, confidence: ConfidenceSet, memory: Any, steps: Array | int) -> Doubling:
        """For the epoch that begins after so many steps."""
        regression, design = confidence.watched(memory)
        return regression.doubling(design, steps, time_trigger=self.time_trigger)


class LeverageRule(Frozen):
    """An epoch ends when its steps' leverages sum to `budget`, or when t has grown by the share `growth`.

    That sum bounds the rise in log det Σ, so a budget of 0.1 plans about seven times as often as line 9.
    """

    budget: Data = 0.1
    growth: Data = 1.0

    def __post_init__(self) -> None:
        check_number("budget", self.budget, above=0)
        check_number("growth", self.growth, above=0)

    def trigger(self, model: Model, confidence: ConfidenceSet, memory: Any, steps: Array | int) -> Leverage:
        """For the epoch that begins after so many steps."""
        deadline = later(steps, fraction_of(steps, self.growth))
        return Leverage(confidence.leverage(model, memory), real(self.budget), deadline)
