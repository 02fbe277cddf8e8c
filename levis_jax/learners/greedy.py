"""Certainty equivalence: LEVIS with no optimism."""

from dataclasses import KW_ONLY

from levis_jax.learners.assembled import Assembled, Parts
from levis_jax.learners.parts.confidence import PointEstimate
from levis_jax.learners.parts.planners import EviPlanner
from levis_jax.learners.parts.rules import DoublingRule


class Greedy(Assembled, leaps=True):
    """Plans with the valid θ nearest to the estimate, in the norm of Σ. It has no guarantee.

    Args:
        ridge, cost_floor, max_sweeps, solver: as in `Levis`.

    Raises:
        ValueError: a parameter is out of range.
    """

    _: KW_ONLY
    cost_floor: float = 0.0
    max_sweeps: int = 10_000
    solver: str = "arc"
    ridge: float = 1.0

    def parts(self) -> Parts:
        return Parts(
            PointEstimate(self.ridge, self.cost_floor),
            DoublingRule(),
            EviPlanner(self.cost_floor, self.max_sweeps, self.solver, on_empty="nearest"),
        )
