"""Grids from ranges, seeds up to a goal, and tuning."""

import numpy as np
import pytest
from scipy import stats

import levis_jax as lj
from levis_jax import study
from levis_jax.study import StudyError, Values, mean_interval, run
from levis_jax.study.spec.points import read_spec
from levis_jax.study.spec.schema import SeedGoal
from tests.study.support import contents, planted, spec

SWEEP = {"name": "fixed_policy", "policy": {"grid": [[0, 0], [3, 0], [1, 0]]}}


def ridges(span):
    parsed, _ = read_spec(spec(learner={"name": "levis", "ridge": span}))
    return parsed.learner[0].parameters["ridge"].grid


@pytest.mark.parametrize(
    ("span", "values"),
    [
        ({"from": 0.1, "to": 0.4, "step": 0.1}, [0.1, 0.2, 0.3, 0.4]),
        ({"from": 1, "to": 6, "step": 2}, [1, 3, 5]),
        ({"from": 1, "to": 0, "points": 3}, [1.0, 0.5, 0.0]),
        ({"grid": {"From": 0.001, "to": 1, "points": 4, "scale": "LOG"}}, [0.001, 0.01, 0.1, 1.0]),
        ({"from": 2, "to": 16, "points": 4, "scale": "log"}, [2, 4, 8, 16]),
    ],
)
def test_a_range_gives_the_numbers_that_one_would_type(span, values):
    assert repr(ridges(span)) == repr(values)


@pytest.mark.parametrize(
    ("span", "message"),
    [
        ({"from": 1, "to": 2}, "either points or step"),
        ({"from": 0, "to": 2, "points": 3, "scale": "log"}, "ends above 0"),
        ({"from": 1, "to": 2, "step": -1}, "never lead"),
        ({"from": 0, "to": 1, "step": 1e-12}, "limit is 10,000"),
        ({"from": "1", "to": 2, "points": 2}, "finite number"),
    ],
)
def test_a_wrong_range_is_named(span, message):
    with pytest.raises(StudyError, match=message):
        ridges(span)


def test_a_goal_stops_at_the_first_look_that_meets_it(tmp_path):
    table = spec(seeds={"within": "2%", "most": 1000})
    (cell,) = run(table, out=tmp_path).cells
    final = cell.runs.gap_regret[:, -1]

    def error(count):
        return stats.t.ppf(1 - 0.025 / 6, count - 1) * stats.sem(final[:count]) / final[:count].mean()

    assert 32 < cell.count < 1000 and error(cell.count) <= 0.02 < error(cell.count // 2)
    found = mean_interval(cell.values("gap_regret"))
    assert found.high[-1] / found.value[-1] - 1 == pytest.approx(error(cell.count))
    assert "widened" in study.table(lj.load(tmp_path))
    before = contents(tmp_path)
    run(table, out=tmp_path)
    assert contents(tmp_path) == before


def test_a_goal_that_the_cap_cuts_short_is_reported(tmp_path):
    with pytest.warns(lj.LevisWarning, match="at the cap of 6 seeds"):
        assert run(spec(seeds={"within": 0.001, "most": 6}), out=tmp_path).cells[0].count == 6


def test_the_interval_covers_even_under_the_worst_stopping_rule():
    looks = SeedGoal(within=0.02, most=512).looks
    draws = np.random.default_rng(0).normal(size=(512, 2000))

    def ever_wrong(widened):
        found = [mean_interval(Values((n, 2000), lambda n=n: iter([draws[:n]]), widened)) for n in looks]
        return np.any([(each.low > 0) | (each.high < 0) for each in found], axis=0).mean()

    assert ever_wrong(len(looks)) < 0.05 < 0.1 < ever_wrong(1)


def test_tuning_chooses_on_some_seeds_and_reports_the_others(tmp_path):
    table, count = spec(learner=SWEEP, checkpoints=[60]), np.ones((6, 1))
    lucky, steady, lost = [[1], [1], [9], [9], [8], [8]], 3 * count, [[np.nan], *0 * count[1:]]
    results = planted(tmp_path, table, [{"regret": np.array(x, float)} for x in (lost, lucky, steady)])
    (chosen,) = study.tune(results, 2).cells
    assert chosen["policy"] == [3, 0] and chosen.runs.seeds.tolist() == [2, 3, 4, 5]
    assert "| 8.50 ± " in study.table(study.tune(results, 2))
    assert study.tune(results, 3).cells[0]["policy"] == [1, 0]
    with pytest.raises(StudyError, match="no seeds besides"):
        study.tune(results, 6)


def test_a_spec_that_tunes_runs_fresh_seeds_of_the_best_cell_alone(tmp_path):
    results = run(spec(learner=SWEEP, tune=3), out=tmp_path)
    assert [cell.count for cell in results.cells] == [3, 9, 3]
    (chosen,) = study.tune(results).cells
    assert chosen.runs.seeds.tolist() == [*range(3, 9)] and not chosen.runs.gap_regret.any()
