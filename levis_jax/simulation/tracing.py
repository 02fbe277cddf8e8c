"""Running one seed, with a pause at each plan to write it down."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._host.errors import warn
from levis_jax._host.scalars import check_count
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import Array, norm, numpy_rules, real
from levis_jax._numerics.triangular import solve_upper
from levis_jax.learners.protocol import Epoch, Learner
from levis_jax.limits import require_memory
from levis_jax.simulation.audit import is_covered, is_optimistic
from levis_jax.simulation.engines.plain import stepped
from levis_jax.simulation.epochs import opened, replanned
from levis_jax.simulation.notebook import Notebook, Row
from levis_jax.simulation.request import MAX_SEED, CountOrList, Problems, problems_of
from levis_jax.simulation.simulation import Simulation, warn_of_trouble
from levis_jax.simulation.state import Inputs, RunState
from levis_jax.simulation.traces import Trace

BLOCK = 4096  # steps in one call
TRANSITION_BYTES = 48  # at the peak


@numpy_rules
def trace(
    ssp: Problems,
    learner: Learner,
    *,
    episodes: int,
    seed: int = 0,
    checkpoints: CountOrList | None = None,
    max_steps: int | None = None,
    engine: str = "auto",
    max_transitions: int = 10**7,
) -> Trace:
    """Every epoch and every transition of the run that `simulate` gives this seed, with the same arguments.

    Past `max_transitions` it warns, and goes on with the epochs and their counts alone, as under leaps.
    It raises once the epochs pass the memory limit.

    Args:
        seed: its number.
        max_transitions: the most steps to keep.
        ssp, learner, episodes, checkpoints, max_steps, engine: as in `simulate`.

    Raises:
        ValueError: as in `simulate`, or the epochs pass the memory limit.
    """
    check_count("seed", seed, at_least=0, at_most=MAX_SEED - 1)
    check_count("max_transitions", max_transitions, at_least=0)
    require_memory(TRANSITION_BYTES * max_transitions, f"A trace of {max_transitions:,} transitions")
    options: dict[str, Any] = {"checkpoints": checkpoints, "max_steps": max_steps, "engine": engine}
    simulation = Simulation(ssp, learner, episodes=episodes, devices=jax.local_devices()[:1], **options)
    setup, number = simulation._setup, np.uint32(seed)
    own = jax.device_put(setup.inputs.of(number))  # type: ignore[arg-type]
    notebook = Notebook(jax.device_get(own), int(max_transitions))
    with xla.compiling_for(simulation._workers.platform):
        end = (_by_leaps if own.world.leaps else _by_steps)(simulation, own, number, notebook)
    runs = setup.runs(jax.tree.map(lambda x: np.asarray(x)[None], end))
    warn_of_trouble(runs, learner)
    if not own.world.leaps and runs.steps[0] > max_transitions > 0:
        warn(
            f"The trace keeps the first {max_transitions:,} of {runs.steps[0]:,} steps. See max_transitions."
        )
    named = problems_of(ssp, learner)[0]
    return dataclasses.replace(
        notebook.finished(runs), state_names=named.state_names, action_names=named.action_names
    )


def _by_steps(simulation: Simulation, inputs: Inputs, seed: np.uint32, notebook: Notebook) -> RunState:
    run, row = _first(inputs, seed)
    notebook.begin(row)
    while True:  # every seed ends by max_steps
        run, taken, flags = _walk(inputs, run)
        count, due, running = np.asarray(flags)
        notebook.walked(np.asarray(taken)[:count])
        if due:
            run, row = _next(inputs, run)
            notebook.begin(row)
        elif not running:
            return run


def _by_leaps(simulation: Simulation, inputs: Inputs, seed: np.uint32, notebook: Notebook) -> RunState:
    """The last bit of a plan can move a leapt run, so it is left to the very program that `simulate` uses.

    Each plan is made a second time, for the numbers that the program does not keep.
    """
    program, _, _ = batch = simulation.start([int(seed)])
    state, running = batch.shares[0].state, True
    notebook.begin(_first(inputs, seed)[1])
    while running:  # every seed ends by max_steps
        before = jax.tree.map(lambda x: np.array(x)[0], state)
        state, flags, _ = program.call(state, 1)
        running = bool(np.asarray(flags).any())
        if before.trajectory.due:
            notebook.counted(before)
            notebook.begin(_next(inputs, before)[1] | {"policy": np.array(state.decision.policy)[0]})
    end = jax.tree.map(lambda x: np.array(x)[0], state)
    notebook.counted(end)
    return end


@jax.jit
def _walk(inputs: Inputs, run: RunState) -> tuple[RunState, Array, Array]:
    """Up to `BLOCK` steps: their outcomes, and [how many, whether a plan is due, whether the run goes on]."""

    def step(carry: tuple[RunState, Array, Array]) -> tuple[RunState, Array, Array]:
        run, outcome = stepped(inputs, carry[0])
        return run, carry[1].at[carry[2]].set(outcome), carry[2] + 1

    first = run, jnp.zeros(BLOCK, jnp.int32), jnp.int32(0)
    run, taken, count = jax.lax.while_loop(
        lambda c: c[0].can_step(inputs.world) & (c[2] < BLOCK), step, first
    )
    return run, taken, jnp.stack([count, run.trajectory.due, run.running(inputs.world)])


@jax.jit
def _first(inputs: Inputs, seed: Array) -> tuple[RunState, Row]:
    run, epoch = opened(inputs, seed, jnp.bool(True))
    row = _row(inputs, run, epoch, run.audit.status)
    return run, row | {name: True for name in ("covered", "optimistic") if name in row}


@jax.jit
def _next(inputs: Inputs, run: RunState) -> tuple[RunState, Row]:
    worst = run.audit.status
    run, epoch = replanned(inputs, run.replace(audit=run.audit.replace(status=jnp.zeros_like(worst))))
    row = _row(inputs, run, epoch, run.audit.status)
    return run.replace(audit=run.audit.replace(status=jnp.maximum(worst, run.audit.status))), row


def _row(inputs: Inputs, run: RunState, epoch: Epoch, status: Array) -> Row:
    world, here, region = inputs.world, run.trajectory, epoch.region
    row: Row = {
        "step": here.steps,
        "episode": here.episodes,
        "gap_regret": here.sums[1].sum(),
        "status": status,
    }
    row |= {"policy": run.decision.policy, "info": run.audit.info}
    if epoch.value is not None:
        row["value"] = real(epoch.value)
        if run.decision.trigger is not None:
            row["optimistic"] = is_optimistic(world, epoch)
    if region is not None:
        size = region.factor.shape[-1]
        blocks = real(region.factor).reshape(-1, size, size)
        inverse = jax.vmap(solve_upper, (0, None))(blocks.mT, jnp.eye(size))
        row |= {"center": real(region.center), "radius": real(region.radius)}
        row["half_width"] = region.radius * norm(inverse, axis=2).ravel()
        if world.theta is not None:
            row |= {"distance": region.distance(world.theta), "covered": is_covered(world, epoch)}
    return row
