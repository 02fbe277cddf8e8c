"""Problems that come as tables: reading one, and learning one."""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import levis_jax as lj
from bench.analysis import Row
from bench.measure.agreement import with_failures
from bench.measure.clock import memory, once, timed
from bench.sizes import Sizes

ACTIONS, SUCCESSORS = 4, 5


def csv(sizes: Sizes, rows: int) -> Iterator[Row]:
    """Named states. Every step costs 1.5 and ends the episode with probability 0.2, so V* is 7.5."""
    states, rng = max(rows // (ACTIONS * SUCCESSORS), 1), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "table.csv")).open("w") as file:
            file.write("state,action,next_state,probability,cost\n")
            for state, action in np.ndindex(states, ACTIONS):
                ends = ["end", *(f"s{to}" for to in rng.integers(states, size=SUCCESSORS - 1))]
                file.writelines(f"s{state},a{action},{end},{1 / SUCCESSORS},1.5\n" for end in ends)
        ssp, seconds = once(lambda: lj.from_csv(path))
    row = memory() | {"series": "`from_csv`", "seconds": seconds, "size": rows, "units": rows, "unit": "row"}
    error = abs(lj.evaluate(ssp, np.zeros(ssp.model.states, int)).start_value - 1.5 * SUCCESSORS)
    yield row | {"error": error, "tolerance": 1e-7, "oracle": "closed form", "failures": 0}


def betting(sizes: Sizes) -> Iterator[Row]:
    options = {"episodes": sizes.taxi_episodes, "seeds": 1}
    call = functools.partial(lj.simulate, lj.instances.taxi(), lj.Betting(), **options)
    runs, row = timed(sizes, call, functools.partial(call, max_steps=1))
    row |= {"series": f"Taxi, with gap regret {runs.gap_regret[0, -1]:,.0f}", "units": sizes.taxi_episodes}
    yield with_failures(row | {"unit": "episode"}, (runs.status != lj.Status.OK) | ~runs.optimistic)
