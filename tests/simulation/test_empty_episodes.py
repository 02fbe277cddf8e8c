"""An episode that starts at a goal costs nothing and takes no step, in every engine."""

import numpy as np
import pytest

import levis_jax as lj

SEEDS, EPISODES, EMPTY = 256, 200, 0.75


def exits():
    """One step ends an episode, at cost 1 or 3."""
    kernel = np.tile([0.0, 1.0], (2, 2, 1))
    return lj.from_kernels([kernel], [1.0], [[1, 3], [0, 0]], start=[1 - EMPTY, EMPTY])


def simulated(engine, learner):
    options = {"checkpoints": [1, 2, 3, 50, EPISODES], "engine": engine}
    return lj.simulate(exits(), learner, episodes=EPISODES, seeds=SEEDS, **options)


@pytest.mark.parametrize("engine", ["plain", "steps", "leaps"])
def test_the_steps_are_binomial_and_the_rest_is_free(engine):
    runs = simulated(engine, lj.FixedPolicy(np.array([1, 0])))
    assert not runs.status.any()
    np.testing.assert_allclose(runs.gap_regret[:, -1], 2 * runs.steps)
    np.testing.assert_allclose(runs.regret[:, -1], 3 * runs.steps - EPISODES * (1 - EMPTY))
    mean, variance = runs.episodes * (1 - EMPTY), runs.episodes * EMPTY * (1 - EMPTY)
    assert np.all(np.abs(runs.gap_regret.mean(axis=0) / 2 - mean) < 4 * np.sqrt(variance / SEEDS))
    assert runs.steps.var() == pytest.approx(variance[-1], rel=0.3)


def test_both_stepped_engines_give_one_run():
    plain, fast = (simulated(engine, lj.PosteriorSampling()) for engine in ("plain", "steps"))
    np.testing.assert_array_equal(plain.steps, fast.steps)
    np.testing.assert_allclose(plain.regret, fast.regret)
