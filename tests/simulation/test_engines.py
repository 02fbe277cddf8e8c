"""The plain engine against the steps engine. tests/release holds them together for every built-in learner."""

import numpy as np
import pytest

import levis_jax as lj
from bench.reference import problems
from levis_jax.learners import Epoch
from levis_jax.simulation import Simulation
from tests.release.cases import Every


class Exploring(lj.Learner):
    """A random policy that changes with what it has seen."""

    def start(self, model, key):
        return self.epoch(model, 1.0, 0)

    def update(self, model, memory, visits, key):
        return self.epoch(model, 1.0 + (visits.count * visits.action).sum() % 5, visits.steps)

    def epoch(self, model, tilt, steps):
        weights = model.available * (1 + tilt * np.arange(model.actions))
        return Epoch(weights / weights.sum(axis=1, keepdims=True), Every(np.int32(1) + 2 * steps))


def awkward():
    """A start distribution, two goals and an unavailable action."""
    phi, theta, cost = problems.mixture(7, 3, 2, seed=0)
    phi[5], cost[5], available = np.eye(7)[5][:, None], 0, np.arange(21).reshape(7, 3) != 1
    return lj.from_features(
        phi, theta, cost, available=available, goal=[5, 6], start=[0.2, 0.5, 0.3, 0, 0, 0, 0]
    )


@pytest.mark.parametrize("x64", [True, False])
def test_the_engines_agree_to_the_last_step_and_resume_each_other(x64, request):
    if not x64:
        request.getfixturevalue("float32")
    limit = np.median(lj.simulate(awkward(), Exploring(), episodes=400, seeds=9).steps)
    steps, plain = (
        Simulation(awkward(), Exploring(), episodes=400, max_steps=limit, engine=name)
        for name in ("steps", "plain")
    )
    expected = steps.result(steps.advance(steps.start(9), seconds=600))
    assert set(expected.status) == {lj.Status.OK, lj.Status.TRUNCATED}
    paused = [each.snapshot(each.advance(each.start(9), seconds=0)) for each in (steps, plain)]
    for simulation, batch in [
        (plain, plain.start(9)),
        (plain, plain.restore(paused[0])),
        (steps, steps.restore(paused[1])),
    ]:
        found = simulation.result(simulation.advance(batch, seconds=600))
        for name in ("steps", "epochs", "status", "regret", "gap_regret"):
            np.testing.assert_allclose(
                getattr(found, name), getattr(expected, name), atol=1e-10 if x64 else 1e-3
            )


def test_a_snapshot_from_a_later_version_is_refused():
    simulation = Simulation(lj.instances.hard(d=2), lj.UniformRandom(), episodes=5)
    snapshot = simulation.snapshot(simulation.start(3))
    assert all(len(array) == 3 for array in snapshot.values())
    with pytest.raises(ValueError, match=rf"format {snapshot['format'][0] + 1}.*Upgrade"):
        simulation.restore(snapshot | {"format": snapshot["format"] + 1})
