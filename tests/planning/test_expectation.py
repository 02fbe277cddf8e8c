"""The inner minimum against Clarabel and closed forms."""

import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import levis_jax as lj
from bench.reference import inner, problems

TIMES = [1, 10, 10**3, 10**4, 10**5, 10**6, 10**8]


def assert_matches(model, phi, valid, sets, value, solver="arc", single=True):
    """In both float types: accurate, never above the minimum, and with a gap that covers the error."""
    top = np.abs(value).max()
    for center, precision, radius in sets:
        true = inner.expectation(phi, [len(phi) - 1], inner.Inner(valid, center, precision, radius), value)
        for x64, tolerance, rounding in [(True, 1e-7, 5e-9), (False, 1e-3, 5e-6)][: 1 + single]:
            with jax.enable_x64(x64):
                low = lj.optimistic_expectation(
                    model, lj.Ellipsoid(center, precision, radius), value, solver=solver
                )
            error = (true - np.asarray(low.value)) / top
            assert low.value.dtype == (np.float64 if x64 else np.float32)
            assert low.status == lj.Status.OK
            assert -rounding <= error.min() and error.max() <= tolerance
            assert np.all(error <= np.asarray(low.gap) / top + 4 * rounding)


def sets_of(phi, theta, seed, times=TIMES):
    rng = np.random.default_rng(seed)
    return [problems.confidence_set(phi, theta, t, rng, scale=scale) for t in times for scale in (1, 0.05)]


def values_of(states, seed=0):
    return np.append(np.random.default_rng(seed).uniform(0, 3, states - 1), 0)


@pytest.mark.parametrize("d", [2, 3, 5, 8])
def test_hard_instance(d):
    phi, theta, cost = problems.hard(d)
    model = lj.from_features(phi, theta, cost).model
    assert_matches(model, phi, inner.paper_set(phi, [1]), sets_of(phi, theta, d), np.array([2.7, 0]))


@pytest.mark.parametrize(
    ("states", "actions", "d", "times"), [(6, 3, 4, TIMES), (20, 4, 8, [1, 10**4, 10**8])]
)
@pytest.mark.optimised
def test_dense_mixture_on_the_papers_set(states, actions, d, times):
    phi, theta, cost = problems.mixture(states, actions, d, seed=d, concentration=2.0)
    model = lj.from_features(phi, theta, cost).model
    assert_matches(
        model, phi, inner.paper_set(phi, [states - 1]), sets_of(phi, theta, d, times), values_of(states)
    )


@pytest.mark.parametrize("solver", ["arc", "projected_gradient"])
@pytest.mark.parametrize("d", [2, 5, pytest.param(24, marks=pytest.mark.optimised)])
def test_simplex(solver, d):
    phi, theta, cost = problems.mixture(12, 4, d, seed=d)
    model = lj.from_kernels(np.moveaxis(phi, -1, 0), theta, cost).model
    assert_matches(model, phi, inner.simplices(1, d), sets_of(phi, theta, d), values_of(12), solver)


PHI, THETA, COST = problems.mixture(5, 3, 4, seed=1)
SSP, VALID, VALUE = lj.from_features(PHI, THETA, COST), inner.paper_set(PHI, [4]), values_of(5)
SIMPLEX = lj.from_kernels(np.moveaxis(PHI, -1, 0), THETA, COST)
CASES = [
    (SSP, VALID, "arc"),
    (SIMPLEX, inner.simplices(1, 4), "arc"),
    (SIMPLEX, inner.simplices(1, 4), "projected_gradient"),
]
every_solver = pytest.mark.parametrize(
    ("ssp", "valid", "solver"), CASES, ids=["paper", "simplex", "gradient"]
)


@every_solver
@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), exponent=st.floats(0, 8), scale=st.floats(0, 1))
def test_any_confidence_set_and_any_values(ssp, valid, solver, seed, exponent, scale):
    rng = np.random.default_rng(seed)
    region = problems.confidence_set(PHI, THETA, int(10**exponent), rng, scale=scale**3)
    value = rng.normal(size=5) * 10 ** rng.uniform(-3, 3)  # signs, scale and the goal's value are free
    assert_matches(ssp.model, PHI, valid, [region], value, solver)


@every_solver
@pytest.mark.parametrize("radius", [1e12, np.inf])
def test_huge_radius_leaves_the_linear_program(ssp, valid, solver, radius):
    assert_matches(ssp.model, PHI, valid, [(THETA + 5, np.diag([1, 1e3, 1e6, 1e10]), radius)], VALUE, solver)


@every_solver
@pytest.mark.parametrize("x64", [True, False])
def test_radius_zero_is_the_centre(ssp, valid, solver, x64):
    with jax.enable_x64(x64):
        low = lj.optimistic_expectation(
            ssp.model, lj.Ellipsoid(THETA, 50 * np.eye(4), 0), VALUE, solver=solver
        )
        outside = lj.optimistic_expectation(
            ssp.model, lj.Ellipsoid(THETA * 1.01, np.eye(4), 0), VALUE, solver=solver
        )
    assert (low.status, outside.status) == (lj.Status.OK, lj.Status.EMPTY)
    np.testing.assert_allclose(low.value, PHI @ THETA @ VALUE, atol=1e-11 if x64 else 1e-4)


@pytest.mark.parametrize("solver", ["arc", "projected_gradient"])
def test_a_valid_centre_is_never_empty(solver, float32):
    rng = np.random.default_rng(0)
    factors = np.tril(rng.normal(size=(200, 4, 4))) * 10 ** rng.uniform(-1, 2, (200, 1, 4))
    regions = lj.Ellipsoid.from_factor(rng.dirichlet(np.ones(4), 200), factors, np.zeros(200))
    model = lj.from_kernels(np.moveaxis(PHI, -1, 0), THETA, 1.0).model
    low = jax.vmap(lambda region: lj.optimistic_expectation(model, region, VALUE, solver=solver))(regions)
    assert not np.any(low.status == lj.Status.EMPTY)


@every_solver
def test_zero_values(ssp, valid, solver):
    low = lj.optimistic_expectation(
        ssp.model, lj.Ellipsoid(THETA, np.eye(4), 0.1), np.zeros(5), solver=solver
    )
    assert low.status == lj.Status.OK
    assert not np.any(low.value) and not np.any(low.gap)


@pytest.mark.parametrize("radius", [1e-3, 0.1, 1.0, 1e3, 1e6])
@pytest.mark.parametrize("diagonal", [(1, 1e10), (1e10, 1)])
def test_precision_of_condition_1e10(radius, diagonal):
    phi, theta, cost = problems.hard(2)
    reach = min(radius / np.sqrt(diagonal[0]), 1)  # θ₂ is 1, so θ₁ ranges over an interval
    ends = np.clip(theta[0] + np.array([-reach, reach]), -0.25, 0.25)
    true = 3 * np.array([0.75 + ends[0], 0.75 - ends[1]])
    for x64 in (True, False):
        with jax.enable_x64(x64):
            region = lj.Ellipsoid(theta, np.diag(diagonal), radius)
            low = lj.optimistic_expectation(lj.from_features(phi, theta, cost).model, region, [3.0, 0.0])
        assert low.status == lj.Status.OK
        np.testing.assert_allclose(low.value[0], true, atol=1e-9 if x64 else 1e-5)


@pytest.mark.parametrize("radius", [0.1, 10.0, 1e4])
def test_ill_conditioning_within_the_valid_set(radius):
    region = (THETA, np.diag([1, 1e10, 1, 1e10]), radius)
    assert_matches(SSP.model, PHI, VALID, [region], VALUE, single=False)


@pytest.mark.slow
def test_repeated_and_zero_constraint_rows():
    phi, theta, cost = problems.hard(4)
    phi = np.pad(np.tile(phi, (1, 2, 1, 1)), ((1, 0), (0, 0), (1, 0), (0, 0)))  # a state that nothing enters
    phi[0] = phi[1]
    model = lj.from_features(phi, theta, np.tile(cost, 2)[[0, 0, 1]]).model
    assert_matches(model, phi, inner.paper_set(phi, [2]), sets_of(phi, theta, 0), np.array([1.0, 2.0, 0.0]))
    # The solver itself copes too, when such rows reach it.
    valid = model.valid
    doubled = valid.replace(normals=np.tile(valid.normals, (2, 1)), offsets=np.tile(valid.offsets, 2))
    assert_matches(
        model.replace(valid=doubled),
        phi,
        inner.paper_set(phi, [2]),
        sets_of(phi, theta, 1),
        np.array([1.0, 2.0, 0.0]),
    )


def test_valid_set_of_one_point():
    kernel = (PHI @ THETA)[..., None]
    model = lj.from_features(kernel, [1.0], COST).model
    low = lj.optimistic_expectation(model, lj.Ellipsoid([0.5], [[4.0]], 1.01), VALUE)
    assert low.status == lj.Status.OK
    np.testing.assert_allclose(low.value, kernel[..., 0] @ VALUE, atol=1e-12)
    assert (
        lj.optimistic_expectation(model, lj.Ellipsoid([0.5], [[4.0]], 0.99), VALUE).status == lj.Status.EMPTY
    )


def test_direction_that_changes_no_probability():
    phi = np.concatenate([PHI, PHI[..., :1], 0 * PHI[..., :1]], axis=-1)
    theta = np.append(THETA, [0, 0])
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(4, 6, 6))  # these couple the idle directions with the others
    sets = [
        (theta + 0.01 * rng.normal(size=6), root @ root.T, r)
        for root, r in zip(roots, [0.2, 1, 5, 1e3], strict=True)
    ]
    assert_matches(lj.from_features(phi, theta, COST).model, phi, inner.paper_set(phi, [4]), sets, VALUE)


@every_solver
def test_one_empty_lane_and_one_invalid_lane_leave_the_others_alone(ssp, valid, solver):
    centers = np.tile(THETA, (8, 1))
    centers[3] += 1
    radii = np.linspace(0.05, 0.6, 8)

    def solve(center, radius):
        return lj.optimistic_expectation(
            ssp.model, lj.Ellipsoid(center, np.eye(4), radius), VALUE, solver=solver
        )

    low = jax.vmap(solve)(centers, radii)
    assert low.status.tolist() == [0, 0, 0, lj.Status.EMPTY, 0, 0, 0, 0]
    for lane in range(8):
        np.testing.assert_allclose(low.value[lane], solve(centers[lane], radii[lane]).value, atol=1e-7)
    centers[5, 0] = np.nan
    spoilt = jax.vmap(solve)(centers, radii)
    assert spoilt.status[5] == lj.Status.INVALID and np.isnan(spoilt.value[5]).all()
    np.testing.assert_array_equal(np.delete(spoilt.value, 5, 0), np.delete(low.value, 5, 0))


def test_a_solve_that_stops_early_is_unconverged_and_still_a_lower_bound(monkeypatch):
    monkeypatch.setattr("levis_jax.planning.solvers.projected_gradient.MAX_ITERATIONS", 3)
    phi, theta, cost = problems.mixture(7, 2, 6, seed=3)  # shapes that no other test compiles
    model = lj.from_kernels(np.moveaxis(phi, -1, 0), theta, cost).model
    region = problems.confidence_set(phi, theta, 10**6, np.random.default_rng(0))
    low = lj.optimistic_expectation(model, lj.Ellipsoid(*region), values_of(7), solver="projected_gradient")
    assert low.status == lj.Status.UNCONVERGED
    assert np.all(
        low.value
        <= inner.expectation(phi, [6], inner.Inner(inner.simplices(1, 6), *region), values_of(7)) + 1e-9
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(3), np.eye(4), 1), "shapes"),
        ((np.zeros(4), np.eye(4), [1, 2]), "shapes"),
        (([0, np.nan, 0, 0], np.eye(4), 1), r"center holds NaN.*\[1\]"),
        ((np.zeros(4), -np.eye(4), 1), "positive definite"),
        ((np.zeros(4), np.tri(4), 1), "from_factor"),
        ((np.zeros(4), np.eye(4), -1), "radius"),
        ((np.zeros(3), np.eye(3), 1), "d = 4"),
    ],
)
def test_bad_regions_name_their_fault(arguments, message):
    with pytest.raises(ValueError, match=message):
        lj.optimistic_expectation(SSP.model, lj.Ellipsoid(*arguments), VALUE)


def test_a_factor_that_is_not_lower_triangular_is_refused():
    upper = scipy.linalg.cholesky(np.eye(4) + 1)
    with pytest.raises(ValueError, match=r"lower triangular.*SciPy"):
        lj.Ellipsoid.from_factor(THETA, upper, 1)

    def status(factor):
        return lj.optimistic_expectation(SSP.model, lj.Ellipsoid.from_factor(THETA, factor, 1), VALUE).status

    assert jax.vmap(status)(np.stack([upper, upper.T])).tolist() == [lj.Status.INVALID, lj.Status.OK]


def test_bad_values_and_solvers_name_their_fault():
    region = lj.Ellipsoid(THETA, np.eye(4), 1)
    for value, solver, message in [
        (VALUE[:3], "arc", r"shape \(5,\)"),
        ([0, 0, np.nan, 0, 0], "arc", "state 2"),
        (VALUE, "newton", "solver must be one of"),
        (VALUE, "projected_gradient", "simplex"),
    ]:
        with pytest.raises(ValueError, match=message):
            lj.optimistic_expectation(SSP.model, region, value, solver=solver)
