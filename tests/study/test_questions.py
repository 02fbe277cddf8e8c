"""Visits, pictures of problems, worst cases and sweeps, through functions and commands."""

import dataclasses

import numpy as np
import pytest
from typer.testing import CliRunner

import levis_jax as lj
from levis_jax import study
from levis_jax.cli import app
from levis_jax.study.worst_case import valid_points
from tests.study.support import planted, spec

HARD, GRID = lj.instances.hard(d=3), lj.instances.gridworld()
NAMED = lj.from_transitions(
    [0, 0, 0, 1], [0, 1, 1, 0], [1, 2, 0, 2], [1, 0.75, 0.25, 1], [12, 15, 15, 7],
    state_names=["home", "$park|", "office"], action_names=["walk", "bus"],
)  # fmt: skip


def said(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("engine", ["steps", "plain", pytest.param("leaps", marks=pytest.mark.slow)])
def test_visits_change_no_run_and_add_up_to_the_gap_regret(engine):
    options = {"episodes": 10**7 if engine == "leaps" else 60, "seeds": 6, "engine": engine}
    runs, without = (lj.simulate(HARD, lj.UniformRandom(), **options, visits=x) for x in (True, False))
    best = lj.solve(HARD)
    assert without.visits is None and np.array_equal(runs.regret, without.regret)
    np.testing.assert_array_equal(runs.visits.sum(axis=(1, 2)), runs.steps)
    np.testing.assert_allclose(
        np.tensordot(runs.visits, best.q - best.value[:, None]), runs.gap_regret[:, -1], 1e-12
    )


def test_the_table_names_the_pair_and_refuses_other_runs():
    runs = lj.simulate(NAMED, lj.FixedPolicy([1, 0, 0]), episodes=100, seeds=2, visits=True)
    row = study.visit_table(NAMED, runs, bound=lj.lower_bound(NAMED)).splitlines()[2].split(" | ")
    assert (
        row[:4] == ["| home", "bus", "0.750", f"{runs.steps.mean():#.3g}".rstrip(".")]
        and row[-1] == "100.0% |"
    )
    with pytest.raises(ValueError, match="visits=True"):
        study.visit_table(NAMED, dataclasses.replace(runs, visits=None))
    with pytest.raises(ValueError, match="not all of this problem"):
        study.visit_table(NAMED.with_cost(1.0), runs)


def test_a_map_has_the_values_and_an_arrow_for_each_action():
    ax, best = study.plot_problem(GRID).axes[0], lj.solve(GRID)
    np.testing.assert_allclose(ax.images[0].get_array(), best.value.reshape(3, 4))
    arrows = ax.collections[0]
    assert (2 * np.sign(arrows.V) + np.sign(arrows.U)).tolist() == best.policy[
        :-1
    ].tolist()  # right 1, down 2
    policy = np.full((12, 4), 0.25)
    image = study.plot_problem(GRID, policy, "regret").axes[0].images[0].get_array()
    assert image.sum() == pytest.approx(lj.evaluate(GRID, policy).start_value - best.start_value)


def test_a_graph_has_the_names_as_text_and_a_large_one_is_refused(tmp_path):
    texts = [each.get_text() for each in study.plot_problem(NAMED).axes[0].texts]
    assert {"○ home\ndo walk", "\\$park|\ndo walk", "★ office"} <= set(texts)
    with pytest.raises(ValueError, match="readable up to 30 states"):
        study.plot_problem(lj.instances.taxi())
    lj.save_problem(lj.instances.racetrack(), tmp_path / "track.npz")
    assert study.plot_problem(lj.load_problem(tmp_path / "track.npz"), color="visits").axes[0].images


def test_results_go_straight_into_tables_and_figures(tmp_path):
    stored = study.run(spec(), out=tmp_path)
    runs = stored.cells[0].runs
    ours, theirs = study.table({"Uniform random": runs}), study.table(stored)
    assert ours.splitlines()[:3] == theirs.splitlines()[:3] and "\n60 episodes. Means of 6 seeds" in ours
    some = lj.simulation.runs.rows_of(runs, [5, 0, 3])
    figure = study.regret_figure({"All": runs, "Some": some}, bound=lj.lower_bound(HARD))
    curves = [line.get_ydata()[-1] for line in figure.axes[0].lines]
    assert curves == pytest.approx(
        [runs.regret[:, -1].mean(), some.regret[:, -1].mean(), 12.899 * np.log(60)], rel=1e-4
    )
    assert "is asymptotic" in study.caption(figure)
    with pytest.raises(ValueError, match="label"):
        study.table(runs)


def test_a_sweep_has_a_line_for_each_learner_a_log_axis_and_a_file_for_each_metric(tmp_path):
    learners = [{"name": name, "ridge": {"grid": [0.1, 1, 10]}} for name in ("levis", "greedy")]
    fields = [{"regret": np.full((6, 1), cell + 1.0)} for cell in range(6)]
    results = planted(tmp_path, spec(learner=learners, checkpoints=[60], seeds=3, tune=3), fields)
    ax = study.sweep_figure(results, "ridge", xlabel="$\\lambda$").axes[0]
    assert (ax.get_xscale(), ax.get_xlabel(), ax.get_ylabel()) == ("log", "$\\lambda$", "Mean gap regret")
    assert [(line.get_marker(), *line.get_ydata()) for line in ax.lines] == [("o", 2, 4, 6), ("s", 8, 10, 12)]
    assert len(study.plot_sweep(results.cells, "ridge").lines) == 2
    assert "sweep-ridge-gap_regret.png" in said("sweep", tmp_path, "ridge")
    assert "sweep-ridge.png" in said("sweep", tmp_path, "ridge", "--metric", "regret")


def test_candidates_are_uniform_over_the_valid_set():
    norm = np.abs(valid_points(lj.instances.hard(), 4000, np.random.default_rng(0))[:, :4]).sum(axis=1)
    assert norm.max() <= 1 / 4 and np.mean((4 * norm) ** 4) == pytest.approx(0.5, abs=0.02)


class Trap(lj.Learner, jit=False):
    """It plays the first action in one seed of eight, and otherwise at random."""

    def start(self, model, rng):
        return lj.learners.Epoch(np.zeros(2, int) if rng.random() < 1 / 8 else np.full((2, 2), 0.5))


@pytest.mark.slow
def test_the_search_finds_the_worst_case_within_the_bound_and_reports_fresh_seeds():
    ssp = lj.instances.hard(d=2)  # an action exits with 1/4 ± θ, so regret grows with |θ|, most for θ > 0
    worst = study.worst_case(ssp, Trap(), episodes=20, seeds=128, max_steps=2000)
    assert 0.2 < worst.problem.theta[0] <= 0.25 and lj.solve(worst.problem).b_star <= 3
    again = lj.simulate(worst.problem, Trap(), episodes=20, seeds=128, max_steps=2000)
    np.testing.assert_array_equal(worst.runs.regret, again.regret)
    with pytest.raises(ValueError, match="b_star"):
        study.worst_case(ssp, Trap(), episodes=20, b_star=2)


@pytest.mark.slow
def test_each_question_has_a_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study, "configure", lambda **_: None)
    (tmp_path / "s.toml").write_text(
        'episodes = 60\nseeds = 6\nvisits = true\n[problem]\nname = "hard"\nd = 3\n'
        '[[learner]]\nname = "uniform_random"\n'
    )
    cell = study.run("s.toml", out="out").cells[0]
    assert "C = 92.18" in said("bound", "hard") and "bound-cell-0.png" in said("bound", "out")
    assert said("visits", "out") == study.visit_table(HARD, cell, bound=lj.lower_bound(HARD))
    assert "regret-seed-2.png" in said("draw", "out", "--color", "regret", "--seed", 2)
    expected = study.worst_case(HARD, lj.UniformRandom(), episodes=60, seeds=8, rounds=2)
    assert str(expected) in said("worst-case", "s.toml", "--seeds", 8, "--rounds", 2)
    assert lj.load_problem("results/worst/s-cell-0.npz").fingerprint() == expected.problem.fingerprint()
