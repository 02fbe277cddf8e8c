"""The unit of cost, which tolerances and ties are fractions of."""

from types import ModuleType

import jax.numpy as jnp

from levis_jax._numerics.arrays import Data
from levis_jax.problems.model import Model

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
