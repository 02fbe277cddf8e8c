"""Running, resuming, extending and merging, in this process."""

import errno
import json
import os
import shutil
import signal
import types

import jax
import numpy as np
import pytest

import levis_jax as lj
from levis_jax import study
from levis_jax.study import StudyError, run
from levis_jax.study.storage.growth import writing
from tests.study.support import HARD, LONG, assert_same_runs, assert_same_study, contents, interrupt, spec


@pytest.fixture
def folder(tmp_path):
    return run(spec(), out=tmp_path / "study", chunk_size=3).folder


def test_a_study_is_what_simulate_gives_for_any_chunk_size(folder, tmp_path):
    expected = lj.simulate(lj.instances.hard(d=3), lj.UniformRandom(), episodes=60, seeds=6)
    assert_same_runs(lj.load(folder).cells[0].runs, expected)
    assert_same_runs(run(spec(), out=tmp_path / "whole").cells[0].runs, expected)
    assert len(list(folder.glob("cells/0000/runs-*"))) == 2


def test_a_resumed_chunk_goes_on_from_its_state(tmp_path):
    run(LONG, out=tmp_path / "whole")
    handler = signal.getsignal(signal.SIGTERM)
    interrupt(LONG, tmp_path / "resumed")
    assert signal.getsignal(signal.SIGTERM) == handler
    assert [path.name[:5] for path in (tmp_path / "resumed").glob("cells/*/*")] == ["state"]
    shares = []
    run(LONG, out=tmp_path / "resumed", progress=lambda title, share: shares.append(share))
    assert 0 < shares[0] < shares[-1] == 1
    assert_same_study(tmp_path / "whole", tmp_path / "resumed")
    assert not list((tmp_path / "resumed").glob("cells/*/state*"))


def test_a_state_of_another_layout_restarts_its_seeds(tmp_path):
    interrupt(LONG, tmp_path / "a")
    (path,) = tmp_path.glob("a/cells/*/state*")
    with np.load(path) as saved:
        kept = {name: saved[name] for name in ("id", "seeds")}
    np.savez(path, **kept)
    with pytest.warns(UserWarning, match="Its seeds restart"):
        run(LONG, out=tmp_path / "a")
    assert_same_study(tmp_path / "a", run(LONG, out=tmp_path / "b").folder)


def test_a_sweep_over_numbers_compiles_once(tmp_path, caplog):
    run(LONG, out=tmp_path / "first")
    learner = {"name": "levis", "ridge": {"grid": [2, 0.5]}, "radius_scale": 0.7}
    with jax.log_compiles():
        swept = run(LONG | {"learner": learner, "problem": HARD | {"b_star": 2}}, out=tmp_path / "swept")
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text
    assert not np.array_equal(*(cell.runs.regret for cell in swept.cells))


def test_more_seeds_extend_a_study_and_fewer_lose_nothing(folder, tmp_path):
    before = {path: data for path, data in contents(folder).items() if path.suffix == ".npz"}
    assert run(spec(seeds=11), out=folder, chunk_size=3).complete
    assert run(spec(seeds=3), out=folder, chunk_size=3).cells[0].count == 11
    assert before.items() <= contents(folder).items()
    assert_same_study(folder, run(spec(seeds=11), out=tmp_path / "whole", chunk_size=3).folder)


def test_a_second_writer_is_refused_and_a_teammate_is_not(folder):
    manifest = study.prepare(spec()).manifest
    with writing(folder, manifest), pytest.raises(StudyError, match="Another process is writing"):
        run(spec(), out=folder)
    with writing(folder, manifest, team="t"), writing(folder, manifest, team="t", member=1):
        with pytest.raises(StudyError, match="Another process is writing"):
            run(spec(), out=folder)
        assert lj.load(folder).complete
    assert run(spec(), out=folder).complete


def flip(data):
    return (
        data[: len(data) // 3]
        + bytes(byte ^ 1 for byte in data[len(data) // 3 :][:64])
        + data[len(data) // 3 + 64 :]
    )


@pytest.mark.parametrize("harm", [flip, lambda data: data[:-30], lambda data: b""])
def test_a_damaged_file_is_named_and_kept(folder, harm):
    whole = lj.load(folder).cells[0].runs
    path = min(folder.glob("cells/*/*"))
    path.write_bytes(harm(path.read_bytes()))
    before = contents(folder)
    for use in (lambda: run(spec(), out=folder), lambda: study.report(lj.load(folder))):
        with pytest.raises(StudyError, match=f"{path.name} is damaged"):
            use()
    assert contents(folder) == before
    path.unlink()
    assert_same_runs(run(spec(), out=folder, chunk_size=3).cells[0].runs, whole)


def test_misplaced_files_are_noticed(folder, tmp_path):
    first, second = sorted(folder.glob("cells/*/*"))
    other = run(spec(problem=HARD | {"b_star": 2}), out=tmp_path / "other", chunk_size=3).folder
    for source, message in ((first, "other seeds"), (other / second.relative_to(folder), "another study")):
        shutil.copy(source, second)
        with pytest.raises(StudyError, match=message):
            lj.load(folder).to_pandas()
    second.rename(second.with_name("runs-0000000002-0000000005.npz"))
    with pytest.raises(StudyError, match="overlapping seeds"):
        lj.load(folder)


def test_a_manifest_that_cannot_be_used_is_kept(folder):
    path = folder / "manifest.json"
    whole = json.loads(path.read_text(encoding="utf-8"))
    texts = {
        "{": "is damaged",
        json.dumps(whole | {"cells": 3}): r"damaged \(cells",
        '{"format": 4}': "Upgrade",
    }
    for text, message in texts.items():
        path.write_text(text)
        with pytest.raises(StudyError, match=message):
            run(spec(), out=folder)
        assert path.read_text() == text
    path.unlink()
    with pytest.raises(StudyError, match=r"has cells/ but no manifest\.json"):
        run(spec(), out=folder)


def test_a_full_disk_loses_nothing(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    max(folder.glob("cells/*/*")).unlink()
    before = contents(folder)
    with monkeypatch.context() as patch, pytest.raises(StudyError, match="the disk is full"):
        patch.setattr(os, "fsync", full)
        run(spec(), out=folder, chunk_size=3)
    with monkeypatch.context() as patch, pytest.raises(StudyError, match=r"disk is too full.* 1\.0 MB free"):
        patch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**6))
        run(spec(seeds=10**9), out=folder)
    assert contents(folder) == before
    assert run(spec(), out=folder, chunk_size=3).complete


def test_a_job_array_merges_into_the_whole_study(folder, tmp_path):
    parts = [run(spec(), out=tmp_path / f"{i}", seed_range=range(i, i + 3)).folder for i in (3, 0, 2)]
    merged = tmp_path / "merged"
    assert "seeds 0:3 are not in this folder" in study.report(study.merge(parts[:1], out=merged))
    study.merge(parts[:2], out=merged)
    assert_same_study(folder, merged)
    changed = spec(problem=HARD | {"b_star": 2, "label": study.load(folder).cells[0].problem_label})
    other = run(changed, out=tmp_path / "other", seed_range=range(6, 9)).folder
    before = contents(tmp_path)
    for sources, message in (
        (parts, "overlap: both hold seeds 3:5"),
        ([parts[0], other], "both have .*b_star"),
        ([other], "both have .*b_star"),
    ):
        with pytest.raises(StudyError, match=message):
            study.merge(sources, out=merged)
    assert contents(tmp_path) == before


def test_the_spec_sets_the_dtype_for_the_run_alone(tmp_path):
    results = run(spec(dtype="float32", max_steps=100), out=tmp_path)
    assert jax.config.jax_enable_x64
    with jax.enable_x64(False), pytest.warns(lj.LevisWarning):
        expected = lj.simulate(
            lj.instances.hard(d=3), lj.UniformRandom(), episodes=60, seeds=6, max_steps=100
        )
    assert_same_runs(results.cells[0].runs, expected)
    assert (results.manifest["dtype"], study.counts(results.cells[0]).truncated) == ("float32", 6)


def test_what_a_later_version_added_survives_extending_and_merging(folder, tmp_path):
    path, runs = folder / "manifest.json", min(folder.glob("cells/*/*"))
    manifest = json.loads(path.read_text(encoding="utf-8"))
    records = [manifest, manifest["cells"][0], manifest["cells"][0]["learner"], manifest["environments"][0]]
    for index, record in enumerate(records):
        record["later"] = f"kept {index}"
    path.write_text(json.dumps(manifest))
    with np.load(runs) as arrays:
        added = dict(arrays) | {"later": np.arange(3)}
    np.savez(runs, **added)
    run(spec(seeds=9), out=folder, chunk_size=3)
    for each in (folder, study.merge([folder], out=tmp_path / "merged").folder):
        text = (each / "manifest.json").read_text(encoding="utf-8")
        assert all(f"kept {index}" in text for index in range(4)) and lj.load(each).cells[0].count == 9
        assert "later" in np.load(each / runs.relative_to(folder))


def test_a_folder_in_place_of_a_study_or_a_list_is_named(folder, tmp_path):
    for call in (study.report, study.write_figures):
        with pytest.raises(StudyError, match=r"load\(folder\)"):
            call(str(folder))
    with pytest.raises(StudyError, match="takes a list of folders"):
        study.merge(str(folder), out=tmp_path / "merged")
