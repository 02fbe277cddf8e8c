"""The leaderboard, on a suite that is cut down."""

import re

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import levis_jax as lj
from levis_jax import study
from levis_jax.cli import app
from levis_jax.study.ranking import leaderboard, suite

HARD, TAXI = lj.instances.hard(d=2), lj.instances.taxi()


@pytest.fixture
def small(monkeypatch):
    events = [
        suite.SuiteProblem("hard", "Hard", HARD, (10, 1000), 4),
        suite.SuiteProblem("taxi", "Taxi", TAXI, (1, 10**6), 2),
    ]
    monkeypatch.setattr(suite, "problems", lambda racetrack: events)
    monkeypatch.setattr(suite, "GROUPS", [{"Uniform random": lj.UniformRandom}])
    monkeypatch.setattr(study, "configure", lambda **_: None)


def test_the_suite_has_every_built_in_learner_and_the_racetrack_on_request(tmp_path):
    kinds = {
        type(suite.made(maker, suite.SuiteProblem("", "", HARD, (1, 2), 1)))
        for group in suite.GROUPS
        for maker in group.values()
    }
    assert kinds == set(lj.learners.BUILT_IN.values()) - {lj.FixedPolicy}
    lj.save_problem(HARD, tmp_path / "track.npz")
    assert len(suite.problems(tmp_path / "track.npz")) == len(suite.problems(None)) + 1 == 9


def test_your_learner_is_ranked_and_the_others_are_kept(small, tmp_path, monkeypatch):
    label, best = "*Mine* | $x$", lj.FixedPolicy(np.full((2, 2), [0.1, 0.9]))
    board = study.leaderboard({label: best}, out=tmp_path, problems=["Hard"])
    mine, uniform = board.ranking("hard")
    regret = lj.simulate(HARD, lj.UniformRandom(), episodes=1000, seeds=4, checkpoints=[10]).gap_regret
    for found, x in zip(uniform.regret, regret.T, strict=True):
        assert found == pytest.approx(
            (x.mean(), stats.sem(x) * stats.t.ppf(0.975, 3), np.median(x), x.max(), 0)
        )
    text = (tmp_path / "leaderboard.md").read_text(encoding="utf-8")
    assert mine.learner == label and r"| **\*Mine\* \| \$x\$** (yours) |" in text
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in text.splitlines()[2:]} == {12}
    assert (tmp_path / "leaderboard.png").exists()

    monkeypatch.setattr(leaderboard, "_run", None)
    assert study.leaderboard(out=tmp_path, problems=["hard"]).entries == [uniform]


def test_a_refusal_and_a_time_limit_are_shown_and_nothing_partial_is_averaged(small, tmp_path):
    own = {"a": lj.Levis, "b": lj.LikelihoodLevis()}
    board = study.leaderboard(own, out=tmp_path, problems="taxi", time_limit=0.05)
    large, tabular, slow = board.entries
    assert large.notes == ["refused: too much memory"] and "tabular features" in tabular.notes[0]
    assert slow.notes == ["over the time limit"] and slow.regret[1] is None and slow.seconds is None


def test_the_command_takes_a_learner_from_a_file_and_names_what_is_wrong(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("import levis_jax as lj\nWild = lj.UniformRandom\nOdd = dict\n")

    def said(*arguments):
        return CliRunner().invoke(app, ["leaderboard", *arguments]).output

    assert "**mine:Wild** (yours)" in said("--learner", "mine:Wild", "--problem", "hard")
    assert "MODULE:NAME" in said("--learner", "mine")
    assert "Error" in said("--learner", "mine:Odd")
    assert "Did you mean 'taxi'" in said("--problem", "taxy")
    assert "--racetrack" in said("--problem", "racetrack")
    with pytest.raises(study.StudyError, match="built-in"):
        study.leaderboard({"Uniform random": lj.Greedy()})
