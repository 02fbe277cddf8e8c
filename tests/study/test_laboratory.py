"""Reported numbers, several truths and traces, through specs, files and the command."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import levis_jax as lj
from levis_jax import cli, study
from tests.study.support import assert_same_runs, spec

CODE = """
import jax.numpy as jnp
import numpy as np
import levis_jax as lj
from levis_jax.learners import Epoch, Trigger

BASE = lj.instances.hard(d=2)

def drawn(seed: int):
    return BASE.with_theta(BASE.theta * [np.random.default_rng(seed).uniform(-1, 1), 1])

def listed():
    return [drawn(seed) for seed in range(6)]

class Deadline(Trigger):
    step: int

    def due(self, visits):
        return visits.steps >= self.step

class Boaster(lj.Learner):
    def start(self, model, key):
        return Epoch(jnp.zeros(model.states, int), Deadline(1))

    def update(self, model, memory, visits, key):
        info = {"$t$/x": visits.steps, "pair": jnp.array([1, 2]) * visits.episodes}
        value = jnp.array([9.0, 0]) * (visits.episodes >= 10)
        return Epoch(jnp.zeros(model.states, int), Deadline(2 * visits.steps), value=value, info=info)
"""
SPEC = """
episodes = 60
seeds = 6
[problem]
name = "bayes:drawn"
truths = 6
[[learner]]
name = "bayes:Boaster"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laboratory")
    (folder / "bayes.py").write_text(CODE)
    (folder / "spec.toml").write_text(SPEC)
    study.run(folder / "spec.toml", out=folder / "out", chunk_size=3)
    return folder


@pytest.fixture(scope="module")
def direct():
    names = {"__name__": __name__}
    exec(CODE, names)
    return names["listed"](), lj.simulate(names["listed"](), names["Boaster"](), episodes=60, seeds=6)


def test_a_cell_of_truths_stores_what_simulate_gives(folder, direct):
    (truths, runs), cell = direct, lj.load(folder / "out").cell()
    assert_same_runs(cell.runs, runs)
    values = [lj.solve(ssp).start_value for ssp in truths]
    assert (cell.truths, cell.optimal_value, cell.b_star) == pytest.approx((6, np.mean(values), max(values)))
    gaps = np.array([lj.solve(ssp).q[0, 0] for ssp in truths]) - values
    assert 0 < np.count_nonzero(gaps > 1e-9) < 6
    np.testing.assert_allclose(runs.gap_regret[:, -1], gaps * runs.steps, atol=1e-9)


def test_a_list_of_truths_has_the_content_of_the_same_function_of_the_seed(folder):
    (folder / "listed.toml").write_text(SPEC.replace("drawn", "listed").replace("truths = 6", ""))
    with pytest.warns(lj.LevisWarning, match="repeat its 6 truths"):
        listed = study.prepare(folder / "listed.toml", seeds=7).manifest.cells[0]
    assert listed.problem.hashes == lj.load(folder / "out").manifest["cells"][0]["problem"]["hashes"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"problem": {"name": "hard", "truths": 3}}, "a parameter `seed`"),
        ({"problem": {"name": "random_mixture", "truths": 3}}, "numbers 0 and 1 have different"),
        ({"problem": {"name": "random_mixture", "truths": 0}}, "truths"),
        ({"problem": {"name": "random_mixture", "truths": 10**6}}, "GiB"),
    ],
)
def test_truths_that_cannot_be_are_refused(changes, message):
    with pytest.raises(study.StudyError, match=message):
        study.prepare(spec(**changes))


def test_reported_numbers_and_failures_reach_tables_reports_and_figures(folder, direct):
    runs, results = direct[1], lj.load(folder / "out")
    results.to_csv(folder / "curves.csv")
    for table in (results.to_pandas(), pd.read_csv(folder / "curves.csv")):
        np.testing.assert_array_equal(table["info.$t$/x"], runs.info["$t$/x"].ravel())
        np.testing.assert_array_equal(table["info.pair[1]"], runs.info["pair"][..., 1].ravel())
        np.testing.assert_array_equal(table.groupby("seed").unoptimistic_step.first(), runs.unoptimistic_step)
        assert table.uncovered_step.isna().all()
    np.testing.assert_array_equal(results.to_xarray()["info.pair[0]"][0], runs.info["pair"][..., 0])
    text, first = study.report(results, metric="gap_regret"), runs.unoptimistic_step.argmin()
    assert f"optimism: seed {first}, step {runs.unoptimistic_step[first]}" in text
    assert f" {runs.gap_regret[:, -1].argmax()} ({runs.gap_regret[:, -1].max():.3g})," in text
    assert "$t$/x" in text and "6 problems" in text
    ax = Figure().subplots()
    study.plot_info(results.cell(), "$t$/x", ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), runs.info["$t$/x"].mean(axis=0))
    assert "info.png" in [path.name for path in study.write_figures(results)]


def test_the_command_traces_the_worst_seed_and_runs_code_only_from_a_spec(folder, direct, monkeypatch):
    monkeypatch.setattr(study, "configure", lambda **_: None)

    def traced(*arguments):
        return CliRunner().invoke(cli.app, ["trace", str(folder / "out"), *map(str, arguments)])

    assert "Give its spec too" in traced().output
    assert "Choose one of" in traced("--cell", "LEVIS").output
    (folder / "other.toml").write_text(SPEC.replace("truths = 6", "truths = 5"))
    assert "no longer gives this cell" in traced("--spec", folder / "other.toml").output
    result, seed = traced("--spec", folder / "spec.toml"), direct[1].gap_regret[:, -1].argmax()
    assert result.exit_code == 0 and "Warning" not in result.output, result.output
    assert f"after {direct[1].unoptimistic_step[seed]} steps" in result.output
    assert (folder / f"out/figures/trace-cell-0-seed-{seed}.pdf").exists()


def test_a_trace_that_is_not_the_stored_run_says_so(tmp_path):
    cell = study.run(spec(), out=tmp_path).cell()
    assert study.trace(cell, 4).runs.steps == cell.runs.steps[4]
    (path,) = tmp_path.glob("cells/0000/runs-*")
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"steps": arrays["steps"] + 1})
    with pytest.warns(lj.LevisWarning, match="not the stored run of seed 4"):
        study.trace(lj.load(tmp_path).cell(), 4)


def test_truths_is_never_passed_to_a_problems_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "many.py").write_text("def many(truths): ...")
    table = {"episodes": 9, "seeds": 2, "learner": {"name": "uniform_random"}}
    with pytest.raises(study.StudyError, match="Rename the parameter"):
        study.prepare(table | {"problem": {"name": "many:many", "truths": 2}})
