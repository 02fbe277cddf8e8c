"""What a learner may know about a problem."""

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, real, take
from levis_jax._numerics.frozen import Frozen
from levis_jax.problems.features import Features, Tabular
from levis_jax.problems.valid import Polytope, Simplices


class Model(Frozen):
    """Features, costs, goals and the valid set. It holds nothing of θ*."""

    features: Features
    valid: Polytope | Simplices
    cost: Data  # [S, A], 0 at goals and for unavailable actions
    available: Data  # [S, A] bool, all true at goals
    goal: Data  # [S] bool
    live: Data  # [n] int32, the states that are not goals, in order

    @property
    def states(self) -> int:
        return self.cost.shape[0]

    @property
    def actions(self) -> int:
        return self.cost.shape[1]

    @property
    def dimension(self) -> int:
        """d."""
        return self.features.dimension

    @property
    def tabular(self) -> bool:
        return isinstance(self.features, Tabular)

    def spread(self, rows: Array) -> Array:
        """From rows[n, ...] over the live states to [S, ...], with zeros at the goals."""
        place = (
            jnp.zeros(self.states, jnp.int32).at[self.live].set(jnp.arange(len(self.live), dtype=jnp.int32))
        )
        return jnp.where(jnp.reshape(self.goal, (-1,) + (1,) * (rows.ndim - 1)), 0, take(rows, place))

    def phi(self, value: Array) -> Array:
        """φ_V as [d, A, n] over the live states. For tabular features this is large: d = S²A."""
        value = real(value)
        if not self.tabular:
            return self.features.apply(value)
        pair = self.live * self.actions + jnp.arange(self.actions)[:, None]
        block = jax.nn.one_hot(pair, self.states * self.actions, axis=0, dtype=float)
        return (block[:, None] * value[:, None, None]).reshape(-1, *pair.shape)
