"""Leaps against closed forms, against steps, and against an independent implementation."""

import jax
import numpy as np
import pytest

import levis_jax as lj
from levis_jax.simulation import Simulation
from levis_jax.simulation.runs import rows_of
from tests.leaps.support import leapt
from tests.simulation.test_engines import awkward
from tests.study.support import assert_same_runs

HARD = lj.instances.hard()
LIMIT = 4  # standard errors
CASES = {
    "hard": (HARD, lj.Levis(3), 10**5, 1024),
    "mixture": (lj.instances.random_mixture(states=4, actions=3, d=3), lj.Levis(4), 200_000, 384),
    "tabular": (
        lj.instances.gridworld(rows=1, columns=3, success=0.55, features="tabular"),
        lj.Levis(5, radius_scale=0.3),
        200_000,
        384,
    ),
    "posterior": (lj.instances.hard(d=2, b_star=40, gap=0.005), lj.PosteriorSampling(), 50_000, 128),
}


def moments(x):
    """The mean and the variance of x[seeds], and the squares of their standard errors."""
    squares = (x - x.mean()) ** 2
    return np.array([x.mean(), squares.mean()]), np.array([x.var(), squares.var()]) / len(x)


@pytest.mark.optimised
@pytest.mark.device
def test_a_fixed_policy_has_its_closed_form_moments():
    """A random one, with a start distribution and two goals."""
    ssp, episodes = awkward(), 10**11
    policy, live = ssp.model.available * [1, 2, 4], ssp.model.live
    policy = policy / policy.sum(axis=1, keepdims=True)
    green = np.linalg.inv(np.eye(5) - np.einsum("sa,sat->st", policy, ssp.kernel())[live][:, live])
    time = green.sum(axis=1)
    mean, square = ssp.start[live] @ time, ssp.start[live] @ (2 * green @ time - time)
    runs, _ = leapt(ssp, lj.FixedPolicy(policy), episodes, 384, checkpoints=1)
    exact = episodes * (lj.evaluate(ssp, policy).start_value - lj.solve(ssp).start_value)
    for regret in (runs.regret, runs.gap_regret):
        assert abs(regret.mean() - exact) < LIMIT * np.sqrt(moments(regret)[1][0])

    def distance(steps):
        found, errors = moments(steps)
        return np.abs(found - episodes * np.array([mean, square - mean**2])) / np.sqrt(errors)

    steps = runs.steps.astype(float)
    assert distance(steps).max() < LIMIT
    # A small bias and a narrow spread would each show.
    assert distance((1 + 1e-5) * steps.mean() + 0.8 * (steps - steps.mean())).min() > LIMIT


def distance_between(*both):
    """The largest over the means and variances of regrets, steps and epochs."""
    worst = 0
    for field in ("regret", "gap_regret", "steps", "epochs"):
        (ours, error), (theirs, other) = (moments(getattr(each, field).astype(float)) for each in both)
        worst = max(worst, np.max(np.abs(ours - theirs) / np.sqrt(error + other + 1e-12)))
    return worst


@pytest.mark.optimised
@pytest.mark.parametrize("name", CASES)
def test_leaps_and_steps_agree_in_law(name):
    ssp, learner, episodes, count = CASES[name]
    seeds = range(10**6, 10**6 + count)
    stepped = lj.simulate(ssp, learner, episodes=episodes, seeds=seeds, checkpoints=1, engine="steps")
    runs, state = leapt(ssp, learner, episodes, count, checkpoints=1)
    assert not runs.status.any() and not runs.overshoots.any() and state["mind.leaps"].mean() >= 3
    assert distance_between(runs, stepped) < LIMIT
    if name == "hard":  # episodes that are 0.3% longer would show
        biased, _ = leapt(lj.instances.hard(b_star=3.009), learner, episodes, count, checkpoints=1)
        assert distance_between(biased, stepped) > LIMIT


@pytest.mark.optimised
def test_the_long_curve_meets_an_independent_one_in_any_batch():
    # From a separate implementation of leaps, with 128 seeds: mean gap regret and its standard error.
    mean, error = np.array([[31_168, 70_527, 118_946, 146_152, 166_707], [208, 464, 686, 917, 974]])
    options = {"episodes": 10**12, "checkpoints": [10**5, 10**6, 10**8, 10**10]}
    runs = lj.simulate(HARD, lj.Levis(3), seeds=256, **options)
    assert (
        not runs.status.any() and not runs.overshoots.any() and runs.covered.all() and runs.optimistic.all()
    )
    assert np.all(np.abs(runs.gap_regret.mean(axis=0) - mean) < LIMIT * error * np.sqrt(1 + 128 / 256))

    simulation = Simulation(HARD, lj.Levis(3), engine="leaps", devices=jax.local_devices()[:1], **options)
    rows = np.arange(255, 0, -9)
    batch = simulation.advance(simulation.start(rows), seconds=0.3)
    batch = simulation.advance(simulation.restore(simulation.snapshot(batch)), seconds=1200)
    assert_same_runs(simulation.result(batch), rows_of(runs, rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "mean", "error"),
    [(lj.TightLevis(), 5432, 68), (lj.BernsteinLevis(3), 2.55e8, 2e6), (lj.UniformRandom(), 1e12, 0)],
    ids=["tight", "bernstein", "uniform"],
)
def test_other_learners_meet_their_reference_values(learner, mean, error):
    runs = lj.simulate(HARD, learner, episodes=10**12, seeds=64, checkpoints=1)
    assert not runs.status.any() and not runs.overshoots.any()
    assert abs(runs.gap_regret.mean() - mean) < LIMIT * np.hypot(error, runs.gap_regret.std() / 8)
