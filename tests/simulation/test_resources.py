"""Cores, memory and the caller's JAX settings."""

import os
import subprocess
import sys
import threading

import jax
import numpy as np
import psutil
import pytest

import levis_jax as lj
from levis_jax._host import machine
from levis_jax.limits import TooLargeError, memory_limit
from levis_jax.simulation import Simulation
from levis_jax.simulation.programs import workers
from levis_jax.simulation.running import batches
from levis_jax.simulation.running.chunks import chunk_budget
from tests.study.support import ROOT, assert_same_runs

HARD, GIB = lj.instances.hard(d=3), 2**30


@pytest.fixture
def cores(monkeypatch):
    monkeypatch.setattr(workers, "cpu_devices_chosen", lambda: False)
    return lambda count: monkeypatch.setattr(workers, "usable_cores", lambda: count)


def test_every_core_gets_a_thread_and_the_runs_are_the_same(cores, monkeypatch):
    one = lj.simulate(HARD, lj.UniformRandom(), episodes=50, seeds=7, devices=jax.local_devices()[:1])
    cores(3)
    settings, together, run = dict(jax.config.values), threading.Barrier(3), batches._run

    def meet_first(*arguments):
        together.wait(timeout=120)
        return run(*arguments)

    monkeypatch.setattr(batches, "_run", meet_first)
    assert_same_runs(lj.simulate(HARD, lj.UniformRandom(), episodes=50, seeds=7), one)
    assert dict(jax.config.values) == settings


def test_a_chosen_number_of_devices_is_kept(cores, monkeypatch):
    cores(8)
    assert workers.Workers.on(None).size == 8 and workers.Workers.on(jax.local_devices()[:1]).size == 1
    monkeypatch.setattr(workers, "cpu_devices_chosen", lambda: True)
    assert workers.Workers.on(None).size == jax.local_device_count()


def test_the_chunk_size_counts_the_planners_workspace(cores):
    cores(16)
    ssp = lj.instances.gridworld(rows=10, columns=10, features="tabular")
    simulation = Simulation(ssp, lj.Levis(30), episodes=10)
    seeds = simulation.chunk_size(2 * GIB)
    assert seeds > 1 and simulation.memory_bytes(seeds) <= 2 * GIB < simulation.memory_bytes(seeds + 1)
    assert simulation.memory_bytes(16) > 8 * GIB


def test_a_batch_that_cannot_fit_is_refused():
    with pytest.raises(TooLargeError, match="chunk of 4,000,000,000 seeds"):
        Simulation(HARD, lj.UniformRandom(), episodes=10**6).start(1, capacity=4 * 10**9)


@pytest.mark.skipif(not psutil.LINUX, reason="needs ulimit -v")
def test_a_chunk_past_the_address_space_is_refused_before_any_file(tmp_path):
    line = (
        f"ulimit -v 8000000; exec {sys.executable} -m levis_jax run --devices 2 --seeds 3e6 --chunk-size 3e6"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "xla")}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    done = subprocess.run(
        ["bash", "-c", line], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 1 and "A chunk of 3,000,000 seeds needs" in done.stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"memory.max": GIB}),
        ("0::/job/step\n", {"job/step/memory.max": "max", "job/memory.max": GIB, "other/memory.max": 1}),
        ("3:cpu,cpuacct:/\n2:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": GIB}),
    ],
    ids=["container", "job", "version 1"],
)
def test_a_memory_quota_bounds_problems_and_chunks(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership.strip()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.delenv("LEVIS_JAX_MAX_GIB", raising=False)
    assert memory_limit() == GIB and chunk_budget(jax.devices("cpu")) < GIB // 2


def test_a_cpu_quota_bounds_the_cores(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda *_: 1)
    assert machine.usable_cores() == 1


@pytest.mark.parametrize(
    ("ssp", "learner"),
    [
        (lj.instances.gridworld(), lj.BernsteinLevis(9.0, solver="projected_gradient")),
        (lj.instances.gridworld(rows=1, columns=3, features="tabular"), lj.TightLevis()),
        (HARD, lj.PosteriorSampling()),
    ],
    ids=["sparse", "tabular", "posterior"],
)
@pytest.mark.slow
def test_strict_settings_and_nan_checks_pass_a_sound_run(ssp, learner):
    with jax.debug_nans(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        runs = lj.simulate(ssp, learner, episodes=30, seeds=3)
    assert not runs.status.any() and np.isfinite(runs.regret).all()


def test_strict_settings_pass_the_kernel():
    ssp = lj.instances.gridworld()

    def plan(radius):
        region = lj.Ellipsoid(ssp.theta, jax.numpy.eye(4) / radius, radius)
        low = lj.optimistic_expectation(ssp.model, region, lj.solve(ssp).value)
        return lj.evi(ssp.model, region).status, low.status, region.distance(ssp.theta)

    with jax.debug_nans(), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert not np.any(jax.jit(jax.vmap(plan))(np.array([0.1, 0.2])))
