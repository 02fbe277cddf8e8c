"""LEVIS with a much smaller confidence set."""

from dataclasses import KW_ONLY

from levis_jax.learners.assembled import Assembled, Parts
from levis_jax.learners.parts.mixture_set import MixtureSet
from levis_jax.learners.parts.planners import EviPlanner
from levis_jax.learners.parts.rules import DoublingRule


class TightLevis(Assembled, leaps=True):
    """Regresses only the free part of θ, on targets scaled to range 1, with a martingale-mixture radius.

    With probability 1 - δ every set covers θ*, and so every plan is optimistic. No regret bound is derived.
    It needs no bound on V* or on ‖θ*‖, and its ridge comes from the size of the valid set. The parameters
    are those of `Levis`, less `value_bound`, `ridge`, `radius` and `time_trigger`.

    Raises:
        ValueError: a parameter is out of range.
    """

    _: KW_ONLY
    cost_floor: float = 0.0
    max_sweeps: int = 10_000
    solver: str = "arc"
    failure_probability: float = 0.01
    radius_scale: float = 1.0
    on_empty: str = "zero"

    def parts(self) -> Parts:
        return Parts(
            MixtureSet(self.failure_probability, self.radius_scale),
            DoublingRule(),
            EviPlanner(self.cost_floor, self.max_sweeps, self.solver, self.on_empty),
        )
