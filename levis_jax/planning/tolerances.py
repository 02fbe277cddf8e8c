"""What counts as small: the unit of cost that tolerances are fractions of, and ties between actions."""

from types import ModuleType

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, by_dtype, numpy_rules
from levis_jax.problems import Model

# The paper's costs are of order 1, and its tolerances are plain numbers. They stand within this range.
ORDINARY = (0.01, 1000.0)


def cost_unit(model: Model, cost_floor: Data = 0.0, xp: ModuleType = jnp) -> Data:
    """[]: the geometric mean of the positive costs (with none, the floor), or 1 if that is `ORDINARY`.

    With `xp=numpy` it compiles nothing.
    """
    cost, floor = xp.asarray(model.cost, dtype=float), xp.asarray(cost_floor, dtype=float)
    paid = cost > 0
    logarithms = xp.log(xp.where(paid, xp.maximum(cost, floor), 1))
    mean = logarithms.sum() / xp.maximum(xp.asarray(paid, dtype=float).sum(), 1)
    typical = xp.where(paid.any(), xp.exp(mean), floor)
    return xp.where((typical > 0) & ((typical < ORDINARY[0]) | (typical > ORDINARY[1])), typical, 1)


@numpy_rules
def greedy_policy(q: Array, key: Array) -> Array:
    """For each state of q[S, A], a uniform draw among the actions that tie for the least value.

    On the hard instance all actions tie for thousands of steps, so index order would decide the regret.
    In float64 actions tie within 1e-7, but within no more than 1e-5 of their value, and no less than 1e-11
    of the largest value. In float32 they tie within 1e-5 of their value.
    """
    tied = q <= tie_level(q)
    rank = jnp.cumsum(tied, axis=1, dtype=jnp.uint32)
    pick = jax.random.bits(key, (len(q), 1), jnp.uint32) % jnp.maximum(rank[:, -1:], 1)
    return jnp.sum(rank <= pick, axis=1, dtype=jnp.int32)


def tie_level(q: Array) -> Array:
    """[S, 1]: the highest value that ties with the least of each row of q[S, A]."""
    best = jnp.min(q, axis=1, keepdims=True)
    size = jnp.abs(best)
    rounding = by_dtype(1e-11, 1e-7) * jnp.max(size, where=size < jnp.inf, initial=0)
    return best + jnp.maximum(jnp.minimum(by_dtype(1e-7, jnp.inf), 1e-5 * size), rounding)
