"""The Graves–Lai constant, against closed forms and values that were found in other ways."""

import clarabel
import numpy as np
import pytest
import scipy.optimize
from scipy.optimize import OptimizeResult, brentq
from scipy.special import rel_entr

import levis_jax as lj
from levis_jax.bounds import detours, graves_lai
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


@pytest.mark.parametrize(
    ("means", "published"),
    [
        (np.arange(1, 10) / 10, "7.52"),
        ([0.01, 0.02, 0.3, 0.4, 0.5, 0.6, 0.795, 0.8, 0.805], "101"),
        ([0.01] * 3 + [0.02] * 3 + [0.05] * 2 + [0.1], "14.5"),
    ],
)
def test_hidden_bernoulli_costs_have_the_constants_that_smpybandits_publishes(means, published):
    means, kernel = np.array(means), np.tile([0.0, 1.0], (2, 9, 1))
    others, cost = means[:-1], np.tile(1 - means, (2, 1))
    for ssp in (table(kernel[:1], cost), lj.from_kernels([kernel], [1.0], cost)):
        bound = lj.lower_bound(ssp.with_bernoulli_cost().with_hidden_cost())
        assert bound.exact and f"{bound.constant:.3g}" == published
        np.testing.assert_allclose(bound.visits[0, :-1], 1 / bernoulli(others, means[-1]), rtol=1e-10)
        assert lj.lower_bound(ssp.with_bernoulli_cost()).constant == 0


def test_hidden_costs_beside_a_kernel_that_is_known_or_not():
    """One action ends at once. The other costs 0.4 a try, of which half succeed."""
    kernel, cost = np.array([[[0, 1], [0.5, 0.5]], [[0, 1], [0, 1]]]), np.array([[0.6, 0.4], [0, 0]])
    known = lj.lower_bound(lj.from_kernels([kernel], [1.0], cost).with_hidden_cost())
    assert known.exact and known.constant == pytest.approx(0.1 / np.log(0.4 / 0.3))
    for ssp, chance, worth in [
        (table(kernel[:1], cost), [0.5, 0.5], [1, 0.4]),
        (table(kernel[:1], cost).with_bernoulli_cost(), [0.3, 0.3, 0.2, 0.2], [0.6, 0, 1.6, 1]),
        (
            table(kernel[:1], cost).with_transition_cost(lambda s, a, to: 0.6 - 0.4 * (to == 0)),
            [0.5, 0.5],
            [0.8, 0.6],
        ),
    ]:
        unknown = lj.lower_bound(ssp.with_hidden_cost())
        assert unknown.exact and unknown.constant == pytest.approx(0.1 / nearest_law(chance, worth, 0.6))
    shared = lj.lower_bound(hard(d=3).with_hidden_cost())
    # Its worst action has a gap of half its cost, and was not worth a visit while that cost was known.
    assert shared.constant == pytest.approx(VALUES["hard 3"][1] + 0.5 / np.log(2), rel=1e-5)
    assert not shared.exact and "hidden costs or θ, and not both" in str(shared)


def nearest_law(chance, worth, target):
    """The KL to the nearest law with this mean, which is built from the conditions for a minimum."""
    p, worth = (np.array(x, float)[np.array(chance) > 0] for x in (chance, worth))

    def law(log_rest):  # the mass that it lacks goes to a worth of 0
        return p / (np.exp(log_rest) - np.expm1(log_rest) * worth / target)

    def surplus(log_rest):
        return law(log_rest) @ (worth - target)

    q = law(brentq(surplus, -200, 0, xtol=1e-15) if surplus(-200) < 0 else -200)
    assert q.sum() < 1 + 1e-10 and q @ worth == pytest.approx(target, rel=1e-9)
    return rel_entr(p, q).sum()


def burnetas_and_katehakis(ssp):
    """Each pair by itself, from the least divergence that brings its Q down to V*."""
    best, kernel, total = lj.solve(ssp), ssp.kernel(), 0
    for state, action in np.argwhere(best.q > best.value[:, None] + 1e-9):
        if (target := best.value[state] - ssp.cost[state, action]) > 0:
            gap = best.q[state, action] - best.value[state]
            total += gap / nearest_law(kernel[state, action], best.value, target)
    return total


def rare(seed, states, actions):
    """A kernel of which two entries in five lie between 1e-17 and 0.1, and its costs."""
    rng, shape = np.random.default_rng(seed), (states, actions, states + 1)
    kernel = np.where(rng.random(shape) < 0.4, 10 ** rng.uniform(-17, -1, shape), rng.random(shape))
    kernel[:, 0, -1] += 0.05
    return kernel / kernel.sum(axis=2, keepdims=True), rng.uniform(0.1, 1, shape[:2])


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 300), marks=pytest.mark.slow)])
def test_tables_with_rare_transitions_have_burnetas_and_katehakiss_constant(seeds):
    for seed in seeds:
        ssp = table(*rare(seed, 2 + seed % 5, 2 + seed % 3))
        bound = lj.lower_bound(ssp)
        assert bound.exact and bound.constant == pytest.approx(burnetas_and_katehakis(ssp), rel=1e-7)


def test_a_table_may_have_any_size():
    ssp = table(*rare(0, 150, 8))
    bound = lj.lower_bound(ssp)
    assert bound.exact and bound.constant == pytest.approx(burnetas_and_katehakis(ssp), rel=1e-6)


def one_hot(kernel, cost):
    """A table of two states and actions with a feature for each entry, which the search has to solve."""
    features = np.zeros((3, 2, 3, 13))
    features[:2, ..., :12], features[2, :, 2, 12] = np.eye(12).reshape(2, 2, 3, 12), 1
    return lj.from_features(features, np.append(kernel, 1), np.vstack([cost, [0, 0]]))


def test_the_search_over_features_is_exact_only_where_it_is_right():
    exact = []
    for seed in range(20):
        kernel, cost = rare(seed, 2, 2)
        bound = lj.lower_bound(one_hot(kernel, cost))
        expected = burnetas_and_katehakis(table(kernel, cost))
        assert expected * (1 - 1e-5) * bound.exact <= bound.constant <= expected * (1 + 1e-8)
        exact.append(bound.exact)
    assert np.mean(exact) > 0.8


@pytest.mark.parametrize("caller", [clarabel, detours, scipy.optimize])
def test_a_solver_that_fails_leaves_a_lower_value_and_says_so(caller, monkeypatch):
    settings, ssp = clarabel.DefaultSettings(), one_hot(*rare(2, 2, 2))
    settings.max_iter, right = 1, lj.lower_bound(ssp)
    if caller is clarabel:
        monkeypatch.setattr(clarabel, "DefaultSettings", lambda: settings)
    else:
        monkeypatch.setattr(caller, "linprog", lambda *_, **__: OptimizeResult(success=False))
    bound = lj.lower_bound(ssp)
    assert right.exact and bound.constant <= right.constant * (1 + 1e-5)
    assert not bound.exact and "did not settle" in str(bound)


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


def cuts_in_the_last_program(ssp, monkeypatch):
    """The family, the z and the divergences of each alternative that the bound rests on."""
    found, used, cut, program = [], [], detours.Detour.cut, graves_lai._program

    def noting_cut(detour):
        if (divergence := cut(detour)) is not None:
            found.append((detour.family, detour.z, divergence))
        return divergence

    def noting_program(*arguments):
        used[:] = found
        return program(*arguments)

    monkeypatch.setattr(detours.Detour, "cut", noting_cut)
    monkeypatch.setattr(graves_lai, "_program", noting_program)
    lj.lower_bound(ssp)
    return used


@pytest.mark.parametrize(
    "ssp",
    [hard(d=4), VALUES["corridor"][0], *(random_table(seed, 0.8) for seed in (0, 5))],
)
def test_every_alternative_is_valid_and_confusing(ssp, monkeypatch):
    best, cuts = lj.solve(ssp), cuts_in_the_last_program(ssp, monkeypatch)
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
    assert "optimal play does not reach every state" in bound.reason
    assert not bound.exact and bound.constant == pytest.approx(0.3 * tries / 2, rel=1e-5)
    np.testing.assert_allclose(bound.visits[:2], [[0, tries / 2], [tries, 0]], rtol=1e-4)


def test_states_off_the_path_do_not_matter_if_nothing_is_left_to_learn_or_none_can_be_reached():
    kernel = np.array([[[0, 0, 1], [0, 1, 0]], [[0, 0, 1], [0, 0, 1]], [[0, 0, 1], [0, 0, 1]]])
    known = lj.lower_bound(lj.from_kernels([kernel], [1.0], 1.0))
    assert known.exact and known.constant == 0
    kernel = np.array([[[0.5, 0, 0.5], [0.75, 0, 0.25]], [[0, 0, 1], [0, 0, 1]]])
    apart = lj.lower_bound(table(kernel, np.ones((2, 2))))
    assert apart.exact and apart.constant == pytest.approx(0.5 / bernoulli(0.25, 0.5))


def test_a_gap_near_rounding_is_not_exact():
    ssp = table(np.array([[[0.5, 0.5], [0.5 + 1e-14, 0.5 - 1e-14]]]), np.ones((1, 2)))
    assert lj.lower_bound(ssp).exact and "rounding" in lj.lower_bound(ssp, tie_tolerance=0).reason


def test_hardness():
    kernel = np.array([[[0.9, 0.1], [0.5, 0.5], [0.75, 0.25]]])
    found = lj.bounds.hardness(table(kernel, np.array([[0.1, 1, 0.3]])))
    assert list(vars(found).values()) == pytest.approx([1, 10, 2, 0.1, 0.05])


def test_what_has_no_bound_is_refused_at_once():
    with pytest.raises(ValueError, match="up to 100 states"):
        lj.lower_bound(gridworld(rows=11, columns=11))
    with pytest.raises(ValueError, match="depend on the next state"):
        lj.lower_bound(hard().with_transition_cost(lambda s, a, to: 1.0 + to))
    assert lj.lower_bound(hard(d=3), tie_tolerance=1).constant == 0
