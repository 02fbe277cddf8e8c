"""Learners that use the features with no optimism, and so have no guarantee."""

from dataclasses import KW_ONLY

from levis_jax._host.scalars import check_choice
from levis_jax.learners.linear.assembled import Assembled, DoublingRule, LeverageRule, Parts
from levis_jax.learners.linear.confidence import MixtureSet, PointEstimate
from levis_jax.learners.linear.likelihood import LikelihoodSet
from levis_jax.learners.linear.planners import EviPlanner, SamplingPlanner

METHODS = ("laplace", "least_squares")


class Greedy(Assembled, leaps=True):
    """Certainty equivalence: plans with the valid θ nearest to the estimate, in the norm of Σ. No guarantee.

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


class LinearPosteriorSampling(Assembled, leaps=True):
    """Each epoch draws a θ around the estimate, and plans for the nearest valid one. It has no guarantee.

    Its median regret is low, but a run can stay on a wrong action for ever, so its mean can be very high.

    Args:
        method: "laplace" draws from a normal approximation of the posterior, and "least_squares" from one
            around the regression of `TightLevis`.
        prior_count: the weight of the prior, in transitions, for "laplace".
        budget, growth: of `LeverageRule`. A rare bad draw lasts for up to the share `growth` of the run.
        pooled: as in `LikelihoodLevis`.
        cost_floor, max_sweeps: as in `lj.plan`.

    Raises:
        ValueError: a parameter is out of range.
    """

    _: KW_ONLY
    method: str = "laplace"
    prior_count: float = 4.0
    budget: float = 0.1
    growth: float = 0.1
    cost_floor: float = 0.0
    max_sweeps: int = 10_000
    pooled: bool | None = None

    def parts(self) -> Parts:
        check_choice("method", self.method, METHODS)
        likelihood = LikelihoodSet(prior_count=self.prior_count, pooled=self.pooled)
        return Parts(
            likelihood if self.method == "laplace" else MixtureSet(),
            LeverageRule(self.budget, self.growth),
            SamplingPlanner(self.cost_floor, self.max_sweeps),
        )
