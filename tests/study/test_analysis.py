"""Results, tables, reports and plots, on studies with planted numbers."""

import csv

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from levis_jax import Status, study
from tests.study.support import planted, spec

K = np.array([10, 30, 60])
NOISE = np.random.default_rng(0).normal(size=(2, 10, 3))
FIRST, SECOND = K + NOISE[0], 2 * K + NOISE[0] + 0.1 * NOISE[1]
AWKWARD = ["$a_b^$", "../x", "=1+1", "_hidden", "[red]λ[/b] :smile:"]


@pytest.fixture
def results(tmp_path):
    """Three cells: one with trouble, one with seven of its ten seeds, and one with none."""
    first = {"regret": FIRST.copy(), "covered": np.arange(10) < 9, "optimistic": np.arange(10) < 5}
    first["regret"][3, -1] = np.nan
    first["status"] = [0, Status.EMPTY, Status.UNCONVERGED, Status.TRUNCATED, 0, 0, 0, 0, 0, 0]
    first["empty_epochs"] = [0, 2, 1, 1, 0, 0, 0, 0, 0, 0]
    first["unconverged_epochs"] = [0, 0, 4, 0, 0, 0, 0, 0, 0, 0]
    learners = [
        {"name": "levis", "label": "A", "radius_scale": 0.5},
        {"name": "uniform_random"},
        {"name": "optimal"},
    ]
    table = spec(seeds=10, checkpoints=[10, 30], learner=learners)
    return planted(tmp_path, table, [first, {"regret": SECOND[:7]}, None])


def axes():
    return Figure().subplots()


def legend(ax):
    return [" ".join(text.get_text().split()) for text in ax.get_legend().get_texts()]


def test_a_curve_that_is_held_cannot_be_changed_and_does_not_hide_a_damaged_file(results):
    values = results.cells[1].values("regret")
    block = next(values.blocks())
    assert np.shares_memory(block, next(values.blocks())) and not block.flags.writeable
    np.asarray(values)[:] = 0
    np.testing.assert_array_equal(values, SECOND[:7])
    for path in results.folder.glob("cells/0001/runs-*"):
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(study.StudyError, match="damaged"):
        np.asarray(values)


def test_cells_are_found_by_label_and_parameter(results):
    assert [cell.count for cell in results.cells] == [10, 7, 0]
    assert not results.complete
    assert (
        results.cell(radius_scale=0.5) is results.cell({"learner.ridge": 1}, learner="A") is results.cells[0]
    )
    assert len(results.select(d=3, episodes=60)) == 3
    assert results.cells[0]["value_bound"] == pytest.approx(3)
    np.testing.assert_array_equal(results.cells[1].runs.regret, SECOND[:7])
    np.testing.assert_array_equal(results.cells[1].values(seeds=[1, 6]), SECOND[[1, 6]])
    with pytest.raises(study.StudyError, match="only the seeds 0:7"):
        results.cells[1].values(seeds=[1, 7])
    for where, message in (
        ({"d": 4}, "values are: 3"),
        ({"ridg": 1}, "Did you mean 'ridge'"),
        ({}, "3 cells"),
    ):
        with pytest.raises(study.StudyError, match=message):
            results.cell(where)


def test_counts_see_trouble_behind_the_winning_status(results):
    assert study.counts(results.cells[0]) == study.Counts(10, 1, 0, 1, 3, covered=9, optimistic=5)
    assert study.counts(results.cells[1].runs) == study.Counts(7, 0, 0, 0, 0, None, None)


def test_differences_are_paired_by_seed_number(results):
    first, second, _ = results.cells
    expected = stats.ttest_rel(SECOND[:7, :2], FIRST[:7, :2]).confidence_interval()
    shuffled = type(first.runs).concatenate(list(first.chunks())[::-1])
    for other in (first, shuffled):
        found = study.paired_difference(second, other)
        np.testing.assert_allclose([found.low[:2], found.high[:2]], expected)
        assert (found.seeds, found.missing.tolist()) == (7, [0, 0, 1])


def test_the_report_hides_nothing(results):
    text = " ".join(study.report(results, window=(10, 30)).split())
    half = stats.sem(SECOND[:7, -1]) * stats.t.ppf(0.975, 6)
    for expected in (
        "PARTIAL: 17 of 30 runs",
        "A (radius_scale = 0.5) 10 1 missing",
        f"Uniform random 7 {SECOND[:7, -1].mean():.2f} ± {half:.2f}",
        "over episodes 10 to 30",
        "Learner Truncated Unconverged Empty Covered Optimistic",
        "A (radius_scale = 0.5) 1 1 3 90% 50%",
        "Covered: θ* was in every confidence set",
        "value_bound = 3 was set from the true B*",
        Status.TRUNCATED.message,
        "Optimal policy: no seed has finished",
    ):
        assert expected in text
    assert "No seed was cut short" not in text


def test_the_report_leaves_out_what_says_nothing(tmp_path):
    learners = [{"name": "uniform_random"}, {"name": "optimal"}]
    text = study.report(study.run(spec(learner=learners), out=tmp_path), metric="gap_regret")
    assert "No seed was cut short" in text
    assert not any(words in text for words in ("Truncated", "Covered", "First failures", "slope:"))
    assert text.count("Optimal policy") == 2  # its regret, and its difference


def test_pandas_and_xarray_hold_the_same_numbers(results):
    frame, data = results.to_pandas(), results.to_xarray()
    assert len(frame) == 17 * 3
    rows = frame[frame["learner"] == "Uniform random"]
    np.testing.assert_array_equal(rows.pivot(index="seed", columns="episode", values="regret"), SECOND[:7])
    assert rows["covered"].isna().all()
    first = frame[(frame["cell"] == 0) & (frame["episode"] == 60)]
    assert (first["covered"].sum(), first["status"].iloc[3]) == (9, "TRUNCATED")
    assert set(first["learner.radius_scale"]) == {0.5}
    np.testing.assert_array_equal(data["gap_regret"].sel(cell=1, seed=slice(0, 6)), 2 * SECOND[:7])
    assert data["regret"].sel(cell=1, seed=7).isnull().all()
    assert data["learner"].values.tolist() == ["A", "Uniform random", "Optimal policy"]


def test_a_plot_says_what_it_shows(results):
    ax = axes()
    assert study.plot_regret(results.cells[0], ax=ax, label="Mine") is ax
    study.plot_regret(results.cells[1].runs, ax=ax, band="mean")
    assert legend(ax) == [
        "Mine (radius_scale = 0.5): mean of 10 seeds, 1 truncated, 1 unconverged, 3 with an empty set, "
        "1 with θ* outside a confidence set",
        "mean of 7 seeds",
        "10–90% of seeds",
        "95% interval on the mean",
    ]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [*FIRST.mean(0)[:2], np.nan])
    assert ax.lines[0].get_color() != ax.lines[1].get_color()


def test_a_cell_without_seeds_can_be_drawn_for_print(results):
    figure = study.regret_figure(results, size="one-column")
    assert figure.legends[0].get_texts()[-1].get_text() == "Optimal policy: no seeds yet"


def test_average_regret_is_drawn_against_the_root_of_k(results):
    ax = study.plot_regret(results.cells[1], ax=axes(), average=True)
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [np.sqrt(K), SECOND[:7].mean(0) / K])
    heights = np.unique(ax.collections[0].get_paths()[0].vertices[:, 1])
    np.testing.assert_allclose(heights, np.unique(np.quantile(SECOND[:7], [0.1, 0.9], axis=0) / K))


def test_log_axes_keep_negative_regret(results):
    first, second, _ = results.cells
    assert study.plot_regret(second, ax=axes(), log=True).get_yscale() == "log"
    ax = study.plot_difference(first, second, ax=axes())
    study.plot_regret(second, ax=ax, log=True)
    assert ax.get_yscale() == "symlog"
    assert ax.get_ylim()[0] < -29


def test_a_sweep_is_one_curve_and_one_seed_has_no_band(tmp_path):
    table = spec(checkpoints=[10, 30], problem={"name": "hard", "d": {"grid": [3, 2]}})
    cells = planted(tmp_path, table, [{"regret": FIRST[:1]}, {"regret": SECOND[:1]}]).cells
    ax = study.plot_sweep(cells, "d", ax=axes())
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[2, SECOND[0, -1]], [3, FIRST[0, -1]]])
    assert legend(ax)[0] == "Uniform random: mean of 1 seed"
    assert [each.get_label() for each in ax.collections] == ["No better than random play"]
    with pytest.raises(ValueError, match="one cell for each value"):
        study.plot_sweep(cells, "episodes", ax=axes())


def test_labels_stay_text(tmp_path):
    problems = [{"name": "hard", "label": "../../$a_b^$"}, {"name": "hard", "label": "unrun"}]
    learners = [{"name": "uniform_random", "label": label} for label in AWKWARD]
    table = spec(checkpoints=[10, 30], problem=problems, learner=learners)
    results = planted(tmp_path / "a" / "b", table, [{"regret": -FIRST}] * 5)
    paths = study.write_figures(results)
    assert paths == sorted(tmp_path.rglob("regret*"), reverse=True)
    assert {path.parent for path in paths} == {results.folder / "figures"}
    assert paths[0].read_bytes().startswith(b"\x89PNG")
    assert b"/Subtype /Image" not in paths[1].read_bytes()
    shown = legend(study.plot_regret(results.cells[:5], ax=axes(), band="none"))
    assert [text.replace("\\$", "$").lstrip("\u200b").rpartition(": ")[0] for text in shown] == AWKWARD
    assert all(label in study.report(results) for label in AWKWARD)
    results.to_csv(tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["learner"] for row in rows[::30]] == [label.replace("=", "'=") for label in AWKWARD]
    assert [float(row["regret"]) for row in rows[:30]] == (-FIRST).ravel().tolist()
