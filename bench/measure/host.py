"""The host's share of a large study: everything in `levis-jax run` but the device's work."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import levis_jax as lj
from bench.analysis import Row
from bench.measure.clock import memory, once
from bench.sizes import Sizes
from levis_jax import cli
from levis_jax.simulation import Simulation
from levis_jax.simulation.running import chunks
from levis_jax.study.storage.store import Store

EPISODES, CHECKPOINTS = 100, 38  # a short run, with curves as long as those of 10⁴ episodes
FIRST_SEEDS = 2**12
SPEC = f"""
episodes = {EPISODES}
checkpoints = {list(range(EPISODES - CHECKPOINTS + 1, EPISODES + 1))}
[problem]
name = "hard"
[[learner]]
name = "uniform_random"
"""


class _InTurn(contextlib.AbstractContextManager):
    """An executor that does its work at once."""

    def __exit__(self, *_: object) -> None:
        pass

    def submit(self, work: Callable[[], None]) -> Future[None]:
        done: Future[None] = Future()
        done.set_result(work())
        return done


def study(sizes: Sizes, chunk_size: int | None = None) -> Iterator[Row]:
    """One chunk first, which compiles the programs and imports Matplotlib, and then the whole study."""
    first = _host_work(min(chunk_size or FIRST_SEEDS, sizes.host_seeds), chunk_size)
    again = _host_work(first["units"], chunk_size)
    yield _host_work(sizes.host_seeds, chunk_size) | {"compile_seconds": first["seconds"] - again["seconds"]}


def _host_work(seeds: int, chunk_size: int | None) -> Row:
    """What would be done beside the device's work is done after it, and so counted in full."""
    spent = {"advance": 0.0, "result": 0.0, "finish": 0.0}

    def clocked(owner: type, name: str) -> Any:
        method: Callable[..., Any] = getattr(owner, name)

        def call(*arguments: Any, **options: Any) -> Any:
            began = time.perf_counter()
            try:
                return method(*arguments, **options)
            finally:
                spent[name] += time.perf_counter() - began

        return mock.patch.object(owner, name, call)

    start = Simulation.start

    def started(*arguments: Any, **options: Any) -> Any:
        """The first states are made on the device, so the wait for them is the device's."""
        batch = start(*arguments, **options)
        spent["advance"] += once(lambda: [each.state for each in batch.threads])[1]
        return batch

    with (
        mock.patch.object(Simulation, "start", started),
        tempfile.TemporaryDirectory() as folder,
        clocked(Simulation, "advance"),
        clocked(Simulation, "result"),
        clocked(Store, "finish"),
        mock.patch.object(chunks, "ThreadPoolExecutor", lambda _: _InTurn()),
        mock.patch.object(lj.study, "configure"),  # this process has its devices and its cache already
        contextlib.redirect_stdout(io.StringIO()),
    ):
        Path(folder, "spec.toml").write_text(SPEC)
        arguments = ["run", f"{folder}/spec.toml", f"--out={folder}/out", f"--seeds={seeds}"]
        arguments += [f"--chunk-size={chunk_size}"] if chunk_size else []
        whole = once(lambda: cli.app(arguments, standalone_mode=False))[1]
        row = memory() | {"whole_seconds": whole, "parts_seconds": spent}
        status = np.asarray(lj.load(f"{folder}/out").cell().values("status"))
    row |= {"series": "a GPU's chunks" if chunk_size else "own chunks", "seconds": whole - spent["advance"]}
    return row | {"units": len(status), "unit": "seed", "failures": np.count_nonzero(status)}
