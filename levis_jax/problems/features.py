"""Feature families. Each computes φ_V(s, a) = Σ φ(s'|s, a) V(s') at a cost that follows its structure.

Only live states have rows, because the valid set fixes what follows a goal. The rows of unavailable
actions are zero. State and action axes come last (see `levis_jax._numerics.arrays`).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, dot, einsum, matmul, take
from levis_jax._numerics.frozen import Frozen, static
from levis_jax._numerics.xla import computed_once


class Kernel(NamedTuple):
    """The transitions of the live states. It is in NumPy arrays if the features and θ were."""

    successor: Data  # [M, A, n], or [S, 1, 1] if every state is listed
    probability: Data  # [M, A, n]

    @classmethod
    def dense(cls, probability: Data) -> "Kernel":
        return cls(np.arange(len(probability), dtype=np.int32)[:, None, None], probability)

    def expected(self, value: Array) -> Array:
        """[A, n]: the mean of value[S] after one step."""
        return jnp.sum(self.probability * take(value, self.successor), axis=0)


def _mixed(weight: Data, theta: Data) -> Data:
    """weight[M, d, A, n] times theta[d, A, n]. On the host, a fixed order gives all machines one result."""
    if isinstance(weight, np.ndarray) and isinstance(theta, np.ndarray):
        return sum(weight[:, i] * theta[i] for i in range(len(theta)))
    return einsum("mdan,dan->man", weight, theta)


class Features(Frozen):
    """The interface of a feature family."""

    @property
    def dimension(self) -> int:
        """d."""
        raise NotImplementedError

    def apply(self, value: Array) -> Array:
        """φ_V as [d, A, n], for value[S]."""
        raise NotImplementedError

    def kernel(self, theta: Data) -> Kernel:
        """<φ, θ> for theta[d, 1, 1], or for each pair's own theta[d, A, n]."""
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

    def kernel(self, theta: Data) -> Kernel:
        return Kernel.dense(_mixed(self.weight, theta))


class Sparse(Features):
    """Successor lists, padded with zero weights."""

    successor: Data  # [M, A, n] int32
    weight: Data  # [M, d, A, n]

    @property
    def dimension(self) -> int:
        return self.weight.shape[1]

    def apply(self, value: Array) -> Array:
        return _sparse_product(self.successor, self.weight, value[:, None])[..., 0]

    def kernel(self, theta: Data) -> Kernel:
        return Kernel(self.successor, _mixed(self.weight, theta))


def _product(successor: Array, weight: Array, values: Array) -> Array:
    """φ_V as [d, A, n, lanes], for values[S, lanes]."""
    return dot(weight[..., None], take(values, successor)[:, None])


_sparse_product = jax.custom_batching.custom_vmap(_product)


@_sparse_product.def_vmap
def _sparse_product_batched(size: int, batched: list[bool], *arguments: Array) -> tuple[Array, bool]:
    """Keep the lanes last, so that one lookup of a successor fetches a contiguous row for all of them."""
    if any(batched[:2]):
        return jax.vmap(_product, [0 if flag else None for flag in batched])(*arguments), True
    successor, weight, values = arguments
    phi = _sparse_product(successor, weight, jnp.moveaxis(values, 0, 1).reshape(values.shape[1], -1))
    return jnp.moveaxis(computed_once(phi).reshape(*phi.shape[:3], size, -1), 3, 0), True


class Shared(Features):
    """ψ₂(s') of Example A.3, which is the same for every state and action. A factor of `Product`."""

    weight: Data  # [S, d]

    @property
    def dimension(self) -> int:
        return self.weight.shape[1]

    def apply(self, value: Array) -> Array:
        return einsum("sd,s->d", self.weight, value)[:, None, None]

    def kernel(self, theta: Data) -> Kernel:
        return Kernel.dense(_mixed(self.weight[..., None, None], theta))


class Product(Features):
    """φ(s'|s, a) = ψ(s, a) ⊗ inner(s'|s, a): Example A.2 over base kernels, and A.3 over `Shared`."""

    psi: Data  # [d / inner.dimension, A, n]
    inner: Features

    @property
    def dimension(self) -> int:
        return self.psi.shape[0] * self.inner.dimension

    def apply(self, value: Array) -> Array:
        return (self.psi[:, None] * self.inner.apply(value)).reshape(-1, *self.psi.shape[1:])

    def kernel(self, theta: Data) -> Kernel:
        blocks = theta.reshape(len(self.psi), -1, *theta.shape[1:])
        return self.inner.kernel(_mixed(blocks.swapaxes(0, 1), self.psi))


class Tabular(Features):
    """Example A.1: θ is the kernel, as [S, A, S'] flattened, and φ_V(s, a) is V in block s·A + a.

    The planner and the regression work block by block, and so never ask for φ_V as a d-vector.
    """

    states: int = static()
    actions: int = static()

    @property
    def dimension(self) -> int:
        return self.states**2 * self.actions
