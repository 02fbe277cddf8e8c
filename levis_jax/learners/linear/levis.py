"""LEVIS (Algorithm 1) and its optimistic variants, as parts. `assembled.py` has the lines they share."""

from collections.abc import Callable
from dataclasses import KW_ONLY

from levis_jax._numerics.arrays import Array
from levis_jax._numerics.frozen import static
from levis_jax.learners.linear.assembled import Assembled, DoublingRule, LeverageRule, Parts
from levis_jax.learners.linear.confidence import BernsteinSet, HomeSet, MixtureSet, RidgeSet
from levis_jax.learners.linear.likelihood import LikelihoodSet
from levis_jax.learners.linear.planners import EviPlanner, GuardedPlanner
from levis_jax.learners.linear.radii import Evidence


class _Optimistic(Assembled):
    """The parameters that LEVIS and its variants share."""

    _: KW_ONLY
    cost_floor: float = 0.0
    max_sweeps: int = 10_000
    solver: str = "arc"
    failure_probability: float = 0.01
    radius_scale: float = 1.0
    on_empty: str = "nearest"


class Levis(_Optimistic, leaps=True):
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
    on_empty: str = "zero"
    ridge: float = 1.0
    radius: str | Callable[[Evidence], Array] = static(default="paper")
    time_trigger: bool = True

    def parts(self) -> Parts:
        return Parts(self._part(RidgeSet), self._part(DoublingRule), self._part(EviPlanner, absolute=True))


class TightLevis(_Optimistic, leaps=True):
    """Regresses only the free part of θ, on targets scaled to range 1, with a martingale-mixture radius.

    With probability 1 - δ every set covers θ*, and so every plan is optimistic. No regret bound is derived.
    It needs no bound on V* or on ‖θ*‖, and its ridge comes from the size of the valid set. The parameters
    are those of `Levis`, less `value_bound`, `ridge`, `radius` and `time_trigger`, but `on_empty` is
    "nearest" by default.

    Raises:
        ValueError: a parameter is out of range.
    """

    def parts(self) -> Parts:
        return Parts(self._part(MixtureSet), DoublingRule(), self._part(EviPlanner))


class BernsteinLevis(_Optimistic, leaps=True):
    """The variance-weighted LEVIS that Appendix A.2 proposes, built as UCRL-VTR+ is.

    It weights each step by 1 / max(B²/d, estimated variance + E), and uses a Bernstein radius. The estimates
    behind the weights are those at the start of the step's epoch. The parameters are those of `Levis`, less
    `radius` and `time_trigger`. `radius_scale` scales all three radii. `on_empty` is "nearest" by default.

    Raises:
        ValueError: a parameter is out of range.
    """

    value_bound: float
    _: KW_ONLY
    ridge: float = 1.0

    def parts(self) -> Parts:
        return Parts(self._part(BernsteinSet), DoublingRule(), self._part(EviPlanner, absolute=True))


class HomeLevis(_Optimistic, leaps=True):
    """LEVIS with HOME, the high-order moment estimator of Zhou and Gu (2022). It is not LEVIS++ as published.

    With probability 1 - δ every set covers θ*, and so every plan is optimistic. No regret bound is derived.
    An epoch ends when t or any level's determinant has doubled.

    Args:
        levels: M, the regressions. Level m predicts (V(s')/B)^(2^m). Coverage holds for any number.
        least_variance: α², the least variance of V(s')/B that a weight assumes. Coverage holds for any.
        value_bound, ridge, and the rest: as in `BernsteinLevis`.

    Raises:
        ValueError: a parameter is out of range.
    """

    value_bound: float
    _: KW_ONLY
    ridge: float = 1.0
    levels: int = static(default=6)
    least_variance: float = 1e-6

    def parts(self) -> Parts:
        return Parts(self._part(HomeSet), DoublingRule(), self._part(EviPlanner, absolute=True))


class LikelihoodLevis(_Optimistic, leaps=True):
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
    pooled: bool | None = None

    def parts(self) -> Parts:
        return Parts(self._part(LikelihoodSet), LeverageRule(self.budget), self._part(GuardedPlanner))
