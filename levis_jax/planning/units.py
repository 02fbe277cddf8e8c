"""The unit of cost, which tolerances and ties are shares of."""

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, real
from levis_jax.problems.model import Model

# The paper's costs are of order 1, and its tolerances are plain numbers. They stand within this range.
ORDINARY = (0.01, 1000.0)


def cost_unit(model: Model, cost_floor: Array | float = 0.0) -> Array:
    """[]: the geometric mean of the positive costs (with none, the floor), or 1 if that is `ORDINARY`."""
    cost, floor = real(model.cost), real(cost_floor)
    paid = cost > 0
    logarithms = jnp.log(jnp.where(paid, jnp.maximum(cost, floor), 1))
    typical = jnp.where(paid.any(), jnp.exp(logarithms.sum() / jnp.maximum(real(paid).sum(), 1)), floor)
    return jnp.where((typical > 0) & ((typical < ORDINARY[0]) | (typical > ORDINARY[1])), typical, 1)
