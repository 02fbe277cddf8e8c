"""The contract of a learner, as one check that a user's test suite can call."""

import dataclasses
from typing import Any

import jax
import numpy as np

from levis_jax.learners import Learner
from levis_jax.learners.protocol import policy_rows
from levis_jax.problems import SSP, from_kernels
from levis_jax.simulation import Runs, Simulation
from levis_jax.simulation.core.epochs import first_state, replan
from levis_jax.simulation.core.state import Inputs, RunState, Trajectory, visits_of
from levis_jax.simulation.programs.setup import set_up
from levis_jax.status import Status

__all__ = ["check_learner"]

_CHAINS, _LINKS, _NUMBERS = 32, 64, 2**22


def check_learner(
    learner: Learner, *, ssp: SSP | None = None, episodes: int = 200, leaps: bool = False
) -> None:
    """Raise AssertionError unless the learner finishes its runs and can be reproduced, batched and resumed.

    If it declares that it can leap, or with `leaps`, its triggers and its 64-bit counts are checked too.

    The default problem has 5 states, 3 actions (one of them unavailable in one state), d = 3 and B* < 9.

    Args:
        learner: yours.
        ssp, episodes: the problem to run it on, and for how long.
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
        raise AssertionError("A run depends on its checkpoints. A trigger does not stay due as declared.")
    if leaps or learner.declare().leaps:
        with jax.enable_x64(True):
            setup = set_up(ssp, learner, 1, None, None, leaps=True)
            with setup.code.tracing():
                _check_leaps(setup.inputs)


def _check_leaps(inputs: Inputs) -> None:
    """Take the learner through epochs of up to 10¹² visits, and try each trigger on rising counts."""
    rng = np.random.default_rng(0)
    (model, world, _), run = inputs, jax.jit(first_state)(inputs, np.uint32(0), True)
    if run.decision.trigger is None:
        return

    @jax.jit
    def due(run: RunState, arrivals: np.ndarray, steps: np.ndarray, episodes: np.ndarray) -> Any:
        def ask(*added: Any) -> Any:
            return run.decision.trigger.due(visits_of(model, world, run.decision.policy, _plus(run, *added)))  # type: ignore[union-attr]

        return jax.vmap(ask)(arrivals, steps, episodes)

    next_run, due_at_once = jax.jit(replan), []
    for size in (10**power for power in range(13)):
        live_index, action = policy_rows(model, model.spread(run.decision.policy))
        chance = world.probability[live_index * model.actions + action].T
        added = _rising(rng, np.append(chance > 0, [True, True]), size)
        flat = added.reshape(-1, chance.size + 2)
        answers = due(run, flat[:, :-2].reshape(-1, *chance.shape), flat[:, -2], flat[:, -1])
        answers = np.reshape(answers, added.shape[:2])
        if np.any(answers[:, :-1] & ~answers[:, 1:]):
            raise AssertionError(
                "A trigger that was due is not due at higher counts. To leap, it must stay due when any one "
                "of arrivals, steps and episodes rises."
            )
        due_at_once.append(bool(answers[0, 0]))
        arrivals = rng.multinomial(size, chance.T).T
        run = next_run(inputs, run.replace(trajectory=_plus(run, arrivals, arrivals.sum(), size)))
    if due_at_once[-1] and not any(due_at_once[1:8]):
        raise AssertionError("Past 2³¹ steps, a new trigger is due at once. Keep counts in `count_type()`.")


def _rising(rng: np.random.Generator, possible: np.ndarray, size: int) -> np.ndarray:
    """[chains, links, counts]: from 0, one possible[counts] rises at each link, by up to about `size`."""
    chains = int(np.clip(_NUMBERS // (_LINKS * len(possible)), 1, _CHAINS))
    rises = np.floor(float(size) ** rng.uniform(0, 1.05, (chains, _LINKS, 1))).astype(np.int64)
    rises[:, 0] = 0
    risen = rng.choice(np.flatnonzero(possible), rises.shape)
    return np.cumsum(rises * (risen == np.arange(len(possible))), axis=1)


def _plus(run: RunState, arrivals: Any, steps: Any, episodes: Any) -> Trajectory:
    here = run.trajectory
    return here.replace(arrivals=arrivals, steps=here.steps + steps, episodes=here.episodes + episodes)


def _require_same(whole: Runs, part: Runs, rows: list[int], fault: str) -> None:
    """`info` and `policy` are left out, since the last bits of a plan can differ between batches."""
    for field in dataclasses.fields(Runs):
        expected = getattr(whole, field.name)
        if field.name not in ("episodes", "info", "policy") and expected is not None:
            np.testing.assert_array_equal(getattr(part, field.name), expected[rows], f"{fault}: {field.name}")


def _small_problem() -> SSP:
    rng = np.random.default_rng(0)
    kernels = 0.85 * rng.dirichlet(np.full(5, 0.5), (3, 5, 3)) + 0.15 * np.eye(5)[-1]
    kernels[:, -1] = np.eye(5)[-1]
    cost, available = rng.uniform(0.3, 1, (5, 3)), np.ones((5, 3), bool)
    cost[-1], available[1, 2] = 0, False
    return from_kernels(kernels, [0.6, 0.3, 0.1], cost, available=available)
