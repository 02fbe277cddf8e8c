"""The contract of a learner, as one check that a user's test suite can call."""

import dataclasses

import numpy as np

from levis_jax.learners import Learner
from levis_jax.problems import SSP, from_kernels
from levis_jax.simulation import Runs, Simulation
from levis_jax.status import Status

__all__ = ["check_learner"]


def check_learner(learner: Learner, *, ssp: SSP | None = None, episodes: int = 200) -> None:
    """Raise AssertionError unless the learner finishes its runs and can be reproduced, batched and resumed.

    The default problem has 5 states, 3 actions (one of them unavailable in one state), d = 3 and B* < 9.
    """
    ssp = ssp or _small_problem()

    def simulation(checkpoints: list[int]) -> Simulation:
        return Simulation(ssp, learner, episodes=episodes, checkpoints=checkpoints)

    def finish(simulation: Simulation, seeds: list[int], pause: bool = False) -> Runs:
        batch = simulation.start(seeds, capacity=4)
        if pause:
            batch = simulation.restore(simulation.snapshot(simulation.advance(batch, seconds=0)), capacity=4)
        while not simulation.finished(batch):
            batch = simulation.advance(batch)
        return simulation.result(batch)

    plain = simulation([1])
    runs = finish(plain, [0, 1, 2, 3])
    if runs.status.any():
        worst = Status(runs.status.max())
        raise AssertionError(f"A seed ended as {worst.name}. {worst.message}")
    _require_same(runs, finish(plain, [3, 1]), [3, 1], "A seed's run depends on its batch")
    _require_same(runs, finish(plain, [0, 1], pause=True), [0, 1], "A resumed run differs")
    moved = finish(simulation([max(episodes // 3, 1)]), [0, 1, 2, 3])
    if not (np.array_equal(moved.steps, runs.steps) and np.array_equal(moved.epochs, runs.epochs)):
        raise AssertionError("A run depends on its checkpoints. Once a trigger is due, it must stay due.")


def _require_same(whole: Runs, part: Runs, rows: list[int], fault: str) -> None:
    for field in dataclasses.fields(Runs):
        expected = getattr(whole, field.name)
        if field.name != "episodes" and expected is not None:
            np.testing.assert_array_equal(getattr(part, field.name), expected[rows], f"{fault}: {field.name}")


def _small_problem() -> SSP:
    rng = np.random.default_rng(0)
    kernels = 0.85 * rng.dirichlet(np.full(5, 0.5), (3, 5, 3)) + 0.15 * np.eye(5)[-1]
    kernels[:, -1] = np.eye(5)[-1]
    cost, available = rng.uniform(0.3, 1, (5, 3)), np.ones((5, 3), bool)
    cost[-1], available[1, 2] = 0, False
    return from_kernels(kernels, [0.6, 0.3, 0.1], cost, available=available)
