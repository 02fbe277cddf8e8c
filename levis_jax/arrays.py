"""Array types, axis letters, and the products that the kernels are written in.

Axes: S states (goals included), n live states (those that are not goals), A actions, M successors of
one state and action, d features, k free dimensions of the valid set, m inequalities, J objectives,
N recorded episodes.

Hot arrays keep their long axis last and reduce over short leading axes. Short reductions are written
out as sums, which XLA fuses and vectorises along the long axis; its own reductions do neither on CPU.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

Array: TypeAlias = jax.Array
# A field of a problem: NumPy on the host (floats in float64), and a JAX array under a transformation.
Data: TypeAlias = Any

SHORT = 16


def real(x: Any) -> Array:
    """`x` in the caller's float type: float64 if JAX has it enabled, and float32 otherwise."""
    return jnp.asarray(x, dtype=float)


def by_dtype(float64: float, float32: float) -> float:
    """The tolerance that suits the caller's float type."""
    return float64 if jnp.result_type(float) == jnp.float64 else float32


def epsilon() -> float:
    """The spacing of the caller's float type at 1."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def einsum(subscripts: str, *operands: Array) -> Array:
    """`jnp.einsum` at full precision. The default is TF32 on GPU and bfloat16 on TPU."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def _fold(pair: Callable[..., Array], whole: Callable[..., Array], x: Array, axis: int) -> Array:
    if not 0 < x.shape[axis] <= SHORT:
        return whole(x, axis=axis)
    return functools.reduce(pair, jnp.unstack(x, axis=axis))


def total(x: Array, axis: int = 0) -> Array:
    """The sum over one axis."""
    return _fold(jax.lax.add, functools.partial(jnp.sum, dtype=x.dtype), x, axis)


def least(x: Array, axis: int = 0) -> Array:
    """The minimum over one axis."""
    return _fold(jax.lax.min, jnp.min, x, axis)


def norm(x: Array, axis: int = 0) -> Array:
    """The Euclidean norm over one axis."""
    return jnp.sqrt(total(x * x, axis))


def matmul(matrix: Array, columns: Array) -> Array:
    """matrix[p, q] times columns[q, J]."""
    if matrix.shape[1] > SHORT // 2:
        return einsum("pq,qj->pj", matrix, columns)
    return total(matrix[:, :, None] * columns, axis=1)


def take(table: Array, index: Array) -> Array:
    """table[index] along the first axis, for indices known to be in range."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
