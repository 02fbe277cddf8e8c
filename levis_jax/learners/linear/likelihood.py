"""The confidence set of `LikelihoodLevis`, and the transitions that it counts. docs/guarantees.md derives it.

An *entry* is one successor of one live state and action, and there are M·A·n of them. A valid θ is
origin + basis·z, under which an entry has the probability p = base + <slope, z>. Entries with the same base
and slope can be *pooled*: only the sum of their counts matters.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.kernels import traced_once
from levis_jax._host.scalars import check_number
from levis_jax._numerics.arrays import (
    Array,
    Data,
    by_dtype,
    dot,
    epsilon,
    matmul,
    norm,
    power_of_two,
    real,
    take,
)
from levis_jax._numerics.lanes import repeat, select, varying_like
from levis_jax._numerics.triangular import solve_upper, triangularize, triangularize_rows
from levis_jax._numerics.xla import scatter_sum, total
from levis_jax.learners.linear.confidence import ConfidenceSet, check_confidence, valid_geometry
from levis_jax.learners.protocol import Visits, count_type, policy_rows
from levis_jax.planning import Ellipsoid
from levis_jax.problems import Model

FEWEST_POOLED, LEAST_GAIN = 2**12, 8  # entries, and entries for each pool
NEWTON_STEPS = 50  # any estimate gives a valid set, so stopping here costs only width
PASSES = 6  # each gives a valid ellipsoid, and bounds on the probabilities that shrink the next


class Pools(NamedTuple):
    pool: Data  # [M·A·n] int32, each entry's
    size: Data  # [E], and 0 in the padding
    base: Data  # [E]
    slope: Data  # [k, E]
    scale: Data  # [E], the sum of the absolute terms of p, which bounds its rounding


class PooledModel(Model):
    """A model as a run holds it, if its entries fall into few pools."""

    pools: Data = None


def with_pools(model: Model) -> Model:
    """On the host."""
    if isinstance(model, PooledModel) or math.prod(entry_shape(model)) < FEWEST_POOLED:
        return model
    import pandas

    host: Any = jax.tree.map(np.asarray, model)
    valid, absolute = host.valid.on_host(), host.replace(features=jax.tree.map(np.abs, host.features))
    columns = [host.kernel(theta).probability.ravel() for theta in (valid.origin, *valid.basis.T)]
    columns.append(absolute.kernel(abs(valid.origin) + abs(valid.basis) @ valid.extent).probability.ravel())
    pool = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        pool = pandas.factorize(pool * len(pool) + pandas.factorize(column)[0])[0]
        if LEAST_GAIN * (pool.max() + 1) > len(pool):
            return model
    size = np.bincount(pool, minlength=power_of_two(int(pool.max()) + 1))
    table = np.zeros((len(columns), len(size)))
    table[:, pool] = columns
    pools = Pools(pool.astype(np.int32), size.astype(float), table[0], table[1:-1], table[-1])
    return PooledModel(**vars(model), pools=pools)


def entry_shape(model: Model) -> tuple[int, ...]:
    """M, A and n."""
    return jax.eval_shape(lambda model: model.kernel(jnp.zeros(model.dimension)), model).probability.shape


class Entries(NamedTuple):
    """E entries or pools. One that no free direction changes says nothing: it has the base 1 and slope 0."""

    successor: Array  # [M, A, n]
    base: Array  # [E]
    slope: Array  # [k, E]
    varies: Array  # [E] bool
    ceiling: Array  # [E], a bound on p over the valid set
    ridge: Array  # [], 1/S², where ‖z‖ <= S
    pools: Pools | None

    @classmethod
    def of(cls, model: Model) -> Self:
        valid, pools = model.valid.polytope(), getattr(model, "pools", None)
        origin, basis, extent = real(valid.origin), real(valid.basis), real(valid.extent)
        successor, base = model.kernel(origin)
        successor, base = jnp.broadcast_to(successor, base.shape), base.ravel()
        if pools is None:
            slope = jax.vmap(lambda theta: model.kernel(theta).probability.ravel())(basis.T)
            absolute = model.replace(features=jax.tree.map(jnp.abs, model.features))
            scale = absolute.kernel(jnp.abs(origin) + dot(jnp.abs(basis), extent, axis=1)).probability.ravel()
        else:
            base, slope, scale = pools.base, pools.slope, pools.scale
        swing = dot(jnp.abs(slope), extent[:, None])
        varies = (swing > (64 * epsilon() + valid.slack) * scale) & (base > 0)
        ceiling, ridge = jnp.minimum(base + swing, 1), valid_geometry(model)[1] ** -2
        base, slope = jnp.where(varies, base, 1), jnp.where(varies, slope, 0)
        return cls(successor, base, slope, varies, ceiling, ridge, pools)

    @property
    def size(self) -> Array:
        """[E]: how many entries that vary each stands for."""
        return self.varies if self.pools is None else self.varies * self.pools.size

    def place(self, entry: Array) -> Array:
        """Where entries are among the E."""
        return entry if self.pools is None else take(self.pools.pool, entry)

    def counted(self, counts: Array) -> Array:
        """[E], from counts[M, A, n]."""
        flat = real(counts).ravel()
        if self.pools is not None:
            flat = scatter_sum(len(self.base), self.pools.pool, flat, whole=True)
        return flat * self.varies

    def probability(self, z: Array) -> Array:
        """[E]. Rounding can take one that is nearly 0 below it."""
        return jnp.maximum(self.base + dot(self.slope, z[:, None]), epsilon() * self.base)

    def quadratic(self, z: Array, curvature: Array, pull: Array) -> tuple[Array, Array, Array]:
        """The root[k, k] of M, the step M⁻¹g, and gᵀM⁻¹g, for curvature[E] and pull[E] at z.

        With x = slope/p, M = Σ curvature·xxᵀ + ridge·I and g = Σ pull·x - ridge·z. Solving it as least
        squares keeps twice the digits.
        """
        weight = jnp.sqrt(curvature)
        target = jnp.where(weight > 0, pull / weight, 0)
        rows = jnp.vstack([self.slope * (weight / self.probability(z)), target])
        prior = jnp.sqrt(self.ridge) * jnp.vstack([jnp.eye(len(z)), -z])
        upper = triangularize_rows(jnp.hstack([rows, prior]))[:-1]
        root, right = upper[:, :-1], upper[:, -1:]
        return root, solve_upper(root, right)[:, 0], dot(right[:, 0], right[:, 0])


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
        size, counts = model.valid.dimension, jnp.zeros(entry_shape(model), count_type())
        blank = Likelihood(counts, jnp.zeros(size), real(0), jnp.eye(size))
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
