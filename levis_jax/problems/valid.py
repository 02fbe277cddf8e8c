"""The valid set: the parameters θ that give a transition kernel (the paper's set B)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from levis_jax._numerics.arrays import Array, Data, matmul
from levis_jax._numerics.frozen import Frozen, static
from levis_jax._numerics.xla import total


class Polytope(Frozen):
    """θ = origin + basis·z + null·w, for any w, and any z with normals·z <= offsets."""

    origin: Data  # [d], strictly inside, with no part along `null`
    basis: Data  # [d, k], orthonormal; k is 0 when the set is one point
    null: Data  # [d, any], orthonormal: the directions that change no probability
    normals: Data  # [m, k], unit rows
    offsets: Data  # [m], positive
    extent: Data  # [k], the largest |z_i| in the set
    slack: Data  # [], how far rounding in the features can have moved the set

    @property
    def dimension(self) -> int:
        """k, the number of free directions that change a probability."""
        return self.basis.shape[1]

    def polytope(self, xp: Any = jnp) -> "Polytope":
        return self

    def tangent(self, vectors: Array) -> Array:
        """The part of vectors[d, J] that lies along the free directions."""
        return matmul(self.basis, matmul(self.basis.T, vectors))


class Simplices(Frozen):
    """Each row of θ.reshape(blocks, size) is a distribution. Rows that are not free are one vertex."""

    free: Data  # [F] int32, the free blocks
    vertex: Data  # [blocks] int32, where a block that is not free has its 1, and -1 for a free block
    size: int = static()

    @classmethod
    def product(cls, blocks: int, size: int) -> "Simplices":
        """`blocks` simplices, all of them free."""
        return cls(np.arange(blocks, dtype=np.int32), np.full(blocks, -1, np.int32), size)

    @property
    def blocks(self) -> int:
        return self.vertex.shape[0]

    @property
    def dimension(self) -> int:
        """k, the number of free directions."""
        return self.free.shape[0] * (self.size - 1)

    def middle(self) -> Array:
        """The centroid, as [blocks, size]."""
        pinned = jax.nn.one_hot(self.vertex, self.size, dtype=float)
        return jnp.where(self.vertex[:, None] < 0, 1 / self.size, pinned)

    def tangent(self, vectors: Array) -> Array:
        """The part of vectors[d, J] that lies along the free directions."""
        blocks = vectors.reshape(self.blocks, self.size, -1)
        blocks = blocks - total(blocks, axis=1)[:, None] / self.size
        return jnp.where(self.vertex[:, None, None] < 0, blocks, 0).reshape(vectors.shape)

    def polytope(self, xp: Any = jnp) -> Polytope:
        """The same set as inequalities, one for each coordinate of a free block, in JAX or in NumPy."""
        floats = functools.partial(xp.asarray, dtype=float)
        basis = scipy.linalg.helmert(self.size).T  # [size, size - 1]
        length = np.sqrt(1 - 1 / self.size)  # of each row of the basis
        rows = self.size if self.size > 1 else 0
        count, vertex = self.free.shape[0], self.vertex[:, None]
        return Polytope(
            origin=xp.where(vertex < 0, 1 / self.size, floats(vertex == xp.arange(self.size))).ravel(),
            basis=xp.kron(floats(self.free == xp.arange(self.blocks)[:, None]), floats(basis)),
            null=xp.zeros((self.blocks * self.size, 0)),
            normals=xp.kron(xp.eye(count), floats(-basis[:rows] / length)),
            offsets=xp.ones(count * rows) / (self.size * length),
            extent=xp.tile(floats(np.abs(basis).max(axis=0)), count),
            slack=floats(0.0),
        )
