"""Another truth, other features, other costs, and models with no truth."""

import dataclasses

import gymnasium.utils.env_checker
import jax
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

import levis_jax as lj
from bench.reference import problems
from levis_jax.problems.exact.batches import solve_all
from tests.planning import test_families as families

quick = settings(max_examples=20, deadline=None, derandomize=True)


def test_with_theta_gives_what_the_constructor_gives():
    other = lj.instances.hard(signs=[1, -1, -1, 1])
    assert lj.instances.hard().with_theta(other.theta).fingerprint() == other.fingerprint()
    wet = lj.instances.gridworld(success=0.6, features="tabular")
    assert np.allclose(
        lj.instances.gridworld(features="tabular").with_theta(wet.kernel()).kernel(), wet.kernel()
    )


@pytest.mark.parametrize("family", [families.sparse, families.base_models, families.factored])
def test_with_theta_in_each_family(family):
    ssp, phi, _ = family()
    theta = (ssp.theta + ssp.model.valid.polytope(np).origin) / 2
    np.testing.assert_allclose(ssp.with_theta(theta).kernel(), phi @ theta, atol=1e-12)


@pytest.mark.parametrize(
    ("theta", "message"),
    [
        ([0.1, 0.1, 0.1, 0.1, 1], "negative"),
        ([0, 0, 0, 0, 2], "sum to 2"),
        ([0, 1], "shape"),
        ([np.nan] * 5, "NaN"),
    ],
)
def test_a_theta_that_gives_no_kernel_is_refused(theta, message):
    with pytest.raises(ValueError, match=message):
        lj.instances.hard().with_theta(theta)


def test_a_theta_with_no_proper_policy_is_refused():
    stay, leave = np.eye(2)[:, None], np.eye(2)[[1, 1], None]
    with pytest.raises(ValueError, match="no proper policy"):
        lj.from_kernels([stay, leave], [0.5, 0.5], 1.0).with_theta([1, 0])


@quick
@given(st.integers(0, 10**6), st.sampled_from([3, 12]))
def test_the_misfit_is_the_least_distance_to_a_mixture_of_two_kernels(seed, states):
    phi, theta, cost = problems.mixture(states, 3, 3, seed)
    kernels = np.moveaxis(phi, -1, 0)
    ssp = lj.from_kernels(kernels, theta, cost)

    def distance(weight):
        return np.abs(weight * kernels[0] + (1 - weight) * kernels[1] - ssp.kernel()).sum(axis=2).max() / 2

    best = scipy.optimize.minimize_scalar(distance, bounds=(0, 1), options={"xatol": 1e-10})
    seen = ssp.with_model(lj.Model.from_kernels(kernels[:2], cost))
    assert seen.misfit == pytest.approx(best.fun, abs=1e-7) == distance(seen.theta[0])
    assert lj.solve(seen).start_value == lj.solve(ssp).start_value
    back = seen.with_model(lj.Model.from_features(phi, cost))
    assert back.misfit == 0 == seen.with_model(lj.Model.tabular(states, 3, cost)).misfit
    np.testing.assert_allclose(back.theta, theta, atol=1e-9)


def test_a_transition_that_the_features_lack_counts_in_full():
    grid = lj.instances.gridworld(rows=4, columns=5)
    windy = grid.with_model(lj.instances.gridworld(rows=4, columns=5, features="tabular").model)
    kernel = 0.9 * grid.kernel() + 0.1 * np.eye(20)[grid.model.goal.argmax()]
    assert windy.with_theta(kernel).with_model(grid.model).misfit == pytest.approx(0.1)


def test_parts_that_do_not_fit_are_refused_by_name():
    ssp, other = lj.instances.hard(), lj.instances.hard(b_star=4.0)
    for changes, message in [
        ({"model": other.model}, "do not give `probability`, at state 0"),
        ({"model": lj.instances.hard(d=3).model}, "successor must have shape"),
        ({"model": other}, "model must be"),
        ({"parameter": -ssp.theta}, "with_theta"),
        ({"parameter": None}, "not tabular"),
        ({"probability": ssp.probability / 2}, "probability must hold distributions"),
        ({"successor": ssp.successor + 1}, "successor must hold states"),
        ({"start": np.array([0.0, 1])}, "goal"),
        ({"hidden_cost": ssp.cost}, "cost_bound"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataclasses.replace(ssp, **changes)
    for model, part in [
        (other.with_cost(2.0).model, "costs"),
        (lj.instances.hard(d=3).model, "states or actions"),
    ]:
        with pytest.raises(ValueError, match=f"different {part}"):
            ssp.with_model(model)


def test_a_model_needs_no_theta():
    phi, theta, cost = problems.hard()
    mixed, weights, prices = problems.mixture(5, 2, 3, 0)
    kernels, grid = np.moveaxis(mixed, -1, 0), lj.instances.gridworld(features="tabular").model
    for model, twin in [
        (lj.Model.from_features(phi, cost), lj.from_features(phi, theta, cost).model),
        (lj.Model.from_features(mixed, prices), lj.from_features(mixed, weights, prices).model),
        (lj.Model.from_kernels(kernels, prices), lj.from_kernels(kernels, weights, prices).model),
        (lj.Model.tabular(12, 4, grid.cost, goal=grid.goal), grid),
    ]:
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12), model, twin)
        assert model.tabular is (twin is grid)
    for broken in (phi * np.array([1, -1])[:, None], phi * (np.arange(16) > 0)[:, None, None], mixed[::-1]):
        with pytest.raises(ValueError, match="No θ"):
            lj.Model.from_features(broken, 1.0)


def random_costs():
    return lj.instances.gridworld().with_transition_cost(lambda s, a, to: 0.2 + 0.5 * (s == to))


def test_random_costs_keep_their_means_and_hidden_ones_leave_the_model():
    ssp = random_costs()
    stay = np.einsum("sas->sa", ssp.kernel())
    np.testing.assert_allclose(ssp.model.cost, (0.2 + 0.5 * stay) * ~ssp.model.goal[:, None])
    table = lj.instances.gridworld().with_transition_cost(0.2 + 0.5 * np.eye(12)[:, None].repeat(4, axis=1))
    assert table.fingerprint() == ssp.fingerprint()
    hidden = ssp.with_bernoulli_cost(2.0).with_hidden_cost()
    _, chance, cost = hidden.outcomes()
    np.testing.assert_allclose((chance * cost).sum(axis=2), ssp.cost)
    assert np.isnan(hidden.model.cost[hidden.model.live]).all() and hidden.model.cost_bound == 2
    assert lj.solve(hidden).start_value == lj.solve(ssp).start_value
    for call, message in [
        (lambda: ssp.with_bernoulli_cost(0.5), "at least the largest cost, 0.7"),
        (lambda: ssp.with_hidden_cost(0.5), "a step can cost 0.7"),
        (lambda: hidden.with_cost(1.0), "already random or hidden"),
        (lambda: ssp.with_theta(ssp.theta), "before with_transition_cost"),
        (lambda: lj.instances.hard().with_transition_cost(lambda s, a, to: -to), "-1 at state 0, action 0"),
        (lambda: lj.plan(hidden.model, ssp.theta), "hides its costs"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_files_hold_each_variant(tmp_path):
    plain = lj.instances.hard()
    variants = [plain, plain.with_model(lj.instances.hard(b_star=4.0).model), plain.with_bernoulli_cost(2)]
    variants += [
        plain.with_hidden_cost(2),
        random_costs(),
        random_costs().with_bernoulli_cost().with_hidden_cost(),
    ]
    for ssp in variants:
        lj.save_problem(ssp, tmp_path / "a.npz")
        loaded = lj.load_problem(tmp_path / "a.npz")
        np.testing.assert_equal(jax.tree.leaves(vars(loaded)), jax.tree.leaves(vars(ssp)))
        assert loaded.fingerprint() == ssp.fingerprint()
        assert np.load(tmp_path / "a.npz")["levis_jax_problem"] == 2
    assert len({ssp.fingerprint() for ssp in variants}) == len(variants)


@quick
@given(st.integers(0, 10**6), st.sampled_from(["gridworld", "zero_cost_cycles", "random_mixture"]))
def test_problems_solved_together_have_their_own_solutions(seed, name):
    ssp, rng = getattr(lj.instances, name)(), np.random.default_rng(seed)
    truths = [ssp.with_theta(theta) for theta in rng.dirichlet(np.ones(len(ssp.theta)), 4)]
    for floor in (0.0, 0.5):
        for together, truth in zip(solve_all(truths, floor), truths, strict=True):
            alone = lj.solve(truth, cost_floor=floor)
            np.testing.assert_allclose(together.q, alone.q, rtol=1e-9, atol=1e-12)
            assert together.start_value == pytest.approx(alone.start_value)
            assert lj.evaluate(truth, together.policy).proper


def test_the_environment_passes_gymnasiums_check_and_has_the_problems_law():
    masked = lj.from_transitions([0, 0, 1], [0, 1, 0], [1, 2, 2], [1, 1, 1], [1, 5, 2])
    for ssp in (masked, random_costs().with_bernoulli_cost()):
        env, best = lj.to_gymnasium(ssp), lj.solve(ssp)
        gymnasium.utils.env_checker.check_env(env, skip_render_check=True)
        assert lj.solve(lj.from_gymnasium(env)).start_value == pytest.approx(best.start_value)
        returns = np.zeros(2000)
        for episode in range(len(returns)):
            (state, info), over = env.reset(seed=episode), False
            while not over:
                np.testing.assert_array_equal(info["action_mask"], ssp.model.available[state])
                state, reward, over, _, info = env.step(best.policy[state])
                returns[episode] += reward
        assert abs(returns.mean() + best.start_value) <= 4 * returns.std() / len(returns) ** 0.5
