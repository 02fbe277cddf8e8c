"""Caches, locks and GPUs, as shared machines have them."""

import errno
import os
import sys
import types

import jax
import pytest
from jax._src import distributed

from levis_jax import study
from levis_jax.study.running import devices
from tests.study.support import spec


def test_the_cache_is_trimmed_from_its_oldest_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "CACHE_BYTES", 250)
    for name, (read, written) in {"old": (2, 2), "used": (9, 1), "new": (5, 5)}.items():
        (tmp_path / f"{name}-cache").write_bytes(bytes(100))
        os.utime(tmp_path / f"{name}-cache", (read, written))
    devices.trim_cache(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"used-cache", "new-cache"}


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_warns_and_is_never_blocked(code, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    (tmp_path / "locks").mkdir()
    (tmp_path / "locks/alone.0.lock").write_text("12345\nanother-host\n")  # as a dead job's soft lock
    with pytest.warns(UserWarning, match="has no locks"):
        assert study.run(spec(), out=tmp_path).complete


@pytest.mark.parametrize(
    ("hosts", "gpus", "expected"),
    [
        ("ab", 4, ["all", "all"]),
        ("aabb", 4, ["0,2", "1,3", "0,2", "1,3"]),
        ("aaaa", 4, ["0", "1", "2", "3"]),
        ("aaa", 1, ["0", "0", "0"]),  # each task is confined to a GPU of its own
        ("aba", 0, ["0", "all", "1"]),
    ],
)
def test_the_processes_of_a_host_share_its_gpus(hosts, gpus, expected):
    assert [devices.own_gpus(list(hosts), process, gpus) for process in range(len(hosts))] == expected


@pytest.mark.parametrize(("processes", "expected"), [(1, "all"), (2, "0,2")])
def test_joining_sets_the_gpus_and_keeps_the_bind_address(processes, expected, monkeypatch):
    settings, asked, said = {}, {}, []
    client = types.SimpleNamespace(
        key_value_set=lambda _, value: said.append(value), blocking_key_value_get=lambda *_: said[0]
    )

    def initialize(*_, **options):
        asked.update(options)
        settings["jax_cuda_visible_devices"] = "0"  # as JAX does under Slurm

    job = types.SimpleNamespace(client=client, process_id=0, num_processes=processes)
    jax.devices()
    monkeypatch.setattr(distributed, "global_state", job)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.distributed, "shutdown", lambda: None)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3")
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:2")
    with study.distributed(coordinator="localhost:1", processes=processes, process_id=0):
        assert settings["jax_cuda_visible_devices"] == expected
    assert asked["coordinator_bind_address"] == "127.0.0.1:2"


def test_without_jaxs_private_client_each_process_keeps_the_gpus_that_it_has(monkeypatch):
    monkeypatch.delitem(sys.modules, "jax._src.distributed")
    with pytest.warns(UserWarning, match="JAX_LOCAL_DEVICE_IDS"):
        devices._take_own_gpus({})
