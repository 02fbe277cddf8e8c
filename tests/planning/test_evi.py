"""Algorithm 2 against its literal version, and inside a caller's transformations."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import levis_jax as lj
from bench.reference import inner, problems
from levis_jax._compilation.executables import forget
from levis_jax.learners import nearest_valid
from levis_jax.planning.backups import Backups

PHI, THETA, COST = problems.mixture(5, 3, 4, seed=1)
SSP, VALID = lj.from_features(PHI, THETA, COST), inner.paper_set(PHI, [4])
REGION = problems.confidence_set(PHI, THETA, 10**5, np.random.default_rng(0))


@pytest.mark.device
@pytest.mark.parametrize(("t", "floor"), [(3, 0), (10**3, 0.5), (10**5, 0), (10**8, 0)])
def test_matches_the_literal_algorithm(t, floor):
    region = problems.confidence_set(PHI, THETA, t, np.random.default_rng(t))
    q, sweeps = inner.evi(PHI, COST, [4], inner.Inner(VALID, *region), 1 / t, 1 / t, floor)
    plan = lj.evi(SSP.model, lj.Ellipsoid(*region), tolerance=1 / t, shrink=1 / t, cost_floor=floor)
    assert (plan.status, plan.sweeps) == (lj.Status.OK, sweeps)
    np.testing.assert_allclose(plan.q, q, atol=1e-7)
    np.testing.assert_array_equal(plan.value, plan.q.min(axis=1))


@pytest.mark.device
def test_reused_faces_stay_exact_when_only_some_objectives_go_stale():
    phi, theta, cost = problems.mixture(14, 4, 5, seed=2)  # more objectives than one tile holds
    model = lj.from_kernels(np.moveaxis(phi, -1, 0), theta, cost).model
    region = problems.confidence_set(phi, theta, 10**5, np.random.default_rng(2))
    q, sweeps = inner.evi(phi, cost, [13], inner.Inner(inner.simplices(1, 5), *region), 1e-3, 1e-3)
    plan = lj.evi(model, lj.Ellipsoid(*region), tolerance=1e-3)
    assert (plan.status, plan.sweeps) == (lj.Status.OK, sweeps)
    np.testing.assert_allclose(plan.q, q, atol=1e-7)


@pytest.mark.parametrize("states", [2, 4])
@pytest.mark.slow
def test_minima_are_reused_only_with_one_live_state(states, monkeypatch):
    phi, theta, cost = problems.mixture(states, 3, 4, seed=3)
    region = problems.confidence_set(phi, theta, 10**5, np.random.default_rng(3))
    solver = inner.Inner(inner.paper_set(phi, [states - 1]), *region)
    q, sweeps = inner.evi(phi, cost, [states - 1], solver, 1e-3, 1e-3)
    minima, solves = Backups.minima, []
    monkeypatch.setattr(
        Backups, "minima", lambda *x: jax.debug.callback(lambda: solves.append(1)) or minima(*x)
    )
    forget()
    plan = lj.evi(lj.from_features(phi, theta, cost).model, lj.Ellipsoid(*region), tolerance=1e-3)
    assert (plan.status, plan.sweeps) == (lj.Status.OK, sweeps) and sweeps > 4
    np.testing.assert_allclose(plan.q, q, atol=1e-7)
    assert len(solves) == (sweeps - 1 if states > 2 else 1)


@pytest.mark.parametrize(
    ("kind", "solver"),
    [
        ("hard", "arc"),
        ("paper", "arc"),
        ("tiny", "arc"),
        ("simplex", "arc"),
        ("simplex", "projected_gradient"),
    ],
)
@pytest.mark.slow
def test_one_free_direction_matches_the_literal_algorithm(kind, solver):
    """Its minima are in closed form. The tiny θ has features a million times as large."""
    phi, theta, cost = problems.hard(2) if kind == "hard" else problems.mixture(5, 3, 2, seed=4)
    goals, scale = [len(phi) - 1], 1e6 if kind == "tiny" else 1.0
    if kind == "simplex":
        model, valid = lj.from_kernels(np.moveaxis(phi, -1, 0), theta, cost).model, inner.simplices(1, 2)
    else:
        model, valid = lj.from_features(phi * scale, theta / scale, cost).model, inner.paper_set(phi, goals)
    assert model.valid.dimension == 1
    rng = np.random.default_rng(0)
    regions = [
        problems.confidence_set(phi, theta, t, rng, scale=x) for t in (3, 10**3, 10**7) for x in (1, 0)
    ]
    for center, precision, radius in [*regions, (theta + 10, np.eye(2), 0.1)]:
        q, sweeps = inner.evi(phi, cost, goals, inner.Inner(valid, center, precision, radius), 1e-3, 1e-3)
        region = lj.Ellipsoid(center / scale, precision * scale**2, radius)
        for x64, above, below in [(True, 1e-7, 1e-6), (False, 2e-5, 1e-3)]:
            with jax.enable_x64(x64):
                plan = lj.evi(model, region, tolerance=1e-3, solver=solver)
            assert plan.status == (lj.Status.OK if sweeps else lj.Status.EMPTY)
            assert plan.sweeps == sweeps
            assert np.all((q - below <= np.asarray(plan.q)) & (np.asarray(plan.q) <= q + above))
    nearest = lj.evi(model, region, tolerance=1e-12, shrink=0, solver=solver, on_empty="nearest")
    np.testing.assert_allclose(nearest.q, lj.plan(model, nearest_valid(model, region).theta).q, atol=1e-7)


def test_one_free_direction_has_the_derivative_of_finite_differences():
    phi, theta, cost = problems.mixture(5, 3, 2, seed=4)
    model = lj.from_features(phi, theta, cost).model

    def value(radius):
        return lj.evi(model, lj.Ellipsoid(theta, np.eye(2), radius), tolerance=1e-13).value[0]

    np.testing.assert_allclose(jax.grad(value)(0.02), (value(0.02001) - value(0.01999)) / 2e-5, rtol=1e-5)


def test_knife_edge_at_t_3():
    # V goes 1, then 1 + (2/3)·(1/2), a change of exactly ε = 1/3, which is not under ε.
    plan = lj.evi(
        lj.instances.hard().model, lj.Ellipsoid(np.zeros(5), np.eye(5), 50), tolerance=1 / 3, shrink=1 / 3
    )
    assert plan.sweeps == 3
    assert plan.value[0] == pytest.approx(1 + 1 / 3 + 1 / 9)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 2**31), exponent=st.floats(0, 8), scale=st.floats(0, 1), sweeps=st.integers(0, 300)
)
def test_optimistic_whenever_the_region_holds_theta(seed, exponent, scale, sweeps):
    region = problems.confidence_set(
        PHI, THETA, int(10**exponent), np.random.default_rng(seed), scale=scale**3
    )
    plan = lj.evi(SSP.model, lj.Ellipsoid(*region), tolerance=1e-9, shrink=0, max_sweeps=sweeps)
    assert plan.sweeps <= sweeps
    assert np.all(plan.q >= 0) and np.all(plan.q <= lj.solve(SSP).q + 1e-12)


def test_radius_zero_recovers_the_optimum():
    plan = lj.evi(SSP.model, lj.Ellipsoid(THETA, np.eye(4), 0), tolerance=0, shrink=0)
    assert plan.status == lj.Status.OK
    np.testing.assert_allclose(plan.q, lj.solve(SSP).q, atol=1e-12)


def test_float32_ends_under_a_tolerance_that_it_cannot_resolve(float32):
    plan = lj.evi(SSP.model, lj.Ellipsoid(*REGION), tolerance=1e-12, shrink=1e-9)
    assert plan.status == lj.Status.OK and plan.q.dtype == np.float32
    np.testing.assert_allclose(
        plan.q, inner.evi(PHI, COST, [4], inner.Inner(VALID, *REGION), 1e-7, 0)[0], atol=1e-4
    )


def test_max_sweeps_and_empty_are_different_statuses():
    short = lj.evi(SSP.model, lj.Ellipsoid(*REGION), max_sweeps=2)
    assert (short.status, short.sweeps) == (lj.Status.UNCONVERGED, 2)
    empty = lj.evi(SSP.model, lj.Ellipsoid(THETA + 1, np.eye(4), 0.1))
    assert (empty.status, empty.sweeps) == (lj.Status.EMPTY, 0)
    assert not np.any(empty.q)


def test_nearest_plans_with_the_projection_of_the_centre():
    region = lj.Ellipsoid([0.5, 0.5, 0, 0, 1], np.eye(5), 0.01)  # projects to (1/8, 1/8, 0, 0, 1)
    plan = lj.evi(lj.instances.hard().model, region, tolerance=1e-12, shrink=0, on_empty="nearest")
    assert plan.status == lj.Status.EMPTY
    np.testing.assert_allclose(np.unique(plan.q[0].round(8)), [2, 2.5, 3])


def test_unavailable_actions_cost_infinity_even_when_the_set_is_empty():
    available = np.ones((5, 3), bool)
    available[1, lj.solve(SSP).policy[1]] = False
    ssp = lj.from_features(PHI, THETA, COST, available=available)
    for center in (THETA, THETA + 1):
        plan = lj.evi(ssp.model, lj.Ellipsoid(center, np.eye(4), 0), shrink=0, tolerance=1e-12)
        np.testing.assert_allclose(
            plan.q, lj.solve(ssp).q if center is THETA else np.where(available, 0, np.inf)
        )


def test_inside_jit_vmap_and_scan_with_one_trace():
    center, precision, radius = REGION
    radii, limits = radius * np.array([0.1, 1, 3, np.nan]), np.array([1000, 3, 1000, 1000])

    @jax.jit
    @chex.assert_max_traces(n=1)
    def study(model, radii, shrinks):
        def step(_, shrink):
            def one(r, limit):
                return lj.evi(model, lj.Ellipsoid(center, precision, r), shrink=shrink, max_sweeps=limit)

            return None, jax.vmap(one)(radii, limits)

        return jax.lax.scan(step, None, shrinks)[1]

    study(SSP.model, radii + 1, jnp.array([0.5, 0.2]))
    plans = study(SSP.model, radii, jnp.array([0.1, 0.01]))
    assert (
        plans.status.tolist() == [[lj.Status.OK, lj.Status.UNCONVERGED, lj.Status.OK, lj.Status.INVALID]] * 2
    )
    for lane in range(3):
        alone = lj.evi(
            SSP.model, lj.Ellipsoid(center, precision, radii[lane]), shrink=0.01, max_sweeps=limits[lane]
        )
        assert plans.sweeps[1, lane] == alone.sweeps
        np.testing.assert_allclose(plans.q[1, lane], alone.q, atol=1e-12)


@pytest.mark.parametrize("case", ["polytope", "segment", "projected_gradient", "tabular"])
@pytest.mark.slow
def test_inside_shard_map_and_lowered_for_accelerators(case):
    grid = lj.instances.gridworld(rows=1, columns=3, features="tabular" if case == "tabular" else "mixture")
    ssp, solver = (SSP, "arc") if case == "polytope" else (grid, "arc" if case == "tabular" else case)
    if case == "segment":
        ssp, solver = lj.instances.hard(d=2), "arc"
    precision = np.tile(np.eye(3), (12, 1, 1)) if case == "tabular" else np.eye(len(ssp.theta))

    def plan(radius):
        return lj.evi(
            ssp.model, lj.Ellipsoid(ssp.theta, precision, radius), shrink=0, tolerance=1e-9, solver=solver
        ).q

    spec = jax.sharding.PartitionSpec("x")
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("x",))
    sharded = jax.jit(jax.shard_map(jax.vmap(plan), mesh=mesh, in_specs=spec, out_specs=spec))
    q = sharded(np.array([0.0, 0.2]))
    np.testing.assert_allclose(q[0], lj.solve(ssp).q, atol=1e-7)
    assert np.all(q[1] <= q[0] + 1e-9) and np.any(q[1] < q[0] - 1e-2)
    with jax.enable_x64(False):
        exported = jax.export.export(jax.jit(jax.vmap(plan)), platforms=["cuda", "tpu"])(
            np.zeros(8, np.float32)
        )
    assert exported.platforms == ("cuda", "tpu") and "stablehlo.while" in exported.mlir_module()


@pytest.mark.parametrize(
    "problem", [problems.hard(4, 2.9, 0.07), problems.mixture(6, 3, 8, seed=5)], ids=["hard", "mixture"]
)
def test_features_rounded_to_float32_plan_as_the_clean_ones_do(problem):
    phi, theta, cost = problem
    clean, rounded = (lj.from_features(x, theta, cost).model for x in (phi, phi.astype(np.float32)))
    assert clean.valid.dimension == rounded.valid.dimension == len(theta) - 1
    regions = [problems.confidence_set(phi, theta, t, np.random.default_rng(t)) for t in (10, 10**6)]
    for region in [*regions, (theta, np.eye(len(theta)), 0)]:
        plans = [lj.evi(model, lj.Ellipsoid(*region)) for model in (clean, rounded)]
        assert plans[0].status == plans[1].status == lj.Status.OK
        np.testing.assert_allclose(plans[0].q, plans[1].q, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"tolerance": -1}, {"shrink": 1.5}, {"cost_floor": np.nan}, {"max_sweeps": 2.5}, {"on_empty": "raise"}],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lj.evi(SSP.model, lj.Ellipsoid(*REGION), **options)


def test_the_wrong_kind_of_argument_is_named():
    with pytest.raises(ValueError, match="region must be an Ellipsoid"):
        lj.evi(SSP.model, None)
    for call in (lj.solve, lambda model: lj.evaluate(model, np.zeros(5))):
        with pytest.raises(ValueError, match=r"got Model\. Pass the problem itself"):
            call(SSP.model)


def test_under_a_cost_floor_the_plan_is_below_the_floored_optimum_only():
    plan = lj.evi(SSP.model, lj.Ellipsoid(THETA, np.eye(4), 0.01), cost_floor=0.9)
    assert np.all(plan.q <= lj.solve(SSP, cost_floor=0.9).q) and np.any(plan.q > lj.solve(SSP).q)
