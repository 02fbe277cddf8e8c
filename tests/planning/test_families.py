"""Each feature family plans as its dense equivalent does, and as Clarabel does."""

import numpy as np
import pytest
import scipy.linalg

import levis_jax as lj
from bench.reference import inner, problems
from levis_jax.problems.features import Dense, Product, Sparse

STATES, ACTIONS = 4, 2
COST = np.vstack([np.random.default_rng(0).uniform(0.2, 1, (STATES - 1, ACTIONS)), np.zeros(ACTIONS)])


def kernels(count, seed=0):
    return np.moveaxis(problems.mixture(STATES, ACTIONS, count, seed)[0], -1, 0)


def sparse():
    phi = kernels(3).transpose(1, 2, 3, 0) * (np.arange(STATES) != 1)[:, None]
    phi /= phi.sum(axis=2, keepdims=True)
    theta = np.array([0.2, 0.3, 0.5])
    s, a, t = np.nonzero(phi.any(axis=-1))
    ssp = lj.from_transitions(
        s, a, t, phi[s, a, t] @ theta, COST[s, a], goal=[3], features=phi[s, a, t], theta=theta
    )
    assert isinstance(ssp.model.features, Sparse)
    return ssp, phi, inner.paper_set(phi, [3])


def base_models():
    rng = np.random.default_rng(1)
    psi, weights = rng.dirichlet(np.ones(2), (STATES, ACTIONS)), rng.dirichlet(np.ones(3), 2).T
    ssp = lj.from_kernels(kernels(3), weights, COST, psi=psi)
    assert isinstance(ssp.model.features, Product)
    return (
        ssp,
        np.einsum("sac,msat->satcm", psi, kernels(3)).reshape(STATES, ACTIONS, STATES, 6),
        inner.simplices(2, 3),
    )


def factored():
    rng = np.random.default_rng(2)
    psi1 = np.pad(rng.dirichlet(np.ones(2), (STATES, ACTIONS)), ((0, 0), (0, 0), (0, 1)))
    psi1[-1] = [0, 0, 1]
    psi2 = np.array([[0.7, 0, 0], [0.3, 0.4, 0], [0, 0.6, 0], [0, 0, 1]])
    ssp = lj.from_factors(psi1, np.array([[0.5, 0.3, 0.2], [0.1, 0.4, 0.5], [0, 0, 1]]), psi2, COST)
    phi = np.einsum("sai,tj->satij", psi1, psi2).reshape(STATES, ACTIONS, STATES, 9)
    return ssp, phi, inner.paper_set(phi, [3])


def tabular():
    kernel = kernels(1)[0]
    s, a, t = np.nonzero(kernel)
    phi = np.eye(kernel.size).reshape(*kernel.shape, -1)
    return lj.from_transitions(s, a, t, kernel[s, a, t], COST[s, a], goal=[3]), phi, inner.paper_set(phi, [3])


def assert_plans_alike(ssp, phi, valid, region, precision, solver, atol=1e-7):
    center, dense_precision, radius = region
    q, sweeps = inner.evi(phi, COST, [3], inner.Inner(valid, *region), 1e-2, 1e-2)
    plan = lj.evi(
        ssp.model, lj.Ellipsoid(center, precision, radius), tolerance=1e-2, shrink=1e-2, solver=solver
    )
    assert (plan.status, plan.sweeps) == (lj.Status.OK, sweeps)
    np.testing.assert_allclose(plan.q, q, atol=atol, rtol=0)
    dense = ssp.model.replace(features=Dense(phi[:-1].transpose(2, 3, 1, 0)))
    twin = lj.evi(dense, lj.Ellipsoid(center, dense_precision, radius), tolerance=1e-2, shrink=1e-2)
    np.testing.assert_allclose(plan.q, twin.q, atol=atol, rtol=0)


@pytest.mark.parametrize(
    ("family", "solver"),
    [(sparse, "arc"), (base_models, "arc"), (base_models, "projected_gradient"), (factored, "arc")],
)
def test_family(family, solver):
    ssp, phi, valid = family()
    for t in (10, 10**4, 10**6):
        region = problems.confidence_set(phi, ssp.theta, t, np.random.default_rng(t), scale=0.3)
        assert_plans_alike(ssp, phi, valid, region, region[1], solver)


@pytest.mark.parametrize(("solver", "blocks"), [("arc", True), ("projected_gradient", True), ("arc", False)])
@pytest.mark.slow
def test_tabular_blocks_share_one_radius(solver, blocks):
    ssp, phi, valid = tabular()
    for t, scale in [(10, 1), (10**3, 0.01), (10**5, 0.01), (10**6, 1)]:
        region = problems.confidence_set(phi, ssp.theta, t, np.random.default_rng(t), scale=scale)
        stack = np.array(
            [region[1][i : i + STATES, i : i + STATES] for i in range(0, len(ssp.theta), STATES)]
        )
        np.testing.assert_array_equal(scipy.linalg.block_diag(*stack), region[1])
        assert_plans_alike(ssp, phi, valid, region, stack if blocks else region[1], solver)


def test_tabular_blocks_can_be_empty_together_though_none_is_alone():
    ssp, _, _ = tabular()
    stack = np.tile(np.eye(STATES), (STATES * ACTIONS, 1, 1))
    center = ssp.theta + 0.1  # each of the 8 blocks is 0.2 from its simplex
    statuses = [
        lj.evi(ssp.model, lj.Ellipsoid(center, stack, r * 0.2 * 8**0.5)).status for r in (0.999, 1.001)
    ]
    assert statuses == [lj.Status.EMPTY, lj.Status.OK]


def test_block_precision_on_other_features():
    ssp, phi, valid = base_models()
    stack = np.array([np.diag([5.0, 50, 500]), np.eye(3) + 9])
    assert_plans_alike(ssp, phi, valid, (ssp.theta, scipy.linalg.block_diag(*stack), 0.3), stack, "arc")
