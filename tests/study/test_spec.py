import numpy as np
import pytest

import levis_jax as lj
from levis_jax.study import StudyError, prepare, write_example
from tests.study.support import HARD, spec

CLEAN = """\
episodes = 100000
seeds = 1000
dtype = "float64"

[problem]
name = "hard"
d = 3
b_star = 3.0

[[learner]]
name = "tight_levis"
label = "λ 学習"

[[learner]]
name = "levis"
radius = "determinant"
ridge = 2.0
"""


def cells_of(tmp_path, text):
    path = tmp_path / "spec.toml"
    path.write_bytes(text.encode())
    return prepare(path).manifest.cells


def titles(table):
    return [(cell.problem.title, cell.episodes, cell.learner.title) for cell in prepare(table).manifest.cells]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("episodes", "\ufeffepisodes"),
        ("100000", "1e5"),
        ("100000", "100_000"),
        ("ridge = 2.0", "ridge = 2"),
        ("b_star = 3.0", "B_star = 3"),
        ("d = 3", "d = 3.0"),
        ('"levis"', '"LEVIS"'),
        ('"tight_levis"', '"TightLevis"'),
        ('"hard"', '"Hard"'),
        ("determinant", "Determinant"),
        ("float64", "Float64"),
        ("episodes", "Episodes"),
        ("[problem]", "[[Problem]]"),
    ],
)
def test_specs_as_people_type_them(tmp_path, old, new):
    clean = cells_of(tmp_path, CLEAN)
    assert cells_of(tmp_path, CLEAN.replace(old, new)) == clean
    assert [cell.learner.title for cell in clean] == ["λ 学習", "LEVIS (ridge = 2, radius = determinant)"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("episodes", "episods", "Top of the spec: unknown key 'episods'. Did you mean 'episodes'"),
        ("[[learner]]", "[[learners]]", "Did you mean 'learner'"),
        ("ridge", "rigde", "learner 2: unknown key 'rigde'. Did you mean 'ridge'"),
        ("label", "lable", "learner 1: unknown key 'lable'. Did you mean 'label'"),
        ('name = "levis"', 'nmae = "levis"', "learner 2: .*'nmae'. Did you mean 'name'"),
        ("b_star", "b_start", "problem: unknown key 'b_start'. Did you mean 'b_star'"),
        ("2.0", "{ gird = [1, 2] }", "learner 2, ridge: unknown key 'gird'. Did you mean 'grid'"),
        ('"levis"', '"levsi"', "learner 2: unknown learner 'levsi'. Did you mean 'levis'"),
        ("ridge = 2.0", "seeds = 5", "learner 2: .*seeds.* above the first table"),
        ("seeds = 1000", "", "seeds: this key is missing"),
        ("100000", "1e14", "episodes: 100,000,000,000,000 is above the limit of 10,000,000,000,000"),
        ("seeds = 1000", "seeds = 1e12", "seeds: .* limit of 4,294,967,296"),
        ("seeds = 1000", "seeds = 1\nmax_steps = 1e10", "max_steps must be .* at most 2,147"),
        ("seeds = 1000", "seeds = 1\nmax_steps = 1e16", "max_steps: .* above the limit of 9,007"),
        ("100000", "10.5", "episodes: must be a whole number"),
        ("100000", "nan", "episodes: must be a whole number"),
        ("100000", "true", "episodes: must be a number"),
        ("100000", "100,000", "not valid TOML.*line 1"),
        ("100000", "[10, 20]", r"episodes: .*\{ grid = \[10, 20\] \}"),
        ("2.0", "[1, 2]", r"learner 2: .*ridge = \{ grid = \[1, 2\] \}"),
        ("2.0", '"2"', "learner 2: ridge must be a number"),
        ("2.0", "-1", "learner 2: .*ridge"),
        ("2.0", "{ grid = [] }", "learner 2, ridge, grid: .*at least 1"),
        ("2.0", "{ grid = [1, 1.0] }", "Two cells would both be shown as"),
        ("2.0", '{ grid = [1, 2], link = "K" }', "no other grid has the link 'K'"),
        ("d = 3", "d = 3.5", "problem: d must be a whole number"),
        ("d = 3", "d = 3\nD = 4", "d is set twice"),
        ("seeds = 1000", "seeds = 1\ncheckpoints = [1e6]", "checkpoints: 1,000,000 is beyond"),
        ('"levis"', '"absent:Learner"', "learner 2: cannot import 'absent'"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, old, new, message):
    with pytest.raises(StudyError, match=message):
        cells_of(tmp_path, CLEAN.replace(old, new))


def test_grids_are_crossed_unless_linked():
    floor = {"grid": [0.5, 0.25], "link": "episodes"}
    table = spec(
        episodes={"grid": np.array([8, 64])},
        problem=[HARD | {"d": {"grid": (2, 3)}}],
        learner=[{"name": "levis", "label": "L", "cost_floor": floor}, {"name": "optimal"}],
    )
    assert titles(table) == [
        (f"hard (d = {d})", episodes, learner)
        for d in (2, 3)
        for episodes, rho in ((8, 0.5), (64, 0.25))
        for learner in (f"L (cost_floor = {rho})", "Optimal policy")
    ]
    with pytest.raises(StudyError, match="episodes has 3; learner 1, cost_floor has 2"):
        prepare(table | {"episodes": {"grid": [8, 16, 64]}})


def test_a_name_stands_for_a_table_in_a_file_as_in_a_dict(tmp_path):
    cells = cells_of(tmp_path, "episodes = 5\nseeds = 1\nproblem = 'hard'\nlearner = ['optimal']")
    assert cells == prepare(spec(episodes=5, seeds=1, problem="hard", learner="optimal")).manifest.cells


def test_code_as_an_argument_is_named_with_its_place():
    with pytest.raises(StudyError, match=r"learner 1: an argument holds .* 'module:name'"):
        prepare(spec(learner={"name": "levis", "radius": len}))


def test_a_list_is_one_value_and_can_be_swept():
    cells = prepare(spec(problem=HARD | {"signs": {"grid": [[1, 1], [1, -1]]}})).manifest.cells
    expected = [lj.instances.hard(d=3, signs=signs).fingerprint() for signs in ([1, 1], [1, -1])]
    assert [cell.problem.hashes["content"] for cell in cells] == expected


def test_a_huge_grid_is_refused_before_anything_is_built():
    axis = {"grid": list(range(1, 1001))}
    with pytest.raises(StudyError, match="limit of 10,000"):
        prepare(spec(learner={"name": "levis", "ridge": axis, "radius_scale": axis, "max_sweeps": axis}))


def test_value_bound_defaults_to_b_star_under_the_floor():
    learners = [{"name": "levis"}, {"name": "levis", "cost_floor": 2}, {"name": "levis", "value_bound": 5}]
    parts = [cell.learner for cell in prepare(spec(learner=learners)).manifest.cells]
    assert [part.parameters["value_bound"] for part in parts] == pytest.approx([3, 6, 5])
    assert [part.derived for part in parts] == [["value_bound"], ["value_bound"], []]


def test_warnings_are_raised_and_kept():
    with pytest.warns(lj.LevisWarning, match="value_bound"):
        (cell,) = prepare(spec(learner={"name": "levis", "value_bound": 1})).manifest.cells
    assert "value_bound" in cell.warnings[0]


def test_files_and_modules_are_found_beside_the_spec(tmp_path):
    ssp = lj.instances.hard(d=4)
    lj.save_problem(ssp, tmp_path / "mine.npz")
    (tmp_path / "random.py").write_text(
        "import levis_jax as lj\n"
        "def problem(size: int):\n    return lj.instances.hard(d=size)\n"
        "def learner(value_bound, scale=1.0):\n"
        "    return lj.Levis(value_bound=value_bound, radius_scale=scale)\n"
        "def broken():\n    return 1 / 0\n"
    )
    text = (
        "episodes = 5\nseeds = 1\n[[problem]]\nfile = 'mine.npz'\n"
        "[[problem]]\nname = 'random:problem'\nsize = 4e0\n"
        "[[learner]]\nname = 'random:learner'\nscale = 0.5\n"
    )
    cells = cells_of(tmp_path, text)
    assert [cell.problem.hashes["content"] for cell in cells] == [ssp.fingerprint()] * 2
    assert cells[0].learner.title == "learner (scale = 0.5, radius_scale = 0.5)"
    with pytest.raises(StudyError, match=r"learner 2: ZeroDivisionError.*random.py, line 7"):
        cells_of(tmp_path, text + "[[learner]]\nname = 'random:broken'")


def test_a_radius_can_be_the_users_own(tmp_path):
    (tmp_path / "radii.py").write_text("def Wide(evidence):\n    return 100.0\n")
    learner = cells_of(tmp_path, CLEAN.replace("determinant", "radii:Wide"))[1].learner
    assert (learner.parameters["radius"], list(learner.hashes)) == (
        "radii:Wide",
        ["source code of the radius"],
    )
    with pytest.raises(StudyError, match="Did you mean 'Wide'"):
        cells_of(tmp_path, CLEAN.replace("determinant", "radii:Wid"))


def test_the_packaged_specs_are_valid(tmp_path):
    assert len(prepare(write_example(tmp_path / "study.toml")).jobs) == 5
    with pytest.raises(StudyError, match="exists already"):
        write_example(tmp_path / "study.toml")
    figure = prepare()
    assert [job.record.learner.name for job in figure.jobs] == ["levis", "uniform_random", "optimal"]
    assert (figure.seeds, figure.jobs[0].record.episodes) == (range(256), 100_000)
