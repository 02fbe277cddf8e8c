"""The transitions that a likelihood counts.

An *entry* is one successor of one live state and action, and there are M·A·n of them. A valid θ is
origin + basis·z, under which an entry has the probability p = base + <slope, z>. Entries with the same base
and slope can be *pooled*: only the sum of their counts matters.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, dot, epsilon, power_of_two, real, take
from levis_jax._numerics.triangular import solve_upper, triangularize_rows
from levis_jax._numerics.xla import scatter_sum
from levis_jax.learners.parts.mixture_set import valid_geometry
from levis_jax.problems.model import Model

FEWEST_POOLED, LEAST_GAIN = 2**12, 8  # entries, and entries for each pool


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
