"""Where the time of a run goes. This file alone drives an engine round by round."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import jax
import numpy as np
import scipy.optimize

import levis_jax as lj
from bench.analysis import Row
from bench.measure.agreement import with_failures
from bench.measure.clock import memory, once
from bench.measure.runs import checked, failed, learner_for
from bench.sizes import Sizes
from levis_jax.simulation import Simulation
from levis_jax.simulation.programs.workers import Workers

MAX_CALLS = 10**7


def split(sizes: Sizes, problem: str) -> Iterator[Row]:
    """One worker's share of the headline or gridworld case, so that all the time is that worker's.

    A first pass runs one round in each call, to count the lanes that move. A second varies the rounds in
    each call, and least squares gives the time of a step round, a plan round and a call.
    """
    if problem == "hard":
        ssp, seeds, episodes = lj.instances.hard(), sizes.seeds, sizes.episodes
    else:
        ssp = lj.instances.gridworld(rows=sizes.grid_side, columns=sizes.grid_side)
        seeds, episodes = sizes.grid_seeds, sizes.grid_episodes
    seeds = -(-seeds // Workers.on(None).size)
    simulation = Simulation(ssp, learner_for(ssp), episodes=episodes, devices=jax.local_devices()[:1])
    program = simulation.start(seeds).program
    tiling = program.engine

    def calls(lengths: list[int]) -> Iterator[tuple[object, np.ndarray, float]]:
        """The batch, the step and plan rounds [2], and the seconds of each call."""
        batch = simulation.start(seeds)
        (thread,) = jax.block_until_ready(batch.threads)
        for rounds in itertools.islice(itertools.cycle(lengths), MAX_CALLS):
            (state, running, done), seconds = once(functools.partial(program.call, thread.state, rounds))
            thread = thread._replace(state=state)
            yield batch._replace(threads=[thread]), np.asarray(done)[0], seconds
            if not running.any():
                return
        raise RuntimeError(f"The run had not finished after {MAX_CALLS:,} calls.")

    compile_seconds = once(lambda: next(calls([0])))[1]
    moved, before = 0, np.zeros(seeds, int)
    for batch, _, _ in calls([1]):
        steps = np.array(batch.threads[0].state.trajectory.steps)
        moved, before = moved + np.count_nonzero(steps != before), steps
    runs = simulation.result(batch)

    samples = np.array([(*done, 1, seconds) for _, done, seconds in calls([1, 2, 3, 5, 8])])
    each, residual = scipy.optimize.nnls(samples[:, :3], samples[:, 3])
    step_rounds, plan_rounds = samples[:, :2].sum(axis=0)
    stepping, planning = each[0] * step_rounds, each[1] * plan_rounds
    busy = moved / (step_rounds * tiling.step_lanes)
    kept = runs.steps.sum() / (moved * tiling.length)
    planned = runs.epochs.sum() / (plan_rounds * tiling.plan_lanes)
    parts = {
        "steps kept": stepping * busy * kept,
        "steps thrown away": stepping * busy * (1 - kept),
        "idle lanes, stepping": stepping * (1 - busy),
        "plans": planning * planned,
        "idle lanes, planning": planning * (1 - planned),
    }
    row = {"series": problem, "seconds": stepping + planning, "compile_seconds": compile_seconds, **memory()}
    row |= {
        "units": seeds,
        "unit": "seed",
        "episodes": episodes,
        "parts": parts,
        "tiling": dataclasses.asdict(tiling),
    }
    row |= {"step_rounds": step_rounds, "plan_rounds": plan_rounds, "call_seconds": each[2]}
    row |= {"step_utilisation": busy * kept, "plan_utilisation": planned}
    row |= {"fit_residual": residual / np.linalg.norm(samples[:, 3])}
    yield with_failures(row | checked(sizes, ssp, runs), failed(runs))
