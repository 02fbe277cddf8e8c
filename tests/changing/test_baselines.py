"""`Restarted` against its definition, and `OReps` against a convex solver and its bound."""

import clarabel
import jax
import numpy as np
import pytest
import scipy.sparse as sp

import levis_jax as lj
from levis_jax import study
from levis_jax.learners.tabular.o_reps import Flows, projected
from levis_jax.testing import check_learner
from tests.changing.support import BASE, COSTS, THETAS, costs
from tests.learners.four_ways import WAYS, Epochs, Steps

slow = pytest.mark.slow
GRID = lj.instances.gridworld(rows=2, columns=3)


@pytest.mark.parametrize("way", [pytest.param(way, marks=slow if way._compiled else ()) for way in WAYS])
def test_each_life_of_a_restarted_learner_is_that_of_a_new_agent(way):
    ssp, learner = lj.changing(THETAS, 11), lj.Restarted(way(), every=15)
    trace = lj.trace(ssp, learner, episodes=50)
    assert lj.simulate(ssp, learner, episodes=50).steps == trace.runs.steps
    agent, lives = lj.Agent(BASE.model, WAYS[1]()), 1
    for step in trace.transitions:
        assert agent.act(step.state) == step.action
        agent.observe(step.state, step.action, step.next_state)
        if agent.episodes == 15:
            agent, lives = lj.Agent(BASE.model, WAYS[1]()), lives + 1
    assert lives == 4


@slow
@pytest.mark.parametrize(("episodes", "every"), [(500, 10**12), (10**10, 10**10 + 1)])
def test_before_its_first_restart_it_is_the_learner(episodes, every):
    learners = lj.Levis(9), lj.Restarted(lj.Levis(9), every=every)
    own, wrapped = (lj.simulate(BASE, each, episodes=episodes, seeds=4) for each in learners)
    np.testing.assert_allclose(wrapped.gap_regret, own.gap_regret, rtol=1e-6)
    np.testing.assert_array_equal([wrapped.epochs, wrapped.covered], [own.epochs, own.covered])


@slow
def test_restarts_at_the_changes_keep_coverage_and_repeat_the_regret():
    first = lj.instances.hard(d=2)
    ssp = lj.changing([first, first.with_theta(first.theta * [-1, 1])], 3 * 10**9)
    sizes = {"episodes": 6 * 10**9, "checkpoints": [3 * 10**9], "seeds": 32}
    plain, fresh = (
        lj.simulate(ssp, x, **sizes) for x in (lj.TightLevis(), lj.Restarted(lj.TightLevis(), every=3e9))
    )
    assert not plain.covered.any()
    assert fresh.covered.all()
    assert fresh.optimistic.all()
    assert fresh.gap_regret[:, 1].mean() == pytest.approx(2 * fresh.gap_regret[:, 0].mean(), rel=0.2)
    assert plain.gap_regret[:, 1].min() > 100 * fresh.gap_regret[:, 1].max()


@slow
@pytest.mark.parametrize(
    "inner",
    [
        lj.UniformRandom(),
        lj.Betting(),
        lj.PosteriorSampling(),
        lj.AnytimeLevis(),
        lj.RealTimeBetting(),
        Epochs(),
        Steps(),
    ],
)
def test_restarted_keeps_the_contract(inner, recwarn):
    check_learner(lj.Restarted(inner, every=30))
    assert isinstance(inner, Steps) or not [each for each in recwarn if "Each step" in str(each.message)]


def test_restarted_refuses_wrong_arguments():
    with pytest.raises(ValueError, match="an instance of a Learner"):
        lj.Restarted(lj.Levis, every=5)
    with pytest.raises(ValueError, match="every must be"):
        lj.Restarted(lj.QLearning(), every=0)


@pytest.mark.parametrize("seed", range(6))
def test_the_projection_is_that_of_a_convex_solver(seed):
    rng, ssp = np.random.default_rng(seed), GRID if seed % 2 else BASE
    states, actions = ssp.cost.shape
    live, weight = ssp.model.live, np.exp(rng.normal(0, 2, (states - 1, actions)))
    limit = lj.solve(ssp.with_cost(1)).start_value * (1.05, 1.3, 100)[seed // 2]
    log_q, found = jax.jit(projected)(Flows.of(ssp), np.log(weight).ravel(), limit)

    entering = ssp.kernel()[live][:, :, live].reshape(weight.size, -1).T
    q, price = by_clarabel(
        weight.ravel(), np.repeat(np.eye(len(live)), actions, 1) - entering, ssp.start[live], limit
    )
    assert found
    np.testing.assert_allclose(np.exp(log_q), q, atol=1e-4)
    assert (price > 1e-4) == (seed < 4)


def by_clarabel(weight, flow, start, limit):
    """The least Σ t - q with t >= q·ln(q / weight), and the price of the limit. The unknowns are q and t."""
    size, settings = len(weight), clarabel.DefaultSettings()
    settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel = False, 1e-10, 1e-10
    cones = np.hstack([np.kron(np.eye(size), column) for column in ([[0], [-1], [0]], [[1], [0], [0]])])
    rows = np.vstack([np.pad(np.vstack([flow, np.ones(size)]), ((0, 0), (0, size))), cones])
    solution = clarabel.DefaultSolver(
        sp.csc_matrix((2 * size, 2 * size)),
        np.repeat([-1.0, 1.0], size),
        sp.csc_matrix(rows),
        np.concatenate([start, [limit], np.kron(weight, [0, 0, 1])]),
        [clarabel.ZeroConeT(len(start)), clarabel.NonnegativeConeT(1), *[clarabel.ExponentialConeT()] * size],
        settings,
    ).solve()
    assert solution.status == clarabel.SolverStatus.Solved
    return solution.x[:size], solution.z[len(start)]


def test_a_state_that_cannot_be_reached_gets_no_occupancy():
    rows = [(0, 0, 2, 1.0, 1.0), (0, 1, 2, 1.0, 0.5), (1, 0, 0, 1.0, 1.0), (1, 1, 1, 1.0, 1.0)]
    kernel, cost = np.zeros((3, 2, 3)), np.zeros((3, 2))
    kernel[2, :, 2] = 1
    for state, action, next_state, chance, paid in rows:
        kernel[state, action, next_state], cost[state, action] = chance, paid
    ssp = lj.from_kernels([kernel], [1], cost)
    runs = lj.simulate(lj.changing([ssp, ssp.with_cost(cost / 2)], 1), lj.OReps(step_size=0.1), episodes=10)
    # In one state it is Hedge, and the second action has saved 5 · (0.5 + 0.25).
    assert runs.policy[0, 0, 1] == pytest.approx(1 / (1 + np.exp(-0.375)), abs=1e-8)
    assert not runs.status.any()


@slow
def test_static_regret_is_under_its_bound_and_grows_as_a_root(float32):
    tables = [BASE.with_cost(costs(seed)) for seed in range(20)]
    ssp, horizons = lj.changing(tables, 1), np.array([500, 2000, 8000])
    runs = [lj.simulate(ssp, lj.OReps(), episodes=k, seeds=16, checkpoints=1) for k in horizons]
    assert not any(each.status.any() for each in runs)
    # Gap regret has the mean of regret, so this is static regret with less noise.
    last = np.hstack([each.static_regret - each.regret + each.gap_regret for each in runs])
    diameter, paid = lj.solve(BASE.with_cost(1)).b_star, np.array([each.cost[:3] for each in tables])
    time = diameter * paid.max() / paid.min()
    assert np.all(last.mean(axis=0) < 2 * np.sqrt(diameter * time * horizons * np.log(8 * time)))
    slope = study.loglog_slope(horizons, last, window=(500, 8000))
    assert slope.low < 0.5
    assert slope.high < 0.65


@pytest.mark.parametrize(
    ("ssp", "options", "message"),
    [
        (BASE, {}, "OReps needs lj.changing"),
        (lj.changing(THETAS, 1), {}, "OReps needs lj.changing"),
        (lj.changing(COSTS, 1, feedback="bandit"), {}, "OReps needs lj.changing"),
        (lj.changing([BASE, BASE.with_cost(costs(1) * [1, 0])], 1), {}, "needs max_time"),
        (lj.changing(COSTS, 1), {"max_time": 1}, "max_time must be above"),
    ],
)
def test_oreps_refuses_what_it_cannot_do(ssp, options, message):
    with pytest.raises(ValueError, match=message):
        lj.simulate(ssp, lj.OReps(**options), episodes=5)
