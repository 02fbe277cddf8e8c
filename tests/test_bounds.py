"""The Graves–Lai constant, against closed forms and values that were found in other ways."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr

import levis_jax as lj
from levis_jax.bounds.graves_lai import searched
from levis_jax.instances import gridworld, hard
from levis_jax.study.suite import as_table


def table(kernel, cost, **options):
    state, action, to = np.nonzero(kernel)
    return lj.from_transitions(state, action, to, kernel[state, action, to], cost[state, action], **options)


def bernoulli(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


VALUES = {
    **{f"hard {d}": (hard(d=d), c) for d, c in {2: 0, 3: 12.899, 4: 44.708, 5: 92.187, 7: 234.97}.items()},
    "hard as a table": (as_table(hard()), 262.940),
    "2×3": (gridworld(rows=2, columns=3, features="tabular"), 33.3562),
    "3×4": (gridworld(features="tabular"), 24_531.11),
    "mixture grid": (gridworld(), 0),
    "corridor": (gridworld(rows=1, columns=4, success=0.4), 10.95188),
}


@pytest.mark.parametrize("name", VALUES)
def test_known_values_and_the_visits_that_attain_them(name):
    ssp, expected = VALUES[name]
    bound, best = lj.lower_bound(ssp), lj.solve(ssp)
    assert bound.exact and bound.constant == pytest.approx(expected, rel=5e-5)
    assert np.sum(bound.visits * (best.q - best.value[:, None])) == pytest.approx(bound.constant, rel=2e-5)


@pytest.mark.parametrize("seed", range(4))
def test_bandits_have_lai_and_robbinss_constant(seed):
    exits = np.random.default_rng(seed).uniform(0.05, 0.9, 5)
    ssp, best = table(np.stack([1 - exits, exits], axis=1)[None], np.ones((1, 5))), exits.max()
    others = exits[exits < best]
    assert lj.lower_bound(ssp).constant == pytest.approx(
        np.sum((1 - others / best) / bernoulli(others, best)), rel=1e-5
    )


def burnetas_and_katehakis(ssp):
    """Each pair by itself, from the dual of the least divergence that brings its Q down to V*."""
    best, kernel, total = lj.solve(ssp), ssp.kernel(), 0
    for state, action in np.argwhere(best.q > best.value[:, None] + 1e-9):
        if (target := best.value[state] - ssp.cost[state, action]) > 0:
            row, excess = kernel[state, action], best.value / target - 1
            dual = minimize_scalar(
                lambda x, row=row, excess=excess: -row @ np.log1p(x * excess),
                bounds=(0, 1 - 1e-12),
                options={"xatol": 1e-13},
            )
            total += (best.q[state, action] - best.value[state]) / -dual.fun
    return total


def random_table(seed, sparsity):
    rng = np.random.default_rng(seed)
    kernel = rng.dirichlet(np.ones(6), (5, 3)) * (rng.random((5, 3, 6)) > sparsity)
    kernel[np.arange(5), :, np.arange(1, 6)] += 0.2 * (sparsity < 0.6)  # so every state is on the path
    kernel[..., 5] += 0.1 * (sparsity > 0.6)
    return table(kernel / kernel.sum(axis=2, keepdims=True), rng.uniform(0.2, 1, (5, 3)))


@pytest.mark.parametrize("seed", range(8))
def test_random_tables_have_burnetas_and_katehakiss_constant(seed):
    ssp = random_table(seed, 0.5 * (seed % 2))
    bound = lj.lower_bound(ssp)
    assert bound.exact and bound.constant == pytest.approx(burnetas_and_katehakis(ssp), rel=2e-5)


@pytest.mark.parametrize(
    "ssp",
    [hard(d=4), VALUES["corridor"][0], VALUES["2×3"][0], *(random_table(seed, 0.8) for seed in (0, 1, 5))],
)
def test_every_alternative_is_valid_and_confusing(ssp):
    best, (_, cuts) = lj.solve(ssp), searched(ssp, 1e-9, 1e-9)
    assert cuts
    for family, z, divergence in cuts[:: max(len(cuts) // 25, 1)]:
        kernel = ssp.kernel().reshape(-1, ssp.model.states)
        kernel[family.pairs] += family.slope @ z
        other = ssp.with_theta(
            kernel.clip(0).ravel() if ssp.model.tabular else ssp.theta + family.directions @ z
        )
        np.testing.assert_allclose(
            rel_entr(ssp.kernel(), other.kernel()).sum(axis=2).ravel(), divergence, rtol=1e-5, atol=1e-11
        )
        assert lj.evaluate(other, best.policy).start_value == pytest.approx(best.start_value, abs=1e-13)
        assert lj.solve(other).start_value < best.start_value - 1e-13


def test_off_the_path_it_pays_for_the_way_there_and_says_that_it_is_a_lower_value():
    """The direct way costs 1. The other costs 0.3, and then 0.5 a try, of which half succeed."""
    features = np.array([[1, 1], [1, 1], [1, 0], [0, 1]])
    ssp = lj.from_transitions(
        [0, 0, 1, 1],
        [0, 1, 0, 0],
        [2, 1, 2, 1],
        [1, 1, 0.5, 0.5],
        [1, 0.3, 0.5, 0.5],
        features=features,
        theta=[0.5, 0.5],
    )
    bound, tries = lj.lower_bound(ssp), 1 / bernoulli(0.5, 0.5 / 0.7)
    assert not bound.exact and bound.constant == pytest.approx(0.3 * tries / 2, rel=1e-5)
    np.testing.assert_allclose(bound.visits[:2], [[0, tries / 2], [tries, 0]], rtol=1e-4)


def test_hardness():
    kernel = np.array([[[0.9, 0.1], [0.5, 0.5], [0.75, 0.25]]])
    found = lj.bounds.hardness(table(kernel, np.array([[0.1, 1, 0.3]])))
    assert list(vars(found).values()) == pytest.approx([1, 10, 2, 0.1, 0.05])


def test_what_has_no_bound_is_refused_at_once():
    with pytest.raises(ValueError, match="up to 100 states"):
        lj.lower_bound(lj.instances.taxi())
    with pytest.raises(ValueError, match="depend on the next state"):
        lj.lower_bound(hard().with_transition_cost(lambda s, a, to: 1.0 + to))
    assert not lj.lower_bound(hard(d=3).with_hidden_cost()).exact
    assert lj.lower_bound(hard(d=3), tie_tolerance=1).constant == 0
