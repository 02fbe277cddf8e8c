"""A changed spec reuses the cells that it can, and loses none."""

import json
from pathlib import Path

import pytest

import levis_jax as lj
from levis_jax import study
from levis_jax.simulation import Simulation
from levis_jax.study import StudyError, run
from tests.study.support import HARD, assert_same_runs, assert_same_study, contents, spec

RANDOM, BEST = {"name": "uniform_random"}, {"name": "optimal"}


def fixed(*actions, **more):
    return {"name": "fixed_policy", "policy": {"grid": [[each, 0] for each in actions]}, **more}


@pytest.fixture
def started(monkeypatch):
    """The number of seeds of each chunk that is begun."""
    sizes, start = [], Simulation.start
    monkeypatch.setattr(
        Simulation, "start", lambda self, seeds, **k: sizes.append(len(seeds)) or start(self, seeds, **k)
    )
    return sizes


def test_three_learners_gain_a_fourth_a_grid_value_and_new_labels(tmp_path, started):
    before = run(spec(learner=[RANDOM, BEST, fixed(0, 1)]), out=tmp_path / "a")
    files = contents(tmp_path / "a/cells")
    learners = [fixed(2, 1, 0, label="Fixed"), {"name": "fixed_policy", "policy": [[0.5, 0.5, 0, 0]] * 2}]
    table = spec(
        learner=[*learners, BEST, RANDOM | {"label": "Dice"}], problem=HARD | {"label": "Two states"}
    )
    plan = str(study.prepare(table, out=tmp_path / "a"))
    assert (plan.count("    new;"), plan.count("    finished;")) == (2, 4)
    started.clear()
    after = run(table, out=tmp_path / "a")
    assert started == [6, 6] and files.items() <= contents(tmp_path / "a").items()
    assert_same_runs(after.cell(learner="Dice").runs, before.cells[0].runs)
    assert_same_study(tmp_path / "a", run(table, out=tmp_path / "b").folder)
    assert not study.prune(tmp_path / "a")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"episodes": 61}, "not in the spec"),
        ({"dtype": "float32"}, "dtype is float32, not float64"),
        ({"max_steps": 999}, "max_steps is 999"),
        ({"checkpoints": [5]}, "checkpoints differ"),
        ({"engine": "leaps"}, "engine is leaps"),
        ({"problem": HARD | {"b_star": 2}}, "not in the spec"),
        ({"learner": BEST}, "not in the spec"),
    ],
)
def test_other_content_is_another_cell(tmp_path, change, reason):
    run(spec(), out=tmp_path)
    schedule = study.prepare(spec(**change), out=tmp_path)
    assert [job.finished for job in schedule.jobs] == [None] and reason in schedule.retired[0]


def test_a_retired_cell_is_left_out_and_comes_back_until_it_is_removed(tmp_path, started):
    both = spec(learner=[RANDOM, BEST])
    whole = run(both, out=tmp_path).cells[0].runs
    assert "Uniform" not in study.report(run(spec(learner=BEST), out=tmp_path))
    assert "Uniform random" in study.prune(tmp_path)[0]
    assert_same_runs(run(both, out=tmp_path).cells[0].runs, whole)
    assert started == [6, 6]
    run(spec(learner=BEST), out=tmp_path)
    assert len(study.prune(tmp_path, remove=True)) == 1 and not study.prune(tmp_path)
    assert [path.name for path in tmp_path.glob("cells/*")] == ["0001"]
    assert_same_runs(run(both, out=tmp_path).cells[0].runs, whole)
    assert started == [6, 6, 6]


def test_a_study_is_written_in_the_newest_format(tmp_path):
    run(spec(learner=[RANDOM]), out=tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_bytes())["format"] == 3


CODE = """import levis_jax as lj
from habits import ACTION

def mine():
    return lj.FixedPolicy([ACTION, 0])
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "same"),
    [
        ("mine.py", "def", "# why\n\ndef", True),
        ("mine.py", "\n", "\r\n", True),
        ("mine.py", "[ACTION, 0]", "\n  [ ACTION,0, ]\n", True),
        ("mine.py", "    return", '    """A docstring."""\n    return', True),
        ("mine.py", "def", "def other():\n    return 1\ndef", True),
        ("habits.py", "1", "1  # the best", True),
        ("mine.py", "ACTION, 0", "ACTION, 1", False),
        ("mine.py", "def", "ACTION += 1\ndef", False),
        ("habits.py", "1", "2", False),
    ],
)
def test_only_a_change_of_the_code_itself_makes_a_new_cell(tmp_path, monkeypatch, file, old, new, same):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)
    Path("habits.py").write_text("ACTION = 1\n")
    table = spec(learner={"name": "mine:mine"})
    run(table, out="study")
    Path(file).write_bytes(Path(file).read_text().replace(old, new).encode())
    after = run(table, out="study").cells[0].runs
    retired = study.prune("study")
    assert not retired if same else "code of the learner 'mine' has changed" in retired[0]
    assert_same_runs(after, run(table, out="fresh").cells[0].runs)
    assert (after.policy[0, 0] == 2) == (new in ("2", "ACTION += 1\ndef"))


def test_a_changed_problem_file_makes_a_new_cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for b_star in (3.0, 2.0):
        lj.save_problem(lj.instances.hard(d=3, b_star=b_star), "p.npz")
        assert run(spec(problem={"file": "p.npz"}), out="s").cells[0].optimal_value == pytest.approx(b_star)
    assert "content of the problem 'p' has changed" in study.prune("s")[0]


def test_studies_with_different_cells_merge(tmp_path):
    first = run(spec(learner=[RANDOM, BEST]), out=tmp_path / "first").folder
    second = run(spec(learner=[fixed(1), RANDOM | {"label": "Dice"}]), out=tmp_path / "second").folder
    merged = study.merge([first, second], out=tmp_path / "merged")
    assert_same_study(merged.folder, run(spec(learner=[RANDOM, BEST, fixed(1)]), out=tmp_path / "all").folder)
    clash = run(
        spec(learner=fixed(1, label="Uniform random") | {"policy": [1, 0]}), out=tmp_path / "c"
    ).folder
    with pytest.raises(StudyError, match="different studies under the same names"):
        study.merge([first, clash], out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
