"""A study written in format 1, which every later version must read and resume. Never rewrite its files."""

import contextlib
import itertools
import json
import os
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import levis_jax as lj
from levis_jax import study
from levis_jax.study.storage.store import FIELDS
from tests.study.support import assert_same_runs, contents

STORED = Path(__file__).parent / "version_1"


def test_it_reads_the_same_with_numpy_alone():
    manifest = json.loads((STORED / "manifest.json").read_text(encoding="utf-8"))
    assert (manifest["format"], manifest["dtype"], manifest["seeds"]) == (1, "float64", [[0, 12]])
    assert {"levis-jax", "jax", "numpy"} <= manifest["environments"][0]["versions"].keys()
    results = lj.load(STORED)
    assert [cell.label for cell in results.cells] == ["LEVIS", "Zufall (größer)"]
    for cell in results.cells:
        (path,) = STORED.glob(f"cells/{cell.index:04d}/runs-*.npz")
        with np.load(path, allow_pickle=False) as arrays:
            for name in set(arrays) - {"id"}:
                np.testing.assert_array_equal(getattr(cell.runs, name), arrays[name])
            # Each step costs 1, and V* is 3.
            np.testing.assert_allclose(arrays["regret"][:, -1], arrays["steps"] - 3 * 20_000, atol=1e-6)
    assert "PARTIAL: 12 of 24" in study.report(results)


@pytest.mark.filterwarnings("ignore:This study pools seeds", "error:.*Its seeds restart")
def test_it_resumes_from_the_middle_of_a_chunk(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "resumed")
    shares = []
    study.run(STORED / "spec.toml", out=folder, chunk_size=6, progress=lambda _, share: shares.append(share))
    assert 0.55 < shares[0] < 0.75
    new = study.run(STORED / "spec.toml", out=tmp_path / "new", chunk_size=6)
    for resumed, whole in zip(lj.load(folder).cells, new.cells, strict=True):
        for name in FIELDS:
            np.testing.assert_equal(getattr(resumed.runs, name), getattr(whole.runs, name), name)


@pytest.mark.filterwarnings("ignore:This study pools seeds")
@pytest.mark.parametrize("writes", range(4))
def test_it_grows_and_a_kill_before_any_write_loses_nothing(tmp_path, monkeypatch, writes):
    folder = shutil.copytree(STORED, tmp_path / "grown")
    table = tomllib.loads((STORED / "spec.toml").read_text(encoding="utf-8"))
    table |= {"seeds": 6, "learner": [{"name": "optimal"}, table["learner"][1] | {"label": "Chance"}]}
    files, replace, done = contents(folder / "cells"), os.replace, itertools.count()

    def killed(*paths):
        if next(done) == writes:
            raise SystemExit
        replace(*paths)

    with monkeypatch.context() as patch, contextlib.suppress(SystemExit):
        patch.setattr(os, "replace", killed)
        study.run(table, out=folder, chunk_size=3)
    assert [cell.count for cell in lj.load(folder).cells][1] == 6
    grown = study.run(table, out=folder, chunk_size=3)
    assert [(cell.label, cell.count) for cell in grown.cells] == [("Optimal policy", 6), ("Chance", 6)]
    assert files.items() <= contents(folder).items()
    assert_same_runs(grown.cells[1].runs, lj.load(STORED).cells[1].runs)
    assert [line[:5] for line in study.prune(folder)] == ["LEVIS"]
