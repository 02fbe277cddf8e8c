"""The variance-weighted LEVIS that Appendix A.2 proposes, built as UCRL-VTR+ is."""

from dataclasses import KW_ONLY

from levis_jax.learners.assembled import Assembled, Parts
from levis_jax.learners.parts.bernstein_set import BernsteinSet
from levis_jax.learners.parts.planners import EviPlanner
from levis_jax.learners.parts.rules import DoublingRule


class BernsteinLevis(Assembled, leaps=True):
    """Weights each step by 1 / max(B²/d, estimated variance + E), and uses a Bernstein radius.

    The estimates behind the weights are those at the start of the step's epoch. The parameters are those
    of `Levis`, less `radius` and `time_trigger`. `radius_scale` scales all three radii.

    Raises:
        ValueError: a parameter is out of range.
    """

    value_bound: float
    _: KW_ONLY
    cost_floor: float = 0.0
    max_sweeps: int = 10_000
    solver: str = "arc"
    failure_probability: float = 0.01
    radius_scale: float = 1.0
    on_empty: str = "zero"
    ridge: float = 1.0

    def parts(self) -> Parts:
        return Parts(
            BernsteinSet(self.value_bound, self.ridge, self.failure_probability, self.radius_scale),
            DoublingRule(),
            EviPlanner(self.cost_floor, self.max_sweeps, self.solver, self.on_empty, absolute=True),
        )
