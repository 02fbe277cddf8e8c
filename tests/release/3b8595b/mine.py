"""A user's learners, as release 3b8595b ran them."""

import numpy as np

import levis_jax as lj
from levis_jax.learners import Epoch, VisitLimit

OFFSET = 0


class Dice(lj.StepLearner, jit=False):
    def start(self, model, rng):
        return np.zeros(2)

    def act(self, model, ended, state, rng):
        return int(rng.random() * (ended.sum() + 2) < ended[1] + 1 + OFFSET)

    def observe(self, model, ended, state, action, next_state, cost):
        ended[action] += model.goal[next_state]

    def summary(self, model, ended):
        return Epoch(None, value=np.zeros(2), info={"ended": ended})


class Turns(lj.Learner, jit=False):
    def start(self, model, rng):
        return Epoch(np.zeros(2, int), VisitLimit(1))

    def update(self, model, memory, visits, rng):
        return Epoch(np.full(2, (visits.episodes + OFFSET) % 2), VisitLimit(visits.steps // 4))
