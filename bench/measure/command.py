"""`levis-jax run` as a whole process, from its imports to its figures."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import levis_jax as lj
from bench.analysis import Row
from bench.measure.agreement import with_failures
from bench.measure.clock import peak_bytes
from bench.measure.runs import checked, failed
from bench.sizes import Sizes


def run(sizes: Sizes) -> Iterator[Row]:
    """Twice on one compilation cache, which starts empty."""
    flags = {"--seeds": sizes.command_seeds, "--episodes": sizes.command_episodes}
    command = [sys.executable, "-m", "levis_jax", "run", *(f"{flag}={n}" for flag, n in flags.items() if n)]
    with tempfile.TemporaryDirectory() as folder:
        cache = {"LEVIS_JAX_CACHE": f"{folder}/programs", "JAX_ENABLE_COMPILATION_CACHE": "false"}
        # This process may hold an accelerator too.
        environment = os.environ | cache | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        rows = {
            name: _watch(
                [*command, "--out", f"{folder}/{name}"], environment, Path(folder), sizes.job_limit / 2
            )
            for name in ("cold", "warm")
        }
        for name, row in rows.items():
            levis, *baselines = (cell.runs for cell in lj.load(f"{folder}/{name}").select())
            bad = np.concatenate([failed(levis), *(runs.status != lj.Status.OK for runs in baselines)])
            row |= {"series": name, "units": 1, "unit": "process", "episodes": levis.episodes[-1]}
            yield with_failures(row | checked(sizes, lj.instances.hard(), levis), bad)


def _watch(command: list[str], environment: dict[str, str], folder: Path, limit: float) -> Row:
    log, began = folder / "log", time.perf_counter()
    with log.open("w") as file:
        process = subprocess.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT)
    while time.perf_counter() - began < limit:
        done, status, usage = os.wait4(process.pid, os.WNOHANG)
        if done and status:
            raise RuntimeError(f"The command failed: {log.read_text()[-1000:]}")
        if done:
            return {"seconds": time.perf_counter() - began, "peak_bytes": peak_bytes(usage)}
        time.sleep(0.01)
    process.kill()
    raise TimeoutError(f"The command ran for more than {limit:.0f} s.")
