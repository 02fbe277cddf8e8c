"""Nothing is traced or compiled twice within a process."""

import collections
import cProfile
import inspect
import sys

import jax
import numpy as np
import pytest

import levis_jax as lj
from levis_jax import learners, study
from levis_jax._compilation import executables
from levis_jax._host import machine
from levis_jax._numerics.arrays import tree_bytes
from levis_jax.learners import Design, Epoch, Regression, Visits
from levis_jax.simulation import Simulation
from levis_jax.study.running.runner import execute
from tests.release.cases import Every
from tests.study.support import spec

HARD, KEY = lj.instances.hard(d=2), jax.random.key(0)


@pytest.mark.parametrize(("engine", "first", "last"), [("steps", 10, 10**6), ("leaps", 10**7, 10**12)])
@pytest.mark.filterwarnings("ignore:.*TRUNCATED")
@pytest.mark.slow
def test_twenty_other_sizes_compile_at_most_three_pairs_of_programs(engine, first, last, cache, events):
    def run(episodes, seeds):
        return lj.simulate(
            HARD, lj.UniformRandom(), episodes=episodes, seeds=seeds, engine=engine, max_steps=99
        )

    run(first, 100)
    assert "jit(advance)" in events["compiled"]
    events.clear()
    seeds = np.random.default_rng(0).permutation(np.geomspace(1, 10**4, 20).round())
    for episodes, count in zip(np.geomspace(first, last, 20).round(), seeds, strict=True):
        assert run(episodes, count).regret.shape[0] == count
    each = events["compiled"].count("jit(advance)")
    assert each <= 3 and sorted(events["compiled"]) == ["jit(advance)"] * each + ["jit(first_states)"] * each


@pytest.mark.parametrize("engine", ["steps", "leaps"])
def test_traces_of_other_lengths_compile_nothing(engine, events):
    lj.trace(HARD, lj.UniformRandom(), episodes=10, engine=engine)
    events.clear()
    assert lj.trace(HARD, lj.UniformRandom(), episodes=3000, seed=5, engine=engine).runs.regret.shape == (
        1,
        33,
    )
    assert not events["compiled"]


def test_a_study_over_horizons_has_one_program(tmp_path, cache, events):
    table = {"episodes": {"grid": [10, 300, 4000]}, "seeds": 5, "problem": {"name": "hard", "d": 2}}
    assert len(study.run(table | {"learner": {"name": "uniform_random"}}, out=tmp_path / "out").cells) == 3
    assert events["compiled"].count("jit(advance)") == 1


def test_a_study_asks_for_its_next_programs_before_it_runs_a_cell(tmp_path, monkeypatch):
    order, compile_, advance = [], Simulation.compile, Simulation.advance
    monkeypatch.setattr(
        Simulation, "compile", lambda self, *a, **k: order.append(k) or compile_(self, *a, **k)
    )
    monkeypatch.setattr(
        Simulation, "advance", lambda self, *a, **k: order.append("run") or advance(self, *a, **k)
    )
    table = {"episodes": 9, "seeds": 5, "problem": {"name": "hard", "d": 2}}
    study.run(table | {"learner": [{"name": "uniform_random"}, {"name": "optimal"}]}, out=tmp_path)
    assert order[:5] == [{"wait": False}] * 3 + [{}, "run"]  # both cells, and then the first one's own


@pytest.mark.parametrize("seeds", [1, 2, 3, 32, 33, 257])
@pytest.mark.slow
def test_padding_changes_no_run(seeds):
    whole = lj.simulate(HARD, lj.UniformRandom(), episodes=300, seeds=300, checkpoints=range(1, 301))
    part = lj.simulate(HARD, lj.UniformRandom(), episodes=300, seeds=seeds, checkpoints=[7, 99])
    np.testing.assert_array_equal(part.regret, whole.regret[:seeds, [6, 98, 299]])


def test_large_states_and_reports_are_hardly_padded():
    class Reporting(lj.Learner):
        def start(self, model, key):
            return Epoch(np.zeros(2, int), info={"wide": jax.numpy.zeros(10**5)})

    simulation = Simulation(HARD, Reporting(), episodes=10, checkpoints=1, devices=jax.local_devices()[:1])
    assert simulation.bytes_per_seed < 5 * tree_bytes(np.zeros(10**5))
    sizes = [simulation.memory_bytes(seeds) for seeds in range(1, 1025)]
    assert sizes == sorted(sizes) and all(sizes[n - 1] <= 1.13 * n * sizes[0] for n in range(17, 1025))


@pytest.mark.slow
def test_the_kernels_in_a_users_learner_are_traced_once():
    class Planning(lj.Learner):
        def start(self, model, key):
            plan = lj.evi(model, Regression.start(model, 1.0).region(1.0), shrink=0.1)
            return Epoch(plan.q.argmin(axis=1), Every(np.int32(5)))

        def update(self, model, memory, visits, key):
            return self.start(model, key)

    def called():
        with cProfile.Profile() as profile:
            Simulation(HARD, Planning(), episodes=10)
        return {getattr(entry.code, "co_name", None) for entry in profile.getstats()}

    jax.clear_caches()
    assert called() >= {"update", "iterate"}
    assert called() & {"update", "iterate"} == {"update"}


def test_setting_up_compiles_nothing(events):
    for name, kind in learners.BUILT_IN.items():
        arguments = {"value_bound": 3} if "value_bound" in inspect.signature(kind).parameters else {}
        learner = kind(**{"policy": np.zeros(2)} if name == "fixed_policy" else arguments)
        ssp = lj.changing([HARD, HARD.with_cost(0.5)], 1) if name == "o_reps" else [HARD]
        learner._informed(ssp, 10).check(ssp[0].model)
    Simulation(HARD, lj.Levis(3), episodes=10)
    assert not events["compiled"]


def visits(steps):
    counts = np.int32([[steps - 2], [2]])
    row, one = np.int32([0]), np.int32(steps)
    return Visits(row, row, np.int32([[0], [1]]), counts, one, np.int32(2), np.ones((2, 1)))


def kernels(scale):
    model, region = HARD.model, lj.Ellipsoid(HARD.theta, scale * np.eye(2), 0.1 * scale)
    plan = lj.evi(model, region, shrink=1 / scale**2)
    lj.evi(model, jax.device_put(region), shrink=jax.numpy.asarray(0.1), max_sweeps=100.0)
    regression, design = Regression.start(model, scale), Design.of(model, plan.value, np.zeros(2, int))
    regression = regression.add(design, visits(scale))
    found = regression.region(scale), regression.estimate, regression.width(design), regression.log_det_ratio
    regression.doubling(design, scale).due(visits(scale))
    lj.plan(model, HARD.theta, shrink=1 / scale)
    lj.bellman_residual(model, region, plan)
    learners.sample(found[0], KEY), learners.nearest_valid(model, found[0]), region.distance(HARD.theta)
    lj.optimistic_expectation(model, region, plan.value), lj.optimistic_parameters(model, region, plan.value)


@pytest.mark.slow
def test_kernels_and_parts_compile_once_outside_jit(events):
    kernels(5)
    events.clear()
    kernels(7)
    assert not events["compiled"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        *(lj.Levis(3.0), lj.TightLevis(), lj.BernsteinLevis(3.0), lj.LikelihoodLevis(guard=3.0), lj.Greedy()),
        *(lj.LinearPosteriorSampling(), lj.PosteriorSampling(), lj.Betting(), lj.AnytimeLevis()),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_learners_compile_once_outside_jit(learner, events):
    for steps in (5, 7):
        events.clear()
        epoch = learner.update(HARD.model, learner.start(HARD.model, KEY).memory, visits(steps), KEY)
        assert epoch.trigger.due(visits(steps)).shape == ()
    assert not events["compiled"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's mappings")
def test_old_programs_are_let_go_before_the_mappings_run_out(tmp_path, monkeypatch):
    monkeypatch.setattr(executables, "_memory", collections.OrderedDict.fromkeys(range(100)))
    monkeypatch.setattr(machine, "MOST_MAPPINGS", limit := tmp_path / "limit")
    for most, kept in ((10**9, True), (10, False)):
        limit.write_text(str(most))
        schedule = study.prepare(spec(dtype="float64" if kept else "float32"))
        execute(schedule, tmp_path / str(most), progress=False)
        assert (0 in executables._memory) == kept
        assert not schedule.jobs[0].simulation._backend.programs
