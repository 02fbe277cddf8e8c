"""The confidence set of `LikelihoodLevis`. docs/guarantees.md derives it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._compilation.kernels import traced_once
from levis_jax._numerics.arrays import Array, Data, by_dtype, dot, matmul, norm, put, real, take
from levis_jax._numerics.lanes import repeat, select, varying_like
from levis_jax._numerics.triangular import solve_upper, triangularize
from levis_jax._numerics.xla import total
from levis_jax.learners.linear.confidence import ConfidenceSet
from levis_jax.learners.linear.counted import MANY, Entries, entry_shape, solved, with_pools
from levis_jax.learners.parameters import Checked, number
from levis_jax.learners.protocol import Visits, count_type, policy_rows
from levis_jax.planning import Ellipsoid
from levis_jax.problems import Model

NEWTON_STEPS = 50  # any estimate gives a valid set, so stopping here costs only width
PASSES = 6  # each gives a valid ellipsoid, and bounds on the probabilities that shrink the next
BLOCK, MOST_BLOCKS = 1024, 64  # in which a pass takes the entries that were met, if there are `MANY` in all


class Likelihood(NamedTuple):
    counts: Array  # [M, A, n], N
    estimate: Array  # [k], ẑ
    excess: Array  # [], the loss of the earlier estimates on their epochs, less the loss of ẑ on all of them
    root: Array  # [k, k], upper triangular, with rootᵀ·root = H, the Hessian at ẑ


class LikelihoodSet(ConfidenceSet, Checked):
    """An outer ellipsoid of the θ whose likelihood is at least δ times that of the running estimates.

    The estimates add `prior_count` counts in all, spread evenly over the entries.

    Args:
        failure_probability, radius_scale: as in `Levis`.
        pooled: as in `LikelihoodLevis`.
    """

    failure_probability: Data = number(default=0.01, above=0, below=1)
    radius_scale: Data = number(default=1.0, at_least=0)
    prior_count: Data = number(default=32.0, above=0)
    pooled: bool | None = None

    def check(self, model: Model) -> None:
        if model.tabular:
            raise ValueError(
                f"A likelihood in d = S²A = {model.dimension:,} is not offered for tabular features. Use "
                "Betting for optimism, or PosteriorSampling for sampling."
            )

    def prepared(self, model: Model) -> Model:
        return with_pools(model, pooled=self.pooled is not False)

    def workspace(self, model: Model) -> int:
        return 8 * math.prod(entry_shape(model)) * (4 * model.valid.dimension + 8)

    def prior(self, model: Model) -> Likelihood:
        size, counts = model.valid.dimension, jnp.zeros(entry_shape(model), count_type())
        blank = Likelihood(counts, jnp.zeros(size), real(0), jnp.eye(size))
        return self._fitted(Entries.of(model), blank)

    def watch(
        self, model: Model, statistics: Likelihood, value: Array, policy: Array, steps: Array | int
    ) -> tuple[Likelihood, Array]:
        entries, (width, actions, states) = Entries.of(model), statistics.counts.shape
        live_index, action = policy_rows(model, policy)
        own = (jnp.arange(width)[:, None] * actions + action) * states + live_index  # [M, R]
        taken = entries.some(entries.place(own.ravel()))
        scaled = taken.slope * jax.lax.rsqrt(taken.probability(statistics.estimate))
        whitened = solve_upper(statistics.root, scaled, transposed=True)
        return statistics, total(dot(whitened, whitened).reshape(own.shape))

    def leverage(self, model: Model, memory: tuple[Likelihood, Array]) -> Array:
        """[R]: the trace of H⁻¹ times each row's Fisher information."""
        return memory[1]

    def watched(self, memory: Any) -> Any:
        raise ValueError("LikelihoodSet has no Σ for DoublingRule to watch. Use LeverageRule.")

    def add(self, model: Model, memory: tuple[Likelihood, Array], visits: Visits) -> Likelihood:
        entries, statistics = Entries.of(model), memory[0]
        successor = jnp.broadcast_to(
            model.kernel(jnp.zeros(model.dimension)).successor, statistics.counts.shape
        )
        rows = slice(None), visits.action, jnp.arange(len(model.live))
        matches = visits.next_state[:, None] == successor[rows]
        counts = statistics.counts.at[rows].add(total(jnp.where(matches, visits.arrivals[:, None], 0)))
        return self._fitted(entries, statistics._replace(counts=counts))

    @traced_once
    def region(self, model: Model, statistics: Likelihood, steps: Array) -> Ellipsoid:
        entries, z = Entries.of(model), statistics.estimate
        counts = entries.counted(statistics.counts)
        room = 2 * (statistics.excess - jnp.log(self.failure_probability)) + 1 - entries.ridge * dot(z, z)
        blocks = _blocks_met(counts)

        def narrow(_: Array, last: tuple[Array, ...]) -> tuple[Array, ...]:
            rises, root, step, radius = last

            def with_entries(
                part: Entries, counts: Array, rise: Array, triangle: Array
            ) -> tuple[Array, Array]:
                """`rise` is U: the most that p can exceed its estimate by, as a share of that."""
                p, width = part.probability(z), radius * norm(solve_upper(root, part.slope, transposed=True))
                within = (dot(part.slope, step[:, None]) + width) / p
                rise = jnp.fmin(jnp.minimum(rise, part.ceiling / p - 1), within)
                return rise, part.added(triangle, p, 2 * counts * least_curvature(rise), counts)

            def with_block(state: tuple[Array, ...]) -> tuple[Array, ...]:
                i, rises, triangle = state
                places = take(blocks, i)
                own = counts.at[places].get(mode="fill", fill_value=0)
                rise, more = with_entries(entries.some(places), own, take(rises, i), triangle)
                return i + 1, put(rises, i, rise), jnp.where(own[0] > 0, more, triangle)

            if blocks is None:
                rises, triangle = with_entries(entries, counts, rises, entries.prior(z))
            else:
                start: tuple[Array, ...] = jnp.int32(0), rises, entries.prior(z)
                _, rises, triangle = repeat(
                    lambda s: blocks[s[0], 0] < len(counts), with_block, start, len(blocks)
                )
            root, step, gain = solved(triangle)
            return rises, root, step, jnp.sqrt(jnp.maximum(room + gain, 0))

        unbounded = jnp.full((counts if blocks is None else blocks).shape, jnp.inf)
        first = varying_like(statistics, (unbounded, statistics.root, z, real(jnp.inf)))
        _, root, step, radius = jax.lax.fori_loop(0, PASSES, narrow, first)
        return _lifted(model, entries, z + step, root, self.radius_scale * radius)

    def estimate(self, model: Model, statistics: Likelihood) -> Ellipsoid:
        """The Laplace approximation of the posterior."""
        return _lifted(model, Entries.of(model), statistics.estimate, statistics.root, real(1))

    @traced_once
    def _fitted(self, entries: Entries, statistics: Likelihood) -> Likelihood:
        """Newton's method from the last estimate. No p falls by more than half, so each step gains."""
        counts = entries.counted(statistics.counts)
        weights = counts + entries.size * self.prior_count / jnp.maximum(entries.size.sum(), 1)

        def newton(state: tuple[Likelihood, Array]) -> tuple[Likelihood, Array]:
            old, going = state
            z, p = old.estimate, entries.probability(old.estimate)
            root, step, gain = entries.newton(z, p, weights, old.root)
            fall = jnp.max(-dot(entries.slope, step[:, None]) / p)
            moves = gain > by_dtype(1e-8, 1e-3)
            moved = jnp.where(moves, z + step * (0.5 / jnp.maximum(fall, 0.5)), z)
            rise = dot(entries.slope, (moved - z)[:, None]) / p
            new = old._replace(estimate=moved, excess=old.excess + dot(counts, jnp.log1p(rise)), root=root)
            return select(going, new, old)._replace(counts=None), going & moves  # type: ignore[arg-type]

        first = statistics._replace(counts=None), jnp.bool(True)  # type: ignore[arg-type]
        fitted = repeat(lambda state: state[1], newton, varying_like(statistics, first), NEWTON_STEPS)[0]
        return fitted._replace(counts=statistics.counts)


def _blocks_met(counts: Array) -> Array | None:
    """The places of the counts[E] above 0, as [blocks, any] and padded with E. None if E is small."""
    if len(counts) < MANY:
        return None
    width = max(BLOCK, -(-len(counts) // MOST_BLOCKS))
    size = -(-len(counts) // width) * width
    return jnp.flatnonzero(counts, size=size, fill_value=len(counts)).astype(jnp.int32).reshape(-1, width)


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
