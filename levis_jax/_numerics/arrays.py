"""Array types, axis letters, and the products that the kernels are written in.

Axes: S states (goals included), n live states (those that are not goals), A actions, M successors of
one state and action, d features, k free dimensions of the valid set, m inequalities, J objectives,
N recorded episodes.

Hot arrays keep their long axis last, and reduce over short leading axes.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.xla import SHORT, computed_once, needed, total

Array: TypeAlias = jax.Array
# A field of a problem: NumPy on the host (floats in float64), and a JAX array under a transformation.
Data: TypeAlias = Any

P = ParamSpec("P")
T = TypeVar("T")


def numpy_rules(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with NumPy's broadcasting and JAX's standard promotion, whatever the caller has set."""

    @functools.wraps(function)
    def lenient(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return lenient


def real(x: Any) -> Array:
    """`x` in the caller's float type: float64 if JAX has it enabled, and float32 otherwise."""
    return jnp.asarray(x, dtype=float)


def as_argument(x: Any, dtype: Any = float) -> Data:
    """`x` as an array for a jitted function. A cast outside `jit` compiles, so NumPy does it if it can."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x)):
        return jnp.asarray(x, dtype)
    with np.errstate(over="ignore"):
        return np.asarray(x, dtype)


def in_float_type(tree: T) -> T:
    """`tree` with its float leaves in the caller's float type.

    JAX remembers how it converted a NumPy array, even across a change of the x64 setting, so a problem
    that is used in both types must be cast before JAX sees it.
    """
    dtype = jnp.result_type(float)
    return jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" and x.dtype != dtype else x, tree)


def by_dtype(float64: float, float32: float) -> float:
    """The tolerance that suits the caller's float type."""
    return float64 if jnp.result_type(float) == jnp.float64 else float32


def epsilon() -> float:
    """The spacing of the caller's float type at 1."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def einsum(subscripts: str, *operands: Array) -> Array:
    """`jnp.einsum` at full precision. The default is TF32 on GPU and bfloat16 on TPU."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def dot(a: Array, b: Array, axis: int = 0) -> Array:
    """The sum of a·b over one axis."""
    return total(a * b, axis)


def norm(x: Array, axis: int = 0) -> Array:
    """The Euclidean norm over one axis."""
    return jnp.sqrt(dot(x, x, axis))


def matmul(matrix: Array, columns: Array) -> Array:
    """matrix[p, q] times columns[q, J]."""
    if matrix.shape[1] > (2 * SHORT if columns.shape[1] == 1 else SHORT // 2):
        return einsum("pq,qj->pj", matrix, columns)
    return dot(matrix[:, :, None], columns[None], axis=1)


def gram(columns: Array, weights: Array) -> Array:
    """columns·diag(weights)·columnsᵀ, for columns[k, J]."""
    if len(columns) > SHORT // 2:
        return einsum("ir,jr->ij", columns * weights, columns)
    if not needed("fused_reductions"):
        return dot((columns * weights)[:, None], columns, axis=2)
    # Only short sums are fused, so it is taken in two stages.
    padding = (0, 0), (0, -len(weights) % SHORT)
    left, right = (jnp.pad(x, padding).reshape(len(x), -1, SHORT) for x in (columns * weights, columns))
    left, right = computed_once((left, right))
    return total(computed_once(dot(left[:, None], right, axis=2)), axis=2)


def take(table: Data, index: Array, axis: int = 0) -> Array:
    """table[index] along one axis, for indices known to be in range."""
    place = jnp.asarray(table).at[(slice(None),) * axis + (index,)]
    return place.get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(table: Array, index: Array, row: Any) -> Array:
    """`table` with one row replaced, for an index known to be in range."""
    return jax.lax.dynamic_update_index_in_dim(
        table, jnp.asarray(row, table.dtype), index, 0, allow_negative_indices=False
    )


def power_of_two(count: int) -> int:
    """The smallest one that is at least `count`."""
    return 1 << max(count - 1, 0).bit_length()


def tree_bytes(tree: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def same_structure(first: Any, second: Any) -> bool:
    return bool(jax.tree.structure(first) == jax.tree.structure(second))  # type: ignore[operator]


def pairwise_sum(x: Array) -> Array:
    """The sum over axis 0. Its fixed order rounds alike in any batch."""
    x = jnp.pad(x, [(0, power_of_two(len(x)) - len(x))] + [(0, 0)] * (x.ndim - 1))
    while len(x) > 1:
        x = x[: len(x) // 2] + x[len(x) // 2 :]
    return x[0]


def invert(threshold_at: Callable[[Array], Array], width: int, word: Array) -> Array:
    """The first of `width` slots (a power of two) whose threshold exceeds `word`, or else the last."""
    slot = jnp.zeros(word.shape, jnp.int32)
    for bit in reversed(range(width.bit_length() - 1)):
        slot = jnp.where(word >= threshold_at(slot + (2**bit - 1)), slot + 2**bit, slot)
    return slot
