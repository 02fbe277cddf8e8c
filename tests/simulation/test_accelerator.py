"""An accelerator's tiles and workarounds give the CPU's runs, on whichever device JAX has."""

import math

import jax
import numpy as np
import pytest

import levis_jax as lj
from levis_jax._numerics import xla
from levis_jax.simulation import Simulation
from levis_jax.simulation.engines import tiling
from tests.simulation.test_engines import Exploring, awkward
from tests.study.support import assert_same_runs

pytestmark = pytest.mark.device
HARD, GRID = lj.instances.hard(), lj.instances.gridworld(rows=5, columns=5)


def on_both(ssp, learner, **options):
    with xla.compiling_for("cpu"):
        expected = lj.simulate(ssp, learner, devices=jax.devices("cpu")[:1], **options)
    with xla.compiling_for("gpu"):
        simulation = Simulation(ssp, learner, **{k: v for k, v in options.items() if k != "seeds"})
        assert (
            simulation.start(1).program.engine.stop_fraction
            == tiling.ACCELERATOR.stop_fraction
            != tiling.CPU.stop_fraction
        )
        return lj.simulate(ssp, learner, **options), expected


@pytest.fixture
def narrow_leaps(options, monkeypatch):
    if jax.default_backend() == "cpu" and "engine" in options:
        monkeypatch.setattr(tiling, "ACCELERATOR", tiling.ACCELERATOR._replace(leap_lanes=8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ssp", "learner", "options"),
    [
        (GRID, lj.TightLevis(), {"episodes": 300}),
        (awkward(), Exploring(), {"episodes": 400}),
        (HARD, lj.Levis(3.0), {"episodes": 10**7, "engine": "leaps"}),
        (
            GRID,
            lj.FixedPolicy(lj.solve(GRID).policy),
            {"episodes": 10**8, "engine": "leaps", "checkpoints": 3},
        ),
    ],
    ids=["grid", "random policy", "hard by leaps", "grid by leaps"],
)
def test_the_same_runs(ssp, learner, options, narrow_leaps):
    found, expected = on_both(ssp, learner, seeds=11, **options)
    assert not found.status.any() and len(set(found.steps)) > 1
    for name in ("steps", "epochs", "covered", "optimistic", "overshoots"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))
    for name in ("regret", "gap_regret"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-12, atol=1e-9)


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="only an accelerator adds in varying order")
def test_leaps_repeat_to_the_last_bit_in_any_batch():
    options = {"episodes": 10**12, "checkpoints": 3}
    many, few = (lj.simulate(GRID, lj.UniformRandom(), seeds=n, **options) for n in (600, 5))
    assert_same_runs(lj.simulate(GRID, lj.UniformRandom(), seeds=600, **options), many)
    np.testing.assert_array_equal(few.gap_regret, many.gap_regret[:5])


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("scale", [1.0, 1e-200, 0.0])
def test_scattered_sums_are_exact_in_any_order(size, scale):
    rng = np.random.default_rng(size)
    index, terms = rng.integers(size + 1, size=500), scale * 10 ** rng.uniform(-12, 0, 500)
    orders = np.array([rng.permutation(500) for _ in range(8)])
    with xla.compiling_for("gpu"):
        sums = jax.jit(jax.vmap(lambda *x: xla.scatter_sum(size, *x)))(index[orders], terms[orders])
    exact = [math.fsum(terms[index == i]) for i in range(size)]
    np.testing.assert_allclose(sums, np.tile(exact, (8, 1)), rtol=1e-14)
    assert size <= xla.SHORT or np.all(sums == sums[0])
