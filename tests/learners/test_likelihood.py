"""The likelihood set against its definition, the guard and the sampler, and all three in whole runs."""

import warnings

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize

import levis_jax as lj
from levis_jax import learners
from levis_jax.learners.linear.likelihood import least_curvature
from levis_jax.planning import Plan
from tests.learners.test_parts import visits_under
from tests.planning import test_derivatives as cases
from tests.planning import test_families as families

HARD, GRID = lj.instances.hard(), lj.instances.gridworld()


def test_the_quadratic_stays_under_the_loss_and_touches_it():
    for rise in (-0.5, 0.0, 1e-5, 0.0099, 0.0101, 1.0, 1e6):
        u = np.append(np.linspace(-0.999, rise, 999), max(rise, 1e-4)).astype(np.longdouble)
        u = u[np.abs(u) > 9e-5]
        ratios = (u - np.log1p(u)) / u**2
        least = float(least_curvature(rise))
        assert ratios.min() * (1 - 1e-4) <= least <= ratios[u <= rise].min() * (1 + 1e-12)


@pytest.mark.parametrize("case", [cases.hard, cases.redundant, families.sparse, families.factored])
@pytest.mark.slow
def test_the_ellipsoid_holds_every_theta_that_the_likelihood_allows(case):
    (ssp, phi, (_, _, nonnegative)), rng = case(), np.random.default_rng(0)
    model, confidence, live = ssp.model, learners.LikelihoodSet(0.05), ssp.model.live

    @jax.jit
    def epoch(statistics, policy, visits):
        memory = confidence.watch(model, statistics, None, policy, 0)
        statistics = confidence.add(model, memory, visits)
        return statistics, confidence.region(model, statistics, 0), confidence.estimate(model, statistics)

    valid, statistics = model.valid.polytope(np), jax.jit(confidence.prior)(model)
    estimate, counts, loss = valid.origin + valid.basis @ statistics.estimate, np.zeros(phi.shape[:3]), 0

    def nll(counts, theta):
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.nan_to_num(-counts[counts > 0] @ np.log(phi[counts > 0] @ theta), nan=np.inf)

    for size in [1, 3, 10, 30, *[100] * 8, *[1000] * 20]:
        policy = np.array([rng.choice(np.flatnonzero(row)) for row in model.available])
        visits = visits_under(ssp, policy, size, rng)
        new = np.asarray(visits.add_to(0 * counts))
        counts, loss = counts + new, loss + nll(new, estimate)  # with the estimate from before the epoch
        statistics, region, laplace = epoch(statistics, policy, visits)
        estimate, region = np.asarray(laplace.center), jax.device_get(region)
        assert float(statistics.excess) == pytest.approx(loss - nll(counts, estimate), abs=1e-6)

        farthest = 0
        for direction in rng.normal(size=(20, valid.dimension)) @ valid.basis.T:
            for length in np.geomspace(1e-3, 3, 150):
                theta = ssp.theta + length * direction
                theta -= valid.null @ (valid.null.T @ theta)
                if (nonnegative @ theta).min() < -1e-12 or nll(counts, theta) > loss + np.log(20):
                    break
                farthest = max(farthest, np.linalg.norm(region.factor.T @ (theta - region.center)))
        assert 0 < farthest <= region.radius
    assert farthest > 0.7 * region.radius  # with many data, it is nearly tight

    if case is cases.hard:  # the estimate and its Hessian, from a general optimiser
        weights, rows = counts[live].ravel() + 32 / counts[live].size, phi[live].reshape(-1, phi.shape[3])
        ridge, slopes = 1 / np.sum(valid.extent**2), rows @ valid.basis

        def objective(z):
            return -weights @ np.log(np.maximum(rows @ valid.origin + slopes @ z, 1e-99)) + ridge * z @ z / 2

        options = {"xatol": 1e-9, "fatol": 1e-11}
        z = scipy.optimize.minimize(objective, np.zeros(3), method="Nelder-Mead", options=options).x
        np.testing.assert_allclose(estimate, valid.origin + valid.basis @ z, atol=1e-6)
        hessian = (slopes.T * weights / (rows @ estimate) ** 2) @ slopes + ridge * np.eye(3)
        np.testing.assert_allclose(valid.basis.T @ laplace.precision @ valid.basis, hessian, rtol=1e-8)
        own = slopes.reshape(-1, 2, 3)[policy[0]]
        fisher = (own.T / (phi[0, policy[0]] @ estimate)) @ own
        leverage = confidence.leverage(model, confidence.watch(model, statistics, None, policy, 0))
        assert float(leverage[0]) == pytest.approx(np.trace(np.linalg.solve(hessian, fisher)))


@pytest.mark.parametrize("blocks", [1, 2])
def test_samples_have_the_regions_covariance(blocks):
    roots = np.random.default_rng(0).normal(size=(blocks, 3, 3))
    precision = roots @ roots.mT + np.eye(3)
    region = lj.Ellipsoid(np.arange(3.0 * blocks), precision.squeeze(), 2.0)
    draws = jax.vmap(learners.sample, (None, 0))(region, jax.random.split(jax.random.key(0), 200_000))
    np.testing.assert_allclose(draws.mean(axis=0), region.center, atol=0.02)
    np.testing.assert_allclose(
        np.cov(draws.T), scipy.linalg.block_diag(*4 * np.linalg.inv(precision)), atol=0.04
    )


@pytest.mark.parametrize("case", [cases.mixture, cases.redundant, families.tabular])
def test_the_nearest_valid_theta_is_valid_and_none_is_nearer(case):
    (ssp, phi, (equal, target, nonnegative)), rng = case(), np.random.default_rng(0)
    for center, precision, _, dense in cases.regions(ssp, phi):
        center = center + rng.normal(size=len(center))
        theta, status = learners.nearest_valid(ssp.model, lj.Ellipsoid(center, precision, 7.0))
        assert status == lj.Status.OK
        assert np.abs(equal @ theta - target).max() < 1e-9 and (nonnegative @ theta).min() > -1e-9
        # At the optimum of a convex problem, no feasible direction goes down.
        slope = dense @ (theta - center) / np.abs(dense).max()
        bounds = {"A_ub": -nonnegative, "b_ub": 0 * nonnegative[:, 0], "bounds": (-100, 100)}
        assert scipy.optimize.linprog(slope, A_eq=equal, b_eq=target, **bounds).fun > slope @ theta - 1e-6
    broken = jax.jit(lambda x: learners.nearest_valid(ssp.model, lj.Ellipsoid(center * x, precision, 0)))(
        np.nan
    )
    assert broken.status == lj.Status.INVALID and np.isnan(broken.theta).all()


@pytest.mark.parametrize(
    ("guard", "action"), [(0, 0), (0.99, 0), (1 - 1e-5, 0), (1 - 1e-12, 5), (1, 5), (1 + 1e-12, 5), (1.01, 5)]
)
def test_the_guard_takes_a_bold_action_only_within_its_widths(guard, action):
    # Along φ_V, a round set of radius r has the half-width r·V·√(d - 1). So guard = 1 is a tie.
    region, value = lj.Ellipsoid(HARD.theta, np.eye(5), 0.01), np.array([3.0, 0.0])
    full = np.full((2, 16), 9.0)
    full[0, [0, 5]] = 3, 3 + 2 * 0.06

    def plan_for(region):
        q = jax.numpy.where(region.radius < 0.005, np.roll(full, 5, axis=1), full)
        return Plan(q, value, np.int32(1), np.int32(0))

    plan, policy = learners.GuardedPlanner(guard=guard).decide(
        HARD.model, plan_for, region, jax.random.key(0)
    )
    assert policy[0] == action and np.array_equal(plan.q, full)


def test_rounding_does_not_decide_the_guard_where_the_widths_are_zero():
    region, value = lj.Ellipsoid(HARD.theta, np.eye(5), 0.0), np.array([3.0, 0.0])
    for x64 in (True, False):
        with jax.enable_x64(x64):
            full, bold = np.full((2, 2, 16), 9, np.float64 if x64 else np.float32)
            full[0, 0] = bold[0, 5] = 3
            full[0, 5] = np.nextafter(full[0, 0], full[0, 1])
            for seed in range(8):
                plans = iter(Plan(q, value, np.int32(1), np.int32(0)) for q in (full, bold))
                _, policy = learners.GuardedPlanner().decide(
                    HARD.model, lambda _, plans=plans: next(plans), region, jax.random.key(seed)
                )
                assert policy[0] == 5


def test_tables_are_refused_with_the_name_of_a_learner_that_takes_them():
    tabular = lj.instances.gridworld(features="tabular")
    for learner in (lj.LikelihoodLevis(), lj.LinearPosteriorSampling()):
        with pytest.raises(ValueError, match=r"Betting.*PosteriorSampling"):
            lj.simulate(tabular, learner, episodes=1)


@pytest.mark.optimised
def test_regret_on_the_hard_instance_at_both_horizons():
    for learner, limits in (
        (lj.LikelihoodLevis(), [1900, 3000]),
        (lj.LikelihoodLevis(guard=3), [700, 3000]),
        (lj.LinearPosteriorSampling(), [400, 480]),
    ):
        runs = lj.simulate(HARD, learner, episodes=10**9, seeds=100, checkpoints=[10**5])
        assert np.all(runs.gap_regret.mean(axis=0) < limits) and not runs.status.any()
        if isinstance(learner, lj.LikelihoodLevis):
            assert runs.covered.mean() >= 0.97 and runs.optimistic[runs.covered].all()
        else:  # a sampler has no confidence sets
            assert runs.covered is None


@pytest.mark.parametrize(
    "ssp",
    [
        pytest.param(lj.instances.hard(d=3), id="polytope", marks=pytest.mark.slow),
        pytest.param(GRID, id="sparse", marks=pytest.mark.optimised),
    ],
)
def test_coverage_holds_where_it_can_fail_and_a_smaller_radius_is_caught(ssp):
    def covered(scale):
        learner = lj.LikelihoodLevis(failure_probability=0.3, radius_scale=scale)
        with warnings.catch_warnings(action="ignore"):  # of the sets that are empty
            runs = lj.simulate(ssp, learner, episodes=1000, seeds=128, checkpoints=1)
        assert runs.optimistic[runs.covered].all()
        return runs.covered.mean()

    assert 0.7 <= covered(1.0) < 1
    assert covered(0.5) < 0.7
