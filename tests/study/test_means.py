"""No mean is shown without what would mislead about it, from Python or from the command."""

import csv
import io
import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

from levis_jax import cli, study
from levis_jax.study import suite
from levis_jax.study.analysis.statistics import dominant_seeds
from tests.study.support import planted, spec

TWO = [{"name": "uniform_random", "label": "Lucky"}, {"name": "optimal", "label": "Steady"}]


def curves(final, **more):
    final = np.array(final, float)[:, None]
    return {"regret": final, "gap_regret": final, **more}


def test_which_seeds_dominate():
    assert dominant_seeds(np.array([1.0] * 98 + [90, 90])) == 2
    assert dominant_seeds(np.array([1.0] * 98 + [40, 40])) == 0
    assert dominant_seeds(np.array([1.0] * 90 + [90] * 10)) == 0
    assert dominant_seeds(np.array([0.0, 0, 1])) == 1
    assert not any(dominant_seeds(np.array(x)) for x in ([0.0] * 9, [1.0, 99], [1, 1, np.nan, 99]))


@pytest.mark.parametrize(("seeds", "most"), [(8, 0.03), (16, 0.002), (100, 0)])
def test_even_exponential_regret_is_seldom_flagged(seeds, most):
    draws = np.random.default_rng(seeds).exponential(size=(2000, seeds))
    assert np.mean([dominant_seeds(row) > 0 for row in draws]) <= most


def test_a_dominated_mean_is_flagged_everywhere_and_never_bold(tmp_path):
    table = spec(seeds=20, checkpoints=[60], learner=TWO)
    results = planted(tmp_path / "a", table, [curves([1] * 19 + [99]), curves([500] * 20)])
    assert "**" in study.table(planted(tmp_path / "b", table, [curves([6] * 20), curves([500] * 20)]))
    assert "**" not in study.table(results)
    figure = study.regret_figure(results, size="one-column")
    for text in (study.table(results), study.table(results, format="csv"), study.caption(figure)):
        assert text.count("1 dominating the mean") == 1
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Lucky †", "Steady"]
    assert "1 of 20 seeds dominates the mean" in study.report(results) and "median is 1.00." in study.report(
        results
    )


def test_a_caption_says_what_is_drawn(tmp_path):
    results = planted(tmp_path, spec(seeds=16, checkpoints=[60]), [curves([5] * 16)])
    gap, plain = (study.caption(study.regret_figure(results, metric=x)) for x in ("gap_regret", "regret"))
    assert gap.startswith("Gap regret on ") and "Q*(s, a) − V*(s)" in gap
    assert plain.startswith("Regret on ") and "Q*" not in plain


def test_missed_coverage_and_a_told_bound_reach_the_table_and_the_caption(tmp_path):
    table = spec(seeds=16, checkpoints=[60], learner={"name": "levis"})
    results = planted(tmp_path, table, [curves([5] * 16, covered=np.zeros(16, bool))])
    for text in (study.table(results), study.caption(study.regret_figure(results, size="one-column"))):
        assert "16 with θ" in text and "LEVIS was told the true B" in text


@pytest.mark.parametrize("recorded", [True, False])
def test_a_learner_that_works_by_steps_is_judged_only_at_checkpoints(tmp_path, recorded):
    table = spec(seeds=4, checkpoints=[60], learner=[{"name": "vi_ssp"}, {"name": "levis"}])
    held = {"optimistic": np.ones(4, bool), "covered": np.arange(4) > 0, "epochs": np.full(4, 7)}
    assert planted(tmp_path, table, [curves([5] * 4, **held)] * 2).manifest["cells"][0]["stepwise"]
    if not recorded:  # as in an older study
        manifest = tmp_path / "manifest.json"
        manifest.write_text(re.sub(r'"stepwise": \w+,', "", manifest.read_text()))
    results, metrics = study.load(tmp_path), ["plans", "covered", "optimistic"]
    text, report = study.table(results, metrics=metrics), " ".join(study.report(results).split())
    assert "|  | 3/4 ‡ | 4/4 ‡ |" in text.splitlines()[2] and "| 7.00 | 3/4 | 4/4 |" in text.splitlines()[3]
    assert "VI-SSP 75% ‡ 100% ‡ LEVIS 75% 100% " in report
    assert "‡ means at checkpoints" in text and "‡ means at checkpoints" in report
    rows = csv.DictReader(io.StringIO(study.table(results, format="csv", metrics=metrics)))
    assert [row["notes"].startswith("at checkpoints") for row in rows] == [True] * 2 + [False] * 3
    assert r"\textdaggerdbl" in study.table(results, format="latex", metrics=metrics)
    assert (
        study.caption(study.plot_regret(results.cells, ax=Figure().subplots())).count("at checkpoints") == 1
    )
    plans, shares = (
        study.plot_sweep(results.cells, "d", ax=Figure().subplots(), metric=x) for x in metrics[:2]
    )
    np.testing.assert_equal([line.get_ydata() for line in plans.lines], [[np.nan], [7]])
    assert ["(at checkpoints)" in line.get_label() for line in shares.lines] == [True, False]


def test_a_failure_counts_although_other_files_say_nothing_of_coverage(tmp_path):
    table = spec(seeds=8, checkpoints=[60], learner={"name": "vi_ssp"})
    planted(tmp_path, table, [curves([5] * 8)])
    results = planted(tmp_path, table, [curves([5] * 4, covered=np.arange(4) > 0)])
    found = study.counts(results.cell())
    assert (found.covered, found.uncovered) == (None, 1)
    assert "/8" not in study.table(results, metrics=["regret", "covered"])


def test_python_follows_the_specs_tune_as_the_command_does(tmp_path):
    learner = {"name": "fixed_policy", "policy": {"grid": [[0, 0], [3, 0]]}}
    results = study.run(spec(tune=3, learner=learner), out=tmp_path)

    def command(*arguments):
        return CliRunner().invoke(cli.app, [arguments[0], str(tmp_path), *arguments[1:]]).stdout

    assert study.table(results) == study.table(study.tune(results)) == command("table")
    assert "[0, 0]" not in study.table(results, format="csv") and "Means of 6 seeds" in study.table(results)
    assert study.report(results) + "\n" == command("report")
    assert len(study.regret_figure(results).axes[0].lines) == 1
    assert study.write_figures(results)[0].name == "regret-tuned.png"
    assert study.table(results, tune=0) == study.table(results.cells) == command("table", "--tune", "0")
    assert "seeds that chose" in study.table(results.cells)


def test_control_characters_in_a_label_stay_text(tmp_path):
    results = study.run(spec(learner={"name": "uniform_random", "label": "\n=3+3\0\x1b[1m\nb"}), out=tmp_path)
    results.to_csv(tmp_path / "all.csv")
    for text in (study.table(results, format="csv"), (tmp_path / "all.csv").read_text()):
        assert {row["learner"].replace(" ", "") for row in csv.DictReader(io.StringIO(text))} == {
            "'=3+3\\x00\\x1b[1mb"
        }
    for text in (study.report(results), study.table(results, format="latex"), study.table(results)):
        assert all(line.isprintable() for line in text.split("\n"))
        assert all("x00" in line and "1m b" in line for line in text.split("\n") if "=3+3" in line)


def test_the_drawn_problems_fill_the_valid_set_where_b_star_is_at_most_3():
    theta = np.array([ssp.theta[:4] for ssp in suite.drawn_hard(300)])
    norm = np.abs(theta).sum(axis=1)
    assert len(theta) == 300 and 1 / 12 <= norm.min() < 0.12 and 0.249 < norm.max() <= 1 / 4
    assert len({tuple(row) for row in np.sign(theta)}) == 16
