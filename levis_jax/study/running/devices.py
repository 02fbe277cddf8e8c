"""Setting JAX up for a study, on one host or on several, and describing what it runs on."""

import contextlib
import json
import os
import platform
import socket
import sys
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

import jax

from levis_jax._compilation import store
from levis_jax._compilation.code import BUILD
from levis_jax._host.errors import StudyError, warn
from levis_jax._host.machine import usable_cores
from levis_jax.simulation.programs.workers import cpu_devices_chosen
from levis_jax.study.storage.manifest import Machine

CACHE_BYTES = 2**30
# The first process to finish waits this long for the others.
_WAIT_SECONDS = 14 * 24 * 3600
_GREETING_MILLISECONDS = 300_000
_VISIBLE = ("jax_cuda_visible_devices", "jax_rocm_visible_devices")


def configure(*, cpu_devices: int | None = None, jax_cache: bool = True) -> None:
    """Give JAX one CPU device for each usable core, and a compilation cache for your own jitted code.

    Call it before JAX computes anything. A choice made through JAX's own settings is kept, unless
    `cpu_devices` is given. The package's runs use every core and keep their programs without it.

    Args:
        jax_cache: False leaves JAX's cache as it is.
    """
    if cpu_devices is None and not cpu_devices_chosen():
        cpu_devices = usable_cores()
    if cpu_devices is not None:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    if jax_cache and jax.config.values["jax_compilation_cache_dir"] is None and (root := store.root()):
        trim_cache(root / "xla")
        jax.config.update("jax_compilation_cache_dir", str(root / "xla"))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def trim_cache(folder: Path) -> None:
    """Delete the entries of JAX's cache that were used least recently, down to `CACHE_BYTES`.

    JAX's own bound needs a second file for each entry, and stores nothing more once a kill has lost one.
    """
    with contextlib.suppress(OSError):  # the folder may be read-only, and other jobs trim it too
        entries, size = {entry: entry.stat() for entry in folder.glob("*-cache")}, 0
        for entry in sorted(entries, key=lambda each: -max(entries[each].st_atime, entries[each].st_mtime)):
            size += entries[entry].st_size
            if size > CACHE_BYTES:
                entry.unlink()


def default_dtype(devices: list[jax.Device]) -> Literal["float32", "float64"]:
    """Of a study whose spec names none."""
    return "float32" if devices[0].platform == "tpu" else "float64"


def environment(devices: list[jax.Device]) -> Machine:
    versions = {"levis-jax": BUILD, "python": platform.python_version()}
    return Machine(
        versions=versions | {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy", "scipy")},
        platform=devices[0].platform,
        device=devices[0].device_kind,
        devices=len(devices),
        processes=jax.process_count(),
    )


@contextlib.contextmanager
def distributed(
    *, coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> Iterator[int]:
    """Join the other processes of a job, give this one's number, and wait for all of them at the end.

    With no arguments, JAX reads them from the cluster. With `coordinator` ("host:port" of process 0),
    nothing is detected, and process 0 listens on that address alone, or on JAX_COORDINATOR_BIND_ADDRESS.
    The processes of one host share its GPUs out, unless JAX_LOCAL_DEVICE_IDS names each one's own.

    Args:
        coordinator, processes, process_id: all three, or none. Processes count from 0.

    Raises:
        StudyError: only some are given, or the job cannot be joined.
    """
    if len({coordinator is None, processes is None, process_id is None}) > 1:
        raise StudyError("Give the coordinator, the number of processes and the process id, or none of them.")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
        raise StudyError(f"The coordinator is written host:port, not {coordinator!r}.")
    # Seeds never exchange data, and SIGTERM must reach the study's own handler.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)
    visible = {name: jax.config.values[name] for name in _VISIBLE}
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator,
            shutdown_timeout_seconds=_WAIT_SECONDS,
        )
        if not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
            _take_own_gpus(visible)
    except (ValueError, RuntimeError) as error:
        raise StudyError(f"Cannot join the distributed job: {error}") from error
    yield jax.process_index()
    jax.distributed.shutdown()


def own_gpus(hosts: Sequence[str], process: int, gpus: int) -> str:
    """The GPUs of one process, as JAX's setting lists them. Processes with equal `hosts` see the same `gpus`.

    Where their number is not known, and so 0, each process takes one.
    """
    rank, sharing = hosts[:process].count(hosts[process]), hosts.count(hosts[process])
    if sharing == 1:
        return "all"
    return ",".join(map(str, range(rank, gpus, sharing) or [rank % gpus if gpus else rank]))


def _take_own_gpus(chosen: dict[str, str]) -> None:
    """JAX would give a scheduler's task one GPU, however many it has, and any other process all of them."""
    # JAX has no public way to exchange anything before its devices exist.
    job: Any = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if not hasattr(getattr(job, "client", None), "blocking_key_value_get"):
        warn(
            f"With JAX {jax.__version__}, the processes of a host cannot share out its GPUs, so each has "
            "what JAX gave it. Name each one's own in JAX_LOCAL_DEVICE_IDS."
        )
        return
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = len(listed.split(",")) if listed else len(list(Path("/dev").glob("nvidia[0-9]*")))
    job.client.key_value_set(f"levis_jax/host/{job.process_id}", json.dumps([socket.gethostname(), listed]))
    hosts = [
        job.client.blocking_key_value_get(f"levis_jax/host/{process}", _GREETING_MILLISECONDS)
        for process in range(job.num_processes)
    ]
    for name, before in chosen.items():
        jax.config.update(name, own_gpus(hosts, job.process_id, gpus) if before == "all" else before)
