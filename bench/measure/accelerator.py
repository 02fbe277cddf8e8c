"""What only an accelerator raises: other tilings, its kernels' times, and a program to compare with."""

import collections
import contextlib
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax

import levis_jax as lj
from bench.analysis import Row
from bench.measure.agreement import with_failures
from bench.measure.clock import turn
from bench.measure.runs import checked, failed, learner_for, timed_runs
from bench.sizes import Sizes
from levis_jax._numerics import xla
from levis_jax.simulation.engines import tiling

SLOWEST = 40  # the kernels that a profile lists


def variant(
    sizes: Sizes, job: str, name: str, changes: dict[str, Any] | None = None, without: tuple[str, ...] = ()
) -> Iterator[Row]:
    """One of the jobs, with `changes` to the accelerator's tiling and `without` some workarounds."""
    grid = lj.instances.gridworld(rows=sizes.grid_side, columns=sizes.grid_side)
    ssp, engine, seeds, episodes = {
        "small": (lj.instances.hard(), "steps", sizes.seeds, sizes.episodes),
        "large": (lj.instances.hard(), "steps", sizes.variant_seeds, sizes.episodes),
        "grid": (grid, "steps", sizes.grid_seeds, sizes.grid_episodes),
        "leaps": (lj.instances.hard(), "leaps", sizes.variant_leap_seeds, max(sizes.leap_episodes)),
    }[job]
    options = {"engine": engine, "checkpoints": None}
    with (
        mock.patch.object(tiling, "ACCELERATOR", tiling.ACCELERATOR._replace(**changes or {})),
        xla.compiling_for(None, without=without),
    ):
        runs, row = timed_runs(sizes, lj.simulate, ssp, seeds, episodes, **options)
        row |= {"series": f"{job}, {name}", "mean_gap_regret": runs.gap_regret[:, -1].mean()}
        row |= checked(sizes, ssp, runs) if engine == "steps" else {}
        yield with_failures(row, failed(runs) | (runs.overshoots > 0))
        if name == "default" and job != "small":
            with _profiled() as profile:
                lj.simulate(ssp, learner_for(ssp), episodes=episodes, seeds=seeds, **options)
            yield profile | {"series": f"{job}, in kernels", "units": seeds, "unit": "seed", "failures": 0}


@contextlib.contextmanager
def _profiled() -> Iterator[Row]:
    """A row that is filled at the end, with the launches and the time spent in them."""
    row: Row = {}
    options, seconds, launches = jax.profiler.ProfileOptions(), collections.Counter(), collections.Counter()
    options.python_tracer_level = options.host_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with turn(), jax.profiler.trace(folder, profiler_options=options):
            yield row
        planes = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb")))).planes
        streams = (line for plane in planes for line in plane.lines if line.name.startswith("Stream"))
        for event in (event for line in streams for event in line.events):
            seconds[event.name] += event.duration_ns / 1e9
            launches[event.name] += 1
    row |= {"seconds": seconds.total(), "launches": launches.total()}
    row["slowest"] = [(name, time, launches[name]) for name, time in seconds.most_common(SLOWEST)]


def baseline(sizes: Sizes, program: str) -> Iterator[Row]:
    """`program SEEDS EPISODES` runs LEVIS on the hard instance, and prints its own time as "1.23 s"."""
    for seeds in (sizes.seeds, sizes.throughput_seeds):
        with turn():
            said = subprocess.check_output([program, str(seeds), str(sizes.episodes)], text=True)
        seconds = float(re.search(r"([\d.]+) s\b", said)[1])
        yield {"series": "baseline", "size": seeds, "seconds": seconds, "units": seeds, "unit": "seed"} | {
            "output": said,
            "failures": 0,
        }
