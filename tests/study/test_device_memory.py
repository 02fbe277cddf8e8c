"""Chunks on a device that has memory of its own. The device is a mock, but for the last test."""

import os
import subprocess
import sys
import threading

import jax
import pytest

import levis_jax as lj
from levis_jax.limits import TooLargeError
from levis_jax.simulation import Simulation
from levis_jax.simulation.programs.program import Program
from levis_jax.simulation.running import batches, chunks, simulation
from levis_jax.simulation.running.chunks import in_chunks
from levis_jax.study.storage.store import Store
from tests.study.support import ROOT, assert_same_runs

HARD, RANDOM = lj.instances.hard(d=2), lj.UniformRandom()
SPEC = {
    "episodes": 3000,
    "seeds": 11,
    "problem": {"name": "hard", "d": 2},
    "learner": [{"name": "uniform_random"}],
}


@pytest.fixture
def holding(monkeypatch):
    """Calls fail on more seeds than this, from the given call on."""
    call = Program.call
    monkeypatch.setattr(batches, "SHARED_SIZE_BYTES", 0)  # as for a problem that fills a device

    def limit(seeds, after=0):
        calls = iter(range(10**9))

        def limited(self, state, rounds):
            if self.lanes * self.workers.size > seeds and next(calls) >= after:
                raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate")
            return call(self, state, rounds)

        monkeypatch.setattr(Program, "call", limited)

    return limit


def test_running_out_halves_the_chunk_and_loses_nothing(holding):
    expected = lj.simulate(HARD, RANDOM, episodes=50, seeds=11)
    holding(4)
    with pytest.warns(lj.LevisWarning, match="out of memory") as caught:
        assert_same_runs(lj.simulate(HARD, RANDOM, episodes=50, seeds=11), expected)
    assert [str(each.message).split()[-1] for each in caught] == ["6.", "3."]
    holding(0)
    with pytest.warns(lj.LevisWarning), pytest.raises(TooLargeError, match="even one seed"):
        lj.simulate(HARD, RANDOM, episodes=50, seeds=2)


@pytest.mark.slow
def test_a_study_splits_its_saved_state(holding, tmp_path, monkeypatch):
    expected, start, starts = lj.simulate(HARD, RANDOM, episodes=3000, seeds=11), Simulation.start, []
    monkeypatch.setattr(Simulation, "start", lambda *a, **k: starts.append(a[1]) or start(*a, **k))
    holding(4, after=6)
    with pytest.warns(lj.LevisWarning, match="out of memory"):
        study = lj.study.run(SPEC, out=tmp_path, save_every=0)
    assert_same_runs(study.cell().runs, expected)
    assert len(starts) == 1 and not Store(tmp_path).listed("state", 0)
    assert list(map(len, Store(tmp_path).listed("runs", 0))) == [3, 3, 3, 2]


@pytest.mark.parametrize("error", [1 / 8, 8])
def test_the_compilers_figures_correct_the_estimate(error, monkeypatch):
    estimate, budget = Simulation.memory_bytes, 1_000_000
    monkeypatch.setattr(batches, "SHARED_SIZE_BYTES", 0)
    monkeypatch.setattr(Simulation, "memory_bytes", lambda *arguments: int(estimate(*arguments) * error))
    for module in (chunks, batches, simulation):
        monkeypatch.setattr(module, "device_memory", lambda devices: 2 * budget)
    run = Simulation(HARD, RANDOM, episodes=50)
    size = run.fitted_chunk_size(10**6)
    assert budget / 2 <= run.start(size).program.memory_bytes() <= budget
    assert not size / 2 < run.chunk_size(budget) < 2 * size


def test_the_host_works_beside_the_device_and_its_errors_come_through():
    together, delivered = threading.Barrier(2), []

    def run(chunk, size):
        if chunk.start:
            together.wait(timeout=60)

        def deliver():
            if chunk.stop == 7:
                raise OSError("The disk is full")
            together.wait(timeout=60)
            delivered.append(chunk)

        return deliver

    with pytest.raises(OSError, match="full"):
        in_chunks([range(7)], 3, run)
    assert delivered == [range(3), range(3, 6)]


@pytest.mark.device
@pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU to fill")
def test_a_card_that_really_runs_out():
    script = """
import jax, levis_jax as lj
arguments = lj.instances.hard(), lj.UniformRandom()
options = {"episodes": 1000, "checkpoints": range(1, 1000)}
lj.simulation.Simulation.fitted_chunk_size = lambda self, seeds: seeds
runs, last = (lj.simulate(*arguments, seeds=seeds, **options) for seeds in (50_000, [49_999]))
assert (runs.regret[-1] == last.regret).all() and not runs.status.any()
"""
    share = 6e8 / jax.devices()[0].memory_stats()["bytes_limit"] * 0.75
    environment = os.environ | {"XLA_PYTHON_CLIENT_MEM_FRACTION": f"{share:.5f}"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and "The run goes on with 25,000" in done.stderr, done.stderr[-2000:]
