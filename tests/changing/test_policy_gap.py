"""The quality of the policy in use, against `evaluate` and closed forms."""

import numpy as np
import pytest
from scipy import stats

import levis_jax as lj
from levis_jax.problems.exact.batches import policy_gaps
from levis_jax.study.analysis.statistics import as_values, median_interval, quantile_band, settling
from tests.changing.support import THETAS
from tests.learners.four_ways import Epochs, PlainEpochs, PlainSteps


@pytest.mark.parametrize("side", [3, 9])  # in dense arrays, and in sparse ones
def test_many_policies_have_the_gaps_of_evaluate(side):
    ssp, rng = lj.instances.gridworld(rows=side, columns=side), np.random.default_rng(side)
    best, shape = lj.solve(ssp), (20, *ssp.cost.shape)
    chosen = np.where(rng.random(shape[:2]) < 0.3, rng.integers(4, size=shape[:2]), best.policy)
    weight = np.concatenate([np.eye(4)[chosen], rng.dirichlet(np.ones(4), shape[:2])])
    exact = [lj.evaluate(ssp, each).start_value - best.start_value for each in weight]
    np.testing.assert_allclose(policy_gaps(ssp, best.q - best.value[:, None], weight), exact, 1e-7, 1e-9)


@pytest.mark.parametrize("states", [4, 80])
def test_only_a_loop_that_can_be_entered_is_infinite_even_if_it_is_free(states):
    kernel, cost = np.zeros((states, 2, states)), np.ones((states, 2))
    kernel[:, 0, -1], kernel[:, 1], cost[1:, 1], cost[-1] = 1, np.eye(states), 0, 0
    kernel[0, 1] = np.eye(states)[1]
    ssp = lj.from_kernels([kernel], [1], cost)
    best, weight = lj.solve(ssp), np.tile([0.0, 1], (4, states, 1))
    weight[0, 0], weight[2, 1], weight[3, 1] = [1, 0], [1, 0], [1e-12, 1 - 1e-12]
    assert policy_gaps(ssp, best.q - best.value[:, None], weight).tolist() == pytest.approx([0, np.inf, 1, 1])


@pytest.mark.parametrize("way", [Epochs, PlainEpochs])
def test_it_is_of_the_policy_that_ended_the_episode_in_each_seeds_own_problem(way):
    runs = lj.simulate(THETAS, way(), episodes=60, seeds=5, policy_gap=True, max_steps=10**4)
    assert list(runs.info) == ["seen"]
    for seed in (1, 3):
        ssp, epochs = THETAS[seed % 3], lj.trace(THETAS, PlainEpochs(), episodes=60, seed=seed).epochs
        used = epochs.policy[np.searchsorted(epochs.episode, runs.episodes) - 1]
        exact = [lj.evaluate(ssp, each).start_value - lj.solve(ssp).start_value for each in used]
        np.testing.assert_allclose(runs.policy_gap[seed], exact, atol=1e-10)
    assert runs.policy_gap.max() > 0.01


def test_a_checkpoint_that_was_not_reached_has_none():
    with pytest.warns(lj.LevisWarning):
        runs = lj.simulate(THETAS[0], PlainSteps(), episodes=50, seeds=2, policy_gap=True, max_steps=30)
    np.testing.assert_array_equal(np.isnan(runs.policy_gap), np.isnan(runs.regret))
    assert np.isnan(runs.policy_gap[:, -1]).all()


def test_a_learner_without_a_policy_is_refused():
    class Silent(PlainSteps):
        summary = lj.StepLearner.summary

    with pytest.raises(ValueError, match="policy_gap needs a policy"):
        lj.simulate(THETAS[0], Silent(), episodes=5, policy_gap=True)


def test_a_gap_has_to_stay_under_epsilon():
    gaps = [[0, 0, 0], [0, 1, 0], [np.inf, 0.05, 0], [0, 0, 0.1], [0, 0, np.nan]]
    assert settling(np.array([1, 10, 100]), as_values(gaps), 0.1).tolist() == [1, 100, 10, np.inf, np.inf]
    assert quantile_band([0, np.inf, np.inf]).value == np.inf


@pytest.mark.parametrize("count", [1, 5, 6, 17, 100])
def test_the_interval_on_the_median_is_the_sign_tests(count):
    values = np.random.default_rng(0).permutation(count) + 1.0
    expected = stats.quantile_test(values).confidence_interval(0.95)
    ends = np.nan_to_num(expected.low, nan=0), np.nan_to_num(expected.high, nan=np.inf, posinf=np.inf)
    assert median_interval(values, 0.95) == (count // 2 + 1, *ends)
