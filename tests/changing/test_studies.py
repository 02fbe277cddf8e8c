"""Problems that change and policy gaps, through specs, files, tables, figures and the command."""

import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import levis_jax as lj
from levis_jax import cli, study
from tests.changing.support import COSTS, THETAS, least

CODE = """
import levis_jax as lj
from tests.changing.support import COSTS

def tolls(length: int):
    return lj.changing(COSTS, length)
"""
SPEC = """
episodes = 100
seeds = 8
policy_gap = true
[problem]
name = "mine:tolls"
length = 30
[[learner]]
name = "o_reps"
[[learner]]
name = "q_learning"
restart_every = 3e1
"""


def command(*arguments):
    result = CliRunner().invoke(cli.app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changing")
    (folder / "mine.py").write_text(CODE)
    (folder / "spec.toml").write_text(SPEC)
    study.run(folder / "spec.toml", out=folder / "out")
    return folder


def test_a_study_stores_what_simulate_gives(folder):
    stored, learners = study.load(folder / "out"), [lj.OReps(), lj.Restarted(lj.QLearning(), every=30)]
    assert [cell.label for cell in stored.cells] == ["O-REPS", "Q-learning (restart_every = 30)"]
    for cell, learner in zip(stored.cells, learners, strict=True):
        runs = lj.simulate(lj.changing(COSTS, 30), learner, episodes=100, seeds=8, policy_gap=True)
        for name in ("regret", "static_regret", "policy_gap", "changes"):
            np.testing.assert_array_equal(getattr(cell.runs, name), getattr(runs, name))
        assert cell.optimal_value == pytest.approx(np.dot([0.4, 0.3, 0.3], list(map(least, COSTS))))
    np.testing.assert_array_equal(stored.to_pandas().query("cell == 1").policy_gap, runs.policy_gap.ravel())
    np.testing.assert_array_equal(stored.to_xarray().static_regret[1], runs.static_regret)


def test_a_merge_keeps_the_changes_whole(tmp_path):
    table = {
        "episodes": 40,
        "seeds": 3,
        "problem": lj.changing(COSTS, 10),
        "learner": {"name": "uniform_random"},
    }
    whole = study.run(table, out=tmp_path / "whole").cell().runs
    study.run(table, out=tmp_path / "merged", seed_range=range(1))
    merged = study.merge([tmp_path / "whole"], out=tmp_path / "merged").cell()
    assert [runs.changes.tolist() for runs in merged.chunks()] == [[10, 20, 30]] * 2
    np.testing.assert_array_equal(merged.runs.static_regret, whole.static_regret)


def test_another_schedule_or_no_policy_gap_is_another_cell(folder):
    def retired(old, new):
        (folder / "other.toml").write_text(SPEC.replace(old, new))
        return study.prepare(folder / "other.toml", out=folder / "out").retired

    assert not retired("", "")
    assert len(retired("length = 30", "length = 31")) == 2
    assert "policy_gap is false" in retired("policy_gap = true", "")[0]
    assert "restart_every" in retired("3e1", '31\nlabel = "Q-learning (restart_every = 30)"')[0]


def test_tables_and_captions_say_which_regret(folder):
    stored = study.load(folder / "out")
    table = command("table", folder / "out", "--metric", "regret,static_regret,policy_gap", "--epsilon", 0.5)
    assert table == study.table(stored, metrics=["regret", "static_regret", "policy_gap"], epsilon=0.5)
    for words in (
        "Dynamic regret |",
        "Static regret |",
        "own optimal policy",
        "in hindsight",
        "told the kernel",
    ):
        assert words in table
    for metric, name, other in (("static_regret", "static", "dynamic"), ("regret", "dynamic", "static")):
        figure = study.regret_figure(stored, metric=metric, size="two-column")
        assert f"{name} regret" in figure.axes[0].get_ylabel().lower()
        for text in (study.caption(figure), study.report(stored, metric=metric)):
            assert f"{name} regret is against" in text
            assert other not in text
    marks = [x for x in figure.axes[0].collections if x.get_label() == "The problem changes"]
    assert [line[0, 0] for line in marks[0].get_segments()] == [30, 60, 90]
    assert "mark the changes" in study.caption(figure)


def test_many_changes_are_not_marked_and_a_missing_curve_is_named():
    runs = {"Random": lj.simulate(lj.changing(THETAS, 2), lj.UniformRandom(), episodes=100, seeds=2)}
    caption = study.caption(study.regret_figure(runs))
    assert "dynamic regret" in caption
    assert "mark the changes" not in caption
    with pytest.raises(study.StudyError, match="only the costs change"):
        study.table(runs, metrics="static_regret")
    with pytest.raises(study.StudyError, match="policy_gap=True"):
        study.table(runs, epsilon=0.1)


def test_the_table_has_the_median_episodes_to_epsilon(folder):
    cell = study.load(folder / "out").cells[1]
    rows = pd.read_csv(io.StringIO(study.table([cell], epsilon=0.3, format="csv")))
    gaps, episodes = cell.runs.policy_gap, cell.checkpoints
    settled = sorted(
        min([k for i, k in enumerate(episodes) if all(own[i:] < 0.3)], default=np.inf) for own in gaps
    )
    assert rows.iloc[-1][["low", "mean", "high"]].tolist() == [settled[0], settled[4], settled[-1]]
    assert settled[0] < np.inf


@pytest.mark.slow
def test_the_commands_trace_a_seed_and_refuse_what_needs_one_problem(folder, monkeypatch):
    monkeypatch.setattr(study, "configure", lambda **_: None)
    spec = "--spec", folder / "spec.toml"
    for cell in (0, 1):
        assert "Warning" not in command("trace", folder / "out", "--cell", cell, *spec)
    assert "static_regret.png" in command("plot", folder / "out", "--metric", "static_regret")
    result = CliRunner().invoke(cli.app, ["bound", str(folder / "out"), *map(str, spec)])
    assert "changes, and this needs one that does not" in result.output
