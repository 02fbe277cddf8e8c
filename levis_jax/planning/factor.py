"""Triangular factors. Small ones are plain loops, since a LAPACK call for each lane costs more."""

import jax
import jax.numpy as jnp

from levis_jax.arrays import SHORT, Array, dot, take, total


def triangularize(matrix: Array) -> Array:
    """Upper triangular R[q, q] with RᵀR = matrixᵀ·matrix, for matrix[p, q]: the R of a QR factorisation.

    Only the last column may depend on the others.
    """
    rows, columns = matrix.shape
    if columns > SHORT:
        upper = jnp.linalg.qr(jnp.pad(matrix, ((0, max(columns - rows, 0)), (0, 0))), mode="r")
        return jnp.where(jnp.diagonal(upper)[:, None] < 0, -upper, upper)

    def eliminate(rest: Array, i: Array) -> tuple[Array, Array]:  # modified Gram-Schmidt
        column = take(rest.T, i)[:, None]
        dots = dot(column, rest)
        square = take(dots, i)
        square = jnp.where(square == 0, 1, square)
        return rest - column * (dots / square), dots * jax.lax.rsqrt(square)

    return jnp.triu(jax.lax.scan(eliminate, matrix, jnp.arange(columns))[1])


def add_row(upper: Array, row: Array) -> Array:
    """The top p rows of the factor of [upper; row], for upper[p, q] and row[q], by Givens rotations."""

    def rotate(row: Array, item: tuple[Array, Array]) -> tuple[Array, Array]:
        i, line = item
        length = jnp.hypot(line[i], row[i])
        cosine, sine = line[i] / length, row[i] / length
        return cosine * row - sine * line, cosine * line + sine * row

    return jnp.triu(jax.lax.scan(rotate, row, (jnp.arange(len(upper)), upper))[1])


def solve_upper(upper: Array, right: Array) -> Array:
    """upper⁻¹·right, for upper[k, k] and right[k, q]."""
    size = len(upper)
    if size == 0:
        return right
    if size > SHORT:
        return jax.scipy.linalg.solve_triangular(upper, right)

    def substitute(rest: Array, i: Array) -> tuple[Array, Array]:
        column = take(upper.T, i)
        row = take(rest, i) / take(column, i)
        return rest - column[:, None] * row, row

    return jax.lax.scan(substitute, right, jnp.arange(size), reverse=True)[1]


def log_det(matrix: Array) -> Array:
    """The log-determinant of a positive definite matrix[k, k]."""
    size = len(matrix)
    if size > SHORT:
        return 2 * jnp.sum(jnp.log(jnp.diagonal(jnp.linalg.cholesky(matrix))))

    def eliminate(rest: Array, i: Array) -> tuple[Array, Array]:
        row = take(rest, i)
        return rest - row[:, None] * (row / take(row, i)), take(row, i)

    pivots = matrix[0] if size == 1 else jax.lax.scan(eliminate, matrix, jnp.arange(size))[1]
    return total(jnp.log(pivots))
