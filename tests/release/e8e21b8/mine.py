"""A user's learner, as a study of e8e21b8 ran it."""

import jax.numpy as jnp

import levis_jax as lj
from levis_jax.learners import Epoch, Trigger

OFFSET = 0


class Until(Trigger):
    deadline: jnp.ndarray

    def due(self, visits):
        return visits.steps >= self.deadline


class Turns(lj.Learner):
    growth: int = 2

    def start(self, model, key):
        return Epoch(jnp.zeros(2, jnp.int32), Until(jnp.int32(1)))

    def update(self, model, memory, visits, key):
        return Epoch(
            jnp.full(2, (visits.episodes + OFFSET) % 2, jnp.int32), Until(self.growth * visits.steps)
        )
