"""Betting against a literal version, and its guarantee where it can fail."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp

import levis_jax as lj
from levis_jax.learners.tabular.betting import BETS, WEIGHTS, lower_bound
from levis_jax.limits import TooLargeError

GRID = lj.instances.gridworld(rows=2, columns=3, success=0.7, features="tabular")
DATA = Path(__file__).parents[3] / "shared/data"


def literal_bound(samples, counts, level):
    def excess(log_mean):
        factors = np.log1p(BETS[:, None] * (samples / np.exp(log_mean) - 1))
        return logsumexp(factors @ counts, b=WEIGHTS) - level

    return 0.0 if excess(-80) < 0 else np.exp(brentq(excess, -80, 20, xtol=1e-14))


def test_the_bound_solves_its_equation_and_is_never_above_the_root():
    assert WEIGHTS.sum() == pytest.approx(1) and 0 < BETS.min() < BETS.max() < 1
    rng, size = np.random.default_rng(0), 400
    samples = rng.exponential(size=(4, size)) * (rng.random((4, size)) < 0.7)
    counts = np.floor(10 ** (rng.uniform(-0.2, 1, (4, size)) * rng.uniform(0, 12, size)))
    zeros, guess = rng.integers(0, 3, size), rng.exponential(size=size) * (rng.random(size) < 0.5)
    true = [
        literal_bound(np.append(x, 0), np.append(n, z), 8)
        for x, n, z in zip(samples.T, counts.T, zeros, strict=True)
    ]
    for tolerance in (1e-2, 1e-9):
        found = jax.jit(lower_bound)(samples, counts, 1.0 * zeros, 8.0, guess, tolerance)
        assert found.settled.all() and np.all(found.mean <= np.array(true) + 1e-12)
        np.testing.assert_allclose(found.mean, true, atol=tolerance, rtol=0)


def test_the_bound_keeps_closing_in_as_one_over_root_n():
    counts = np.array([[1.0], [1.0]]) * 10.0 ** np.array([4, 8, 12])
    found = lower_bound(np.array([[0.0], [2.0]]) + 0 * counts, counts, np.zeros(3), 8.0, np.zeros(3), 1e-12)
    assert np.all(np.abs((1 - found.mean) * np.sqrt(counts.sum(axis=0)) - 5.5) < 1.5)


def test_the_bound_errs_less_often_than_its_level_at_all_times_at_once():
    ones = np.cumsum(np.random.default_rng(0).random((300, 400)) < 0.9, axis=1)
    zeros = (np.arange(1, 401) - ones).ravel() * 1.0

    def erring(level):
        found = jax.jit(lower_bound)(
            np.ones((1, ones.size)), 1.0 * ones.reshape(1, -1), zeros, level, 0 * zeros, 1e-6
        )
        return np.mean(found.mean.reshape(ones.shape).max(axis=1) > 0.9)

    assert 0.1 < erring(np.log(1 / 0.3)) <= 0.3 < erring(np.log(1 / 0.3) / 3)


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.slow
def test_plans_are_those_of_literal_value_iteration_and_an_agent_makes_them_too(hidden):
    ssp = GRID.with_cost(np.random.default_rng(0).uniform(0.1, 1, (6, 4))).with_bernoulli_cost()
    ssp, floor = ssp.with_hidden_cost() if hidden else ssp, 0.3
    learner = lj.Betting(cost_floor=floor, failure_probability=0.2)
    trace = lj.trace(ssp, learner, episodes=150, seed=1)
    steps, epochs, level = trace.transitions, trace.epochs, np.log(5 * (1 + hidden) / 0.2)
    assert epochs.optimistic.all() and not epochs.status.any() and np.all(np.diff(epochs.value, axis=0) >= 0)

    def backup(value, end):
        q = np.zeros((5, 4))
        for state, action in np.ndindex(q.shape):
            own = steps[:end][(steps.state[:end] == state) & (steps.action[:end] == action)]
            ones, known = np.ones(len(own.state)), floor if hidden else max(ssp.cost[state, action], floor)
            q[state, action] = known + literal_bound(value[own.next_state], ones, level)
            if hidden:
                q[state, action] = max(
                    q[state, action], literal_bound(own.cost + value[own.next_state], ones, level)
                )
        return q

    q, agent = np.zeros((5, 4)), lj.Agent(ssp.model, learner, seed=1)
    for step, value in zip(epochs.step[1:150], epochs.value[1:150], strict=True):
        q = np.maximum(q, backup(value, step))  # the best bound so far, up to the plans' tolerance
        np.testing.assert_allclose(q.min(axis=1), value[:5], atol=4e-3)
    assert q.min(axis=1).max() > 2 * floor
    for state, action, next_state, cost in zip(
        steps.state, steps.action, steps.next_state, steps.cost, strict=True
    ):
        assert agent.act(state) == action
        agent.observe(state, action, next_state, cost=cost if hidden else None)


def test_outcomes_without_a_slot_are_reported_and_stay_optimistic():
    with pytest.warns(lj.LevisWarning, match="UNCONVERGED.*outcomes"):
        runs = lj.simulate(GRID, lj.Betting(outcomes=2), episodes=200, seeds=2, engine="plain")
    assert runs.optimistic.all()


def test_memory_follows_the_outcomes_and_a_refusal_names_the_learners_that_fit():
    taxi = lj.instances.taxi()
    assert lj.simulation.Simulation(taxi, lj.Betting(), episodes=10).bytes_per_seed < 100 * taxi.cost.size
    with pytest.raises(
        TooLargeError, match=r"One seed of TightLevis.*fit: Betting, .*Ssp, PosteriorSampling\.$"
    ):
        lj.simulate(taxi, lj.TightLevis(), episodes=10)


@pytest.mark.optimised
def test_regret_on_the_tabular_grid_and_optimism_under_leaps():
    ssp = lj.instances.gridworld(features="tabular")
    runs = lj.simulate(ssp, lj.Betting(), episodes=10**9, seeds=8, checkpoints=[10**4])
    assert runs.gap_regret[:, 0].mean() < 1000 and runs.gap_regret[:, 1].mean() < 10**5
    assert runs.optimistic.all() and not runs.status.any() and not runs.overshoots.any()


@pytest.mark.optimised
def test_optimism_holds_where_it_can_fail_and_a_smaller_level_is_caught():
    ssp = lj.from_transitions([0, 0], [0, 0], [0, 1], [0.9, 0.1], 1.0)  # one pair, so no union bound is spent

    def optimistic(failure_probability):
        learner = lj.Betting(failure_probability=failure_probability, growth=0.01)
        return lj.simulate(ssp, learner, episodes=1000, seeds=400, checkpoints=1).optimistic.mean()

    assert optimistic(0.9) < 0.7 <= optimistic(0.3) < 1


@pytest.mark.optimised
@pytest.mark.skipif(not DATA.exists(), reason="the published problems are not shipped")
def test_a_published_table():
    runs = lj.simulate(lj.load_problem(DATA / "consensus.npz"), lj.Betting(), episodes=10**4)
    assert runs.optimistic.all() and not runs.status.any() and runs.gap_regret[0, -1] < 2e4
