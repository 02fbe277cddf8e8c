"""The unit of cost changes no run, except where the paper's own numbers fix it."""

import jax
import numpy as np
import pytest

import levis_jax as lj
from levis_jax.learners import greedy_policy
from levis_jax.simulation import Simulation

HARD, GRID = lj.instances.hard(), lj.instances.gridworld(rows=2, columns=3)


@pytest.mark.parametrize(
    ("ssp", "learner"),
    [(HARD, lj.TightLevis()), (GRID, lj.TightLevis()), (HARD, lj.Greedy()), (GRID, lj.PosteriorSampling())],
    ids=["tight", "tight on a grid", "greedy", "posterior"],
)
@pytest.mark.slow
def test_runs_are_the_same_in_any_unit(ssp, learner):
    plain, *scaled = (
        lj.simulate(ssp.with_cost(unit), learner, episodes=2000, seeds=4, engine="plain")
        for unit in (1, 1e-6, 1e-13, 1e7)
    )
    for runs, unit in zip(scaled, (1e-6, 1e-13, 1e7), strict=True):
        assert not runs.status.any()
        np.testing.assert_array_equal(runs.steps, plain.steps)
        np.testing.assert_allclose(runs.gap_regret / unit, plain.gap_regret, atol=1e-6)


def test_the_default_tolerance_of_evi_follows_the_costs():
    region = lj.Ellipsoid(GRID.theta, np.eye(4), 0.05)
    plain, small = (lj.evi(GRID.with_cost(unit).model, region) for unit in (1, 1e-9))
    assert small.sweeps == plain.sweeps > 10
    np.testing.assert_allclose(small.q * 1e9, plain.q, rtol=1e-9)


@pytest.mark.parametrize("x64", [True, False])
def test_a_users_learner_gets_ties_in_its_own_unit(x64):
    with jax.enable_x64(x64):
        for unit in (1e-12, 1e-6, 1e9):
            q = np.tile(unit * np.array([1.001, 1, 1 + 1e-12]), (200, 1))
            assert set(greedy_policy(q, jax.random.key(0)).tolist()) == {1, 2}


@pytest.mark.parametrize("learner", [lj.Levis(1.0), lj.BernsteinLevis(1.0)])
def test_the_papers_learners_warn_of_small_costs(learner):
    with pytest.warns(lj.LevisWarning, match=r"costs are about 1e-06.*ε = 1/t"):
        Simulation(HARD.with_cost(1e-6), learner, episodes=1)


def test_a_very_cheap_cycle_is_announced_and_a_floor_ends_the_warning(recwarn):
    ring = lj.instances.zero_cost_cycles()
    ssp = ring.with_cost(np.maximum(ring.model.cost, 1e-7))
    with pytest.warns(lj.LevisWarning, match=r"cycle whose steps cost under.*states 0, 1, 2.*cost_floor"):
        Simulation(ssp, lj.TightLevis(), episodes=1)
    Simulation(ssp, lj.TightLevis(cost_floor=0.01), episodes=1)
    Simulation(GRID.with_cost(1e-7), lj.TightLevis(), episodes=1)
    assert not recwarn.list
