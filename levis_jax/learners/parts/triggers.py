"""Triggers: the rules that end an epoch."""

import math

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, by_dtype, gram, numpy_rules, real
from levis_jax._numerics.triangular import log_det
from levis_jax._numerics.xla import total
from levis_jax.learners.protocol import Trigger, Visits


class Doubling(Trigger):
    """Due when det Σ has doubled, or at a deadline."""

    # With W = the epoch's features whitened by Σ, det Σ grows by det(I + W·diag(count)·Wᵀ).
    whitened: Array  # W as [k, R]; WᵀW as [R, R] if that is smaller; or its diagonal [R], if it is diagonal
    deadline: Array  # []
    squared: bool = False

    @numpy_rules
    def growth(self, count: Array) -> Array:
        """The rise in log det Σ that count[R] visits bring."""
        count = real(count)
        if self.whitened.ndim == 1:
            return total(jnp.log1p(count * self.whitened))
        if self.squared:
            added = self.whitened * jnp.sqrt(count * count[:, None])
        else:
            added = gram(self.whitened, count)
        return log_det(jnp.eye(len(added)) + added)

    def due(self, visits: Visits) -> Array:
        # The margin makes an exact doubling count as one. A growth that overflows to NaN counts too.
        below = self.growth(visits.count) < math.log(2) - by_dtype(1e-9, 1e-6)
        return ~below | (visits.steps >= self.deadline)


class Quota(Trigger):
    """Due when a pair's visits have doubled, or past a number of episodes."""

    visits: Array  # [n], the earlier visits to each pair of the policy
    episodes: Array  # [], the most that may be finished in all

    def due(self, visits: Visits) -> Array:
        return jnp.any(visits.count > self.visits) | (visits.episodes > self.episodes)
