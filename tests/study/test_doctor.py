"""`levis-jax doctor`, with a mock of NVIDIA's driver."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import levis_jax as lj
from levis_jax.cli import app, doctor

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX must not see a GPU")


@functools.cache
def runs():
    return lj.simulate(lj.instances.hard(d=2), lj.UniformRandom(), episodes=50, seeds=16)


@pytest.fixture
def visit(monkeypatch, tmp_path):
    monkeypatch.setattr(lj.study, "configure", lambda **_: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda: CliRunner().invoke(app, ["doctor"])


@pytest.mark.slow
def test_a_sound_machine(visit):
    done = visit()
    assert done.exit_code == 0 and "float64" in done.output and "No NVIDIA GPU" in done.output
    assert "The runs agree: 16 of 16 seeds" in done.output


@pytest.mark.parametrize(
    ("plugins", "visible", "reason"),
    [
        ({}, "0", "is not installed"),
        ({"jax-cuda13-pjrt": "0.1.0"}, "0", "is 0.1.0, but jaxlib is"),
        ({"jax-cuda13-pjrt": jax.lib.__version__}, "", "hides every card"),
    ],
)
def test_a_card_that_jax_cannot_see(plugins, visible, reason, visit, monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA H100, 580.1'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(doctor, "_plugins", lambda: plugins)
    monkeypatch.setattr(doctor, "simulate", lambda *_, **__: runs())
    output = visit().output
    assert "NVIDIA H100, 580.1" in output and reason in output


def test_one_wrong_seed_fails(visit, monkeypatch):
    results = iter([dataclasses.replace(runs(), steps=runs().steps + (np.arange(16) == 5)), runs()])
    monkeypatch.setattr(doctor, "simulate", lambda *_, **__: next(results))
    done = visit()
    assert done.exit_code == 1 and "DIFFER: 15 of 16" in done.output
