"""What only a learner in plain Python raises: errors, shared state, triggers on the host, and compilation."""

import random
import sys
import threading
import traceback

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import levis_jax as lj
from levis_jax import study
from levis_jax.cli import app
from levis_jax.learners import Epoch, Leverage, Trigger, VisitLimit
from tests.learners.four_ways import PlainEpochs, PlainSteps
from tests.study.support import assert_same_runs, spec

GRID = lj.instances.gridworld(features="tabular")


class Dice(lj.StepLearner, jit=False):
    fails_at: int = -1

    def start(self, model, rng):
        return {"steps": 0, "unlucky": rng.random() > 0.7}

    def act(self, model, memory, state, rng):
        return rng.integers(model.actions)

    def observe(self, model, memory, state, action, next_state, cost):
        if memory["unlucky"] and memory["steps"] == self.fails_at:
            raise ValueError("a bug of the user's")
        memory["steps"] += 1

    def summary(self, model, memory):
        return Epoch(None, info={"unlucky": memory["unlucky"]})


def first_unlucky():
    found = lj.simulate(GRID, Dice(), episodes=1, seeds=20).info["unlucky"][:, 0].argmax()
    assert found > 0
    return found


def test_an_error_has_the_users_traceback_the_seed_the_step_and_the_finished_seeds():
    seed = first_unlucky()
    with pytest.raises(ValueError, match="a bug") as caught:
        lj.simulate(GRID, Dice(fails_at=600), episodes=50, seeds=20)
    assert caught.value.__notes__ == [f"This came from Dice in seed {seed}, after 600 steps."]
    assert traceback.extract_tb(caught.tb)[-1].name == "observe"
    assert_same_runs(caught.value.runs, lj.simulate(GRID, Dice(), episodes=50, seeds=seed))


def test_the_command_shows_the_traceback_and_keeps_the_finished_seeds(tmp_path, monkeypatch):
    monkeypatch.setattr(study, "configure", lambda **_: None)
    (tmp_path / "s.toml").write_text(
        'episodes = 50\nseeds = 20\n[problem]\nname = "gridworld"\n'
        '[[learner]]\nname = "tests.learners.test_plain_python:Dice"\nfails_at = 600\n'
    )
    result = CliRunner().invoke(app, ["run", str(tmp_path / "s.toml"), "--out", str(tmp_path / "out")])
    assert "after 600 steps" in result.exception.__notes__[0]
    assert study.load(tmp_path / "out").cells[0].count == first_unlucky()


def test_another_learner_compiles_nothing():
    compiled = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    lj.simulate(GRID, PlainEpochs(), episodes=20)
    compiled.clear()

    class Edited(PlainEpochs):
        def epoch(self, model, counts):
            return super().epoch(model, counts).replace(trigger=VisitLimit(5))

    assert lj.simulate(GRID, Edited(), episodes=500, seeds=2).epochs.min() > 100
    lj.simulate(lj.instances.hard(d=3), PlainSteps(), episodes=20)
    assert not [event for event in compiled if "compile" in event]


class Every(Trigger):
    period: int

    def due(self, visits):
        return visits.steps % self.period == 0


class Lasting(Trigger, stays_due=True):
    until: int

    def due(self, visits):
        return visits.steps >= self.until


class Lying(Every, stays_due=True):
    pass


class Timed(lj.Learner, jit=False):
    make: object

    def start(self, model, rng):
        return self.update(model, None, None, rng)

    def update(self, model, memory, visits, rng):
        if visits is not None:
            assert (
                visits.count.sum()
                == visits.total(np.ones(model.states)).sum()
                == visits.total_cost.sum()
                == 37
            )
        return Epoch(np.full(model.cost.shape, 0.25), self.make(visits.steps if visits else 0))


TRIGGERS = {
    "asked at every step": lambda steps: Every(37),
    "bisected": lambda steps: Lasting(steps + 37),
    "the package's": lambda steps: Leverage(np.ones(44), 37.0, 10**12),
}


@pytest.mark.parametrize("name", TRIGGERS)
def test_any_trigger_ends_its_epoch_at_the_first_step_that_is_due(name):
    runs = lj.simulate(GRID, Timed(TRIGGERS[name]), episodes=60, seeds=2)
    np.testing.assert_array_equal(runs.epochs, runs.steps // 37)
    np.testing.assert_array_equal(
        runs.regret, lj.simulate(GRID, lj.UniformRandom(), episodes=60, seeds=2).regret
    )


def epochs(**changes):
    class Broken(PlainEpochs):
        def epoch(self, model, counts):
            return super().epoch(model, counts).replace(**changes)

    return Broken()


def acting(action):
    class Broken(Dice):
        def act(self, model, memory, state, rng):
            return action

    return Broken()


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (epochs(policy=np.full(12, -1)), "action -1 in state 0"),
        (epochs(policy=np.zeros(12)), "integer actions"),
        (epochs(policy=np.full((12, 4), 0.3)), "no distribution"),
        (epochs(value=np.full(12, np.nan)), "no NaN"),
        (epochs(trigger=VisitLimit(np.ones(12))), r"limit\[12, 4\]"),
        (epochs(trigger=VisitLimit(np.nan)), "NaN"),
        (epochs(trigger=Lying(7)), "stays due"),
        (epochs(info={"a": "text"}), "number"),
        (acting(4), "gave 4 in state 0"),
        (acting(1.0), "gave 1.0"),
        (acting(None), "gave None"),
    ],
)
def test_a_wrong_answer_is_named(learner, message):
    with pytest.raises(ValueError, match=message):
        lj.simulate(GRID, learner, episodes=20)


def test_only_the_packages_triggers_leap():
    with pytest.raises(ValueError, match="Lasting is not one"):
        lj.simulate(GRID, Timed(TRIGGERS["bisected"]), episodes=10, engine="leaps")


def test_global_random_numbers_follow_from_the_seed_and_are_put_back():
    class Careless(Dice):
        def act(self, model, memory, state, rng):
            return (np.random.randint(4) + random.randrange(4)) % 4

    np.random.seed(1), random.seed(1)
    runs = lj.simulate(GRID, Careless(), episodes=20, seeds=4)
    assert (np.random.rand(), random.random()) == (np.random.RandomState(1).rand(), random.Random(1).random())
    np.testing.assert_array_equal(
        lj.simulate(GRID, Careless(), episodes=20, seeds=[3]).regret, runs.regret[3:]
    )
    assert len(set(runs.steps)) == 4


class Agent:
    def __init__(self):
        self.q, self.rng = np.zeros((12, 4)), np.random.default_rng(0)


class Learning(lj.StepLearner, jit=False):
    table: object = None

    def start(self, model, rng):
        return np.zeros((12, 4)) if self.table is None else getattr(self.table, "q", self.table)

    def act(self, model, q, state, rng):
        return q[state].argmin()

    def observe(self, model, q, state, action, next_state, cost):
        q[state, action] += 0.1 * (cost + q[next_state].min() - q[state, action])


@pytest.mark.parametrize("make", [lambda: np.zeros((12, 4)), Agent])
def test_each_seed_has_its_own_copy_of_the_parameters(make):
    table = make()
    runs, fresh = (lj.simulate(GRID, Learning(x), episodes=100, seeds=4) for x in (table, None))
    assert_same_runs(runs, fresh)
    lj.Agent(GRID.model, Learning(table)).observe(0, 0, 1)
    assert not getattr(table, "q", table).any()


def test_a_generator_among_the_parameters_follows_from_the_seed():
    class Drawing(Learning):
        def summary(self, model, q):
            return Epoch(None, info={"draw": self.table.rng.random()})

    some, one = (lj.simulate(GRID, Drawing(Agent()), episodes=1, seeds=x).info["draw"] for x in (4, [2]))
    assert len(np.unique(some)) == 4 and one == some[2]


GENERATOR = np.random.default_rng()


def sharing(how):
    agent = Agent()
    agent.lock = threading.Lock() if how == "a parameter that cannot be copied" else None
    agent.least = (lambda state: agent.q[state].argmin()) if how == "a closure in a parameter" else None

    class Sharing(Learning):
        shared = np.zeros((12, 4))

        def start(self, model, rng):
            return self.shared if how == "a class attribute" else super().start(model, rng)

        def act(self, model, q, state, rng):
            return GENERATOR.integers(4) if how == "a module's generator" else q[state].argmin()

    return Sharing(agent)


@pytest.mark.parametrize("seeds", [1, 4])
@pytest.mark.parametrize(
    "how",
    [
        "a class attribute",
        "a module's generator",
        "a parameter that cannot be copied",
        "a closure in a parameter",
    ],
)
def test_seeds_that_share_state_are_refused(how, seeds):
    with pytest.raises(
        ValueError, match=r"ran seed 0 otherwise.*class attribute.*another generator"
    ) as caught:
        lj.simulate(GRID, sharing(how), episodes=100, seeds=seeds)
    assert caught.value.runs is None


def test_a_study_stores_no_seed_that_shares_state(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "Shared", type(sharing("a class attribute")), raising=False)
    table = spec(problem={"name": "gridworld"}, learner={"name": f"{__name__}:Shared"})
    with pytest.raises(ValueError, match="otherwise the second time"):
        study.run(table, out=tmp_path, save_every=0)
    assert study.load(tmp_path).cell().count == 0


class Late(Trigger, stays_due=True):
    until: int

    def due(self, visits):
        return (visits.steps >= self.until) & ((visits.steps < 5000) | (visits.steps % 16 < 12))


def test_a_trigger_that_lapses_late_is_named():
    class Lapsing(lj.Learner, jit=False):
        def start(self, model, rng):
            return Epoch(np.full(model.cost.shape, 0.25), Late(3000))

        def update(self, model, memory, visits, rng):
            return self.start(model, rng).replace(trigger=Late(visits.steps + 3000))

    with pytest.raises(ValueError, match="stays due") as caught:
        lj.simulate(GRID, Lapsing(), episodes=1000)
    assert 4000 < int(caught.value.__notes__[0].split()[-2].replace(",", "")) < 8200


def test_an_agent_of_other_code_is_refused(tmp_path):
    agent = lj.Agent(GRID.model, acting(1))
    agent.observe(0, agent.act(0), 1)
    agent.save(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="computes something else"):
        lj.Agent.load(tmp_path / "a.npz", GRID.model, acting(2))


def test_the_step_limit_truncates():
    for learner in (Dice(), PlainEpochs()):
        with pytest.warns(lj.LevisWarning) as said:
            runs = lj.simulate(GRID, learner, episodes=1000, max_steps=700)
        assert "Expect this run to be TRUNCATED" in str(said[0].message)
        assert (runs.steps[0], runs.status[0]) == (700, lj.Status.TRUNCATED)
        assert np.isnan(runs.regret[0, -1]) and np.isfinite(runs.regret[0, 0])
