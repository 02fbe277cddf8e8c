"""Seeds, batches, limits and exact counts."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

import levis_jax as lj
from bench.reference import problems
from levis_jax._numerics import xla
from levis_jax.learners import paper_radius
from levis_jax.simulation import MAX_STEPS, Simulation
from levis_jax.simulation.core import draws
from levis_jax.simulation.engines import tiling
from levis_jax.simulation.engines.steps import StepsEngine
from levis_jax.simulation.programs.setup import set_up
from levis_jax.simulation.running.snapshots import named
from levis_jax.simulation.runs import rows_of
from tests.study.support import assert_same_runs

HARD = lj.instances.hard()


def test_draws_are_threefry():
    steps = np.uint32([0, 1, 12345, 2**31 - 1])
    expected = threefry_2x32(np.uint32([2**32 - 7, 2]), np.stack([steps, 0 * steps]))
    np.testing.assert_array_equal(draws.words(jax.numpy.uint32(2**32 - 7), 2, steps), expected)


@pytest.mark.optimised
def test_a_seed_runs_alone_as_in_a_batch_of_1024():
    batch = lj.simulate(HARD, lj.Levis(3), episodes=10**4, seeds=1024)
    for seed in (0, 517, 1023):
        assert_same_runs(lj.simulate(HARD, lj.Levis(3), episodes=10**4, seeds=[seed]), rows_of(batch, [seed]))
    assert batch.episodes[0] == 1 and batch.episodes[-1] == 10**4 and {100, 1000} < set(batch.episodes)
    assert len(np.unique(batch.gap_regret[:, -1])) > 900


@pytest.mark.slow
def test_chunks_and_devices_change_nothing(tmp_path):
    script = (
        "import jax, numpy, sys, levis_jax as lj; jax.config.update('jax_enable_x64', True);"
        "t = lj.simulation.engines.tiling; t.CPU = t.CPU._replace(lanes=2);"
        "runs = lj.simulate(lj.instances.base_models(), lj.TightLevis(), episodes=500, seeds=19);"
        "assert jax.device_count() == 4;"
        "numpy.savez(sys.argv[1], **{name: x for name, x in vars(runs).items() if hasattr(x, 'shape')})"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "runs.npz"],
        check=True,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"},
    )
    here = lj.simulate(lj.instances.base_models(), lj.TightLevis(), episodes=500, seeds=19)
    assert_same_runs(lj.Runs(**np.load(tmp_path / "runs.npz")), here)


def test_truncated_seeds_are_marked_and_nan():
    whole = lj.simulate(HARD, lj.UniformRandom(), episodes=100, seeds=64)
    limit = np.sort(whole.steps)[32]  # one seed finishes on its very last step
    with pytest.warns(lj.LevisWarning, match="seeds are TRUNCATED"):
        cut = lj.simulate(HARD, lj.UniformRandom(), episodes=100, seeds=64, max_steps=limit)
    short = whole.steps > limit
    assert 0 < short.sum() < 63
    np.testing.assert_array_equal(cut.status, np.where(short, lj.Status.TRUNCATED, lj.Status.OK))
    np.testing.assert_array_equal(cut.steps, np.minimum(whole.steps, limit))
    reached = whole.regret + 3 * whole.episodes <= limit + 1e-6  # each step costs 1
    np.testing.assert_array_equal(cut.regret, np.where(reached, whole.regret, np.nan))
    np.testing.assert_array_equal(np.isnan(cut.gap_regret), ~reached)


@pytest.mark.parametrize("kind", ["uniform", "optimal", "mixed"])
def test_baselines_cost_their_exact_values(kind):
    phi, theta, cost = problems.mixture(7, 3, 2, seed=0)
    available = np.ones((7, 3), bool)
    available[0, 1] = available[2, 2] = False
    phi[5] = np.eye(7)[5][:, None]
    cost[5] = 0
    start = np.array([0.2, 0.5, 0.3, 0, 0, 0, 0])
    ssp = lj.from_features(phi, theta, 40 * cost, available=available, goal=[5, 6], start=start)
    best, weights = lj.solve(ssp), available * ([1, 1, 1] if kind == "uniform" else [1, 0, 3])
    policy = best.policy if kind == "optimal" else weights / weights.sum(axis=1, keepdims=True)
    runs = lj.simulate(
        ssp, lj.UniformRandom() if kind == "uniform" else lj.FixedPolicy(policy), episodes=2000, seeds=256
    )
    exact = 2000 * (lj.evaluate(ssp, policy).start_value - best.start_value)
    for regret in (runs.regret[:, -1], runs.gap_regret[:, -1]):
        assert abs(regret.mean() - exact) <= 4 * regret.std() / 16 + 1e-6
    assert runs.covered is None and runs.optimistic is None and not runs.epochs.any()


@pytest.mark.optimised
def test_float32_counts_exactly_past_2_to_the_24(float32):
    runs = lj.simulate(HARD, lj.Levis(3), episodes=6 * 10**6, seeds=2)
    assert not runs.status.any() and runs.covered.all() and runs.optimistic.all() and runs.steps.min() > 2**24
    np.testing.assert_allclose(runs.regret[:, -1], runs.steps - 3 * 6 * 10**6, atol=1e-3, rtol=0)


def test_the_step_counter_stops_at_its_limit():
    simulation = Simulation(HARD, lj.UniformRandom(), episodes=10**9, checkpoints=1)
    snapshot = simulation.snapshot(simulation.start(1))
    snapshot["walk.steps"][:] = MAX_STEPS - 1000
    runs = simulation.result(simulation.advance(simulation.restore(snapshot), seconds=600))
    assert (runs.steps[0], runs.status[0]) == (MAX_STEPS, lj.Status.TRUNCATED)


def test_a_sweep_over_numbers_compiles_once(events):
    steps = set()
    for b, ridge, k in [(3, 1, 100), (3.5, 2.5, 200), (np.float32(4), 3, 300), (2, 1.0, 50), (3, 1, 100)]:
        learner = lj.Levis(b, ridge=ridge, radius=paper_radius)
        steps.add(lj.simulate(lj.instances.hard(d=2, b_star=b), learner, episodes=k, checkpoints=1).steps[0])
    assert len(steps) == 4 and events["traced"].count("advance") <= 1


@pytest.mark.parametrize(
    ("learner", "features"),
    [(lj.Levis(99), "mixture"), (lj.TightLevis(), "tabular"), (lj.PosteriorSampling(), "mixture")],
)
@pytest.mark.slow
def test_simulation_lowers_for_accelerators(learner, features, float32):
    setup = set_up(lj.instances.gridworld(rows=4, columns=5, features=features), learner, 10, None, None)
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct((8, *x.shape), x.dtype), setup.shapes)
    engine = StepsEngine.sized(tiling.ACCELERATOR, 8, setup.inputs, setup.shapes, 10**4)
    advance = jax.jit(engine.advance)
    with xla.compiling_for("gpu"):
        exported = jax.export.export(advance, platforms=["cuda", "tpu"])(setup.inputs, state, np.int32(5))
    assert exported.platforms == ("cuda", "tpu") and "stablehlo.while" in exported.mlir_module()
    on_cpu = jax.export.export(advance, platforms=["cpu"])(setup.inputs, state, np.int32(5))
    assert "lapack" not in on_cpu.mlir_module()  # batched calls can deadlock


def test_broken_assumptions_warn():
    with pytest.warns(lj.LevisWarning, match=r"value_bound = 2 is under the true B\* = 3"):
        Simulation(HARD, lj.Levis(2), episodes=1)
    with pytest.warns(lj.LevisWarning, match=r"under the true B\* = 6"):
        Simulation(HARD, lj.Levis(3, cost_floor=2), episodes=1)
    phi, theta, cost = problems.hard()
    with pytest.warns(lj.LevisWarning, match="√d"):
        large = lj.from_features(phi / 10, theta * 10, cost)
    with pytest.warns(lj.LevisWarning, match="√d"):
        Simulation(large, lj.Levis(3), episodes=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes"),
        ({"episodes": 2.5}, "episodes"),
        ({"episodes": 10**12, "engine": "steps"}, "1,000,000,000"),
        ({"seeds": 10**12}, "4,294,967,296"),
        ({"seeds": range(10**9)}, "limit"),
        ({"seeds": []}, "seeds"),
        ({"seeds": [1, -1]}, "one is -1"),
        ({"seeds": [4, 4]}, "Seed 4 is listed twice"),
        ({"checkpoints": [5, 11]}, "one is 11"),
        ({"max_steps": 2**31}, "max_steps"),
        ({"devices": 1}, "list of distinct JAX devices"),
        ({"devices": []}, "list of distinct JAX devices"),
        ({"engine": "fast"}, "engine must be one of"),
    ],
    ids=str,
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        lj.simulate(HARD, lj.Levis(3), **{"episodes": 10} | options)


@pytest.mark.parametrize("make", [jax.random.PRNGKey, jax.random.key])
def test_a_random_key_is_not_taken_for_seed_numbers(make):
    for seeds in (make(42), jax.random.split(make(42), 3)):
        with pytest.raises(ValueError, match=r"random key.*seeds=\[42\]"):
            lj.simulate(HARD, lj.UniformRandom(), episodes=1, seeds=seeds)


def test_a_policy_that_is_no_distribution_is_named():
    class Leaky(lj.Learner):
        def start(self, model, key):
            return lj.learners.Epoch(np.full((2, 16), 0.9 / 16))

    with pytest.warns(lj.LevisWarning, match="INVALID.*does not sum to 1"):
        assert np.isnan(lj.simulate(HARD, Leaky(), episodes=1).regret).all()
    with pytest.raises(ValueError, match=r"sums to 0\.9 at state 0"):
        lj.simulate(HARD, lj.FixedPolicy(np.full((2, 16), 0.9 / 16)), episodes=1)


def test_unfit_learners_are_refused():
    with pytest.raises(ValueError, match="instance of a Learner"):
        lj.simulate(HARD, lj.UniformRandom, episodes=1)
    with pytest.raises(ValueError, match="action 16 in state 0"):
        lj.simulate(HARD, lj.FixedPolicy([16, 0]), episodes=1)
    for learner in (lj.Levis(99), lj.TightLevis()):
        with pytest.raises(ValueError, match=r"d = 25,000,000.*GiB.*limit"):
            lj.simulate(lj.instances.gridworld(rows=50, columns=50, features="tabular"), learner, episodes=1)


def test_import_changes_no_setting_and_loads_no_host_library():
    script = (
        "import sys, jax; before = dict(jax.config.values); import levis_jax;"
        "assert dict(jax.config.values) == before;"
        "assert not jax._src.xla_bridge.backends_are_initialized();"
        "loaded = {'matplotlib', 'pandas', 'typer', 'pydantic', 'levis_jax.study'} & set(sys.modules);"
        "assert not loaded, loaded"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_snapshots_names_are_permanent():
    """The names that no stored snapshot of a release pins."""
    ssp = lj.instances.hard(d=2)
    changing = lj.changing([ssp, ssp.with_cost(ssp.cost / 2)], 10)
    shapes = set_up(changing, lj.Betting(), 20, None, None, leaps=True, visits=True).shapes
    names = {name for name, _ in named(shapes) if not name.startswith(("mind.memory", "mind.trigger"))}
    walk = "place steps episodes recorded sums waiting arrivals next_leap visits"
    walk += " phase.problem phase.until phase.earlier"
    mind = "policy status epochs empty_epochs unconverged_epochs uncovered_step unoptimistic_step leaps"
    mind += " overshoots claim.value"
    expected = {f"walk.{name}" for name in walk.split()} | {f"mind.{name}" for name in mind.split()}
    assert names == expected | {"seed", "used", "records"}
