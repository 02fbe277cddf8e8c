"""Each transition's probability as an affine function of the valid set's free coordinates.

An *entry* is one successor of one live state and action, and there are E = M·A·n of them. A valid θ is
origin + basis·z, under which an entry has the probability p = base + <slope, z>. With `xp=numpy` all of this
is derived on the host, in float64, so that a run need not do it at every plan.
"""

from types import ModuleType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, dot, epsilon, real, take
from levis_jax._numerics.xla import least
from levis_jax.problems.model import Model


class PreparedModel(Model):
    """A model as a run holds it, with tables that were derived from it once."""

    floor: Data = None  # a `Floor`
    pools: Data = None  # the entries of a likelihood

    @classmethod
    def of(cls, model: Model, **tables: Any) -> Self:
        return cls(**vars(model) | tables)


class Affine(NamedTuple):
    base: Data  # [E]
    slope: Data  # [k, E]
    scale: Data  # [E], the sum of the absolute terms of p, which bounds its rounding

    @classmethod
    def of(cls, model: Model, xp: ModuleType = jnp) -> Self:
        def column(model: Model, theta: Data) -> Data:
            return model.kernel(theta).probability.ravel()

        model, valid = _in_library(model, xp)
        base = column(model, valid.origin)
        if xp is np:
            slope = np.reshape([column(model, theta) for theta in valid.basis.T], (-1, len(base)))
        else:
            slope = jax.vmap(column, (None, 1))(model, valid.basis)
        absolute = model.replace(features=jax.tree.map(abs, model.features))
        largest = abs(valid.origin) + (abs(valid.basis) * valid.extent).sum(axis=1)
        return cls(base, slope, column(absolute, largest))


class Floor(NamedTuple):
    """Lower bounds on a kernel that hold for every valid θ."""

    successor: Data  # [M, A, n]. An entry that no θ allows repeats one that is possible.
    probability: Data  # [M, A, n]
    mass: Data  # [A, n], of each row: 1, less rounding

    @classmethod
    def of(cls, model: Model, xp: ModuleType = jnp) -> Self:
        """Exact for an entry whose slope is normal to a facet. Any other gets the bound of a box."""
        (base, slope, scale), (model, valid) = Affine.of(model, xp), _in_library(model, xp)
        successor, shaped = model.kernel(valid.origin)
        rounding = 2 * xp.finfo(base.dtype).eps * scale

        def swing(slope: Data) -> Data:
            return (abs(slope) * valid.extent[:, None]).sum(axis=0)

        # Parallel unit vectors are neighbours in the order of a generic projection. A wrong facet would
        # give a bound too, and only a weaker one.
        generic = np.random.default_rng(0).normal(size=(valid.dimension, 1))
        length, keys = xp.sqrt((slope**2).sum(axis=0)), (valid.normals.T * generic).sum(axis=0)
        order = xp.argsort(keys)
        own = -(slope * generic).sum(axis=0) / xp.where(length > 0, length, 1)
        facet = order[xp.searchsorted((keys[order[1:]] + keys[order[:-1]]) / 2, own)]
        by_facet = length * valid.offsets[facet] + swing(slope + length * valid.normals[facet].T)
        lowest = xp.maximum(base - xp.minimum(swing(slope), by_facet) - rounding, 0)

        rows = len(shaped), shaped[0].size
        total_slope = slope.reshape(valid.dimension, *rows).sum(axis=1)
        mass = (base - rounding).reshape(rows).sum(axis=0) - swing(total_slope)
        successor = xp.broadcast_to(successor, shaped.shape)
        likeliest = xp.take_along_axis(successor, shaped.argmax(axis=0)[None], axis=0)
        possible = xp.where(scale.reshape(shaped.shape) > 0, successor, likeliest)
        return cls(possible, lowest.reshape(shaped.shape), mass.reshape(shaped.shape[1:]))

    def expected(self, value: Array) -> Array:
        """[A, n]: a lower bound on the mean of value[S] >= 0 after one step."""
        reached = take(value, self.successor)
        lowest = least(reached)
        return (self.mass * lowest + dot(self.probability, reached - lowest)) * (1 - 4 * epsilon())


def _in_library(model: Model, xp: ModuleType) -> tuple[Model, Any]:
    """The model, and its valid set as a `Polytope`, in the arrays of `xp`."""
    if xp is np:
        model = jax.tree.map(np.asarray, model)
        return model, model.valid.polytope(np)
    return model, jax.tree.map(real, model.valid.polytope())
