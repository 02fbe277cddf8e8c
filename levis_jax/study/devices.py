"""Setting JAX up for a study, and describing what it runs on."""

import contextlib
import os
import platform
from collections.abc import Iterator
from importlib import metadata

import jax
import platformdirs
import psutil

from levis_jax.limits import memory_limit
from levis_jax.study.errors import StudyError
from levis_jax.study.manifest import Environment

# The first process to finish waits this long for the others.
_WAIT_SECONDS = 14 * 24 * 3600


def configure(*, cpu_devices: int | None = None) -> None:
    """Give JAX one CPU device for each usable core, and a compilation cache in the user's cache folder.

    Call it before JAX computes anything. A choice made through JAX's own settings is kept, unless
    `cpu_devices` is given.
    """
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if cpu_devices is None and not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        cpu_devices = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if cpu_devices is not None:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("levis-jax") / "xla"))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@contextlib.contextmanager
def distributed(
    *, coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> Iterator[int]:
    """Join the other processes of a job, give this one's number, and wait for all of them at the end.

    With no arguments, JAX reads them from the cluster. With `coordinator` ("host:port" of process 0),
    nothing is detected, and process 0 listens on that address alone.
    """
    if len({coordinator is None, processes is None, process_id is None}) > 1:
        raise StudyError("Give the coordinator, the number of processes and the process id, or none of them.")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdecimal():
        raise StudyError(f"The coordinator is written host:port, not {coordinator!r}.")
    # Seeds never exchange data, and SIGTERM must reach the study's own handler.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,
            shutdown_timeout_seconds=_WAIT_SECONDS,
        )
    except (ValueError, RuntimeError) as error:
        raise StudyError(f"Cannot join the distributed job: {error}") from error
    yield jax.process_index()
    jax.distributed.shutdown()


def local_devices(count: int | None) -> list[jax.Device]:
    found = jax.local_devices()
    if count is not None and not 1 <= count <= len(found):
        raise StudyError(f"devices must be from 1 to the {len(found)} that JAX has here, not {count}.")
    return found[:count]


def memory_budget(devices: list[jax.Device]) -> int:
    """Bytes for one chunk on all devices together: half of what they have.

    In the host's memory, the package's own limit applies too.
    """
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in devices]
    return (min(limits) * len(devices) or min(psutil.virtual_memory().available, memory_limit())) // 2


def environment(devices: list[jax.Device]) -> Environment:
    own = next((each.version for each in metadata.distributions(name="levis-jax")), "not installed")
    versions = {"levis-jax": own, "python": platform.python_version()}
    return Environment(
        versions=versions | {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy", "scipy")},
        platform=devices[0].platform,
        device=devices[0].device_kind,
        devices=len(devices),
        processes=jax.process_count(),
    )
