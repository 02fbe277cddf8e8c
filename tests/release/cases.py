"""What release 3c1e22d made the files of its folder from. Never rewrite those files."""

import jax.numpy as jnp

import levis_jax as lj
from levis_jax.learners import Epoch, Trigger

PROBLEMS = {
    "hard": lambda: lj.instances.hard(d=3),
    "grid": lambda: lj.instances.gridworld(),
    "tabular": lambda: lj.instances.gridworld(rows=1, columns=3, features="tabular"),
    "dense": lambda: lj.instances.random_mixture(states=5, actions=3, d=3),
    "base_models": lambda: lj.instances.base_models(),
    "factored": lambda: lj.instances.factored(),
    "ring": lambda: lj.instances.zero_cost_cycles(),
}
EPISODES, CHECKPOINTS, SEEDS = 1500, [1, 30, 400], [0, 7, 2**32 - 1]


class Every(Trigger):
    deadline: jnp.ndarray

    def due(self, visits):
        return visits.steps >= self.deadline


class Wrapping(lj.Learner):
    """A user's learner: int32 counters, a trigger of its own, and a built-in learner's memory in its own."""

    inner: lj.Learner
    value_bound: float = 3.0

    def start(self, model, key):
        return self.wrap(self.inner.start(model, key), jnp.int32(0))

    def update(self, model, memory, visits, key):
        return self.wrap(self.inner.update(model, memory["inner"], visits, key), visits.steps)

    def wrap(self, epoch, steps):
        memory = {"inner": epoch.memory, "began": steps}
        return Epoch(epoch.policy, Every(steps + steps // 2 + 1), memory, epoch.status, epoch.value)


RUNS = {
    "levis": ("grid", lj.Levis(7.0, radius="determinant")),
    "levis_tabular": ("tabular", lj.Levis(3.0, radius_scale=0.09, on_empty="nearest")),
    "tight_levis": ("base_models", lj.TightLevis()),
    "bernstein_levis": ("dense", lj.BernsteinLevis(5.0, radius_scale=0.01)),
    "greedy": ("factored", lj.Greedy()),
    "posterior_sampling": ("ring", lj.PosteriorSampling(cost_floor=0.1)),
    "uniform_random": ("dense", lj.UniformRandom()),
    "fixed_policy": ("hard", lj.FixedPolicy([1, 0])),
    "wrapping": ("hard", Wrapping(lj.Levis(3.0, radius_scale=0.3))),
}
