"""What the engines assume about a learner is enforced or detected."""

import gc
import random
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levis_jax as lj
from levis_jax import study
from levis_jax.learners import Epoch, Trigger
from tests.release.cases import Every

HARD, GRID = lj.instances.hard(d=2), lj.instances.gridworld(rows=2, columns=2, features="tabular")


class PowerOfTwo(Trigger):
    """Due when a pair that this epoch has visited has a count that is a power of 2, and so not for long."""

    counts: jax.Array

    def due(self, visits):
        count = self.counts[visits.state, visits.action] + visits.count
        return jnp.any((visits.count > 0) & (count & (count - 1) == 0))


class Promising(PowerOfTwo, stays_due=True):
    pass


class AtOneStep(Trigger, stays_due=True):
    counts: jax.Array

    def due(self, visits):
        return visits.steps == 5


class Doubled(Trigger, stays_due=True):
    counts: jax.Array

    def due(self, visits):
        return jnp.any(visits.count > self.counts[visits.state, visits.action])


class Undeclared(Doubled):
    pass


class Balancing(lj.Learner):
    """Takes each state's least tried action."""

    kind: type = lj.learners.static(default=PowerOfTwo)

    def start(self, model, key):
        return self.epoch(jnp.zeros(model.cost.shape, jnp.int32))

    def update(self, model, counts, visits, key):
        return self.epoch(visits.add_to(counts))

    def epoch(self, counts):
        return Epoch(counts.argmin(axis=1), self.kind(counts), counts)


def assert_agree(one, other):
    assert not one.status.any() and one.epochs.min() > 10
    np.testing.assert_array_equal([one.steps, one.epochs], [other.steps, other.epochs])
    np.testing.assert_allclose(one.gap_regret[:, -1], other.gap_regret[:, -1], rtol=1e-12)


def test_a_trigger_that_does_not_stay_due_runs_as_it_is_written():
    plain = lj.simulate(GRID, Balancing(), episodes=300, seeds=4, engine="plain")
    for checkpoints in (None, [17]):
        assert_agree(lj.simulate(GRID, Balancing(), episodes=300, seeds=4, checkpoints=checkpoints), plain)


def test_a_true_declaration_changes_no_run():
    assert_agree(
        *(lj.simulate(GRID, Balancing(kind), episodes=300, seeds=4) for kind in (Doubled, Undeclared))
    )


@pytest.mark.parametrize(
    ("kind", "engine"), [(Promising, "steps"), (AtOneStep, "steps"), (PowerOfTwo, "leaps")]
)
def test_a_false_declaration_stops_every_seed(kind, engine):
    with pytest.warns(lj.LevisWarning, match="4 of 4 seeds are LAPSED_TRIGGER.*stays due"):
        runs = lj.simulate(GRID, Balancing(kind), episodes=300, seeds=4, engine=engine)
    assert np.isnan(runs.regret[:, -1]).all()
    assert study.counts(runs).trouble == {lj.Status.LAPSED_TRIGGER: 4}


class Late(Trigger, stays_due=True):
    """From step 5,000 it is due only for a few steps at a time."""

    deadline: jax.Array

    def due(self, visits):
        return (visits.steps >= self.deadline) & ((visits.steps < 5000) | (visits.steps % 16 < 4))


def test_a_declaration_is_checked_in_every_epoch():
    class Lapsing(lj.Learner):
        def start(self, model, key):
            return Epoch(jnp.zeros(2, int), Late(jnp.int32(700)))

        def update(self, model, memory, visits, key):
            return Epoch(jnp.zeros(2, int), Late(visits.steps + 700))

    with pytest.warns(lj.LevisWarning, match="8 of 8 seeds are LAPSED_TRIGGER"):
        runs = lj.simulate(HARD, Lapsing(), episodes=1300, seeds=8)
    assert np.all((runs.steps > 5000) & (runs.steps < 7000))


class Stepping(lj.Learner):
    period: int = 1
    value: float = 0.0
    status: int = 0

    def start(self, model, key):
        return Epoch(jnp.zeros(2, int), Every(self.period), jnp.zeros(()))

    def update(self, model, paid, visits, key):
        paid += visits.transition()[3]
        return Epoch(
            jnp.zeros(2, int), Every(visits.steps + self.period), paid, self.status, jnp.full(2, self.value)
        )


@pytest.mark.filterwarnings("ignore::levis_jax.LevisWarning")
@pytest.mark.parametrize(
    ("learner", "status"),
    [
        (Stepping(), "OK"),
        (Stepping(period=2), "LOST_STEPS"),
        (Stepping(value=np.nan), "INVALID"),
        (Stepping(status=-1), "INVALID"),
        (Stepping(status=9), "INVALID"),
    ],
)
def test_lost_steps_and_failed_plans_have_a_status(learner, status):
    assert lj.Status(lj.simulate(HARD, learner, episodes=9).status[0]).name == status


def test_an_agent_names_lost_steps():
    agent = lj.Agent(HARD.model, Stepping(period=2))
    with pytest.raises(ValueError, match=r"after 2 steps is LOST_STEPS.*transition\(\)"):
        for _ in range(3):
            agent.observe(0, agent.act(0), 0)


def test_a_value_of_another_shape_is_refused():
    class Column(lj.Learner):
        def start(self, model, key):
            return Epoch(np.zeros(2, int), value=np.zeros((2, 1)))

    with pytest.raises(ValueError, match=r"value \[2\].*\(2, 1\)"):
        lj.simulate(HARD, Column(), episodes=1)


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [np.random.rand, random.random, GENERATOR.random, lambda: np.random.default_rng().random()],
    ids=["NumPy's", "Python's", "a module's", "a new one"],
)
def test_random_numbers_of_the_host_are_refused_even_where_no_trace_shows_them(draw):
    gc.unfreeze()  # conftest.py hid these generators

    class Drawing(lj.StepLearner):
        def start(self, model, key):
            return 0

        def act(self, model, memory, state, key):
            return int(draw() < 1e-9)

        def observe(self, model, memory, *step):
            return memory

    with pytest.raises(ValueError, match="the same for every seed"):
        lj.simulation.Simulation(HARD, Drawing(), episodes=1)


def test_a_learner_that_differs_from_one_trace_to_the_next_is_refused():
    class Timing(lj.Learner):
        def start(self, model, key):
            return Epoch(np.zeros(2, int), info={"now": time.monotonic()})

    with pytest.raises(ValueError, match="reads a clock"):
        lj.simulate(HARD, Timing(), episodes=1)


class Flickering(lj.StepLearner):
    """Its set misses θ* and its value is too high, but only between the steps 20 and 40."""

    def start(self, model, key):
        return 0

    def act(self, model, steps, state, key):
        return 0

    def observe(self, model, steps, *step):
        return steps + 1

    def summary(self, model, steps):
        wrong = 1.0 * ((steps > 20) & (steps < 40))
        return Epoch(
            None, value=9 * wrong * np.ones(2), region=lj.Ellipsoid(HARD.theta + wrong, np.eye(2), 0.1)
        )


class PlainFlickering(Flickering, jit=False):
    pass


@pytest.mark.parametrize("kind", [Flickering, PlainFlickering])
def test_a_step_learner_gets_no_verdict_on_what_lies_between_its_checkpoints(kind):
    blind, seeing = (lj.trace(HARD, kind(), episodes=50, checkpoints=x) for x in (1, range(1, 51)))
    assert "Coverage held at the checkpoints. Nothing between them was checked." in str(blind)
    assert (
        "plans" not in str(blind) and "every epoch" not in str(blind) and "Coverage failed at" in str(seeing)
    )
    runs = lj.simulate(HARD, kind(), episodes=50, checkpoints=range(1, 51))
    assert runs.covered is blind.runs.covered is None and 20 < runs.uncovered_step[0] < 40
    table = study.table({"Mine": runs}, metrics=["plans", "covered", "optimistic"])
    assert (
        "|  |  | 0/1 ‡ |" in table
        and "1 with θ* outside a confidence set at checkpoints" in table.replace("\\", "")
    )
    assert runs.uncovered_step == runs.unoptimistic_step == seeing.runs.uncovered_step


@pytest.mark.parametrize("kernel", ["evi", "plan"])
def test_negative_costs_are_never_clipped_unasked(kernel):
    def planned(bonus, **options):
        model = HARD.model.replace(cost=HARD.cost - bonus * np.array([[1, 0], [0, 0]]))
        theta = HARD.theta if kernel == "plan" else lj.Ellipsoid(HARD.theta, np.eye(2), 0.0)
        return getattr(lj, kernel)(model, theta, shrink=0.0, **options)

    with pytest.raises(ValueError, match=r"negative \(-0.5\)"):
        planned(1.5)
    assert jax.vmap(planned)(np.array([0.5, 1.5])).status.tolist() == [lj.Status.OK, lj.Status.INVALID]
    assert planned(1.5, cost_floor=0.1).value[0] == pytest.approx(0.1 * 6, rel=1e-4)


@pytest.mark.parametrize(("cost", "word"), [(1e-40, "small"), (1e36, "large")])
def test_costs_that_float32_cannot_add_up_are_refused(cost, word):
    assert lj.simulate(HARD.with_cost(cost), lj.UniformRandom(), episodes=99).gap_regret[0, -1] / cost > 9
    with jax.enable_x64(False), pytest.raises(ValueError, match=f"too {word}.*float32"):
        lj.simulate(HARD.with_cost(cost), lj.UniformRandom(), episodes=99)


def test_too_many_checkpoints_are_refused_before_they_are_listed():
    with pytest.raises(ValueError, match="999,999,999 checkpoints"):
        lj.simulate(HARD, lj.UniformRandom(), episodes=10**9, checkpoints=range(1, 10**9))


@pytest.mark.parametrize("method", ["start", "act"])
@pytest.mark.parametrize("use", [jnp.zeros, range, bool, lambda size: jnp.ones(9)[:size]])
def test_a_parameter_that_is_used_as_a_size_is_pointed_to_static(use, method):
    class Deep(lj.StepLearner):
        depth: int = 3

        def start(self, model, key):
            use(self.depth if method == "start" else 1)
            return 0

        def act(self, model, memory, state, key):
            use(self.depth)
            return 0

        def observe(self, model, memory, *step):
            return memory

    class Declared(Deep):
        depth: int = lj.learners.static(default=3)

    for entry in (lambda x: lj.simulate(HARD, x, episodes=1), lambda x: lj.Agent(HARD.model, x)):
        with pytest.raises(
            (ValueError, IndexError), match=r"`depth: \.\.\. = levis_jax.learners.static"
        ) as caught:
            entry(Deep())
        assert "static_argnums" not in str(caught.value)
    assert lj.Agent(HARD.model, Declared()).steps == 0
