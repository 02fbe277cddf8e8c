"""Minimisers against Clarabel, and derivatives against finite differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import levis_jax as lj
from bench.reference import inner, problems
from tests.planning import test_families as families


def hard():
    phi, theta, cost = problems.hard(4)
    return lj.from_features(phi, theta, cost), phi, inner.paper_set(phi, [1])


def mixture():
    phi, theta, cost = problems.mixture(4, 2, 4, seed=1)
    return lj.from_kernels(np.moveaxis(phi, -1, 0), theta, cost), phi, inner.simplices(1, 4)


def redundant():
    """Its last feature repeats the first, so one direction of θ changes nothing."""
    phi, theta, cost = problems.mixture(4, 2, 3, seed=2)
    phi = np.concatenate([phi, phi[..., :1]], axis=-1)
    return lj.from_features(phi, np.append(theta, 0), cost), phi, inner.paper_set(phi, [3])


slow = pytest.mark.slow
CASES = [hard, mixture, families.tabular]
CASES += [pytest.param(case, marks=slow) for case in (redundant, families.sparse, families.factored)]


def regions(ssp, phi):
    """From sets that the valid set cuts to ones inside it. Each has a dense precision too."""
    rng, size = np.random.default_rng(0), len(phi) if ssp.model.tabular else len(ssp.theta)
    for width in (0.4, 0.1, 0.01):
        roots = rng.normal(size=(len(ssp.theta) // size, size, size)) / 3 + np.eye(size)
        blocks = roots @ roots.mT / width**2
        center, dense = (
            ssp.theta + width * rng.normal(size=len(ssp.theta)) / 8,
            scipy.linalg.block_diag(*blocks),
        )
        radius = 1 + np.sqrt((center - ssp.theta) @ dense @ (center - ssp.theta))
        yield center, blocks if ssp.model.tabular else dense, radius, dense


def values(phi):
    return np.append(np.random.default_rng(1).uniform(1, 3, len(phi) - 1), 0)


@pytest.mark.parametrize("case", CASES)
def test_minimisers_are_feasible_and_attain_the_minimum(case):
    ssp, phi, (equal, target, nonnegative) = case()
    for center, precision, radius, dense in regions(ssp, phi):
        value, region = values(phi), lj.Ellipsoid(center, precision, radius)
        theta = np.asarray(lj.optimistic_parameters(ssp.model, region, value))
        oracle = inner.Inner((equal, target, nonnegative), center, dense, radius)
        true = inner.expectation(phi, [len(phi) - 1], oracle, value)
        np.testing.assert_allclose(np.einsum("satd,t,sad->sa", phi, value, theta), true, atol=1e-8)
        assert np.abs(theta @ equal.T - target).max() < 1e-10 and (theta @ nonnegative.T).min() > -1e-10
        assert np.einsum("sai,ij,saj->sa", theta - center, dense, theta - center).max() < radius**2 + 1e-8


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_gradients_match_finite_differences(case):
    ssp, phi, _ = case()
    rng = np.random.default_rng(2)
    weights = rng.normal(size=(2, *ssp.cost.shape))
    cost = ssp.cost * rng.uniform(1, 1.01, ssp.cost.shape)  # with equal costs, actions can tie: a kink

    def both(center, precision, radius, value, cost, shrink):
        model, region = ssp.model.replace(cost=cost), lj.Ellipsoid(center, precision, radius)
        plan = lj.evi(model, region, tolerance=1e-13, shrink=shrink)
        low = lj.optimistic_expectation(model, region, value).value
        return jnp.sum(weights[0] * plan.q) + plan.value[0] + jnp.sum(weights[1] * low)

    with_gradient = jax.jit(jax.value_and_grad(both, range(6)))
    for center, precision, radius, _ in regions(ssp, phi):
        point = [center, precision, np.float64(radius), values(phi), cost, np.float64(0.01)]
        for i, slope in enumerate(with_gradient(*point)[1]):
            step = rng.normal(size=np.shape(point[i])) * np.abs(point[i]).mean() * 1e-6
            up, down = (with_gradient(*point[:i], point[i] + x, *point[i + 1 :])[0] for x in (step, -step))
            assert float(np.sum(slope * step)) == pytest.approx(float(up - down) / 2, rel=2e-4, abs=2e-11), i


def closed_form(radius):
    """V on the hard instance, for a round set of precision 10⁴ about θ*: the best exit gains 2·radius/100."""
    return 1 / (1 / 3 + radius / 50)


def planned(radius, *, shift=0.0, **options):
    ssp = lj.instances.hard()
    region = lj.Ellipsoid(ssp.theta + shift, 1e4 * np.eye(5), radius)
    return lj.evi(ssp.model, region, **{"shrink": 0, "tolerance": 1e-12} | options).value[0]


def test_forward_mode_and_batches_match_the_closed_form_and_mark_each_status():
    radius = np.array([0.0, 0.5, 2.0, np.inf, 1.0, 1.0, np.nan])
    shift, sweeps = np.array([0, 0, 0, 0, 1.0, 0, 0]), np.array([999] * 5 + [3, 999])

    def forward(radius, shift, sweeps):
        return jax.jvp(lambda r: planned(r, shift=shift, max_sweeps=sweeps), (radius,), (1.0,))

    value, slope = jax.jit(jax.vmap(forward))(radius, shift, sweeps)
    np.testing.assert_allclose(value[:3], closed_form(radius[:3]), rtol=1e-9)
    np.testing.assert_allclose(slope[:3], -(closed_form(radius[:3]) ** 2) / 50, rtol=1e-8)
    # Not binding, empty, unconverged and invalid.
    np.testing.assert_array_equal(slope[3:], [0, 0, np.nan, np.nan])


@slow
def test_reverse_mode_in_float32_and_with_the_other_solver(float32):
    assert float(jax.grad(planned)(0.5)) == pytest.approx(-(closed_form(0.5) ** 2) / 50, rel=1e-3)
    ssp = lj.instances.gridworld()

    def value(radius, solver):
        return lj.evi(ssp.model, lj.Ellipsoid(ssp.theta, 100 * np.eye(4), radius), solver=solver).value[0]

    slopes = [
        jax.vmap(jax.grad(value), (0, None))(jnp.array([0.1, 1]), x) for x in ("arc", "projected_gradient")
    ]
    np.testing.assert_allclose(*slopes, rtol=1e-2)


@slow
def test_the_nearest_valid_theta_is_differentiated_too():
    ssp, _, _ = mixture()

    def value(center):
        region = lj.Ellipsoid(center, np.diag([1.0, 2, 3, 4]), 0.0)
        return lj.evi(ssp.model, region, tolerance=1e-13, on_empty="nearest").value[0]

    center, step = np.array([0.7, 0.5, -0.4, 0.3]), 1e-6 * np.eye(4)
    differences = [(value(center + each) - value(center - each)) / 2e-6 for each in step]
    np.testing.assert_allclose(jax.grad(value)(center), differences, atol=1e-6)
    assert np.abs(differences).max() > 0.01


def test_what_has_no_derivative_raises():
    ssp = lj.instances.hard()
    region = lj.Ellipsoid(ssp.theta, np.eye(5), 1.0)
    with pytest.raises(ValueError, match="no second derivative"):
        jax.eval_shape(jax.hessian(planned), 0.5)
    with pytest.raises(ValueError, match="stop_gradient"):
        jax.grad(lambda v: lj.optimistic_parameters(ssp.model, region, v).sum())(np.ones(2))
    with pytest.raises(ValueError, match="valid set"):
        jax.grad(lambda model: lj.evi(model, region).value[0], allow_int=True)(ssp.model)


@pytest.mark.parametrize(
    "case", [hard, families.tabular, families.sparse, families.base_models, families.factored]
)
def test_the_plan_of_the_true_theta_is_optimal(case):
    ssp = case()[0]
    plans = jax.vmap(lambda theta: lj.plan(ssp.model, theta))(np.stack([ssp.theta, 1.1 * ssp.theta]))
    np.testing.assert_allclose(plans.q[0], lj.solve(ssp).q, atol=1e-8)
    assert list(plans.status) == [lj.Status.OK, lj.Status.INVALID] and np.isnan(plans.value[1]).all()


def test_a_plans_gradient_in_the_costs_counts_the_visits():
    ssp = lj.instances.hard()
    by_cost, by_theta = jax.grad(lambda c, theta: lj.plan(ssp.model.replace(cost=c), theta).value[0], (0, 1))(
        ssp.cost, ssp.theta
    )
    np.testing.assert_allclose(by_cost, 3 * np.outer([1, 0], np.arange(16) == 15), atol=1e-8)
    np.testing.assert_allclose(by_theta[:4], -9, rtol=1e-8)  # V = 1/p


def test_minimisers_and_residuals_agree_with_a_plan():
    ssp, phi, _ = mixture()
    region = lj.Ellipsoid(*next(regions(ssp, phi))[:3])
    plan, early = (lj.evi(ssp.model, region, tolerance=1e-12, max_sweeps=n) for n in (999, 2))
    theta = lj.optimistic_parameters(ssp.model, region, plan.value)
    np.testing.assert_allclose(lj.plan(ssp.model, theta, shrink=1e-3).q, plan.q, atol=1e-8)
    plans = jax.tree.map(lambda *x: jnp.stack(x), plan, early)
    residuals = jax.jit(jax.vmap(lambda each: lj.bellman_residual(ssp.model, region, each)))(plans)
    third = lj.evi(ssp.model, region, tolerance=1e-12, max_sweeps=3)
    np.testing.assert_allclose(residuals, [0, np.abs(third.q - early.q).max()], atol=1e-9)
    empty = region.replace(center=region.center + 10)
    assert np.isnan(lj.optimistic_parameters(ssp.model, empty, plan.value)).all()
