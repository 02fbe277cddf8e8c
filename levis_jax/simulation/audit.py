"""Diagnostics: a learner's epochs, held against the truth that it cannot see."""

from typing import Self

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, by_dtype, epsilon
from levis_jax._numerics.frozen import Frozen
from levis_jax.learners.protocol import Epoch
from levis_jax.simulation.world import World
from levis_jax.status import Status


class Audit(Frozen):
    """One seed's record so far. It steers nothing, except that an INVALID seed stops."""

    status: Array  # [] int32, the worst so far
    epochs: Array  # [] int32
    empty_epochs: Array  # [] int32
    unconverged_epochs: Array  # [] int32
    covered: Array  # [] bool
    optimistic: Array  # [] bool
    leaps: Data  # [] int64, or None under another engine
    overshoots: Data  # [] int32, or None: the leaps that passed a trigger

    @classmethod
    def start(cls, world: World, status: Array) -> Self:
        zero, yes = jnp.int32(0), jnp.bool(True)
        leaps, overshoots = (jnp.int64(0), zero) if world.leaps else (None, None)
        return cls(status, zero, zero, zero, yes, yes, leaps, overshoots)

    def after(self, world: World, epoch: Epoch, status: Array) -> Self:
        return self.replace(
            status=jnp.maximum(self.status, status),
            epochs=self.epochs + 1,
            empty_epochs=self.empty_epochs + (status == Status.EMPTY),
            unconverged_epochs=self.unconverged_epochs + (status == Status.UNCONVERGED),
            covered=self.covered & _covered(world, epoch),
            optimistic=self.optimistic & _optimistic(world, epoch),
        )


def _covered(world: World, epoch: Epoch) -> Array | bool:
    if epoch.region is None:
        return True
    return epoch.region.distance(world.theta) <= epoch.region.radius * (1 + 16 * epsilon())


def _optimistic(world: World, epoch: Epoch) -> Array | bool:
    if epoch.value is None:
        return True
    return jnp.all(epoch.value <= world.ceiling + by_dtype(1e-7, 1e-4) * jnp.max(world.ceiling))
