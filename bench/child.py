"""One job in a fresh process, which gives it its own devices, float type, caches and peak memory."""

import importlib
import json
import os
import platform
import sys
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.cases import Job, cores
from bench.sizes import Sizes

LIBRARIES = ("jax", "jaxlib", "numpy", "scipy", "numba", "clarabel", "cvxpy")


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def main(request: dict[str, Any]) -> None:
    job, output = Job(**request["job"]), Path(request["output"])
    if job.one_core and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import jax  # after the affinity is set, which its threads inherit

    from bench.measure.clock import queue_up

    queue_up()
    jax.config.update("jax_enable_x64", job.dtype == "float64")
    jax.config.update("jax_cpu_enable_async_dispatch", job.async_dispatch)
    if job.devices:
        jax.config.update("jax_num_cpu_devices", job.devices)
    jax.config.update("jax_compilation_cache_dir", None)
    os.environ["LEVIS_JAX_CACHE"] = str(output.parent / job.cache) if job.cache else "off"
    warnings.filterwarnings("ignore", r"\d+ of \d+ seeds are")  # the rows count them

    device = jax.local_devices()[0]
    versions = {name: each.version for name in LIBRARIES for each in metadata.distributions(name=name)}
    machine = {
        "platform": device.platform,
        "device": processor() if device.platform == "cpu" else device.device_kind,
        "devices": jax.local_device_count(),
        "processor": processor(),
        "cores": cores(),
        "versions": versions | {"python": platform.python_version()},
    }
    module, name = job.function.split(".")
    function = getattr(importlib.import_module(f"bench.measure.{module}"), name)
    for row in function(Sizes(**request["sizes"]), **job.arguments):
        with output.open("a") as file:
            row = {"dtype": job.dtype, **row, "machine": machine}
            print(json.dumps(row, default=lambda number: number.item()), file=file)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
