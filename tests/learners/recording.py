"""A learner that wraps another and writes down each of its epochs."""

from types import SimpleNamespace

import jax.numpy as jnp

import levis_jax as lj
from levis_jax.simulation import Simulation

ROOM = 400


class Recording(lj.Learner):
    inner: lj.Learner

    def declare(self):
        return lj.learners.Declaration(cost_floor=self.inner.cost_floor)

    def start(self, model, key):
        log = {
            "count": jnp.int32(0),
            "times": jnp.zeros(ROOM, jnp.int32),
            "policies": jnp.zeros((ROOM, model.states), jnp.int32),
            "values": jnp.zeros((ROOM, model.states)),
        }
        return self.write(self.inner.start(model, key), log, 0)

    def update(self, model, memory, visits, key):
        return self.write(self.inner.update(model, memory["inner"], visits, key), memory["log"], visits.steps)

    def write(self, epoch, log, steps):
        entry = {"times": steps, "policies": epoch.policy, "values": epoch.value}
        log = {name: log[name].at[log["count"]].set(x) for name, x in entry.items()} | {
            "count": log["count"] + 1
        }
        return epoch.replace(memory={"inner": epoch.memory, "log": log})


def record(ssp, learner, episodes, seeds):
    """The runs, with a checkpoint at every tenth of them, and each seed's log."""
    simulation = Simulation(
        ssp,
        Recording(learner),
        episodes=episodes,
        checkpoints=range(episodes // 10, episodes, episodes // 10),
    )
    batch = simulation.advance(simulation.start(seeds), seconds=600)
    snapshot = simulation.snapshot(batch)
    log = {name: snapshot[f"mind.memory.log.{name}"] for name in ("count", "times", "policies", "values")}
    counts = log.pop("count")
    logs = [
        SimpleNamespace(**{name: x[i, :count] for name, x in log.items()}) for i, count in enumerate(counts)
    ]
    return simulation.result(batch), logs
