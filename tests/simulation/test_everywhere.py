"""Random small problems and learners give the same runs however they are run."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levis_jax as lj
from levis_jax.learners import Epoch, Trigger, VisitLimit
from levis_jax.simulation import Simulation
from tests.simulation.test_helpers import with_a_helper

S, A, POLICIES, SEEDS = 6, 3, 4, 5
CASES = range(4)


class Until(Trigger):
    limit: jax.Array

    def due(self, visits):
        return (visits.count >= self.limit[visits.state, visits.action]).any()


class Promised(Until, stays_due=True):
    pass


class Epochs(lj.Learner, leaps=True):
    """Its counts choose among some policies and set its limits, in whole numbers, so nothing is rounded."""

    policies: np.ndarray  # [POLICIES, S] or [POLICIES, S, A]
    weights: np.ndarray  # [S, A, S]
    divisor: int
    trigger: type = lj.learners.static(default=VisitLimit)
    xp = jnp

    def start(self, model, key):
        return self.epoch(self.xp.zeros((S, A, S), int))

    def update(self, model, counts, visits, key):
        return self.epoch(visits.add_to(counts))

    def epoch(self, counts):
        choice, limit = (counts * self.weights).sum() % POLICIES, 1 + counts.sum(axis=2) // self.divisor
        return Epoch(self.policies[choice], self.trigger(limit), counts, info={"choice": choice})


class PlainEpochs(Epochs, jit=False, leaps=True):
    xp = np


class Steps(lj.StepLearner):
    inner: Epochs

    def start(self, model, key):
        return self.inner.start(model, key), jnp.zeros((S, A, S), int)

    def act(self, model, memory, state, key):
        return memory[0].policy[state]

    def observe(self, model, memory, state, action, next_state, cost):
        epoch, new = memory[0], memory[1].at[state, action, next_state].add(1)
        due = new[state, action].sum() >= epoch.trigger.limit[state, action]
        return jax.lax.cond(
            due, lambda: (self.inner.epoch(epoch.memory + new), 0 * new), lambda: (epoch, new)
        )


class PlainSteps(Steps, jit=False):
    def start(self, model, rng):
        return self.inner.start(model, rng), np.zeros((S, A, S), int)

    def observe(self, model, memory, state, action, next_state, cost):
        epoch, new = memory
        new[state, action, next_state] += 1
        if new[state, action].sum() >= epoch.trigger.limit[state, action]:
            return self.inner.epoch(epoch.memory + new), 0 * new


@functools.cache
def drawn(case):
    """Two true kernels, the run's sizes and a learner's numbers. Cases of one parity share their shapes."""
    rng, awkward = np.random.default_rng(case), case % 2
    cost = np.append(rng.uniform(0.1, 1, (S - 1, A)), np.zeros((1, A)), axis=0)
    kernels = np.zeros((2, S, A, S))
    for index in np.ndindex(2, S - 1, A):
        successors = [*rng.choice(S - 1, 2, replace=False), -1]
        kernels[index][successors] = rng.dirichlet([1, 1, 1]) * 0.9 + [0, 0, 0.1]
    kernels[:, -1, :, -1] = 1
    ssp = lj.from_kernels(kernels, [0.5, 0.5], cost)
    truths = [ssp.with_theta(rng.dirichlet([2, 2])) for _ in range(2)]
    policies = rng.integers(A, size=(POLICIES, S))
    if awkward:  # several starts, one of them the goal, random costs and random policies
        start = np.append(0.8 * rng.dirichlet(np.ones(S - 1)), 0.2)
        truths = [dataclasses.replace(each, start=start).with_bernoulli_cost(2.0) for each in truths]
        policies = rng.dirichlet(np.ones(A), (POLICIES, S))
    episodes = int(rng.integers(200, 900))
    sizes = {"episodes": episodes, "checkpoints": sorted({*rng.integers(1, episodes, 5).tolist()})}
    return truths, sizes, (policies, rng.integers(9, size=(S, A, S)), int(rng.integers(1, 6)))


@functools.cache
def expected(case):
    truths, sizes, numbers = drawn(case)
    runs = lj.simulate(truths, Epochs(*numbers), seeds=SEEDS, engine="plain", visits=True, **sizes)
    assert not runs.status.any() and runs.epochs.min() > 10 and len(set(runs.steps)) > 1
    return runs


def assert_expected(runs, case, rows=slice(None), *, by_epochs=True):
    wanted = expected(case)
    for name in ("seeds", "steps", "status", *(("epochs", "policy") if by_epochs else ())):
        np.testing.assert_array_equal(getattr(runs, name), getattr(wanted, name)[rows], name)
    for name in ("regret", "gap_regret", *(() if runs.visits is None else ("visits",))):
        np.testing.assert_allclose(getattr(runs, name), getattr(wanted, name)[rows], atol=1e-9, err_msg=name)
    if by_epochs:
        np.testing.assert_array_equal(runs.info["choice"], wanted.info["choice"][rows])


WAYS = {
    "steps engine": lambda numbers: Epochs(*numbers),
    "own trigger": lambda numbers: Epochs(*numbers, Until),
    "promised trigger": lambda numbers: Epochs(*numbers, Promised),
    "plain Python": lambda numbers: PlainEpochs(*numbers),
    "plain Python, own trigger": lambda numbers: PlainEpochs(*numbers, Until),
    "plain Python, promised trigger": lambda numbers: PlainEpochs(*numbers, Promised),
    "step learner": lambda numbers: Steps(Epochs(*numbers)),
    "step learner in plain Python": lambda numbers: PlainSteps(PlainEpochs(*numbers)),
}


def cases_of(way):
    """A `StepLearner` draws its own actions, so it can repeat only a deterministic policy."""
    return CASES[::2] if way.startswith("step learner") else CASES


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_each_way_across_a_stop_and_a_resume(way):
    for case in cases_of(way):
        truths, sizes, numbers = drawn(case)
        simulation = Simulation(truths, WAYS[way](numbers), visits=True, **sizes)
        batch = simulation.start(SEEDS)
        for _ in range(1 + case % 3):
            batch = simulation.advance(batch, 0)
        assert not simulation.finished(batch)
        batch = simulation.advance(simulation.restore(simulation.snapshot(batch)), np.inf)
        assert_expected(simulation.result(batch), case, by_epochs=not way.startswith("step learner"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "way", ["steps engine", "plain Python", "step learner", "step learner in plain Python"]
)
def test_traces_and_agents(way, tmp_path):
    for case in cases_of(way)[:2]:
        (truths, sizes, numbers), seed = drawn(case), case % SEEDS
        trace = lj.trace(truths, learner := WAYS[way](numbers), seed=seed, **sizes)
        assert_expected(trace.runs, case, [seed], by_epochs=not way.startswith("step learner"))
        agent = lj.Agent(truths[0].model, learner, seed=seed)
        for number, step in enumerate(trace.transitions[:300]):
            if number == 100 + case:
                agent.save(tmp_path / "agent")
                agent = lj.Agent.load(tmp_path / "agent", truths[0].model, learner)
            assert agent.act(step.state) == step.action
            agent.observe(step.state, step.action, step.next_state, step.cost)


@pytest.mark.slow
def test_in_several_processes():
    truths, sizes, numbers = drawn(1)
    assert_expected(with_a_helper(truths, PlainEpochs(*numbers), SEEDS, visits=True, **sizes), 1)


@pytest.mark.slow
def test_leaps_in_the_engine_and_on_the_host():
    (truths, _, numbers), sizes = drawn(0), {"episodes": 10**7, "checkpoints": 4, "engine": "leaps"}
    engine = lj.simulate(truths, Epochs(*numbers[:2], 1), seeds=2, **sizes)
    for kind in (Epochs, PlainEpochs):
        host = lj.trace(truths, kind(*numbers[:2], 1), seed=1, **sizes).runs
        assert (host.steps[0], host.epochs[0]) == (engine.steps[1], engine.epochs[1])
        np.testing.assert_allclose(host.gap_regret[0], engine.gap_regret[1], rtol=1e-12)
