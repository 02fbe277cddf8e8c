"""Lazy backups against full ones, which the other tests compare with Clarabel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import levis_jax as lj
from levis_jax._numerics.arrays import in_float_type
from levis_jax.learners import EviPlanner, GuardedPlanner, greedy_policy
from levis_jax.learners.linear.planners import PlanFor
from levis_jax.planning.tolerances import first_greedy, tie_level
from levis_jax.problems.affine import Floor
from tests.problems.oracles import polytope_minimum

SETS = 48


def mixture(seed, kind):
    """5 states and 12 actions. Some repeat others, some are unavailable, and many costs are equal."""
    rng = np.random.default_rng(seed)
    kernels, cost = rng.dirichlet(np.full(5, 0.5), (3, 5, 12)), rng.choice([0.5, 0.6, 1.0], (5, 12))
    kernels[:, :, 8:], cost[:, 8:] = kernels[:, :, :4], cost[:, :4]
    kernels[:, -1] = np.arange(5) == 4
    available, weights = np.arange(60).reshape(5, 12) % 7 > 0, rng.dirichlet(np.ones(3))
    if kind == "polytope":
        return lj.from_features(np.moveaxis(kernels, 0, -1), weights, cost, available=available)
    if kind == "tabular":
        return mixture(seed, "simplex").with_model(lj.Model.tabular(5, 12, cost, available=available))
    if kind == "product":
        psi, weights = rng.dirichlet(np.ones(2), (5, 12)), rng.dirichlet(np.ones(3), 2).T
        return lj.from_kernels(kernels, weights, cost, psi=psi, available=available)
    return lj.from_kernels(kernels, weights, cost, available=available)


def problem(kind, seed=0):
    if kind == "hard":  # with dearer actions, the best one changes from sweep to sweep
        ssp = lj.instances.hard(d=6)
        return ssp.with_cost(1 + seed * 0.2 * np.random.default_rng(seed).integers(2, size=(2, 32)))
    return mixture(seed, kind)


def regions(ssp, seed):
    """From sets that hold every valid θ to single points, and some that miss them all."""
    rng, d = np.random.default_rng(seed), ssp.model.dimension
    shape = (SETS, d // 5, 5, 5) if ssp.model.tabular else (SETS, d, d)
    root, width = rng.normal(size=shape), 10 ** rng.uniform(-2.5, 0.5, SETS)
    precision = ((root @ root.mT + np.eye(shape[-1])).T / width**2).T
    center = ssp.theta + (width * rng.choice([0, 0.1, 2], SETS))[:, None] * rng.normal(size=(SETS, d))
    return lj.Ellipsoid(center, precision, rng.choice([0, 1, 2, 4], SETS))


def greedy_sets(q):
    return np.asarray(q <= jax.vmap(tie_level)(q.min(axis=2, keepdims=True)))


@pytest.mark.device
@pytest.mark.parametrize(
    ("kind", "solver", "on_empty", "x64"),
    [
        ("hard", "arc", "zero", True),
        ("polytope", "arc", "nearest", False),
        pytest.param("simplex", "arc", "nearest", True, marks=pytest.mark.slow),
        pytest.param("product", "projected_gradient", "nearest", True, marks=pytest.mark.slow),
        pytest.param("tabular", "arc", "zero", True, marks=pytest.mark.slow),
        pytest.param("hard", "arc", "nearest", False, marks=pytest.mark.slow),
    ],
)
def test_lazy_and_full_plans_agree(kind, solver, on_empty, x64):
    def planned(lazy):
        options = {"solver": solver, "on_empty": on_empty, "lazy": lazy, "tolerance": 1e-3, "shrink": 0.01}
        return jax.jit(jax.vmap(lambda model, region: lj.evi(model, region, **options), (None, 0)))

    error = 1e-4 if not x64 else 1e-9 if solver == "arc" else 1e-6
    tied = loose = empty = 0
    with jax.enable_x64(x64):
        lazily, fully = planned(True), planned(False)
        for seed in range(1 if kind == "polytope" else 3):  # each polytope has a program of its own
            ssp = problem(kind, seed)
            lazy, full = (run(*in_float_type((ssp.model, regions(ssp, seed)))) for run in (lazily, fully))
            sound = np.asarray(full.status <= lj.Status.EMPTY)
            assert sound.mean() > 0.9
            lazy, full = jax.tree.map(lambda x, sound=sound: np.asarray(x)[sound], (lazy, full))
            np.testing.assert_array_equal(lazy.status, full.status)
            same = lazy.sweeps == full.sweeps  # only rounding can move the last sweep
            assert same.mean() > (0.99 if x64 else 0.9)
            np.testing.assert_allclose(lazy.value[same], full.value[same], rtol=error)
            assert np.all((lazy.q <= full.q * (1 + error))[same])
            ours, theirs = greedy_sets(lazy.q), greedy_sets(full.q)
            if x64 and solver == "arc":
                np.testing.assert_array_equal(ours, theirs)
            else:  # where errors are as large as a tie, the sets differ only within them
                for plan, others in ((full, ours), (lazy, theirs)):
                    assert np.all((plan.q <= plan.value[..., None] * (1 + error))[same][others[same]])
                assert (ours == theirs).all(axis=2)[:, ssp.model.live].mean() > 0.9
            tied += (ours[:, ssp.model.live].sum(axis=2) > 1)[full.status == 0].sum()
            loose += (lazy.q < full.q * (1 - 1e-3)).sum()
            empty += (full.status == lj.Status.EMPTY).sum()
    assert min(tied, loose, empty) > 5


class Thorough(GuardedPlanner):
    """Its own `policy` gets it every exact Q."""

    def policy(self, model, plan, key):
        return first_greedy(plan.q, key)


@pytest.mark.parametrize("kind", ["hard", pytest.param("simplex", marks=pytest.mark.slow)])
def test_a_lazy_planner_takes_the_actions_of_a_thorough_one(kind):
    @jax.jit
    def decided(planner, model, regions):
        def one(region, key):
            return planner.decide(model, PlanFor(planner, model, jnp.int32(300)), region, key)

        return jax.vmap(one)(regions, jax.random.split(jax.random.key(1), SETS))

    policies = []
    for seed, guard in [(0, 0.0), (0, 0.05), (1, 0.05), (0, 3.0)]:
        ssp, planner = problem(kind, seed), GuardedPlanner(guard=guard)
        lazy, ours = decided(planner, planner._prepared(ssp.model), regions(ssp, seed))
        full, theirs = decided(Thorough(guard=guard), ssp.model, regions(ssp, seed))
        np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_allclose(lazy.value, full.value, rtol=1e-9)
        taken = [np.take_along_axis(plan.q, ours[..., None], 2) for plan in (lazy, full)]
        np.testing.assert_allclose(*taken, rtol=1e-9)
        assert np.all(lazy.q <= full.q * (1 + 1e-9)) and np.any(lazy.q < 0.999 * full.q)
        policies.append(ours)
    assert np.any(policies[0] != policies[3]) and np.any(policies[1] != policies[3])


@pytest.mark.parametrize("method", ["plan", "decide", "policy"])
def test_a_subclass_that_may_read_every_q_is_not_lazy(method):
    own, model = type("Own", (EviPlanner,), {method: lambda *_: None}), lj.instances.hard().model
    assert EviPlanner().is_lazy(model) and not own().is_lazy(model)


@pytest.mark.parametrize("draw", [greedy_policy, first_greedy])
def test_ties_are_uniform_and_independent_between_states(draw):
    q = np.tile(np.where(np.arange(40) % 5, 2.0, 1.0), (2, 1))
    drawn = np.asarray(jax.jit(jax.vmap(draw, (None, 0)))(q, jax.random.split(jax.random.key(0), 20_000)))
    assert not (drawn % 5).any()
    assert stats.chisquare(np.bincount(drawn[:, 0] // 5 * 8 + drawn[:, 1] // 5, minlength=64)).pvalue > 1e-3


@pytest.mark.parametrize("kind", ["hard", "polytope"])
def test_the_floor_is_below_the_minimum_over_the_valid_set_and_meets_it_on_facets(kind):
    model = problem(kind).model
    value = np.where(model.goal, 0, np.random.default_rng(0).uniform(1, 3, model.states))
    phi, acting = np.asarray(model.phi(value)), model.available[model.live].T
    least = np.array([polytope_minimum(model.valid, each) for each in phi[:, acting].T])
    for floor in (Floor.of(model, np), jax.jit(Floor.of)(model)):
        found = np.asarray(jax.jit(Floor.expected)(floor, value))[acting]
        assert np.all(found <= least + 1e-9) and found.max() > 0
        assert kind != "hard" or np.allclose(found, least, rtol=1e-12)


def test_a_lazy_plan_has_no_derivative():
    ssp = lj.instances.hard(d=2)
    with pytest.raises(ValueError, match="lazy plan has no derivative"):
        jax.grad(lambda r: lj.evi(ssp.model, lj.Ellipsoid(ssp.theta, np.eye(2), r), lazy=True).value[0])(1.0)
