"""What the leaps engine does with triggers, limits, batches and studies."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levis_jax as lj
from levis_jax import study
from levis_jax.learners import BUILT_IN, Epoch, Trigger
from levis_jax.simulation import Simulation
from levis_jax.simulation.request import choose_engine
from levis_jax.testing import check_learner
from tests.leaps.support import Counting, leapt
from tests.release.cases import Every
from tests.study.support import HARD as HARD_TABLE
from tests.study.support import assert_same_runs, assert_same_study, interrupt, spec

HARD = lj.instances.hard(d=3)


def test_epochs_end_at_their_exact_step_up_to_the_last_horizon():
    runs, state = leapt(HARD, Counting(), 10**13, 8, checkpoints=[10])
    assert not runs.status.any() and not runs.overshoots.any() and not state["mind.memory.late"].any()
    # An episode stays 5 times on average, and the epochs' quotas are 1, 3, 9, ...
    assert np.all(runs.epochs == np.floor(np.log(2 * 5e13) / np.log(3)))
    assert np.all(state["mind.leaps"] > 20) and np.all(state["walk.episodes"] == 10**13)
    np.testing.assert_allclose(runs.regret[:, -1], runs.steps - 3e13, atol=0.1, rtol=0)


@pytest.mark.slow
def test_a_trigger_that_is_always_due_never_leaps_and_gives_the_stepped_runs():
    runs, state = leapt(HARD, Counting(growth=1), 3000, 2, checkpoints=[10])
    assert not state["mind.leaps"].any() and runs.epochs.min() > 10_000
    assert_same_runs(runs, lj.simulate(HARD, Counting(growth=1), episodes=3000, seeds=2, checkpoints=[10]))


def test_max_steps_is_met_exactly():
    runs, _ = leapt(HARD, Counting(), 10**12, 8, checkpoints=[10], max_steps=10**11 + 7)
    assert np.all(runs.steps == 10**11 + 7) and np.all(runs.status == lj.Status.TRUNCATED)
    assert np.isnan(runs.regret[:, -1]).all() and not runs.overshoots.any()


class Balanced(Trigger):
    """Due along any run once it is due, but not on an envelope, whose arrivals exceed its steps."""

    began: jnp.ndarray

    def due(self, visits):
        return (visits.steps >= 2 * self.began) & (visits.count.sum() == visits.steps - self.began)


class Cheating(lj.Learner):
    def start(self, model, key):
        return Epoch(jnp.zeros(model.states, int), Balanced(jnp.int32(0)))

    def update(self, model, memory, visits, key):
        return Epoch(jnp.zeros(model.states, int), Balanced(visits.steps))


@pytest.mark.slow
def test_a_leap_past_a_trigger_is_counted_and_shown(tmp_path):
    with pytest.warns(lj.LevisWarning, match="3 of 3 seeds overshot"):
        runs = lj.simulate(HARD, Cheating(), episodes=10**9, seeds=3, checkpoints=4, engine="leaps")
    assert runs.overshoots.all() and not runs.status.any()
    table = spec(episodes=10**9, seeds=3, checkpoints=runs.episodes.tolist(), engine="leaps")
    results = study.run(table | {"learner": {"name": f"{__name__}:Cheating"}}, out=tmp_path)
    assert "3 of 3 seeds overshot" in study.report(results) and results.to_pandas()["overshoots"].all()
    axes = study.plot_regret(results.cells, ax=pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert "3 overshot" in axes.get_legend().get_texts()[0].get_text()


class Narrowing(lj.Learner, leaps=True):
    def start(self, model, key):
        return Epoch(jnp.zeros(model.states, int), Every(jnp.int32(1)))

    def update(self, model, memory, visits, key):
        return Epoch(jnp.zeros(model.states, int), Every((2 * visits.steps).astype(jnp.int32)))


def test_the_contract_checks_what_leaps_need():
    check_learner(Cheating())
    with pytest.raises(AssertionError, match="not due at higher counts"):
        check_learner(Cheating(), leaps=True)
    with pytest.raises(AssertionError, match="count_type"):
        check_learner(Narrowing())


def test_auto_leaps_only_where_it_is_declared_safe():
    class Mine(lj.Levis):
        pass

    class Declared(Counting, leaps=True):
        pass

    stepped = {name for name, kind in BUILT_IN.items() if not kind._declares_leaps}
    assert stepped == {"o_reps", "q_learning", "real_time_betting", "uc_ssp", "vi_ssp"}
    chosen = [
        choose_engine("auto", 10**6 + 1, each) for each in (lj.Levis(3), Declared(), Mine(3), Counting())
    ]
    assert (
        chosen == ["leaps", "leaps", "steps", "steps"]
        and choose_engine("auto", 10**6, lj.Levis(3)) == "steps"
    )
    with jax.enable_x64(False):
        assert choose_engine("auto", 10**7, lj.Levis(3)) == "steps"


@pytest.mark.parametrize(
    ("x64", "learner", "options", "message"),
    [
        (True, lj.Levis(3), {"episodes": 10**13 + 1}, "10,000,000,000,000"),
        (True, lj.Levis(3), {"episodes": 10**7, "max_steps": 2**53 + 1}, "max_steps"),
        (True, lj.Levis(3), {"episodes": 10**10, "engine": "steps"}, 'need engine="leaps"'),
        (True, Counting(), {"episodes": 10**10}, r"class Counting\(..., leaps=True\)"),
        (False, lj.Levis(3), {"episodes": 10, "engine": "leaps"}, "jax_enable_x64"),
        (False, lj.Levis(3), {"episodes": 10**10}, "jax_enable_x64"),
    ],
)
def test_what_cannot_leap_is_refused(x64, learner, options, message):
    with jax.enable_x64(x64), pytest.raises(ValueError, match=message):
        lj.simulate(HARD, learner, **options)


def test_progress_is_on_a_log_scale():
    simulation = Simulation(HARD, lj.UniformRandom(), episodes=10**12, engine="leaps")
    snapshot = simulation.snapshot(simulation.start(1))
    snapshot["walk.episodes"][:] = 10**6
    assert simulation.progress(simulation.restore(snapshot)) == pytest.approx(0.5)


def test_a_large_sparse_problem_needs_no_square_of_its_states():
    ssp = lj.instances.sparse_mixture(states=20_000, actions=2, d=2, successors=1, exit_probability=0.5)
    simulation = Simulation(
        ssp, lj.FixedPolicy(np.zeros(20_000)), episodes=10**9, checkpoints=1, engine="leaps"
    )
    batch = simulation.advance(simulation.start(1), seconds=0)
    assert batch.program._advance.compiled().memory_analysis().temp_size_in_bytes < 0.02 * 8 * 20_000**2


LEAPT = spec(episodes=10**10, checkpoints=[10, 10**8], learner={"name": "optimal"})


def test_a_leapt_study_resumes_and_merges(tmp_path):
    whole = study.run(LEAPT, out=tmp_path / "whole")
    assert whole.cells[0].engine == "leaps"
    assert "No seed was cut short" in study.report(whole)
    interrupt(LEAPT, tmp_path / "resumed")
    assert_same_study(whole.folder, study.run(LEAPT, out=tmp_path / "resumed").folder)
    parts = [study.run(LEAPT, out=tmp_path / f"{i}", seed_range=range(i, i + 3)).folder for i in (0, 3)]
    assert_same_study(whole.folder, study.merge(parts, out=tmp_path / "merged").folder)


def test_a_study_of_format_1_goes_on_by_steps(tmp_path):
    table = {"episodes": 10**6 + 1, "seeds": 1, "problem": HARD_TABLE, "learner": {"name": "optimal"}}
    old = study.run(table, out=tmp_path / "old", engine="steps").folder
    manifest = json.loads((old / "manifest.json").read_text(encoding="utf-8"))
    del manifest["cells"][0]["engine"], manifest["spec"]["engine"]
    (old / "manifest.json").write_text(json.dumps(manifest | {"format": 1}))
    assert study.prepare(table).manifest.cells[0].engine == "leaps"
    extended = study.run(table, out=old, seeds=2)
    assert (extended.cells[0].engine, extended.manifest["format"], extended.cells[0].count) == ("steps", 3, 2)
    other = study.run(table, out=old, engine="leaps")
    assert [(cell.engine, cell.count) for cell in (*other.cells, *other.retired)] == [
        ("leaps", 1),
        ("steps", 2),
    ]
