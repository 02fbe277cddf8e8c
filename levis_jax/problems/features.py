"""Feature families. Each computes φ_V(s, a) = Σ φ(s'|s, a) V(s') at a cost that follows its structure.

Only live states have rows, because the valid set fixes what follows a goal. The rows of unavailable
actions are zero. State and action axes come last (see `levis_jax.arrays`).
"""

import jax.numpy as jnp

from levis_jax.arrays import Array, Data, dot, einsum, matmul, take
from levis_jax.frozen import Frozen, static


class Features(Frozen):
    """The interface of a feature family."""

    @property
    def dimension(self) -> int:
        """d."""
        raise NotImplementedError

    def apply(self, value: Array) -> Array:
        """φ_V as [d, A, n], for value[S]."""
        raise NotImplementedError


class Dense(Features):
    """Any φ, in full."""

    weight: Data  # [S, d, A, n], successor first

    @property
    def dimension(self) -> int:
        return self.weight.shape[1]

    def apply(self, value: Array) -> Array:
        flat = jnp.reshape(self.weight, (len(value), -1))
        return matmul(value[None], flat).reshape(self.weight.shape[1:])


class Sparse(Features):
    """Successor lists, padded with zero weights."""

    successor: Data  # [M, A, n] int32
    weight: Data  # [M, d, A, n]

    @property
    def dimension(self) -> int:
        return self.weight.shape[1]

    def apply(self, value: Array) -> Array:
        return dot(self.weight, take(value, self.successor)[:, None])


class Shared(Features):
    """ψ₂(s') of Example A.3, which is the same for every state and action. A factor of `Product`."""

    weight: Data  # [S, d]

    @property
    def dimension(self) -> int:
        return self.weight.shape[1]

    def apply(self, value: Array) -> Array:
        return einsum("sd,s->d", self.weight, value)[:, None, None]


class Product(Features):
    """φ(s'|s, a) = ψ(s, a) ⊗ inner(s'|s, a): Example A.2 over base kernels, and A.3 over `Shared`."""

    psi: Data  # [d / inner.dimension, A, n]
    inner: Features

    @property
    def dimension(self) -> int:
        return self.psi.shape[0] * self.inner.dimension

    def apply(self, value: Array) -> Array:
        return (self.psi[:, None] * self.inner.apply(value)).reshape(-1, *self.psi.shape[1:])


class Tabular(Features):
    """Example A.1: θ is the kernel, as [S, A, S'] flattened, and φ_V(s, a) is V in block s·A + a.

    The planner and the regression work block by block, and so never ask for φ_V as a d-vector.
    """

    states: int = static()
    actions: int = static()

    @property
    def dimension(self) -> int:
        return self.states**2 * self.actions
