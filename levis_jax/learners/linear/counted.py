"""The transitions that a likelihood counts, and least squares over them.

Each is an entry of `levis_jax.problems.affine`, with the probability p = base + <slope, z>. Entries with the
same base and slope can be *pooled*: only the sum of their counts matters.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, dot, epsilon, gram, matmul, power_of_two, real, take
from levis_jax._numerics.triangular import cholesky, solve_upper, triangularize_rows
from levis_jax._numerics.xla import scatter_sum
from levis_jax.learners.linear.confidence import valid_geometry
from levis_jax.problems import Model
from levis_jax.problems.affine import Affine, PreparedModel

MANY = 2**12  # entries, from which they are tabulated on the host, pooled, and fitted by matrix products
LEAST_GAIN = 8  # entries for each pool

Quadratic = tuple[Array, Array, Array]  # the root[k, k] of M, the step M⁻¹g as [k], and gᵀM⁻¹g


class Pools(NamedTuple):
    affine: Affine  # of the E pools
    pool: Data = None  # [M·A·n] int32, each entry's. None if each entry stands alone.
    size: Data = None  # [E], and 0 in the padding


def with_pools(model: Model, *, pooled: bool = True) -> Model:
    """On the host."""
    if getattr(model, "pools", None) or math.prod(entry_shape(model)) < MANY:
        return model
    affine = Affine.of(model, np)
    return PreparedModel.of(model, pools=_pooled(affine) if pooled else Pools(affine))


def _pooled(affine: Affine) -> Pools:
    import pandas

    columns = [affine.base, *affine.slope, affine.scale]
    pool = np.zeros(len(affine.base), np.int64)
    for column in columns:
        pool = pandas.factorize(pool * len(pool) + pandas.factorize(column)[0])[0]
        if LEAST_GAIN * (pool.max() + 1) > len(pool):
            return Pools(affine)
    size = np.bincount(pool, minlength=power_of_two(int(pool.max()) + 1))
    table = np.zeros((len(columns), len(size)))
    table[:, pool] = columns
    return Pools(Affine(table[0], table[1:-1], table[-1]), pool.astype(np.int32), size.astype(float))


def entry_shape(model: Model) -> tuple[int, ...]:
    """M, A and n."""
    return jax.eval_shape(lambda model: model.kernel(jnp.zeros(model.dimension)), model).probability.shape


class Entries(NamedTuple):
    """E entries or pools. One that no free direction changes says nothing: it has the base 1 and slope 0."""

    base: Array  # [E]
    slope: Array  # [k, E]
    ceiling: Array  # [E], a bound on p over the valid set
    size: Array  # [E], how many entries that vary each stands for
    ridge: Array  # [], 1/S², where ‖z‖ <= S
    pool: Array | None  # as in `Pools`

    @classmethod
    def of(cls, model: Model) -> Self:
        valid = model.valid.polytope()
        (base, slope, scale), pool, size = getattr(model, "pools", None) or Pools(Affine.of(model))
        swing = dot(jnp.abs(slope), real(valid.extent)[:, None])
        varies = (swing > (64 * epsilon() + valid.slack) * scale) & (base > 0)
        ceiling, ridge = jnp.minimum(base + swing, 1), valid_geometry(model)[1] ** -2
        base, slope = jnp.where(varies, base, 1), jnp.where(varies, slope, 0)
        return cls(base, slope, ceiling, real(varies) if size is None else varies * size, ridge, pool)

    def some(self, places: Array) -> Self:
        """Those at places[J] among the E."""
        tables = self.base, self.slope, self.ceiling, self.size
        base, slope, ceiling, size = (x.at[..., places].get(mode="clip") for x in tables)
        return type(self)(base, slope, ceiling, size, self.ridge, None)

    def place(self, entry: Array) -> Array:
        """Where entries are among the E."""
        return entry if self.pool is None else take(self.pool, entry)

    def counted(self, counts: Array) -> Array:
        """[E], from counts[M, A, n]."""
        flat = real(counts).ravel()
        if self.pool is not None:
            flat = scatter_sum(len(self.base), self.pool, flat, whole=True)
        return flat * (self.size > 0)

    def probability(self, z: Array) -> Array:
        """[E]. Rounding can take one that is nearly 0 below it."""
        return jnp.maximum(self.base + dot(self.slope, z[:, None]), epsilon() * self.base)

    def prior(self, z: Array) -> Array:
        """The triangle[k + 1, k + 1] of a least-squares problem with M = ridge·I and g = -ridge·z."""
        return jnp.sqrt(self.ridge) * jnp.pad(jnp.column_stack([jnp.eye(len(z)), -z]), ((0, 1), (0, 0)))

    def added(self, triangle: Array, p: Array, curvature: Array, pull: Array) -> Array:
        """The triangle with Σ curvature·xxᵀ more in M and Σ pull·x more in g, for x = slope/p.

        The others are [E]. A triangle keeps twice the digits that M would.
        """
        weight = jnp.sqrt(curvature)
        rows = jnp.vstack([self.slope * (weight / p), jnp.where(weight > 0, pull / weight, 0)])
        return triangularize_rows(jnp.hstack([rows, triangle.T]))

    def newton(self, z: Array, p: Array, weights: Array, last_root: Array) -> Quadratic:
        """For the loss -Σ weights·log p + ridge·‖z‖²/2, with p[E] and weights[E] at z[k].

        Over many entries, M is formed in the coordinates of the last root. It is near I there, so it loses no
        digits. A shift of the size of its rounding keeps it definite where it is not.
        """
        if len(p) < MANY:
            return solved(self.added(self.prior(z), p, weights, weights))
        inverse = solve_upper(last_root, jnp.eye(len(z)), transposed=True)
        whitened = matmul(inverse, self.slope)
        near = gram(whitened, weights / p**2) + self.ridge * matmul(inverse, inverse.T)
        upper = cholesky(near * (1 + 16 * len(z) * epsilon() * jnp.eye(len(z)))).T
        pull = matmul(whitened, (weights / p)[:, None]) - self.ridge * matmul(inverse, z[:, None])
        triangle = jnp.hstack([matmul(upper, last_root), solve_upper(upper, pull, transposed=True)])
        return solved(triangle)


def solved(triangle: Array) -> Quadratic:
    """From the first k rows of a triangle[any, k + 1]."""
    size = triangle.shape[1] - 1
    root, right = triangle[:size, :size], triangle[:size, size:]
    return root, solve_upper(root, right)[:, 0], dot(right[:, 0], right[:, 0])
