"""Many truths in one run, and a learner outside the simulator."""

import functools
import time
from collections.abc import Iterator

import jax
import numpy as np

import levis_jax as lj
from bench.analysis import Row
from bench.measure.agreement import with_failures
from bench.measure.clock import once, timed
from bench.measure.runs import failed
from bench.sizes import Sizes


def truths(sizes: Sizes) -> Iterator[Row]:
    """The hard instance, and the same with a θ* of its own for each seed. Solving them all is timed too."""
    ssp, rng = lj.instances.hard(), np.random.default_rng(0)
    scales = np.column_stack([rng.uniform(-1, 1, (sizes.truths, 4)), np.ones(sizes.truths)])
    many, seconds = once(lambda: [ssp.with_theta(ssp.theta * scale) for scale in scales])
    learner = lj.Levis(4.0)  # the largest B* of any
    for series, problem in (("one", ssp), ("many", many)):
        call = functools.partial(lj.simulate, problem, learner, episodes=sizes.episodes, seeds=sizes.truths)
        runs, row = timed(sizes, call, functools.partial(call, max_steps=1))
        row |= {"series": series, "units": sizes.truths, "unit": "seed"}
        yield with_failures(row | ({"build_seconds": seconds} if problem is many else {}), failed(runs))


def agent(sizes: Sizes) -> Iterator[Row]:
    """`act` and `observe` on a trace's transitions, at the steps after which no plan is made."""
    grid = lj.instances.gridworld(rows=sizes.grid_side, columns=sizes.grid_side)
    inline = "" if jax.config.read("jax_cpu_enable_async_dispatch") else ", inline"
    for series, ssp, learner, episodes in (
        ("hard", lj.instances.hard(), lj.Levis(3.0), sizes.episodes),
        ("grid", grid, lj.TightLevis(), sizes.grid_episodes),
    ):
        steps = lj.trace(ssp, learner, episodes=episodes).transitions
        transitions = np.transpose([steps.state, steps.action, steps.next_state]).tolist()
        _replay(lj.Agent(ssp.model, learner), transitions)  # to compile
        yield {"series": series + inline} | _replay(lj.Agent(ssp.model, learner), transitions)


def _replay(player: lj.Agent, transitions: list[list[int]]) -> Row:
    seconds, parted = [], 0
    for state, action, next_state in transitions:
        epochs, began = player.epochs, time.perf_counter()
        parted += player.act(state) != action
        player.observe(state, action, next_state)
        seconds += [time.perf_counter() - began] * (player.epochs == epochs)
    return {"seconds": sum(seconds), "units": len(seconds), "unit": "step", "failures": parted}
