"""What release 3c1e22d exported still exists, and what it stored opens, resumes and gives the same runs."""

import json
from pathlib import Path

import numpy as np
import pytest

import levis_jax as lj
from levis_jax.simulation import Simulation
from tests.release import cases

HERE = Path(__file__).parent
FINGERPRINTS = json.loads((HERE / "problems/fingerprints.json").read_text())


def test_every_name_parameter_and_flag_is_still_there():
    released = set((HERE / "interface.txt").read_text(encoding="utf-8").splitlines())
    assert len(released) > 500 and not released - set(cases.interface())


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


@pytest.mark.parametrize("engine", [pytest.param("steps", marks=pytest.mark.device), "plain"])
@pytest.mark.parametrize("name", cases.RUNS)
def test_seeds_keep_their_runs_and_snapshots_resume(name, engine):
    """Both engines meet the same stored runs, which holds them together for every built-in learner."""
    problem, learner = cases.RUNS[name]
    ssp = lj.load_problem(HERE / f"problems/{problem}.npz")
    simulation = Simulation(
        ssp, learner, episodes=cases.EPISODES, checkpoints=cases.CHECKPOINTS, engine=engine
    )
    resumed = simulation.restore(stored(name, "snapshot/"))
    assert 0.29 < simulation.progress(resumed) < 0.6
    for batch in (simulation.start(cases.SEEDS), resumed):
        runs = simulation.result(simulation.advance(batch, seconds=600))
        for field, expected in stored(name, "runs/").items():
            np.testing.assert_allclose(getattr(runs, field), expected, rtol=1e-12, atol=1e-9, err_msg=field)


def test_the_stored_runs_cover_every_released_learner():
    names = (HERE / "interface.txt").read_text(encoding="utf-8").splitlines()
    released = {each for each in lj.learners.BUILT_IN.values() if f"levis_jax.{each.__name__}" in names}
    assert released and {type(learner) for _, learner in cases.RUNS.values()} > released


def test_a_subclass_can_still_replace_the_plan():
    class Timid(lj.Levis):
        def plan(self, model, region, steps, *, on_empty="zero"):
            return self.first_plan(model)

    runs = lj.simulate(lj.instances.hard(d=2), Timid(3.0), episodes=3000, seeds=2, engine="plain")
    assert runs.optimistic.all() and runs.gap_regret[:, -1].min() > 500
