"""Runs that say how many leaps they took, and a learner with a trigger of its own."""

import jax.numpy as jnp

import levis_jax as lj
from levis_jax.learners import Epoch, Trigger
from levis_jax.simulation import Simulation


def leapt(ssp, learner, episodes, seeds, **options):
    """The runs, and the final snapshot."""
    simulation = Simulation(ssp, learner, episodes=episodes, engine="leaps", **options)
    batch = simulation.advance(simulation.start(seeds), seconds=1200)
    assert simulation.finished(batch)
    return simulation.result(batch), simulation.snapshot(batch)


class Stays(Trigger):
    quota: jnp.ndarray

    def due(self, visits):
        return visits.total(jnp.array([1.0, 0.0])).sum() >= self.quota


class Counting(lj.Learner):
    """Written for int32. An epoch ends when it has `growth` times the last one's stays in state 0."""

    growth: int = 3

    def start(self, model, key):
        return Epoch(jnp.zeros(2, int), Stays(jnp.int32(1)), {"quota": jnp.int32(1), "late": jnp.int32(0)})

    def update(self, model, memory, visits, key):
        stays = jnp.sum(jnp.where(visits.next_state == 0, visits.arrivals, 0), dtype=visits.arrivals.dtype)
        quota = memory["quota"] * self.growth
        memory = {"quota": quota, "late": memory["late"] + stays - memory["quota"]}
        return Epoch(jnp.zeros(2, int), Stays(quota), memory)
