"""What release 3c1e22d stored opens and resumes."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import levis_jax as lj
from levis_jax.simulation import Simulation
from tests.release import cases

HERE = Path(__file__).with_name("3c1e22d")
FINGERPRINTS = json.loads((HERE / "problems/fingerprints.json").read_text())


@pytest.mark.parametrize("name", cases.PROBLEMS)
def test_problem_files_and_fingerprints(name, tmp_path):
    path = HERE / f"problems/{name}.npz"
    ssp = lj.load_problem(path)
    assert ssp.fingerprint() == cases.PROBLEMS[name]().fingerprint() == FINGERPRINTS[name]
    lj.save_problem(ssp, tmp_path / "again.npz")
    with np.load(path) as old, np.load(tmp_path / "again.npz") as new:
        assert set(old) == set(new) and old["checksum"] == new["checksum"]


def stored(name, kind):
    with np.load(HERE / f"snapshots/{name}.npz") as arrays:
        return {key.removeprefix(kind): arrays[key] for key in arrays if key.startswith(kind)}


@pytest.mark.device
@pytest.mark.parametrize("name", cases.RUNS)
@pytest.mark.slow
def test_snapshots_keep_what_they_recorded_and_resume(name):
    problem, learner = cases.RUNS[name]
    ssp, released, found = lj.load_problem(HERE / f"problems/{problem}.npz"), stored(name, "runs/"), []
    for engine in ("steps", "plain") if name in ("levis", "wrapping") else ("steps",):
        simulation = Simulation(
            ssp, learner, episodes=cases.EPISODES, checkpoints=cases.CHECKPOINTS, engine=engine
        )
        batch = simulation.restore(stored(name, "snapshot/"))
        assert 0.29 < simulation.progress(batch) < 0.6
        found.append(runs := simulation.result(simulation.advance(batch, seconds=600)))
        assert np.isfinite(runs.regret).all() and runs.seeds.tolist() == cases.SEEDS
        np.testing.assert_allclose(runs.regret[:, :3], released["regret"][:, :3], atol=1e-9)
    for other, field in itertools.product(found[1:], released):
        np.testing.assert_allclose(getattr(found[0], field), getattr(other, field), atol=1e-9, err_msg=field)


@pytest.mark.parametrize("name", ["uniform_random", "fixed_policy"])
def test_seeds_keep_their_draws(name):
    """These learners plan nothing, so their runs are the draws."""
    problem, learner = cases.RUNS[name]
    sizes = {"episodes": cases.EPISODES, "checkpoints": cases.CHECKPOINTS, "seeds": cases.SEEDS}
    runs = lj.simulate(lj.load_problem(HERE / f"problems/{problem}.npz"), learner, **sizes)
    np.testing.assert_array_equal(runs.steps, stored(name, "runs/")["steps"])
    np.testing.assert_allclose(runs.regret, stored(name, "runs/")["regret"], atol=1e-9)
