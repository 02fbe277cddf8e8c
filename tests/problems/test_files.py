from pathlib import Path

import jax
import numpy as np
import pytest

from levis_jax import instances
from levis_jax.problems import from_features, solve
from levis_jax.problems.files import load_problem, save_problem
from tests.problems.oracles import mixture

PLAIN = {"state": [0, 0], "action": [0, 0], "next_state": [0, 1], "probability": [0.75, 0.25], "cost": [2, 2]}


@pytest.mark.parametrize(
    ("name", "options"), [(name, {}) for name in instances.__all__] + [("gridworld", {"features": "tabular"})]
)
def test_every_family_survives_a_round_trip(name, options, tmp_path):
    ssp = getattr(instances, name)(**options)
    save_problem(ssp, tmp_path / "problem")
    loaded = load_problem(str(tmp_path / "problem"))
    assert loaded.fingerprint() == ssp.fingerprint()
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), loaded.model, ssp.model)
    np.testing.assert_array_equal(loaded.theta, ssp.theta)
    assert solve(loaded).start_value == solve(ssp).start_value


def test_a_version_1_file_stays_readable_and_fingerprints_stay_stable():
    ssp = load_problem(Path(__file__).with_name("version_1.npz"))
    assert solve(ssp).start_value == pytest.approx(3)
    np.testing.assert_allclose(ssp.model.valid.extent, [0.25])
    assert ssp.fingerprint() == instances.hard(d=2).fingerprint()
    assert ssp.fingerprint().startswith("674b74097689c0fe")


def test_the_fingerprint_tells_problems_apart():
    phi, theta = mixture(0)
    ssp = from_features(phi, theta, 1.0)
    others = [
        ssp.with_cost(2.0),
        from_features(phi, theta[::-1], 1.0),
        from_features(phi, theta, 1.0, start=1),
        from_features(phi[..., ::-1], theta[::-1], 1.0),
        from_features(phi * (np.arange(5) < 4)[:, None, None, None], theta, 1.0),
    ]
    assert len({problem.fingerprint() for problem in [ssp, *others]}) == 6


def test_a_plain_file_of_transitions(tmp_path):
    np.savez(tmp_path / "plain.npz", **PLAIN, start=0, goal=[1])
    assert solve(load_problem(tmp_path / "plain.npz")).start_value == 8


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"state": [0]}, "missing a required argument: 'action'"),
        ({**PLAIN, "goals": [1]}, "unexpected keyword argument 'goals'"),
        ({**PLAIN, "cost": np.array([{}, {}])}, "plain arrays"),
        ({"levis_jax_problem": 3}, "format version 3"),
        ({"levis_jax_problem": 1}, "checksum"),
    ],
)
def test_files_that_hold_something_else(arrays, message, tmp_path):
    np.savez(tmp_path / "other.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load_problem(tmp_path / "other.npz")


def test_damage_is_reported_or_harmless(tmp_path):
    path, ssp = tmp_path / "problem.npz", instances.hard(d=2)
    save_problem(ssp, path)
    whole = path.read_bytes()
    for length in (0, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="damaged"):
            load_problem(path)
    for at in range(0, len(whole), 61):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            assert load_problem(path).fingerprint() == ssp.fingerprint()
        except ValueError as error:
            assert str(path) in str(error)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "problem.npz"
    save_problem(instances.gridworld(), path)

    def fail(file, **arrays):
        file.write(b"PK")
        raise OSError("no room")

    monkeypatch.setattr(np, "savez_compressed", fail)
    with pytest.raises(ValueError, match="no room"):
        save_problem(instances.hard(), path)
    assert load_problem(path).model.states == 12
    assert list(tmp_path.iterdir()) == [path]
