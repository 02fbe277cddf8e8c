"""The leaderboard, on a suite that is cut down."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import levis_jax as lj
from levis_jax import study
from levis_jax.cli import app
from levis_jax.simulation import Simulation
from levis_jax.study import suite
from tests.learners.four_ways import PlainEpochs

HARD, TAXI = lj.instances.hard(d=2), lj.instances.taxi()


class Leaning(lj.Learner):
    bonus_scale: float = 0.1

    def start(self, model, key):
        return lj.learners.Epoch(jnp.full((2, 2), jnp.array([self.bonus_scale, 1 - self.bonus_scale])))


@pytest.fixture
def small(monkeypatch):
    events = [
        suite.SuiteProblem("hard", "Hard", [HARD], (10, 1000), 4),
        suite.SuiteProblem("taxi", "Taxi", [TAXI], (1, 10**6), 2),
    ]
    monkeypatch.setattr(suite, "problems", lambda racetrack: events)
    monkeypatch.setattr(suite, "RIVALS", {"Uniform random": suite.Rival("uniform_random")})
    monkeypatch.setattr(study, "configure", lambda **_: None)


def test_the_suite_has_every_built_in_learner_and_the_racetrack_on_request(tmp_path):
    absent = lj.learners.BUILT_IN.keys() - {rival.source for rival in suite.RIVALS.values()}
    assert absent == {"fixed_policy", "o_reps"}  # which needs costs that change
    lj.save_problem(HARD, tmp_path / "track.npz")
    names = {event.name for event in suite.problems(tmp_path / "track.npz")}
    assert len(names) == len(suite.problems(None)) + 2 == 11
    assert names == {name for rival in suite.RIVALS.values() for name in rival.problems or ()}


@pytest.mark.slow
def test_your_learner_is_ranked_and_runs_again_only_if_it_has_changed(small, tmp_path, monkeypatch):
    label, best = "*Mine* | $x$", Leaning()
    board = study.leaderboard({label: best}, out=tmp_path, problems=["Hard"])
    mine, uniform = board.ranking("hard")
    regret = lj.simulate(HARD, best, episodes=1000, seeds=4, checkpoints=[10]).gap_regret
    for found, x in zip(mine.regret, regret.T, strict=True):
        assert found == pytest.approx(
            (x.mean(), stats.sem(x) * stats.t.ppf(0.975, 3), np.median(x), x.max(), 0)
        )
    assert uniform.regret[1].mean == pytest.approx(1000 * (4 - 3)) and uniform.notes == ["exact"]
    text = (tmp_path / "leaderboard.md").read_text(encoding="utf-8")
    assert mine.learner == label and r"| **\*Mine\* \| \$x\$** (yours) |" in text
    summary, detail = (
        [re.split(r" ?(?<!\\)\| ?", line)[1:-1] for line in block.splitlines()]
        for block in text.split("\n\n")
        if block.startswith("|")
    )
    assert dict(zip(summary[0], summary[2], strict=True))["Uniform random"] == "1,000 (2 of 2)"
    assert {len(row) for row in detail} == {len(detail[0])}
    assert all(any(column[2:]) for column in zip(*detail, strict=True))
    assert (tmp_path / "leaderboard.png").exists()

    changed = study.leaderboard({label: Leaning(0.3)}, out=tmp_path, problems="hard").entries[0]
    assert changed.regret[1].mean > 2 * mine.regret[1].mean
    monkeypatch.setattr(Simulation, "start", None)
    assert study.leaderboard({label: best}, out=tmp_path, problems="hard").entries == [mine, uniform]
    (stored,) = tmp_path.glob("studies/*/hard")
    np.testing.assert_array_equal(lj.load(stored).cell().runs.gap_regret, regret)
    assert study.leaderboard(out=tmp_path, problems=["hard"]).entries == [uniform]


def test_a_tuned_entry_takes_the_best_scale(small, tmp_path, monkeypatch):
    monkeypatch.setattr(suite, "RIVALS", {"Leaning": suite.Rival(Leaning, scales=(0.9, 0.0, 0.5))})
    (entry,) = study.leaderboard(out=tmp_path, problems="hard").entries
    assert entry.notes == ["bonus_scale = 0"] and entry.regret[1].mean == 0
    (tuning,) = tmp_path.glob("studies/*/hard-tuning")
    assert lj.load(tuning).cells[0].seeds.tolist() == [4, 5, 6, 7]


@pytest.mark.slow
def test_the_worst_theta_is_that_of_worst_case_and_is_kept(small, tmp_path, monkeypatch):
    event = suite.SuiteProblem("hard", "Hard", [HARD], (10, 1000), 4, searched=4)
    monkeypatch.setattr(suite, "problems", lambda racetrack: [event])
    (entry,) = study.leaderboard(out=tmp_path).entries
    expected = study.worst_case(HARD, lj.UniformRandom(), episodes=1000, seeds=4).runs.gap_regret[:, -1]
    assert (entry.worst_case[0].mean, entry.worst_case[1]) == (pytest.approx(expected.mean()), 1000)
    monkeypatch.setattr(Simulation, "start", None)
    assert study.leaderboard(out=tmp_path).entries == [entry]


def test_a_learner_in_plain_python_is_ranked(small, tmp_path):
    first, second = study.leaderboard({"Plain": PlainEpochs}, out=tmp_path, problems="hard").ranking("hard")
    assert first.learner == "Plain" and first.regret[1].mean < second.regret[1].mean
    late = study.leaderboard({"Plain": PlainEpochs}, out=tmp_path, problems="hard", time_limit=1e-9).entries[
        0
    ]
    assert late.notes == ["over the time limit"] and late.regret == (None, None)


def test_a_refusal_and_a_time_limit_are_shown_and_nothing_partial_is_averaged(small, tmp_path):
    own = {"a": lj.Levis, "b": lj.LikelihoodLevis(), "c": lj.QLearning()}
    board = study.leaderboard(own, out=tmp_path, problems="taxi", time_limit=0.05)
    large, tabular, slow, fixed = board.entries
    assert fixed.regret[1].mean > 1e9
    assert large.notes == ["refused: too much memory"] and "tabular features" in tabular.notes[0]
    assert slow.notes == ["over the time limit"] and slow.regret[1] is None and slow.seconds is None
    assert slow.stepwise and not fixed.stepwise
    slow.optimistic = 2
    assert "| 2 ‡ |" in str(board) and "‡ means at checkpoints" in str(board)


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


def test_the_learner_on_the_worst_theta_is_the_one_that_was_searched(small, tmp_path, monkeypatch):
    def told(value_bound):  # the best action if it is told the B* of `HARD`, and otherwise the worst
        return lj.FixedPolicy([int(value_bound > 2.9), 0])

    event, easier = (
        suite.SuiteProblem("hard", "Hard", [HARD], (10, 1000), 4, 1, 4),
        HARD.with_theta([1 / 6, 1]),
    )
    monkeypatch.setattr(suite, "problems", lambda _: [event])
    monkeypatch.setitem(study.leaderboard.__globals__, "search", lambda *_: easier)
    board = study.leaderboard({"Mine": told}, out=tmp_path)
    assert next(x for x in board.entries if x.learner == "Mine").worst_case[0].mean == 0
