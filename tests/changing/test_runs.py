"""Problems that change, in every engine."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levis_jax as lj
from levis_jax.learners import Epoch, Trigger, VisitLimit
from levis_jax.simulation import Simulation, engines
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.world import build_world
from tests.changing.support import BASE, BOTH, COSTS, THETAS, in_force, least, value

slow = pytest.mark.slow
MIXED = np.array([[0.7, 0.3], [0.2, 0.8], [0.5, 0.5], [1, 0]])
LENGTHS, ORDER = [7, 1, 30, 2], [0, 1, 2, 1]


def assert_mean(found, exact):
    error = found.std(axis=0, ddof=1) / np.sqrt(len(found))
    assert np.all(np.abs(found.mean(axis=0) - exact) <= 4.5 * error + 1e-9 * np.abs(exact))
    assert error[-1] < 0.03 * abs(exact[-1])


@pytest.mark.parametrize(("engine", "unit"), [("steps", 10), pytest.param("leaps", 10**7, marks=slow)])
@pytest.mark.parametrize("kind", ["costs", "both", pytest.param("random", marks=slow)])
def test_a_fixed_policy_has_its_exact_regrets(kind, engine, unit):
    problems = {"costs": COSTS, "both": BOTH, "random": [BOTH[0].with_bernoulli_cost(), *BOTH[1:]]}[kind]
    ssp, units = lj.changing(problems, np.multiply(LENGTHS, unit), ORDER), np.array([3, 8, 39, 95])
    sizes = {"episodes": 95 * unit, "checkpoints": units * unit, "seeds": 128, "engine": engine}
    runs = lj.simulate(ssp, lj.FixedPolicy(MIXED), **sizes, policy_gap=True)

    met = [problems[index] for index in in_force(LENGTHS, ORDER, 95)]
    paid, best = (np.array(each) for each in ([value(x, MIXED) for x in met], [least(x) for x in met]))
    for found in (runs.regret, runs.gap_regret):
        assert_mean(found, unit * np.cumsum(paid - best)[units - 1])
    np.testing.assert_allclose(runs.policy_gap, np.tile((paid - best)[units - 1], (128, 1)), rtol=1e-7)
    assert runs.changes[:6].tolist() == [unit * x for x in (7, 8, 38, 40, 47, 48)]
    assert not runs.overshoots.any()
    if kind != "costs":
        assert runs.static_regret is None
        return
    hindsight = np.array([least(BASE, sum(x.cost for x in met[:k])) for k in units])
    assert_mean(runs.static_regret, unit * (np.cumsum(paid)[units - 1] - hindsight))
    offset = unit * (hindsight - np.cumsum(best)[units - 1])
    np.testing.assert_allclose((runs.regret - runs.static_regret)[0], offset, rtol=1e-9, atol=1e-7 * unit)
    assert offset[-1] > 0


@slow
@pytest.mark.parametrize(("engine", "episodes"), [("steps", 300), ("leaps", 10**8)])
def test_a_schedule_of_one_problem_gives_its_runs(engine, episodes):
    def run(ssp):
        return lj.simulate(ssp, lj.Levis(9), episodes=episodes, seeds=4, engine=engine)

    fixed, same = run(BASE), run(lj.changing([BASE], 7))
    for name in ("regret", "gap_regret", "steps", "epochs", "covered", "optimistic", "policy"):
        np.testing.assert_allclose(getattr(same, name), getattr(fixed, name), rtol=1e-12, err_msg=name)
    assert (same.static_regret, fixed.changes, same.changes.size) == (None, None, 0)


def seen(xp, paid, tables):
    """It reports all that it paid, and the tables that it was shown. What it paid decides its policy."""
    policy = xp.asarray(paid * 7 + 0.1234 + xp.arange(4)).astype(int) % 2
    return policy, {"paid": paid, "tables": tables}


class Epochs(lj.Learner, hidden_costs=True, leaps=True):
    limit: float = 5
    xp = jnp

    def start(self, model, key):
        return self.epoch(0.0, 0)

    def update(self, model, paid, visits, key):
        table = 0 if visits.cost_table is None else visits.cost_table[0, 0]
        return self.epoch(paid + visits.total_cost.sum(), table, visits.steps)

    def epoch(self, paid, table, steps=0):
        policy, info = seen(self.xp, paid, table)
        return Epoch(policy, VisitLimit(self.limit * (1 + steps // 100)), paid, info=info)


class PlainEpochs(Epochs, jit=False, hidden_costs=True, leaps=True):
    xp = np


class Steps(lj.StepLearner, hidden_costs=True):
    xp = jnp

    def start(self, model, key):
        return 0.0, 0.0

    def act(self, model, memory, state, key):
        return seen(self.xp, *memory)[0][state]

    def observe(self, model, memory, state, action, next_state, cost):
        return memory[0] + cost, memory[1]

    def observe_costs(self, model, memory, table):
        return memory[0], memory[1] + table[0, 0]

    def summary(self, model, memory):
        policy, info = seen(self.xp, *memory)
        return Epoch(policy, info=info)


class PlainSteps(Steps, jit=False, hidden_costs=True):
    xp = np


def assert_same(found, expected, rows=slice(None)):
    for name, x in expected.arrays().items():
        if name in found.arrays() and name not in ("episodes", "changes"):
            np.testing.assert_allclose(
                found.arrays()[name], x[rows] if len(x) > 1 else x, 1e-9, 1e-9, err_msg=name
            )


def require_true_steps(trace, problems):
    """Each step has the cost and a successor of the problem that its episode has."""
    steps = trace.transitions
    episode = np.cumsum(steps.next_state == 3) - (steps.next_state == 3)
    np.testing.assert_array_equal(steps.problem, in_force(LENGTHS, ORDER, 100)[episode])
    np.testing.assert_array_equal(
        steps.cost, np.array([x.cost for x in problems])[steps.problem, steps.state, steps.action]
    )
    kernel = np.array([x.kernel() for x in problems])
    assert kernel[steps.problem, steps.state, steps.action, steps.next_state].all()
    assert trace.gap[steps.problem, steps.state, steps.action].sum() == pytest.approx(
        trace.runs.gap_regret[0, -1]
    )


@pytest.mark.parametrize("feedback", ["full", pytest.param("bandit", marks=slow)])
def test_epochs_go_alike_in_every_engine_and_see_only_the_past(feedback):
    ssp, sizes = lj.changing(BOTH, LENGTHS, ORDER, feedback), {"episodes": 100, "checkpoints": [7, 8, 9, 50]}
    runs = lj.simulate(ssp, Epochs(), seeds=5, policy_gap=True, **sizes)
    assert_same(lj.simulate(ssp, Epochs(), seeds=5, engine="plain", policy_gap=True, **sizes), runs)
    assert_same(lj.simulate(ssp, PlainEpochs(), seeds=5, policy_gap=True, **sizes), runs)
    for learner in (Epochs(), PlainEpochs()):
        trace = lj.trace(ssp, learner, seed=3, **sizes)
        assert_same(trace.runs, runs, [3])
        require_true_steps(trace, BOTH)
        later = trace.epochs[1:]
        np.testing.assert_allclose(later.info["paid"], np.cumsum(trace.transitions.cost)[later.step - 1])
        last = np.array([x.cost[0, 0] for x in BOTH])[in_force(LENGTHS, ORDER, 100)[later.episode - 1]]
        shown = np.where(later.episode > 0, last, np.nan) if feedback == "full" else 0
        np.testing.assert_array_equal(later.info["tables"], shown)
    assert np.isnan(ssp.model.cost[:3]).all()


@pytest.mark.parametrize("feedback", ["full", pytest.param("bandit", marks=slow)])
def test_steps_go_alike_in_every_engine(feedback, monkeypatch):
    ssp, sizes = lj.changing(BOTH, LENGTHS, ORDER, feedback), {"episodes": 100, "checkpoints": [7, 8, 9, 50]}
    runs = lj.simulate(ssp, Steps(), seeds=5, policy_gap=True, **sizes)
    tables = np.cumsum(np.array([x.cost[0, 0] for x in BOTH])[in_force(LENGTHS, ORDER, 100)])
    np.testing.assert_allclose(runs.info["tables"][0], tables[runs.episodes - 1] * (feedback == "full"))
    assert_same(lj.simulate(ssp, PlainSteps(), seeds=5, policy_gap=True, **sizes), runs)
    for learner in (Steps(), PlainSteps()):
        trace = lj.trace(ssp, learner, seed=3, **sizes)
        assert_same(trace.runs, runs, [3])
        require_true_steps(trace, BOTH)
    monkeypatch.setattr(engines, "SerialEngine", engines.LockstepEngine)
    assert_same(lj.simulate(ssp, Steps(), seeds=5, policy_gap=True, **sizes), runs)


@slow
@pytest.mark.parametrize("learner", [Epochs(limit=100), PlainEpochs(limit=100)])
def test_leaps_stop_at_each_change_and_count_what_was_paid(learner):
    ssp, sizes = lj.changing(BOTH, np.multiply(LENGTHS, 10**5), ORDER), {"episodes": 10**7, "engine": "leaps"}
    runs, trace = lj.simulate(ssp, learner, seeds=[2], **sizes), lj.trace(ssp, learner, seed=2, **sizes)
    assert_same(trace.runs, runs)
    counts, ended = trace.counts, trace.counts[trace.counts.next_state == 3]
    assert (
        np.bincount(ended.problem, ended.count).tolist()
        == (10**5 * np.bincount(in_force(LENGTHS, ORDER, 100))).tolist()
    )
    paid = np.cumsum(np.bincount(counts.epoch, counts.count * counts.cost))
    np.testing.assert_allclose(trace.epochs.info["paid"][1:], paid[: len(trace.epochs) - 1], rtol=1e-9)


class Once(Trigger, stays_due=True):
    step: int

    def due(self, visits):
        return visits.steps >= self.step


class Sure(lj.Learner, leaps=True):
    """After one step it claims the first problem's θ* and V*, and never plans again."""

    def start(self, model, key):
        return Epoch(np.zeros(4, int), Once(1))

    def update(self, model, memory, visits, key):
        region = lj.Ellipsoid(BASE.theta, np.eye(2), 0.01)
        return Epoch(np.zeros(4, int), Once(10**9), value=OPTIMAL, region=region)


class PlainSure(Sure, jit=False):
    pass


OPTIMAL = lj.solve(BASE).value


@pytest.mark.parametrize(
    "way", ["steps", "python", *(pytest.param(x, marks=slow) for x in ("plain", "leaps"))]
)
def test_a_plan_that_outlives_its_problem_is_judged_against_the_next(way):
    assert np.any(lj.solve(THETAS[1]).value < OPTIMAL - 0.01)
    learner, engine = (PlainSure(), "steps") if way == "python" else (Sure(), way)
    ssp = lj.changing(THETAS[:2], 20)
    before, after = (lj.simulate(ssp, learner, episodes=k, seeds=3, engine=engine) for k in (20, 21))
    assert before.covered.all()
    assert before.optimistic.all()
    assert after.uncovered_step.tolist() == after.unoptimistic_step.tolist() == before.steps.tolist()
    if way in ("steps", "python"):
        trace = lj.trace(ssp, learner, episodes=21)
        assert trace.epochs.covered.tolist() == trace.epochs.optimistic.tolist() == [True, False]


@pytest.mark.parametrize("learner", [Epochs(), PlainEpochs()])
def test_a_snapshot_resumes(learner):
    run = Simulation(lj.changing(COSTS, 3), learner, episodes=100, policy_gap=True)
    paused = run.restore(run.snapshot(run.advance(run.start(3), 0)))
    whole, resumed = (run.result(run.advance(batch, np.inf)) for batch in (run.start(3), paused))
    assert whole.arrays().keys() == resumed.arrays().keys() > {"static_regret", "policy_gap", "changes"}
    assert_same(resumed, whole)


def test_lanes_that_only_pad_a_batch_never_wait_for_a_phase():
    run = Simulation(lj.changing(COSTS, 3), Steps(), episodes=10)
    assert run.finished(run.advance(run.restore(run.snapshot(run.start(3)), capacity=16), 20))


def test_no_random_word_chooses_an_outcome_that_this_phase_rules_out(monkeypatch):
    ssp = lj.changing(THETAS, 1)
    best = [lj.solve(each) for each in ssp]
    world = build_world(ssp, best, best, np.array([9]), 99, leaps=True)
    assert (world.probability[:, -1] == 0).any()
    for word in (0, 2**32 - 1):
        monkeypatch.setattr(draws, "threefry", lambda *_, word=word: (np.array([word], np.uint32),) * 2)
        drawn = draws.host_words(0, draws.STEP, 0, 1)[0]
        assert drawn == draws.words(jnp.uint32(0), draws.STEP, jnp.int32(0))[0]
        slot = np.sum(drawn >= world.threshold[:, :-1], axis=1)
        assert world.probability[np.arange(len(slot)), slot].all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], 1), "one or more problems"),
        ((BASE, 1), "must be a list"),
        (([BASE, BASE.model], 1), "Expected a fixed problem"),
        (([BASE, lj.instances.hard()], 1), "0 and 1 have different states or actions"),
        (([BASE, dataclasses.replace(BASE, start=np.eye(4)[1])], 1), "different starts"),
        (([BASE, BASE.with_model(lj.Model.tabular(4, 2, BASE.cost))], 1), "different features"),
        (([dataclasses.replace(BASE, start=np.ones(4) / 4)], 1), "cannot start at a goal"),
        ((COSTS, 1, []), "order must be a flat sequence"),
        ((COSTS, 1, [0, 3]), "order must be whole numbers from 0 to 2"),
        ((COSTS, []), "episodes must be a flat sequence"),
        ((COSTS, 0), "episodes must be whole numbers from 1"),
        ((COSTS, 2.5), "episodes must be whole numbers from 1"),
        ((COSTS, [1, 2]), "3 phases, and episodes has 2"),
        ((COSTS, 1, None, "all"), "feedback must be one of"),
        ((COSTS, 1, range(10**12)), "A schedule of 1,000,000,000,000 phases needs"),
        (([BASE] * 10**6, 1), "A run with 1,000,000 problems needs"),
    ],
)
def test_a_wrong_schedule_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        lj.changing(*arguments)


def test_what_cannot_run_is_refused():
    with pytest.raises(ValueError, match="Levis needs known costs"):
        lj.simulate(lj.changing(COSTS, 5), lj.Restarted(lj.Levis(9), every=5), episodes=9)
    with pytest.raises(ValueError, match="not a list of them"):
        lj.simulate([lj.changing(COSTS, 5)] * 2, lj.UniformRandom(), episodes=9)
    with pytest.raises(ValueError, match="Expected a fixed problem"):
        lj.solve(lj.changing(COSTS, 5))


@slow
def test_float32_counts_phases_exactly(float32):
    ssp = lj.changing(COSTS, [5, 2**40, 7])
    runs = lj.simulate(ssp, Epochs(), episodes=50, seeds=2, policy_gap=True)
    assert runs.changes.tolist() == [5]
    assert not jax.config.jax_enable_x64
    assert np.isfinite([runs.static_regret, runs.policy_gap]).all()
