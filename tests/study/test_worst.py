"""A problem's worst argument, the exponents of the worst case, fitted sweeps and near ties."""

import io
import types

import numpy as np
import pytest
from PIL import Image

import levis_jax as lj
from levis_jax import study
from levis_jax.study import StudyError
from levis_jax.study.worst_case import Directions, search, valid_points
from tests.study.support import contents, planted, spec
from tests.study.test_questions import said

GAPS = {"name": "hard", "d": 3, "gap": {"worst": [0.01, 0.02, 0.04]}}


def results(*rows):
    """Gap regret is twice these, at the only checkpoint."""
    return [{"regret": np.array(row, float)[:, None]} for row in rows]


def decided(folder, table, rows):
    """Running the spec then finds every seed, and only has to choose."""
    planted(folder, table, results(*rows), chunk=2)
    return study.run(table, out=folder)


def test_the_worst_value_is_chosen_for_each_learner_on_seeds_that_are_not_reported(tmp_path):
    learners = [{"name": "uniform_random", "label": label} for label in ("A", "B")]
    table = spec(seeds=2, checkpoints=[], problem=GAPS, learner=learners)
    rows = [[1, 1, 50, 50], [1, 1, 0, 0], [3, 3, 4, 6], [2, 2, 0, 0], [2, 2, 90, 90], [3, 3, 7, 9]]
    with pytest.warns(lj.LevisWarning, match="B, at gap = 0.04 .* is the largest tried") as caught:
        found = decided(tmp_path, table, rows)
    assert "A, at" not in str(caught[0].message)
    lines = [line.split(",") for line in study.table(found, format="csv").splitlines()[1:]]
    assert [line[line.index("regret") + 2] for line in lines] == ["5.0", "8.0"]
    assert "A, at gap = 0.02" in study.report(found) and "0.01" not in study.table(found)
    assert "gap = 0.01" in study.table(found, tune=0)


def test_tuning_judges_each_setting_at_its_own_worst(tmp_path):
    learner = {
        "name": "levis",
        "label": "L",
        "math_label": "$L$",
        "ridge": {"grid": [1, 2, 3], "show": False},
    }
    table = spec(seeds=2, tune=2, checkpoints=[], problem=GAPS, learner=learner)
    choosing = [[0, 4, 5], [9, 5, 6], [0, 4, 5]]  # by gap and ridge. The first ridge has the least sum.
    found = decided(tmp_path, table, [[x, x, 10 * x, 10 * x] for row in choosing for x in row])
    text = study.table(found, format="latex")
    assert "$L$, at gap = 0.02 & 50.0" in text and "$L$: ridge = 2." in text
    assert "$L$ was told the true B*" in text


def test_tuning_warns_at_an_end_of_its_range(tmp_path):
    table = spec(seeds=4, checkpoints=[], learner={"name": "levis", "ridge": {"grid": [2, 1, 3]}})
    found = planted(tmp_path, table, results([2] * 4, [1] * 4, [3] * 4))
    with pytest.warns(lj.LevisWarning, match="ridge = 1 is the least tried"):
        study.tune(found, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learner": {"name": "levis", "ridge": {"worst": [1, 2]}}}, "worst is for an argument of a problem"),
        ({"problem": GAPS | {"gap": {"worst": [0.01], "grid": [0.02]}}}, "either grid or worst"),
        ({"held_out": 4}, "held_out is for a problem"),
        ({"problem": GAPS, "held_out": 4, "tune": 4}, "either tune or held_out"),
    ],
)
def test_a_misplaced_worst_is_named(changes, message):
    with pytest.raises(StudyError, match=message):
        study.prepare(spec(**changes))


def test_worst_takes_a_range():
    gaps = {"worst": {"from": 0.001, "to": 0.1, "points": 3, "scale": "log"}}
    cells = study.prepare(spec(problem=GAPS | {"gap": gaps})).manifest.cells
    assert [cell.problem.parameters["gap"] for cell in cells] == [0.001, 0.01, 0.1]


def test_the_lower_bound_follows_each_k_unless_it_is_given_one():
    for given, expected in (({}, [100, 400]), ({"episodes": 50}, [50, 50])):
        table = spec(episodes={"grid": [100, 400]}, problem={"name": "lower_bound", "d": 3} | given)
        contents = [cell.problem.hashes["content"] for cell in study.prepare(table).manifest.cells]
        assert contents == [lj.instances.lower_bound(d=3, episodes=k).fingerprint() for k in expected]


def test_a_spec_takes_objects_and_knows_them_by_their_numbers(tmp_path):
    ssp, worst = lj.instances.hard(d=3), np.zeros(2, int)
    best = {"Best": lambda ssp: lj.FixedPolicy(lj.solve(ssp).policy)}
    table = spec(problem=ssp, learner={"Random": lj.UniformRandom, "Mine": lj.FixedPolicy(worst), **best})
    found = study.run(table, out=tmp_path)
    direct = lj.simulate(ssp, lj.FixedPolicy(worst), episodes=60, seeds=6)
    values = found.cell(learner="Mine").values("regret")
    np.testing.assert_array_equal(values[:, -1], direct.regret[:, -1])
    np.testing.assert_array_equal(values[2], direct.regret[2])
    assert len(values) == 6 and not found.cell(learner="Best").runs.gap_regret.any()
    assert "Best was made from the true problem" in study.table(found)
    table["learner"]["Mine"] = lj.FixedPolicy(worst + 1)
    assert [job.finished for job in study.prepare(table, out=tmp_path).jobs] == [6, None, 6]


def test_a_sweep_fits_its_power_and_rings_what_is_no_better_than_random_play(tmp_path):
    b_stars = np.array([2.0, 8, 32])
    problem = {"name": "hard", "d": 3, "relative_gap": 0.25, "b_star": {"grid": b_stars}}
    # Random play pays 60·B*/3, and this learner a quarter, a half and all of that.
    rows = 10 * b_stars[:, None] * np.sqrt(b_stars[:, None] / 32) * [0.99, 1.01]
    found = planted(tmp_path, spec(seeds=2, checkpoints=[], problem=problem), results(*rows))
    figure = study.sweep_figure(found, "b_star", metric="gap_regret", fit=True, reference=-1)
    (ax,) = figure.axes
    assert "exponent 1.50" in ax.lines[0].get_label() and ax.get_xscale() == ax.get_yscale() == "log"
    assert np.diff(np.log(ax.lines[1].get_xydata()), axis=0)[0] == pytest.approx([np.log(16), -np.log(16)])
    np.testing.assert_allclose(ax.collections[-1].get_offsets(), [[32, 640]])
    assert "nine tenths of random play" in study.caption(figure)
    assert Image.open(io.BytesIO(figure._repr_png_())).width > 100
    assert "exponent 1.50" in said("sweep", tmp_path, "b_star", "--fit", "--reference", 1)
    with pytest.raises(ValueError, match="positive numbers"):
        study.sweep_figure(found, "learner", fit=True)


def blind_below(ssp):
    """It plays the worst action if the relative gap is at most √B*/256, and otherwise the best."""
    best = lj.solve(ssp)
    relative = ssp.theta[:-1].sum() * best.b_star / ssp.cost.max()
    return lj.FixedPolicy(np.zeros(2, int) if relative < 1.01 * best.b_star**0.5 / 256 else best.policy)


@pytest.mark.slow
def test_exponents_find_a_known_worst_gap_far_from_the_first_guess_and_resume(tmp_path):
    options = {"vary": {"B_star": [32, 2, 8], "cost": [1, 0.25]}, "fixed": {"b_star": 2}, "episodes": 1000}
    learners, titles = {"Blind $": blind_below, "Random": lj.UniformRandom}, []
    options["progress"] = lambda title, _: titles.append(title)
    with pytest.warns(lj.LevisWarning, match="Random, at .* is the largest tried"):
        found = study.exponents(learners, **options, seeds=6, out=tmp_path)
    b_star = np.array([2, 8, 32])
    cells, gap = found.cells("Blind $", "b_star"), b_star**0.5 / 256
    assert [cell["relative_gap"] for cell in cells] == pytest.approx(gap)
    assert all(cell.seeds.tolist() == list(range(6, 12)) for cell in cells)
    regret = 1000 * b_star * 2 * gap / (1 - 2 * gap)
    assert [np.mean(cell.values("gap_regret")) for cell in cells] == pytest.approx(regret, rel=0.04)
    local = [slope.value for slope in found.local_slopes("Blind $", "b_star")]
    assert local == pytest.approx(np.diff(np.log(regret)) / np.log(4), abs=0.02)
    for (label, key), power in {
        ("Blind $", "b_star"): 1.51,
        ("Random", "b_star"): 1,
        ("Random", "cost"): 0,
    }.items():
        slope = found.exponent(label, key)
        assert slope.low < slope.value < slope.high and slope.value == pytest.approx(power, abs=0.03)
    assert r"Blind \$ & 1.5" in (tmp_path / "exponents.tex").read_text()
    assert (
        "Local slopes in B" in str(found) and "Slope of the upper" in found.figure().legends[0].texts[2]._text
    )

    assert found.exponent("Random", "c_min") == found.exponent("Random", "cost")
    caption = study.caption(figure := found.figure())
    assert caption.count("largest tried") == 1 and "Random on every problem" in caption
    blind, _, upper, lower = (x.get_xydata() for x in figure.axes[0].lines)
    assert figure.get_figwidth() == 3.25 and [*upper[0], *lower[0]] == pytest.approx([*blind[0]] * 2)

    assert titles[0].startswith("Search, round 1: ") and titles[-1].startswith("Fresh seeds: ")

    stored = contents(tmp_path / "cells")
    with pytest.warns(lj.LevisWarning):
        assert str(study.exponents(learners, **options, seeds=6, out=tmp_path)) == str(found)
    assert stored and contents(tmp_path / "cells") == stored and study.load(tmp_path).complete


@pytest.mark.slow
def test_the_commands_give_what_python_gives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study, "configure", lambda **_: None)
    with pytest.warns(lj.LevisWarning):
        found = study.exponents(
            {"Chance": lj.UniformRandom()},
            vary={"cost": [1, 0.25]},
            episodes=60,
            seeds=6,
            out="python",
        )
    options = "--learner", "Chance=uniform_random", "--vary", "cost=1,1/4", "--episodes", 60, "--seeds", 6
    assert str(found) in said("exponents", *options)

    (tmp_path / "s.toml").write_text(
        'episodes = 60\nseeds = 6\ntune = 6\n[problem]\nname = "hard"\nd = 3\n'
        '[[learner]]\nname = "fixed_policy"\npolicy = { grid = [[0, 0], [3, 0], [1, 0]] }\n'
    )
    output = said("worst-case", "s.toml", "--seeds", 6, "--rounds", 2)
    assert output.count("fresh seeds") == 1 and "s-cell-1.npz" in output and "`exponents`" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"gap": [1, 2]}}, "unknown parameter 'gap'"),
        ({"vary": {"d": [3, 3]}}, "two or more values"),
        ({"vary": {"d": [3, 4.5]}}, "d must be"),
        ({"vary": {"b_star": [0.5, 2]}}, "cost <= b_star"),
        ({"fixed": {"episodes": 10}, "episodes": 20}, "episodes once"),
    ],
)
def test_wrong_sweeps_are_refused_before_anything_runs(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        study.exponents({"Random": lj.UniformRandom()}, **options, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def directions_of(ssp):
    return Directions([ssp.with_theta(x) for x in valid_points(ssp, 16, np.random.default_rng(0))])


def test_three_ties_on_the_hard_model_are_its_closed_form():
    ssp = lj.instances.hard().with_theta([0.02, -0.1, 0.01, -0.03, 1])
    tied = directions_of(ssp).tied(ssp, lj.solve(ssp).policy, 3, 3e-4, 3.0)
    small = 3e-4 / (2 * 3)  # one wrong sign costs 2·|θᵢ|·B*, and 1/B* = 1/4 + ‖θ‖₁
    np.testing.assert_allclose(tied.theta, [small, 3 * small - 1 / 12, small, -small, 1], rtol=0.05)
    assert 2.9999 < lj.solve(tied).b_star <= 3


@pytest.mark.parametrize("seed", range(3))
def test_ties_in_several_states_have_the_gap_and_the_b_star_that_were_asked(seed):
    ssp = lj.instances.random_mixture(states=8, actions=4, d=8, seed=seed)
    before = lj.solve(ssp)
    after = lj.solve(directions_of(ssp).tied(ssp, before.policy, 1, 1e-5, before.b_star))
    gaps = (after.q - after.value[:, None])[~ssp.model.goal]
    assert np.isclose(gaps, 1e-5, rtol=0.05).any() and after.b_star == pytest.approx(before.b_star, rel=1e-4)


def test_the_search_finds_three_near_ties_at_once(monkeypatch):
    def regret(theta):  # of exploring, and then committing: each sign costs at most 1, at |θᵢ| = 10⁻⁴
        return np.minimum(abs(theta[:4]) / 1e-4, 1e-4 / abs(theta[:4])).sum()

    def simulate(problems, learner, episodes, seeds):
        found = np.resize([regret(each.theta) for each in problems], len(seeds))
        return types.SimpleNamespace(gap_regret=found[:, None])

    monkeypatch.setitem(search.__globals__, "simulate", simulate)
    found = search(lj.instances.hard(), None, 10**9, 128, rounds=6)
    assert regret(found.theta) > 0.8 * 3 and 2.999 < lj.solve(found).b_star <= 3


def test_a_power_without_an_interval_says_why(tmp_path):
    learners = {"Best": lambda ssp: lj.FixedPolicy(lj.solve(ssp).policy)}
    with pytest.warns(lj.LevisWarning, match="end of its range"):
        found = study.exponents(learners, vary={"b_star": [2, 8]}, episodes=50, seeds=2, out=tmp_path)
    assert "A power of Best has no interval: the mean is not positive" in found.table()
