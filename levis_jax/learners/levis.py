"""LEVIS: Algorithm 1. `assembled.py` has its lines, and these are its parts."""

from collections.abc import Callable
from dataclasses import KW_ONLY

from levis_jax._numerics.arrays import Array
from levis_jax._numerics.frozen import static
from levis_jax.learners.assembled import Assembled, Parts
from levis_jax.learners.parts.confidence import RidgeSet
from levis_jax.learners.parts.planners import EviPlanner
from levis_jax.learners.parts.radii import Evidence
from levis_jax.learners.parts.rules import DoublingRule


class Levis(Assembled, leaps=True):
    """The paper's learner.

    Args:
        value_bound: B, at least 1 and at least B*.
        ridge: λ. Coverage holds for any, and the paper's regret bounds need at least 1.
        failure_probability: δ.
        cost_floor: ρ.
        radius: "paper" (Theorem 5.2), "determinant", or a function from `Evidence` to a radius.
        radius_scale: multiplies the radius. Below 1, the guarantee is gone.
        on_empty: "zero" plans Q = 0 when no valid θ is in the confidence set, as the paper does.
            "nearest" plans with the valid θ nearest to the estimate.
        time_trigger: False leaves only the determinant's half of line 9. The regret bounds then do not apply.
        max_sweeps, solver: as in `evi`.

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
    radius: str | Callable[[Evidence], Array] = static(default="paper")
    time_trigger: bool = True

    def parts(self) -> Parts:
        return Parts(
            RidgeSet(self.value_bound, self.ridge, self.failure_probability, self.radius_scale, self.radius),
            DoublingRule(self.time_trigger),
            EviPlanner(self.cost_floor, self.max_sweeps, self.solver, self.on_empty, absolute=True),
        )
