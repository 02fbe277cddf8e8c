"""Planning in one given kernel."""

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, by_dtype, einsum
from levis_jax._numerics.lanes import repeat
from levis_jax._numerics.triangular import eliminate, solve_upper

MAX_IMPROVEMENTS = 200


def policy_iteration(kernel: Array, cost: Array) -> tuple[Array, Array]:
    """Q*[n, A] for kernel[n, A, n] and cost[n, A] of order 1, and whether the policy settled."""
    # A sampled exit probability can round to 0. A sliver of discount keeps every policy's value finite.
    kernel = kernel * (1 - by_dtype(1e-10, 1e-5))
    rows = jnp.arange(len(cost))

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        policy = state[0]
        upper = eliminate(jnp.column_stack([jnp.eye(len(cost)) - kernel[rows, policy], cost[rows, policy]]))
        value = solve_upper(upper[:, :-1], upper[:, -1:])[:, 0]
        q = cost + einsum("sat,t->sa", kernel, value)
        better = q.min(axis=1) < q[rows, policy] * (1 - by_dtype(1e-13, 1e-6)) - by_dtype(1e-13, 1e-6)
        return jnp.where(better, q.argmin(axis=1), policy), q, jnp.any(better)

    first = jnp.argmin(jnp.where(cost < jnp.inf, kernel.sum(axis=2), jnp.inf), axis=1)
    _, q, changed = repeat(lambda state: state[2], improve, (first, cost, jnp.bool(True)), MAX_IMPROVEMENTS)
    return q, ~changed
