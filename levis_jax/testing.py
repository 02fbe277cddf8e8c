"""The contract of a learner, as one check that a user's test suite can call."""

import contextlib
import dataclasses
from typing import Any

import jax
import numpy as np

from levis_jax._host.errors import warn
from levis_jax.learners import Learner, StepLearner
from levis_jax.learners.protocol import policy_rows
from levis_jax.problems import SSP, Model, from_kernels
from levis_jax.simulation import Runs, Simulation
from levis_jax.simulation.core.epochs import first_state, replan
from levis_jax.simulation.core.state import Inputs, RunState, Trajectory, visits_of
from levis_jax.simulation.programs.copies import copied_tables
from levis_jax.simulation.programs.setup import set_up
from levis_jax.status import Status

__all__ = ["check_learner"]

_LARGE = 307  # states, at which a copy shows. No other array has a multiple of this size.
_CHAINS, _LINKS, _NUMBERS = 32, 64, 2**22


def check_learner(
    learner: Learner, *, ssp: SSP | None = None, episodes: int = 200, leaps: bool = False
) -> None:
    """Raise AssertionError unless the learner finishes its runs and can be reproduced, batched and resumed.

    If it declares that it can leap, or with `leaps`, its triggers and its 64-bit counts are checked too.

    A compiled `StepLearner` gets a warning if its steps copy or rewrite a whole table.

    The default problem has 5 states, 3 actions (one of them unavailable in one state), d = 3 and B* < 9. A
    learner that fails on its features gets the same problem as a table.

    Args:
        learner: yours.
        ssp, episodes: the problem to run it on, and for how long.
    """
    tabular = False
    try:
        _check_runs(learner, ssp or _problem(5), episodes, leaps)
    except (ValueError, TypeError, IndexError) as error:
        if ssp:
            raise
        try:
            _check_runs(learner, _problem(5, tabular := True), episodes, leaps)
        except (ValueError, TypeError, IndexError):
            raise error from error.__cause__
    if isinstance(own := learner._unwrapped, StepLearner) and own._compiled:
        with contextlib.suppress(ValueError, TypeError):  # it may be written for the small problem alone
            _warn_of_copies(own, ssp or _problem(_LARGE, tabular))


def _check_runs(learner: Learner, ssp: SSP, episodes: int, leaps: bool) -> None:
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
            if not learner._compiled:  # its triggers are the package's, or it raises
                finish(Simulation(ssp, learner, episodes=episodes, engine="leaps"), [0])
                return
            setup = set_up(ssp, learner, 1, None, None, leaps=True)
            with setup.code.tracing():
                _check_leaps(setup.inputs)


def _warn_of_copies(learner: StepLearner, ssp: SSP) -> None:
    if copied := copied_tables(set_up(ssp, learner, 1, None, None, platform="cpu")):
        warn(
            f"Each step of {type(learner).__name__} copies or rewrites the whole of {', '.join(copied)}, so "
            "it takes time in proportion to the number of states. Write single entries or rows with `.at`, "
            "and do not read a table as it was after writing to it."
        )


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
        if field.name not in ("episodes", "changes", "info", "policy", "stepwise") and expected is not None:
            np.testing.assert_array_equal(getattr(part, field.name), expected[rows], f"{fault}: {field.name}")


def _problem(states: int, tabular: bool = False) -> SSP:
    rng, goal = np.random.default_rng(0), np.eye(states)[-1]
    kernels = 0.85 * rng.dirichlet(np.full(states, 0.5), (3, states, 3)) + 0.15 * goal
    kernels[:, -1] = goal
    cost, available = rng.uniform(0.3, 1, (states, 3)), np.ones((states, 3), bool)
    cost[-1], available[1, 2] = 0, False
    ssp = from_kernels(kernels, [0.6, 0.3, 0.1], cost, available=available)
    return ssp.with_model(Model.tabular(states, 3, cost, available=available)) if tabular else ssp
