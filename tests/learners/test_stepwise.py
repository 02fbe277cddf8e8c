"""Learners that learn at every step, and their two engines."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp

import levis_jax as lj
from levis_jax._numerics import xla
from levis_jax.learners.tabular.betting import BETS, WEIGHTS
from levis_jax.testing import check_learner

GRID = lj.instances.gridworld(features="tabular")


def test_q_learning_is_the_textbooks():
    trace = lj.trace(GRID, lj.QLearning(exploration=0), episodes=200, seed=1)
    q, visits = np.zeros((12, 4)), np.zeros((12, 4))
    for step in trace.transitions:
        pair = step.state, step.action
        assert q[pair] <= q[step.state].min() + 1e-12
        q[pair] += 0.5 / (1 + visits[pair] / 100) * (step.cost + q[step.next_state].min() - q[pair])
        visits[pair] += 1
    np.testing.assert_array_equal(trace.runs.policy[0], q.argmin(axis=1))


def test_q_learning_explores_as_often_as_it_is_told():
    runs = lj.simulate(GRID, lj.QLearning(exploration=1, half_life=None), episodes=400, seeds=3, visits=True)
    share = runs.visits.sum(axis=(0, 1)) / runs.steps.sum()
    np.testing.assert_allclose(share, 0.25, atol=0.01)


def exact_bound(samples, counts, level):
    def excess(mean):
        return logsumexp(counts @ np.log1p(BETS * (samples[:, None] / mean - 1)), b=WEIGHTS) - level

    average = counts @ samples / counts.sum()
    return brentq(excess, 1e-200, average) if average > 0 and excess(1e-200) > 0 else 0.0


@pytest.mark.slow
def test_real_time_betting_stays_under_the_exact_bound_and_near_it():
    """Its Q is the highest of bounds from earlier counts and lower values, so the oracle keeps them all."""
    trace = lj.trace(GRID, lj.RealTimeBetting(), episodes=400, checkpoints=[400])
    value, counts, best = trace.epochs.value[-1], np.zeros((12, 4, 12)), np.ones((12, 4))
    for step in trace.transitions:
        pair = step.state, step.action
        counts[*pair, step.next_state] += 1
        best[pair] = max(best[pair], 1 + exact_bound(value, counts[pair], np.log(11 / 0.01)))
    assert np.all(value[:-1] <= best.min(axis=1)[:-1] + 1e-9)
    assert value[0] > 0.95 * best[0].min()


@pytest.mark.optimised
@pytest.mark.parametrize("ssp", [GRID, GRID.with_bernoulli_cost(3).with_hidden_cost(), lj.instances.hard()])
def test_real_time_betting_is_optimistic_as_often_as_promised_and_learns(ssp):
    runs = lj.simulate(ssp, lj.RealTimeBetting(failure_probability=0.05), episodes=10**4, seeds=200)
    assert runs.optimistic.mean() >= 0.95 and not runs.status.any()
    gap = runs.gap_regret.mean(axis=0)
    assert gap[-1] < 5 * gap[runs.episodes == 1000]


@pytest.mark.slow
def test_outcomes_that_find_no_room_are_reported_and_stay_optimistic():
    with pytest.warns(lj.LevisWarning, match="UNCONVERGED"):
        runs = lj.simulate(GRID, lj.RealTimeBetting(transitions=20), episodes=50, max_steps=10**6)
    assert runs.optimistic.all()


@pytest.mark.device
@pytest.mark.parametrize(
    "kind", [lj.QLearning, *(pytest.param(x, marks=pytest.mark.slow) for x in (lj.RealTimeBetting, lj.ViSsp))]
)
def test_an_accelerators_engine_gives_the_same_runs(kind):
    options = {"episodes": 40, "seeds": 5, "visits": True}
    with xla.compiling_for("cpu"):
        serial = lj.simulate(GRID, kind(), **options, devices=jax.devices("cpu")[:1])
    with xla.compiling_for("gpu"):
        lockstep = lj.simulate(GRID, kind(), **options)
    for name in ("regret", "visits", "policy", "optimistic"):
        np.testing.assert_array_equal(getattr(serial, name), getattr(lockstep, name), name)


class Mine(lj.StepLearner):
    copies: bool = False

    def start(self, model, key):
        return {"q": jnp.where(model.available, 0.0, jnp.inf), "steps": 0}

    def act(self, model, memory, state, key):
        return jnp.argmin(memory["q"][state] + 1e-3 * jax.random.uniform(key, (model.actions,)))

    def observe(self, model, memory, state, action, next_state, cost):
        q = memory["q"]
        new = q.at[state, action].add(0.1 * (cost + q[next_state].min() - q[state, action]))
        return {
            "q": jnp.where(cost > 0.5, new, 0.99 * q) if self.copies else new,
            "steps": memory["steps"] + 1,
        }


@pytest.mark.slow
def test_check_learner_names_a_table_that_is_copied_at_each_step():
    with warnings.catch_warnings(action="error", category=lj.LevisWarning):
        check_learner(Mine())
    with pytest.warns(lj.LevisWarning, match=r"whole of memory\['q'\]"):
        check_learner(Mine(copies=True))


class Wild(Mine):
    def act(self, model, memory, state, key):
        return jnp.where(memory["steps"] < 30, 0, model.actions)


class Growing(Mine):
    def observe(self, model, memory, *step):
        return memory | {"q": memory["q"][1:]}


def test_what_a_step_learner_gets_wrong_is_named():
    with pytest.warns(lj.LevisWarning, match="INVALID"):
        runs = lj.simulate(GRID, Wild(), episodes=100)
    assert runs.steps[0] == 30
    with pytest.raises(ValueError, match=r"memory\['q'\] is float64\[12, 4\] from start"):
        lj.simulate(GRID, Growing(), episodes=1)
    with pytest.raises(ValueError, match="cannot leap"):
        lj.simulate(GRID, lj.QLearning(), episodes=10, engine="leaps")
