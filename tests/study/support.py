"""Small studies that the tests share. They have one shape, so that few programs are compiled."""

import dataclasses
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from levis_jax.simulation import Runs
from levis_jax.study import Interrupted, load, prepare, run
from levis_jax.study.storage.growth import writing

ROOT = Path(__file__).parents[2]
HARD = {"name": "hard", "d": 3}


def spec(**changes):
    return {"episodes": 60, "seeds": 6, "problem": HARD, "learner": [{"name": "uniform_random"}]} | changes


LONG = spec(episodes=20_000, learner=[{"name": "levis", "value_bound": 3}])


def interrupt(table, out):
    """Stop a study with SIGTERM part of the way through its first chunk."""

    def progress(title, share):
        if share > 0:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted):
        run(table, out=out, save_every=0, progress=progress)


def assert_same_runs(first, second):
    for field in dataclasses.fields(Runs):
        np.testing.assert_equal(getattr(first, field.name), getattr(second, field.name), field.name)


def assert_same_study(first, second):
    for one, other in zip(load(first).cells, load(second).cells, strict=True):
        assert_same_runs(one.runs, other.runs)


def contents(folder):
    """Every file of a study except its locks."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.parent.name != "locks")
    return {path: path.read_bytes() for path in files}


def planted(folder, table, fields, *, chunk=4):
    """A study whose results are given, cell by cell, and not simulated. None leaves a cell without seeds."""
    with writing(folder, prepare(table).manifest) as store:
        for cell, given in enumerate(fields):
            if given is None:
                continue
            count = len(given["regret"])
            zeros = ("steps", "epochs", "status", "empty_epochs", "unconverged_epochs")
            arrays = dict.fromkeys(zeros, np.zeros(count, int)) | {"seeds": np.arange(count)}
            arrays |= {"gap_regret": 2 * np.asarray(given["regret"])} | given
            episodes = {"episodes": np.array(store.manifest.cells[cell].checkpoints)}
            for first in range(0, count, chunk):
                rows = {name: np.asarray(array)[first : first + chunk] for name, array in arrays.items()}
                store.write(cell, range(count)[first : first + chunk], rows | episodes)
    return load(folder)


def command(*arguments, cache, cwd):
    """The real command, in a process of its own that can reach nothing but loopback."""
    kept = {
        key: value for key, value in os.environ.items() if "proxy" not in key.lower() and key != "XLA_FLAGS"
    }
    own = {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": str(cache)}
    own["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    line = [sys.executable, "-m", "levis_jax", *map(str, arguments)]
    return subprocess.Popen(
        line, cwd=cwd, env=kept | own, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
