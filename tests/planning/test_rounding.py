"""Rounding may loosen a lower bound, and must never lift it above the minimum."""

import functools

import jax
import numpy as np
import pytest

import levis_jax as lj
from bench.reference import inner, problems
from tests.planning.exact import Faces

KINDS = ("stiff", "tangent", "one point", "at a vertex")
PHI, THETA, COST = problems.mixture(4, 2, 4, seed=2)
HARD_PHI, *HARD_REST = problems.hard(3)
CASES = {
    "simplex": (lj.from_kernels(np.moveaxis(PHI, -1, 0), THETA, COST), PHI, inner.simplices(1, 4), np.eye(4)),
    "polytope": (
        lj.from_features(HARD_PHI, *HARD_REST),
        HARD_PHI,
        (np.eye(3)[2:], np.ones(1), HARD_PHI[0, :, 1]),
        np.array([[0.25, 0, 1], [-0.25, 0, 1], [0, 0.25, 1], [0, -0.25, 1]]),
    ),
}


@functools.cache
def regions(case, kind, x64, count=48, seed=0):
    """Centres, factors, radii and values that the float type holds exactly, and the true minima."""
    ssp, phi, valid, vertices = CASES[case]
    rng, dtype, d = (
        np.random.default_rng([seed, KINDS.index(kind)]),
        (np.float32, np.float64)[x64],
        phi.shape[-1],
    )
    found = []
    for _ in range(count):
        axes = np.linalg.qr(rng.normal(size=(d, d)))[0] if rng.random() < 0.5 else np.eye(d)
        lengths = 10 ** rng.uniform(0, rng.uniform(0, 6 if x64 else 4), d)
        factor = np.linalg.qr(axes * lengths[:, None], mode="r").T
        factor = (factor * np.sign(np.diag(factor))).astype(dtype)
        weights = rng.dirichlet(np.ones(len(vertices)))
        if kind == "at a vertex":
            weights = np.eye(len(weights))[0] + np.finfo(dtype).eps * 10 ** rng.uniform(-1, 3) * (
                weights - np.eye(4)[0]
            )
        center = weights @ vertices + (kind == "tangent") * rng.normal(size=d) * 10 ** rng.uniform(-3, 3)
        faces = Faces(valid, center := center.astype(dtype), factor)
        extra = {"stiff": 10 ** rng.uniform(-3, 2), "at a vertex": 10 ** rng.uniform(-16, -4)}.get(kind, 0)
        share = (kind == "tangent") * np.finfo(dtype).eps * 10 ** rng.uniform(-1, 4)
        radius = np.nextafter(dtype(float(faces.distance) * (1 + share) + extra), dtype(np.inf))
        value = np.append(rng.uniform(0.1, 1, len(phi) - 1), 0).astype(dtype)
        minima = [
            faces.minimum(value @ rows, radius) for rows in phi[ssp.model.live].reshape(-1, len(phi), d)
        ]
        found.append((center, factor, radius, value, minima))
    return [np.array(column) for column in zip(*found, strict=True)]


@functools.partial(jax.jit, static_argnums=1)
def expectations(model, solver, center, factor, radius, value):
    def one(row):
        return lj.optimistic_expectation(model, lj.Ellipsoid.from_factor(*row[:3]), row[3], solver=solver)

    return jax.lax.map(one, (center, factor, radius, value))


def errors(case, solver, kind, x64, **options):
    """How far each bound is below its minimum, as a share of max V, and each region's status."""
    *arguments, minima = regions(case, kind, x64, **options)
    model = CASES[case][0].model
    with jax.enable_x64(x64):
        low = expectations(jax.tree.map(np.array, model), solver, *arguments)
    value = np.asarray(low.value, np.float64)[:, model.live].reshape(minima.shape)
    top = arguments[3].max(axis=1, keepdims=True)
    return (minima - value) / top, np.asarray(low.status)


@pytest.mark.device
@pytest.mark.optimised
@pytest.mark.parametrize("x64", [True, False], ids=["float64", "float32"])
@pytest.mark.parametrize(
    ("case", "solver"), [("simplex", "arc"), ("simplex", "projected_gradient"), ("polytope", "arc")]
)
def test_no_lower_bound_exceeds_the_minimum(case, solver, x64):
    last_digits, tolerance = 8 * np.finfo(np.float64 if x64 else np.float32).eps, 1e-7 if x64 else 1e-3
    for kind in KINDS:
        below, status = errors(case, solver, kind, x64)
        assert np.isfinite(below).all() and below.min() >= -last_digits, kind
        assert set(status) <= {lj.Status.OK, lj.Status.UNCONVERGED}, kind
        assert below[status == lj.Status.OK].max(initial=0) <= tolerance, kind
        # Giving up would be safe too, and of no use. Only a tangent set is beyond what the digits tell.
        assert kind == "tangent" or np.mean(status == lj.Status.OK) >= 0.75, kind


@pytest.mark.parametrize("solver", ["arc", "projected_gradient"])
def test_a_stiff_set_in_float32(solver, float32):
    stay = np.array([0.1, 0.5, 0.9])
    kernels = np.array([[[[p, 1 - p]], [[0, 1]]] for p in stay])
    ssp = lj.from_kernels(kernels, [0.8, 0.1, 0.1], 1.0)
    region = lj.Ellipsoid(ssp.theta, np.diag([1e6, 1, 1]), 0.01)
    low = lj.optimistic_expectation(ssp.model, region, [1, 0], solver=solver)
    plan = lj.evi(ssp.model, region, shrink=0, solver=solver)
    assert low.status == plan.status == lj.Status.OK
    least = 0.22 - 0.4 * 0.01 / np.sqrt(2)  # only the two soft weights can trade places
    assert low.value[0, 0] == pytest.approx(least, abs=2e-5)
    assert plan.value[0] == pytest.approx(1 / (1 - least), abs=1e-4)


def test_a_tangent_set_in_float32(float32):
    radius = np.nextafter(np.float32(1000), np.float32(np.inf))
    region = lj.Ellipsoid([0, 0, 0, 0, 1001], np.eye(5), radius)
    low = lj.optimistic_expectation(lj.instances.hard().model, region, [1, 0])
    assert np.all(low.value[0] <= 0.5) and np.all(low.value[0] + low.gap[0] >= 0.5)


@pytest.mark.parametrize("x64", [True, False])
def test_a_valid_centre_is_never_empty_however_the_features_are_scaled(x64):
    rng, (phi, theta, _) = np.random.default_rng(0), problems.mixture(3, 1, 3, seed=0)
    scale, value = np.array([1e3, 1e-3, 1]), np.array([1, 0.5, 0])
    with pytest.warns(lj.LevisWarning, match="√d"):
        model = lj.from_features(phi * scale, theta / scale, 1.0).model
    roots, centers = rng.normal(size=(60, 3, 3)), np.tile([theta, *np.eye(3)], (15, 1))
    factors = np.linalg.cholesky(roots @ roots.mT + 0.1 * np.eye(3))
    with jax.enable_x64(x64):
        low = expectations(model, "arc", centers / scale, factors, np.zeros(60), np.tile(value, (60, 1)))
    assert lj.Status.EMPTY not in low.status
    assert np.all(low.value <= np.einsum("satd,rd,t->rsa", phi, centers, value) + (1e-12 if x64 else 1e-4))


@pytest.mark.optimised
def test_float32_plans_converge_on_a_polytope_of_many_rows(float32):
    ssp = lj.instances.random_mixture(states=8, actions=3, d=5, valid="paper")
    assert not lj.simulate(ssp, lj.TightLevis(), episodes=1000, seeds=128).status.any()
