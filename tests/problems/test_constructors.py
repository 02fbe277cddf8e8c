import numpy as np
import pytest
import scipy.sparse as sp

from levis_jax import instances
from levis_jax.problems import (
    LevisWarning,
    from_factors,
    from_features,
    from_kernels,
    from_transitions,
    solve,
)
from levis_jax.problems.features import Sparse
from levis_jax.problems.valid import Polytope, Simplices
from tests.problems.oracles import dense_features, mixture, seeded, table


def listed(phi, theta, cost, **options):
    index = np.nonzero(phi.any(axis=-1))
    return from_transitions(*index, phi[index] @ theta, cost, features=phi[index], theta=theta, **options)


def as_kernels(phi, theta, cost, **options):
    return from_kernels(np.moveaxis(phi, -1, 0), theta, cost, **options)


def as_sparse_kernels(phi, theta, cost, **options):
    matrices = [sp.coo_matrix(kernel.reshape(-1, len(phi))) for kernel in np.moveaxis(phi, -1, 0)]
    return from_kernels(matrices, theta, cost, **options)


BUILDERS = [from_features, as_kernels, as_sparse_kernels, listed]


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize("states", [5, 14])
@seeded(3)
def test_every_form_keeps_the_users_problem(build, states, seed):
    rng = np.random.default_rng(seed)
    goals = [1, states - 1]
    phi = np.zeros((states, 3, states, 2))
    for state, action, kernel in np.ndindex(states, 3, 2):
        phi[state, action, rng.integers(states, size=2), kernel] = 0.3
        phi[state, action, rng.choice(goals), kernel] += 1 - phi[state, action, :, kernel].sum()
    phi[goals] = np.eye(states)[goals][:, None, :, None]
    available = np.ones((states, 3), bool)
    available[2, 1] = False
    theta, cost = np.array([0.3, 0.7]), rng.choice([0.0, 5.0], (states, 3))
    start = np.eye(states)[[0, 3]].mean(axis=0)
    ssp = build(phi, theta, cost, start=start, goal=goals, available=available)

    acting = available.copy()
    acting[goals] = False
    expected = np.where(acting[..., None], phi @ theta, np.eye(states)[:, None])
    np.testing.assert_allclose(ssp.kernel(), expected, atol=1e-15)
    np.testing.assert_allclose(dense_features(ssp.model), phi * acting[..., None, None], atol=1e-15)
    np.testing.assert_array_equal(ssp.model.cost, cost * acting)
    np.testing.assert_array_equal(ssp.start, start)
    assert np.all((np.diff(ssp.successor) > 0) == (ssp.probability[..., 1:] > 0))
    assert isinstance(ssp.model.features, Sparse) == (states == 14 or build is listed)
    assert solve(ssp).q[2, 1] == np.inf


def test_example_a2():
    phi, _ = mixture(0, d=3)
    rng = np.random.default_rng(0)
    psi, weights = rng.dirichlet(np.ones(2), (5, 2)), rng.dirichlet(np.ones(3), 2).T
    ssp = as_kernels(phi, weights, 1.0, psi=psi)
    expected = np.einsum("ki,sai,satk->sat", weights, psi, phi)
    np.testing.assert_allclose(ssp.kernel(), expected)
    np.testing.assert_allclose((dense_features(ssp.model) @ ssp.theta)[:-1], expected[:-1])
    np.testing.assert_allclose(ssp.theta, weights.T.ravel())
    assert (ssp.model.valid.blocks, ssp.model.valid.size) == (2, 3)


def test_the_hard_instance_in_the_factored_form_of_remark_e1():
    d, base, hard = 5, 1 / 4, instances.hard()
    signs, tilt = dense_features(hard.model)[0, :, 1, :-1], np.sqrt(d) * hard.theta[:-1]
    psi1 = np.zeros((2, 16, d + 1))
    psi1[0, :, 0], psi1[0, :, 1:-1], psi1[1, :, -1] = 1, signs / np.sqrt(d), 1
    matrix = np.array([[1 - base, *-tilt, 0], [base, *tilt, 1]]).T
    ssp = from_factors(psi1, matrix, np.eye(2), 1.0)
    np.testing.assert_allclose(ssp.kernel(), hard.kernel(), atol=1e-15)
    assert solve(ssp).start_value == pytest.approx(3, rel=1e-14)
    assert ssp.model.valid.dimension == d


def test_an_infinite_cost_switches_off_an_action_of_a_factored_problem():
    psi1 = np.eye(2)[[[1, 1], [1, 1]]]
    ssp = from_factors(psi1, np.eye(2), np.eye(2), [[np.inf, 2], [0, 0]])
    np.testing.assert_array_equal(solve(ssp).q[0], [np.inf, 2])


def test_repeated_transitions_add_and_weight_their_costs():
    ssp = table([(0, 0, 0, 0.25, 100), (0, 0, 1, 0.5, 2), (0, 0, 0, 0.25, 0), (1, 0, 0, 0.3, -1)])
    np.testing.assert_array_equal(ssp.kernel(), [[[0.5, 0.5]], [[0, 1]]])
    np.testing.assert_array_equal(ssp.model.cost, [[26], [0]])


def test_tabular_blocks_are_pinned_where_no_step_is_taken():
    ssp = table([(0, 1, 1, 1, 1), (1, 0, 2, 1, 1), (1, 1, 0, 1, 1)])
    np.testing.assert_array_equal(ssp.model.valid.vertex, [0, -1, -1, -1, 2, 2])
    np.testing.assert_array_equal(ssp.model.valid.free, [1, 2, 3])
    np.testing.assert_array_equal(ssp.theta.reshape(6, 3), np.eye(3)[[0, 1, 2, 0, 2, 2]])


def test_listed_features_give_a_simplex_only_when_the_papers_set_is_one():
    phi, theta = mixture(0, d=2)
    assert isinstance(listed(phi, theta, 1.0).model.valid, Polytope)
    phi[0, 0] = np.eye(5)[:, 1:3]
    assert isinstance(listed(phi, theta, 1.0).model.valid, Simplices)


def test_a_probability_that_cancels_is_not_a_way_out():
    phi = np.zeros((2, 1, 2, 3))
    phi[0, 0] = [[1, 0, 0], [0.1, 0.2, -0.3]]
    with pytest.raises(ValueError, match="states 0 are trapped"):
        from_features(phi, np.ones(3), 1.0)


def test_a_problem_neither_changes_nor_follows_the_callers_arrays():
    phi, theta = mixture(0)
    cost = np.ones((5, 2))
    ssp = from_features(phi, theta, cost)
    before = ssp.fingerprint()
    phi[:], theta[:], cost[:] = 0, 0, 0
    assert ssp.fingerprint() == before
    with pytest.raises(ValueError, match="read-only"):
        ssp.model.cost[0, 0] = 2


def test_a_long_theta_warns_at_the_callers_line():
    phi, theta = mixture(0)
    with pytest.warns(LevisWarning, match="above √d") as caught:
        from_features(phi / 10, theta * 10, 1.0)
    assert caught[0].filename == __file__


def spoiled(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


PHI, THETA = mixture(0)
ONES = np.ones((5, 2))


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"phi": spoiled(PHI, (2, 1, 3), np.nan)}, "NaN at .*state 2, action 1"),
        ({"phi": spoiled(PHI, (2, 1), 0.99 * PHI[2, 1])}, "state 2, action 1 sum to 0.99,"),
        ({"phi": spoiled(PHI, (2, 1), np.array([[-0.1, 1.1, 0, 0, 0]]).T)}, "negative"),
        ({"phi": spoiled(PHI, np.s_[1:3], np.eye(5)[2, :, None])}, "states 1, 2 are trapped"),
        ({"cost": spoiled(ONES, (3, 1), -1)}, r"negative \(-1\) at state 3, action 1"),
        ({"cost": spoiled(ONES, (3, 1), -np.inf)}, "inf at state 3, action 1"),
        ({"cost": ONES.T}, r"cost must have shape \[state=5, action=2\]"),
        ({"cost": "1"}, "real numbers"),
        ({"start": 4}, "every start is a goal"),
        ({"start": 5}, "out of range"),
        ({"start": [0.5, 0.4, 0, 0, 0]}, "sums to 0.9"),
        ({"goal": []}, "goal is empty"),
        ({"goal": range(5)}, "every state is a goal"),
        ({"available": spoiled(ONES, 2, 0)}, "states 2 are trapped"),
    ],
)
def test_bad_input_names_its_cause(build, changes, message):
    with pytest.raises(ValueError, match=message):
        build(**{"phi": PHI, "theta": THETA, "cost": ONES, **changes})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_features(PHI[:, :, :4], THETA, 1), "next_state=5"),
        (lambda: from_features(PHI, THETA[:2], 1), r"theta must have shape \[feature=3\]"),
        (lambda: from_features(PHI, THETA, 1, goal=[2, 4]), "absorbing.*state 2, action 0"),
        (lambda: as_kernels(PHI, THETA, 1, goal=[2, 4]), "absorbing.*state 2, action 0"),
        (lambda: as_kernels(PHI, [0.5, 0.6, -0.1], 1), "negative .* at kernel 2"),
        (lambda: as_kernels(PHI, np.eye(3), 1, psi=np.ones((5, 2, 3))), "sums to 3 at state 0, action 0"),
        (lambda: from_kernels([sp.eye_array(5, 2)], [1], 1), "one shape"),
        (lambda: from_factors(np.ones((2, 1, 1)), [[1, 0]], np.eye(3), 1), r"psi2 must have shape \[state=2"),
        (lambda: table([(0, 0, -1, 1, 1)]), "count from 0"),
        (lambda: table([(0, 0, 1, 0.5, -1), (0, 0, 1, 0.5, 3)]), "negative .* never shifted"),
        (lambda: table([(0, 0, 1, 1, 1)], theta=[1]), "together"),
        (lambda: table([(0, 0, 1, 1, 1)], theta=[1], features=[[0.5]]), "features @ theta is 0.5"),
        (lambda: from_transitions([0, 0], [0], [1], [1], 1), r"action must have shape \[entry=2\]"),
    ],
)
def test_bad_arguments_of_one_family(call, message):
    with pytest.raises(ValueError, match=message):
        call()
