"""Helper processes run the parent's learner or none, keep what they finish, and end with the parent."""

import importlib
import os
import signal
import subprocess
import sys
import time
import warnings
from unittest import mock

import jax
import numpy as np
import psutil
import pytest

import levis_jax as lj
from levis_jax import study
from levis_jax.simulation import Simulation
from levis_jax.simulation.host import batches
from tests.study.support import ROOT

pytestmark = pytest.mark.slow
GRID = lj.instances.gridworld(features="tabular")
MODULE = """
import os, time, numpy as np, levis_jax as lj
import config

class Mine(lj.StepLearner, jit=False):
    pause: float = 0.0
    def start(self, model, rng):
        import late_config
        time.sleep(self.pause)
        return config.EPSILON * late_config.FACTOR * np.random.default_rng.__dict__.get("patch", 1)
    def act(self, model, epsilon, state, rng):
        return rng.integers(4) if rng.random() < epsilon else 1
    def observe(self, *step):
        pass
    def summary(self, model, memory):
        return lj.learners.Epoch(None, info={"process": os.getpid()})
"""
SPEC = """
episodes = 5
seeds = 10_000
problem = { name = "gridworld" }
learner = { name = "helped:Mine", pause = 0.05 }
"""


def until(holds):
    for _ in range(6000):
        if holds():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def with_a_helper(ssp, learner, seeds, *, meanwhile=lambda: None, **options):
    """This process begins one seed, and then waits for the helper to finish one, or to fail."""
    simulation = Simulation(ssp, learner, **options)
    simulation._backend.processes = 2
    batch = simulation.start(seeds)
    with mock.patch.object(batches, "WORTH_SECONDS", np.inf):
        while not batch.unconfirmed:
            simulation.advance(batch, 0)
    meanwhile()
    with mock.patch.object(batches, "WORTH_SECONDS", 1e-9):
        simulation.advance(batch, 0)
    until(lambda: batch.done or batch._helpers.faults)
    return simulation.result(simulation.advance(batch, np.inf))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    files = {"helped": MODULE, "config": "EPSILON = 0.9", "late_config": "FACTOR = 1.0"}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
        monkeypatch.delitem(sys.modules, name, raising=False)
    (tmp_path / "spec.toml").write_text(SPEC)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in files:
        sys.modules.pop(name, None)


def alone(learner):
    return lj.simulate(GRID, learner, episodes=20, seeds=12, devices=jax.local_devices()[:1])


def test_helpers_get_the_modules_as_they_are_and_not_their_files(folder):
    learner = importlib.import_module("helped").Mine()
    as_written = alone(learner)
    sys.modules["config"].EPSILON, sys.modules["late_config"].FACTOR = 0.8, 0.7
    with warnings.catch_warnings(action="error"):
        runs = with_a_helper(
            GRID, learner, 12, episodes=20, meanwhile=lambda: (folder / "config.py").write_text("EPSILON = 1")
        )
    assert len(np.unique(runs.info["process"])) == 2 and not np.array_equal(runs.steps, as_written.steps)
    np.testing.assert_array_equal(runs.regret, alone(learner).regret)


def test_a_helper_that_would_run_another_learner_runs_nothing(folder, monkeypatch):
    monkeypatch.setattr(np.random.default_rng, "patch", 0.6, raising=False)
    learner = importlib.import_module("helped").Mine()
    with pytest.warns(lj.LevisWarning, match="helper process failed.*otherwise the second time"):
        runs = with_a_helper(GRID, learner, 12, episodes=20)
    assert set(runs.info["process"].ravel()) == {os.getpid()}
    np.testing.assert_array_equal(runs.regret, alone(learner).regret)


def test_helpers_are_hired_as_the_work_shows_itself(folder, monkeypatch):
    monkeypatch.setattr(batches.Helpers, "hire", lambda self, owner: self._pools.append(mock.Mock()))
    simulation = Simulation(GRID, importlib.import_module("helped").Mine(), episodes=10**6)
    simulation._backend.processes = 8
    batch, hired = simulation.start(100), set()
    while len(batch._helpers or ()) < 7 and batch._busy < 5:
        hired.add(len(simulation.advance(batch, 0.02)._helpers or ()))
    assert {1, 7} <= hired and len(simulation.advance(batch, 0.3)._helpers) == 7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_command_keeps_a_helpers_seeds_and_leaves_no_process(number, folder):
    script = "from levis_jax.simulation.host import batches; batches.WORTH_SECONDS = 1e-3\n"
    script += "from levis_jax.cli import main; main()"
    line = [
        sys.executable,
        "-c",
        script,
        "run",
        folder / "spec.toml",
        "--out",
        folder / "out",
        "--devices",
        "2",
    ]
    (folder / "helped.py").write_text(
        MODULE.replace(
            "time.sleep(", f"open({str(folder / 'log')!r}, 'a').write(f'{{os.getpid()}} '), time.sleep("
        )
    )
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen(line, env=os.environ | {"PYTHONPATH": str(ROOT)}, **options) as process:
        try:
            (folder / "log").touch()
            until(lambda: sum(x != str(process.pid) for x in (folder / "log").read_text().split()) > 30)
            children = psutil.Process(process.pid).children(recursive=True)
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            said = process.communicate(timeout=60)[0]
        finally:
            process.kill()
    until(lambda: not any(x.is_running() and x.status() != psutil.STATUS_ZOMBIE for x in children))
    if number == signal.SIGINT:
        by_helper = study.load(folder / "out").cell().runs.info["process"][:, -1] != process.pid
        assert "is saved" in said and "Warning" not in said, said
        assert by_helper.sum() >= 10
