"""Learners that use the features and have no guarantee."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax.numpy as jnp

from levis_jax._compilation.kernels import traced_once
from levis_jax._host.scalars import check_choice
from levis_jax._numerics.arrays import Array, dot, epsilon, matmul, norm, numpy_rules, real, take
from levis_jax._numerics.lanes import branch
from levis_jax._numerics.triangular import solve_upper
from levis_jax._numerics.xla import computed_once, least, total
from levis_jax.learners.linear.assembled import Assembled, DoublingRule, LeverageRule, Parts
from levis_jax.learners.linear.confidence import MixtureSet, PointEstimate
from levis_jax.learners.linear.counted import Entries
from levis_jax.learners.linear.likelihood import Likelihood, LikelihoodSet
from levis_jax.learners.linear.planners import EviPlanner, Planner, SamplingPlanner
from levis_jax.learners.protocol import Epoch, Visits
from levis_jax.planning.oracle import Oracle, Solved
from levis_jax.planning.sweeps import Plan, Settings, iterate
from levis_jax.problems import Model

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
        return Parts(self._part(PointEstimate), DoublingRule(), self._part(EviPlanner, on_empty="nearest"))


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
        likelihood = self._part(LikelihoodSet)  # for either method, since it checks `prior_count`
        confidence = likelihood if self.method == "laplace" else MixtureSet()
        return Parts(confidence, self._part(LeverageRule), self._part(SamplingPlanner))


class AnytimeLevis(Assembled, leaps=True):
    """Backs up the estimated mean of V(s') less a bonus, which shrinks as a pair takes more of the time.

    Its radius follows time as in KL-UCB+, by the rule in docs/guarantees.md. Nothing is proved about it: not
    coverage, optimism or a regret bound. It needs no inner solve, no δ and no bound on V*.

    Args:
        radius_scale: multiplies the radius r. Under 1, a run can stay on a wrong action for very long.
        prior_count: smooths the estimate, in transitions.
        budget, growth: of `LeverageRule`. Larger values plan less often.
        cost_floor, max_sweeps, pooled: as in `LikelihoodLevis`.

    Raises:
        ValueError: a parameter is out of range. A run refuses tabular features.
    """

    _: KW_ONLY
    radius_scale: float = 1.0
    prior_count: float = 4.0
    budget: float = 0.1
    growth: float = 0.1
    cost_floor: float = 0.0
    max_sweeps: int = 10_000
    pooled: bool | None = None

    def parts(self) -> Parts:
        return Parts(self._part(_Estimate), self._part(LeverageRule), self._part(Planner))

    @numpy_rules
    def update(self, model: Model, memory: Any, visits: Visits, key: Array) -> Epoch:
        (estimator, _, planner), steps = self.parts(), visits.steps
        statistics = estimator.add(model, memory, visits)
        settings = Settings.checked(model, **planner._settings(model, steps))
        plan = _planned(model, statistics, memory[2], real(steps), real(self.radius_scale), settings)
        return self._begin(model, statistics, plan, planner.policy(model, plan, key), steps)


@traced_once
def _planned(
    model: Model, fitted: Likelihood, last: Array, steps: Array, scale: Array, settings: Settings
) -> Plan:
    oracle = _LessBonus.of(model, fitted, last, steps, scale)
    return iterate(oracle, settings, settings.sound(model) & jnp.isfinite(oracle.radius).all(), None)


class _Estimate(LikelihoodSet):
    """Its root is that of the expected information, not the observed. Its memory also has the epoch's V."""

    def watch(self, model: Model, statistics: Any, value: Array, policy: Array, steps: Array | int) -> Any:
        return *super().watch(model, statistics, value, policy, steps), value

    def add(self, model: Model, memory: Any, visits: Visits) -> Likelihood:
        entries, fitted = Entries.of(model), super().add(model, memory, visits)
        p = entries.probability(fitted.estimate)
        tries = entries.counted(jnp.broadcast_to(total(fitted.counts), fitted.counts.shape))
        return fitted._replace(root=entries.newton(fitted.estimate, p, tries * p, fitted.root)[0])


class _LessBonus(Oracle):
    """max(P̂V - radius·W, the least V that can follow)."""

    theta: Array  # [d], θ̂
    successor: Array  # [M, A, n]. One that is impossible repeats one that is not.
    whitening: Array  # [k, d], which takes φ_V to a vector of length W
    radius: Array  # [A, n]
    clips: Array  # [], whether any pair's radius could reach past its least V

    @classmethod
    def of(cls, model: Model, fitted: Likelihood, last: Array, steps: Array, scale: Array) -> Self:
        """A radius depends only on the shape of V, and takes that from the last plan's, last[S]."""
        valid, entries = model.valid.polytope(), Entries.of(model)
        theta = real(valid.origin) + dot(real(valid.basis), fitted.estimate, axis=1)
        whitening = solve_upper(fitted.root, real(valid.basis).T, transposed=True)
        successor, p = computed_once(model.kernel(theta))
        last = last / jnp.maximum(jnp.max(last), jnp.finfo(last.dtype).tiny)
        centred = take(last, successor) - (mean := dot(p, take(last, successor)))
        variance, third = computed_once((dot(p, centred**2), dot(p, centred**3)))

        whitened = solve_upper(fitted.root, entries.slope, transposed=True)
        each = dot(whitened, whitened) / entries.probability(fitted.estimate)
        shares = take(each, entries.place(jnp.arange(p.size))).reshape(p.shape)  # their sum bounds any ℓ
        varies, width = variance > (64 * epsilon() * mean) ** 2, _width(whitening, model.phi(last))
        leverage = jnp.where(varies, width**2 / variance, total(shares))
        skew = jnp.where(varies, jnp.maximum(-third / variance, 0) * width / variance, 0)  # √ℓ·|μ₃|/σ³
        # Seven digits are enough for r, and XLA vectorises only this logarithm.
        r = scale * real(jnp.sqrt(2 * jnp.log(jnp.float32(jnp.clip(steps * leverage, 1, 1e30)))))
        radius = computed_once(r + r**2 / 3 * skew)
        possible = jnp.where(p > 0, successor, jnp.max(jnp.where(p > 0, successor, 0), axis=0))
        clips = jnp.any(radius**2 * shares > jnp.abs(p))
        return cls(model, jnp.bool(False), jnp.bool(True), theta, possible, whitening, radius, clips)

    def __call__(self, cache: Any, value: Array, wanted: Array) -> tuple[Solved, Any]:
        def free() -> Array:
            phi = computed_once(self.model.phi(value))
            return dot(self.theta[:, None, None], phi) - self.radius * _width(self.whitening, phi)

        def clipped() -> Array:
            return jnp.maximum(free(), least(take(value, self.successor)))

        return Solved.exactly(branch(self.clips, clipped, free)), cache


def _width(whitening: Array, phi: Array) -> Array:
    """W as [A, n], for phi[d, A, n]."""
    if len(whitening) == 1:
        return jnp.abs(dot(whitening[0, :, None, None], phi))
    return norm(matmul(whitening, phi.reshape(len(phi), -1))).reshape(phi.shape[1:])
