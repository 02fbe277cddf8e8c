"""Triangular factors, as plain loops.

LAPACK is avoided on purpose. One call for each lane costs more than these loops on small matrices, and
jaxlib's batched calls on larger ones can deadlock its thread pool when there is a CPU device on every core.
"""

import functools

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, dot, take
from levis_jax._numerics.lanes import varying_like
from levis_jax._numerics.xla import scan, total

# Outside `jit`, a loop whose body is a new function compiles at every call.
_loop = functools.partial(jax.jit, inline=True)


@_loop
def qr(matrix: Array) -> tuple[Array, Array]:
    """Qᵀ[q, p] and the upper triangular R[q, q] of matrix[p, q] = QR, by modified Gram-Schmidt.

    Only the last column may depend on the others.
    """

    def step(rest: Array, i: Array) -> tuple[Array, tuple[Array, Array]]:
        column = jax.lax.dynamic_index_in_dim(rest, i, axis=1)
        dots = dot(column, rest)
        square = take(dots, i)
        square = jnp.where(square == 0, 1, square)
        shrink = jax.lax.rsqrt(square)
        return rest - column * (dots / square), (column[:, 0] * shrink, dots * shrink)

    directions, upper = scan(step, matrix, jnp.arange(matrix.shape[1]))
    return directions, jnp.triu(upper)


def triangularize(matrix: Array) -> Array:
    """The R of `qr`, so that RᵀR = matrixᵀ·matrix."""
    return qr(matrix)[1]


@_loop
def triangularize_rows(rows: Array) -> Array:
    """`triangularize` of the transpose of rows[q, p], for a long p."""

    def step(rest: Array, i: Array) -> tuple[Array, Array]:
        row = take(rest, i)
        dots = dot(row, rest, axis=1)
        square = jnp.where(take(dots, i) == 0, 1, take(dots, i))
        return rest - row * (dots / square)[:, None], dots * jax.lax.rsqrt(square)

    return jnp.triu(scan(step, rows, jnp.arange(len(rows))))


@_loop
def add_row(upper: Array, row: Array) -> Array:
    """The top p rows of the factor of [upper; row], for upper[p, q] and row[q], by Givens rotations."""

    def rotate(row: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        i, line = item
        length = jnp.hypot(line[i], row[i])
        cosine, sine = line[i] / length, row[i] / length
        return cosine * row - sine * line, cosine * line + sine * row

    return jnp.triu(scan(rotate, row, (jnp.arange(len(upper)), upper)))


@functools.partial(_loop, static_argnames="transposed")
def solve_upper(upper: Array, right: Array, *, transposed: bool = False) -> Array:
    """upper⁻¹·right, or upper⁻ᵀ·right, for upper[k, k] and right[k, q]."""
    if len(upper) == 0:
        return right

    def substitute(rest: Array, i: Array) -> tuple[Array, Array]:
        line = jax.lax.dynamic_index_in_dim(upper, i, axis=0 if transposed else 1, keepdims=False)
        row = take(rest, i) / take(line, i)
        return rest - line[:, None] * row, row

    steps = jnp.arange(len(upper))
    return scan(substitute, varying_like(upper, right), steps, reverse=not transposed)


@_loop
def eliminate(matrix: Array) -> Array:
    """The U of an LU factorisation of matrix[k, q >= k], which must need no pivoting."""

    def step(rest: Array, i: Array) -> tuple[Array, Array]:
        row = take(rest, i)
        return rest - jax.lax.dynamic_index_in_dim(rest, i, axis=1) * (row / take(row, i)), row

    return jnp.triu(scan(step, matrix, jnp.arange(len(matrix))))


def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix[k, k]. It holds NaN unless the matrix is positive definite."""
    upper = eliminate(matrix)
    return upper.T * jax.lax.rsqrt(jnp.diagonal(upper))


def log_det(matrix: Array) -> Array:
    """The log-determinant of a positive definite matrix[k, k]."""
    return total(jnp.log(jnp.diagonal(eliminate(matrix))))
