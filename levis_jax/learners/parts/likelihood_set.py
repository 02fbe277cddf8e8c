"""The confidence set of `LikelihoodLevis`. docs/guarantees.md derives it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._compilation.kernels import traced_once
from levis_jax._host.scalars import check_number
from levis_jax._numerics.arrays import Array, Data, by_dtype, dot, matmul, norm, real, take
from levis_jax._numerics.lanes import repeat, select, varying_like
from levis_jax._numerics.triangular import solve_upper, triangularize
from levis_jax._numerics.xla import total
from levis_jax.learners.parts.confidence import ConfidenceSet, check_confidence
from levis_jax.learners.parts.entries import Entries, entry_shape, with_pools
from levis_jax.learners.protocol import Visits, count_type, policy_rows
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.problems.model import Model

NEWTON_STEPS = 50  # any estimate gives a valid set, so stopping here costs only width
PASSES = 6  # each gives a valid ellipsoid, and bounds on the probabilities that shrink the next


class Likelihood(NamedTuple):
    counts: Array  # [M, A, n], N
    estimate: Array  # [k], ẑ
    excess: Array  # [], the loss of the earlier estimates on their epochs, less the loss of ẑ on all of them
    root: Array  # [k, k], upper triangular, with rootᵀ·root = H, the Hessian at ẑ


class LikelihoodSet(ConfidenceSet):
    """An outer ellipsoid of the θ whose likelihood is at least δ times that of the running estimates.

    The estimates add `prior_count` counts in all, spread evenly over the entries.

    Args:
        failure_probability, radius_scale: as in `Levis`.
        pooled: as in `LikelihoodLevis`.
    """

    failure_probability: Data = 0.01
    radius_scale: Data = 1.0
    prior_count: Data = 32.0
    pooled: bool | None = None

    def __post_init__(self) -> None:
        check_confidence(self.failure_probability, self.radius_scale)
        check_number("prior_count", self.prior_count, above=0)

    def check(self, model: Model) -> None:
        if model.tabular:
            raise ValueError(
                f"A likelihood in d = S²A = {model.dimension:,} is not offered for tabular features. Use "
                "Betting for optimism, or PosteriorSampling for sampling."
            )

    def prepared(self, model: Model) -> Model:
        return model if self.pooled is False else with_pools(model)

    def workspace(self, model: Model) -> int:
        return 8 * math.prod(entry_shape(model)) * (4 * model.valid.dimension + 8)

    def prior(self, model: Model) -> Likelihood:
        size = model.valid.dimension
        blank = Likelihood(
            jnp.zeros(entry_shape(model), count_type()), jnp.zeros(size), real(0), jnp.eye(size)
        )
        return self._fitted(Entries.of(model), blank)

    def watch(
        self, model: Model, statistics: Likelihood, value: Array, policy: Array, steps: Array | int
    ) -> tuple[Likelihood, Array]:
        entries = Entries.of(model)
        live_index, action = policy_rows(model, policy)
        own = jnp.arange(len(entries.successor))[:, None] * entries.successor[0].size
        own += action * len(model.live) + live_index  # [M, R]
        scaled = entries.slope * jax.lax.rsqrt(entries.probability(statistics.estimate))
        whitened = solve_upper(statistics.root, take(scaled.T, entries.place(own.ravel())).T, transposed=True)
        return statistics, total(dot(whitened, whitened).reshape(own.shape))

    def leverage(self, model: Model, memory: tuple[Likelihood, Array]) -> Array:
        """[R]: the trace of H⁻¹ times each row's Fisher information."""
        return memory[1]

    def watched(self, memory: Any) -> Any:
        raise ValueError("LikelihoodSet has no Σ for DoublingRule to watch. Use LeverageRule.")

    def add(self, model: Model, memory: tuple[Likelihood, Array], visits: Visits) -> Likelihood:
        entries, statistics = Entries.of(model), memory[0]
        rows = slice(None), visits.action, jnp.arange(len(model.live))
        matches = visits.next_state[:, None] == entries.successor[rows]
        counts = statistics.counts.at[rows].add(total(jnp.where(matches, visits.arrivals[:, None], 0)))
        return self._fitted(entries, statistics._replace(counts=counts))

    @traced_once
    def region(self, model: Model, statistics: Likelihood, steps: Array) -> Ellipsoid:
        entries, z = Entries.of(model), statistics.estimate
        counts, p = entries.counted(statistics.counts), entries.probability(z)
        room = 2 * (statistics.excess - jnp.log(self.failure_probability)) + 1 - entries.ridge * dot(z, z)

        def narrow(_: Array, last: tuple[Array, ...]) -> tuple[Array, ...]:
            rise = last[0]  # [E], U: the most that p can exceed its estimate by, as a share of that
            root, step, gain = entries.quadratic(z, 2 * counts * least_curvature(rise), counts)
            radius = jnp.sqrt(jnp.maximum(room + gain, 0))
            width = radius * norm(solve_upper(root, entries.slope, transposed=True))
            return jnp.minimum(rise, (dot(entries.slope, step[:, None]) + width) / p), root, step, radius

        first = varying_like(statistics, (entries.ceiling / p - 1, statistics.root, z, real(0)))
        _, root, step, radius = jax.lax.fori_loop(0, PASSES, narrow, first)
        return _lifted(model, entries, z + step, root, self.radius_scale * radius)

    def estimate(self, model: Model, statistics: Likelihood) -> Ellipsoid:
        """The Laplace approximation of the posterior."""
        return _lifted(model, Entries.of(model), statistics.estimate, statistics.root, real(1))

    @traced_once
    def _fitted(self, entries: Entries, statistics: Likelihood) -> Likelihood:
        """Newton's method from the last estimate. No p falls by more than half, so each step gains."""
        counts = entries.counted(statistics.counts)
        weights = counts + entries.size * self.prior_count / jnp.maximum(real(entries.size).sum(), 1)

        def newton(state: tuple[Likelihood, Array]) -> tuple[Likelihood, Array]:
            old, going = state
            z, p = old.estimate, entries.probability(old.estimate)
            root, step, gain = entries.quadratic(z, weights, weights)
            fall = jnp.max(-dot(entries.slope, step[:, None]) / p)
            moves = gain > by_dtype(1e-8, 1e-3)
            moved = jnp.where(moves, z + step * (0.5 / jnp.maximum(fall, 0.5)), z)
            rise = dot(entries.slope, (moved - z)[:, None]) / p
            new = old._replace(estimate=moved, excess=old.excess + dot(counts, jnp.log1p(rise)), root=root)
            return select(going, new, old)._replace(counts=None), going & moves  # type: ignore[arg-type]

        first = statistics._replace(counts=None), jnp.bool(True)  # type: ignore[arg-type]
        fitted = repeat(lambda state: state[1], newton, varying_like(statistics, first), NEWTON_STEPS)[0]
        return fitted._replace(counts=statistics.counts)


def least_curvature(rise: Array) -> Array:
    """An h with u - log(1 + u) >= h·u² for all u in (-1, rise]. Near 0, a bound avoids the cancellation."""
    return jnp.where(rise > 0.01, (rise - jnp.log1p(rise)) / rise**2, 1 / (2 + 4 / 3 * jnp.maximum(rise, 0)))


def _lifted(model: Model, entries: Entries, z: Array, root: Array, radius: Array) -> Ellipsoid:
    """From z to θ. Across the free directions any precision will do, since the valid set is flat there."""
    valid = model.valid.polytope()
    basis = real(valid.basis)
    across = jnp.sqrt(entries.ridge) * (jnp.eye(len(basis)) - matmul(basis, basis.T))
    factor = triangularize(jnp.vstack([matmul(root, basis.T), across])).T
    return Ellipsoid.from_factor(real(valid.origin) + dot(basis, z, axis=1), factor, radius)
