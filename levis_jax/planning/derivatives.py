"""Derivatives of the kernel, which never pass through its loops. docs/kernel.md has the method."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from levis_jax._numerics import xla
from levis_jax._numerics.arrays import Array, T, by_dtype, numpy_rules
from levis_jax._numerics.lanes import repeat, varying_like
from levis_jax.problems import Model
from levis_jax.problems.features import Kernel

MAX_TERMS = 10**6  # of the series for the change in a fixed point


def with_tangent(function: Callable[..., T], tangent: Callable[..., tuple[Array, ...]]) -> Callable[..., T]:
    """`function(model, *others)`, whose result is a named tuple, with a rule for its derivative.

    `tangent(result, change, model, *others)` gives the changes in the result's first fields. `change(f)` is
    the change in f(model, *others).
    """
    wrapped: Any = jax.custom_jvp(function)

    @functools.partial(wrapped.defjvp, symbolic_zeros=True)
    @numpy_rules
    def _(arguments: tuple[Any, ...], changes: tuple[Any, ...]) -> tuple[T, T]:
        if any(not isinstance(x, SymbolicZero) for x in jax.tree.leaves(changes[0].valid)):
            raise ValueError("There is no derivative in a model's valid set. Vary model.replace(cost=...).")
        leaves, structure = jax.tree.flatten(arguments)
        moving = {i: x for i, x in enumerate(jax.tree.leaves(changes)) if not isinstance(x, SymbolicZero)}

        def change(f: Callable[..., Array]) -> Array:
            def of_moving(some: dict[int, Array]) -> Array:
                return f(*jax.tree.unflatten(structure, [some.get(i, x) for i, x in enumerate(leaves)]))

            with xla.compiling_for(None, without=xla.WORKAROUNDS):  # they hide sums from transposition
                return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))[1]

        result: Any = without_derivative(function, "The kernel has no second derivative.")(*arguments)
        first = tangent(result, change, *arguments)
        return result, type(result)(*first, *map(zero_from_primal, result[len(first) :]))

    return wrapped


def without_derivative(function: Callable[..., T], message: str) -> Callable[..., T]:
    """`function`, which raises where JAX would differentiate its loops, and get a wrong answer."""
    wrapped: Any = jax.custom_jvp(function)

    @wrapped.defjvp
    def _(arguments: Any, changes: Any) -> Any:
        raise ValueError(message)

    return wrapped


def fixed_point_tangent(
    model: Model, q: Array, kernel: Kernel, discount: Array, pushed: Array, known: Array
) -> tuple[Array, Array]:
    """The changes in q[S, A] and in V[S], from pushed[A, n], the change in a backup of the same V.

    At a fixed point dV = pushed + P·dV, for the greedy rows of discount[]·kernel. NaN unless `known`.
    """
    kernel = kernel._replace(probability=discount * kernel.probability)
    greedy = jnp.argmin(q[model.live], axis=1) == jnp.arange(model.actions)[:, None]

    def chosen(table: Array) -> Array:
        return jnp.sum(jnp.where(greedy, table, 0), axis=-2, keepdims=True, dtype=table.dtype)

    successor = kernel.successor if kernel.successor.shape[1] == 1 else chosen(kernel.successor)
    chain = Kernel(successor, jnp.where(known, chosen(kernel.probability), 0))
    value = jax.lax.custom_linear_solve(
        lambda x: x - model.spread(chain.expected(x)[0]), model.spread(chosen(pushed)[0]), _series, _series
    )
    q = model.spread(jnp.where(model.available[model.live].T, pushed + kernel.expected(value), 0).T)
    flag = jnp.where(known, 1, jnp.nan)
    return flag * q, flag * value


def _series(system: Callable[[Array], Array], right: Array) -> Array:
    """The x[S] with system(x) = right, where the system is I - P: the sum of Pⁱ·right. NaN if it diverges."""

    def pending(state: tuple[Array, Array]) -> Array:
        return jnp.max(jnp.abs(state[1])) > by_dtype(1e-14, 1e-7) * jnp.max(jnp.abs(state[0]))

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        term = state[1] - system(state[1])
        return state[0] + term, term

    end = repeat(pending, step, varying_like(system(right), (right, right)), MAX_TERMS)
    return jnp.where(pending(end), jnp.nan, end[0])
