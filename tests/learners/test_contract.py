"""Every built-in learner passes the contract that users' learners can run."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest

import levis_jax as lj
from levis_jax.learners import BUILT_IN, Epoch, Trigger
from levis_jax.testing import check_learner

OPTIONS = {
    "levis": {"value_bound": 9},
    "bernstein_levis": {"value_bound": 9},
    "home_levis": {"value_bound": 9},
    "eb_ssp": {"value_bound": 9},
    "fixed_policy": {"policy": [0, 1, 0, 0, 0]},
}


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.slow
def test_built_in(name):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Each step")
        check_learner(BUILT_IN[name](**OPTIONS.get(name, {})), ssp=new_costs() if name == "o_reps" else None)


def new_costs():
    grid = lj.instances.gridworld(rows=2, columns=2)
    return lj.changing([grid, grid.with_cost([[0.5], [1], [0.2], [0]] * np.ones(4))], 3)


def test_a_learner_that_needs_a_table_gets_one():
    class Tabular(lj.Learner, jit=False):
        def start(self, model, rng):
            return Epoch(
                np.ones(model.dimension).reshape(model.states, model.actions, -1)[:, 0, 0].astype(int)
            )

    check_learner(Tabular(), episodes=5)


class Always(Trigger):
    def due(self, visits):
        return visits.steps > 0


class Unavailable(lj.Learner):
    def start(self, model, key):
        return Epoch(jnp.full(model.states, model.actions - 1))


class Reshaping(lj.Learner):
    def start(self, model, key):
        return Epoch(jnp.zeros(model.states, int), Always(), jnp.zeros(2))

    def update(self, model, memory, visits, key):
        return Epoch(jnp.zeros(model.states, int), Always(), jnp.zeros(3))


class Flickering(Trigger, stays_due=True):
    def due(self, visits):
        return visits.steps % 7 == 3


class Fickle(lj.Learner):
    def start(self, model, key):
        return Epoch(jnp.zeros(model.states, int), Flickering(), jnp.int32(0))

    def update(self, model, memory, visits, key):
        return Epoch(jnp.full(model.states, visits.steps // 7 % 2), Flickering(), visits.steps)


def test_the_contract_catches_broken_learners():
    with pytest.raises(AssertionError, match="INVALID"):
        check_learner(Unavailable())
    with pytest.raises(ValueError, match=r"memory is float64\[2\] from start and float64\[3\]"):
        check_learner(Reshaping())
    with pytest.raises(AssertionError, match="trigger"):
        check_learner(Fickle())


class Slower(lj.QLearning):
    rate: float = 0.1


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: lj.Levis(0.5), "value_bound"),
        (lambda: lj.Levis(np.nan), "value_bound"),
        (lambda: lj.Levis("3"), "value_bound"),
        (lambda: lj.Levis(3, ridge=0), "ridge"),
        (lambda: lj.Levis(3, failure_probability=1), "failure_probability"),
        (lambda: lj.Levis(3, cost_floor=-1), "cost_floor"),
        (lambda: lj.Levis(3, radius="tight"), "radius"),
        (lambda: lj.Levis(3, time_trigger="no"), "time_trigger"),
        (lambda: lj.TightLevis(radius_scale=-1), "radius_scale"),
        (lambda: lj.HomeLevis(3, levels=0), "levels"),
        (lambda: lj.HomeLevis(3, least_variance=0), "least_variance"),
        (lambda: lj.AnytimeLevis(growth=0), "growth"),
        (lambda: lj.Greedy(max_sweeps=0), "max_sweeps"),
        (lambda: lj.PosteriorSampling(prior=0), "prior"),
        (lambda: lj.LikelihoodLevis(guard=-1), "guard"),
        (lambda: lj.LikelihoodLevis(prior_count=0), "prior_count"),
        (lambda: lj.LinearPosteriorSampling(method="exact"), "method"),
        (lambda: lj.LinearPosteriorSampling(budget=0), "budget"),
        (lambda: lj.Betting(outcomes=0), "outcomes"),
        (lambda: lj.Betting(max_sweeps=2.5), "max_sweeps"),
        (lambda: lj.EbSsp(0.5), "value_bound"),
        (lambda: lj.ViSsp(transitions=2**31), "transitions"),
        (lambda: lj.OReps(max_time=0), "max_time"),
        (lambda: lj.QLearning(rate=None), "rate"),
        (lambda: lj.TightLevis(solver="exact"), "solver"),
        (lambda: lj.LinearPosteriorSampling(method="least_squares", prior_count=0), "prior_count"),
        (lambda: Slower(rate=2), "rate"),
        (lambda: lj.FixedPolicy("best"), "policy"),
    ],
)
def test_bad_parameters_are_named(make, name):
    with pytest.raises(ValueError, match=name):
        make()
