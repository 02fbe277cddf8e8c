"""LEVIS with a confidence set from the likelihood."""

from dataclasses import KW_ONLY

from levis_jax.learners.assembled import Assembled, Parts
from levis_jax.learners.parts.guard import GuardedPlanner
from levis_jax.learners.parts.likelihood_set import LikelihoodSet
from levis_jax.learners.parts.rules import LeverageRule


class LikelihoodLevis(Assembled, leaps=True):
    """Plans with an outer ellipsoid of a likelihood-ratio confidence sequence.

    With probability 1 - δ every set covers θ*, and so every plan is optimistic. No regret bound is derived.
    It keeps a count for each transition that the features allow.

    Args:
        guard: above 0, it takes a bolder plan's action where that is within 2·guard half-widths of the
            optimistic one. This postpones exploration: it lowers early regret, and not late regret.
        prior_count: smooths the running estimates. The guarantee holds for any.
        budget: of `LeverageRule`. A smaller one plans more often.
        pooled: transitions with equal probabilities are summed first, which is much faster on large problems.
            False turns that off.
        failure_probability, cost_floor, max_sweeps, solver, radius_scale, on_empty: as in `Levis`.

    Raises:
        ValueError: a parameter is out of range. A run refuses tabular features.
    """

    _: KW_ONLY
    guard: float = 0.0
    prior_count: float = 32.0
    budget: float = 0.1
    cost_floor: float = 0.0
    max_sweeps: int = 10_000
    solver: str = "arc"
    failure_probability: float = 0.01
    radius_scale: float = 1.0
    on_empty: str = "nearest"
    pooled: bool | None = None

    def parts(self) -> Parts:
        return Parts(
            LikelihoodSet(self.failure_probability, self.radius_scale, self.prior_count, self.pooled),
            LeverageRule(self.budget),
            GuardedPlanner(self.cost_floor, self.max_sweeps, self.solver, self.on_empty, guard=self.guard),
        )
