"""What counts as small: the unit of cost that tolerances are fractions of, and ties between actions."""

from types import ModuleType

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, by_dtype, numpy_rules
from levis_jax._numerics.threefry import threefry
from levis_jax._numerics.xla import first_least
from levis_jax.problems import Model

# The paper's costs are of order 1, and its tolerances are plain numbers. They stand within this range.
ORDINARY = (0.01, 1000.0)
LAST = 2**30  # after every place in `tie_order`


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
    tied = q <= tie_level(jnp.min(q, axis=1, keepdims=True))
    rank = jnp.cumsum(tied, axis=1, dtype=jnp.uint32)
    pick = jax.random.bits(key, (len(q), 1), jnp.uint32) % jnp.maximum(rank[:, -1:], 1)
    return jnp.sum(rank <= pick, axis=1, dtype=jnp.int32)


def first_greedy(q: Array, key: Array) -> Array:
    """A draw from the law of `greedy_policy`: the first of the tied actions in a random order.

    It does not depend on which of the later ones tie, so a lazy backup need not find that out.
    """
    order = tie_order(key, jnp.arange(len(q)), q.shape[1])
    return first_least(jnp.where(tie_level(q.min(axis=1)) >= q.T, order, LAST))


def tie_order(key: Array, states: Array, actions: int) -> Array:
    """[A, J] int32: a random place for each action of states[J]."""
    words, action = jax.random.key_data(key), jnp.arange(actions, dtype=jnp.uint32)[:, None]
    bits = threefry((words[0], words[-1]), (jnp.uint32(states), action))[0]
    return (bits >> 2).astype(jnp.int32)


def tie_level(best: Array) -> Array:
    """The highest value that ties with each state's least, best[...]."""
    size = jnp.abs(best)
    rounding = by_dtype(1e-11, 1e-7) * jnp.max(size, where=size < jnp.inf, initial=0)
    return best + jnp.maximum(jnp.minimum(by_dtype(1e-7, jnp.inf), 1e-5 * size), rounding)
