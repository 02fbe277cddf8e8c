"""The cache's folder, and the notice of a compilation."""

import errno
import io
import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import levis_jax as lj
from levis_jax._compilation import environment, executables, store

HARD = lj.instances.hard(d=2)


def planned():
    executables.forget()
    value = lj.plan(HARD.model, HARD.theta).value[0]
    executables.forget()
    return value


def test_where_programs_are_kept(tmp_path, monkeypatch):
    def folder(named, **settings):
        monkeypatch.setenv("LEVIS_JAX_CACHE", named)
        with monkeypatch.context() as patch:
            patch.setattr(
                store,
                "jax",
                types.SimpleNamespace(config=types.SimpleNamespace(values=jax.config.values | settings)),
            )
            return (found := store.folder()) and found.parent

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    default = folder("")
    assert default.name == "levis-jax" and tmp_path in default.parents
    assert folder("~/my cache") == tmp_path / "my cache" and folder("here") == Path.cwd() / "here"
    assert folder("off") is None and folder(" OFF ") is None
    assert folder("", jax_enable_compilation_cache=False) is None
    assert folder("", jax_compilation_cache_dir="/theirs") == Path("/theirs")
    assert folder("/ours", jax_compilation_cache_dir="/theirs") == Path("/ours")
    for theirs in ("gs://bucket", str(default / "xla")):
        assert folder("", jax_compilation_cache_dir=theirs) == default


@pytest.mark.parametrize("damage", ["none", "cut short", "one bit", "another's name", "open to others"])
def test_only_whole_private_entries_are_loaded(damage, cache, events):
    planned()
    assert store.folder().stat().st_mode & 0o777 == 0o700
    libraries = store.folder() / environment.machine_digest("libraries", sys.prefix)
    note, entry = sorted({*store.folder().iterdir()} - {libraries}, key=lambda path: path.stat().st_size)
    assert entry.stat().st_mode & 0o777 == 0o600
    whole = entry.read_bytes()
    flipped = whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]
    entry.write_bytes(
        {"cut short": whole[:-1], "one bit": flipped, "another's name": note.read_bytes()}.get(damage, whole)
    )
    entry.chmod(0o666 if damage == "open to others" else 0o600)
    for compilations in (damage != "none", 0):
        events.clear()
        assert planned() == pytest.approx(3)
        assert events["compiled"].count("jit(plan)") == compilations


@pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EROFS, "a file", "a shared folder"])
def test_a_folder_that_cannot_be_used_is_named_once_and_fails_nothing(fault, cache, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(fault, os.strerror(fault))

    if fault == "a file":
        cache.write_text("")
    elif fault == "a shared folder":
        store.folder().mkdir(parents=True)
        store.folder().chmod(0o777)
    else:
        monkeypatch.setattr(store.os, "replace", refuse)
    assert planned() == pytest.approx(3)
    (said,) = caplog.messages
    assert str(cache) in said and "LEVIS_JAX_CACHE" in said
    assert not [path for path in cache.glob("*/*") if path.is_file()]


def test_what_was_used_least_recently_goes_first(cache, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 35_000)
    place = store.folder()
    for age, name in enumerate(["a", "b", "left by a kill.unfinished"]):
        store.write(place, name, bytes(10_000))
        os.utime(place / name, (age, age))
    assert store.read(place, "a") == bytes(10_000)
    store.write(place, "c", bytes(20_000))
    assert {path.name for path in place.iterdir()} == {"a", "c"}


def test_parallel_writers_never_show_half_an_entry(cache, monkeypatch, caplog):
    monkeypatch.setattr(store, "MAX_BYTES", 10**6)
    place, contents = store.folder(), [bytes([i]) * 10**5 for i in range(4)]

    def churn(own):
        for turn in range(100):
            store.write(place, str(turn % 12), contents[own])
            yield store.read(place, str((turn - own) % 12))

    with ThreadPoolExecutor(4) as pool:
        found = set().union(*pool.map(lambda own: set(churn(own)), range(4)))
    assert found - {None} == set(contents)
    assert sum(path.stat().st_size for path in place.iterdir()) <= 10**6


@pytest.mark.parametrize("terminal", [True, False])
def test_a_terminal_is_told_of_a_compilation_and_not_of_a_hit(terminal, cache, monkeypatch):
    shown = []
    for _ in range(2):
        monkeypatch.setattr(
            sys, "stderr", stream := type("Stream", (io.StringIO,), {"isatty": lambda _: terminal})()
        )
        planned()
        shown.append(stream.getvalue())
    assert ("Compiling plan..." in shown[0]) == terminal and not shown[1]
    assert not terminal or shown[0].endswith(" " * len("Compiling plan...") + "\r")


def test_a_kernels_result_goes_wherever_it_is_needed():
    assert not lj.plan(HARD.model, HARD.theta).value.committed
    with jax.default_device(jax.devices()[0]):
        np.testing.assert_allclose(lj.plan(HARD.model, HARD.theta).value, [3, 0])
