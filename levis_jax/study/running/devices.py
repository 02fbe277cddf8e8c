"""Setting JAX up for a study, and describing what it runs on."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Literal

import jax
import platformdirs

from levis_jax._host.machine import usable_cores
from levis_jax._host.version import __version__
from levis_jax.simulation.workers import cpu_devices_chosen
from levis_jax.study.errors import StudyError
from levis_jax.study.running import cache
from levis_jax.study.storage.manifest import Environment


def configure(*, cpu_devices: int | None = None) -> None:
    """Give JAX one CPU device for each usable core, and a compilation cache in the user's cache folder.

    Call it before JAX computes anything. A choice made through JAX's own settings is kept, unless
    `cpu_devices` is given.
    """
    if cpu_devices is None and not cpu_devices_chosen():
        cpu_devices = usable_cores()
    if cpu_devices is not None:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("levis-jax") / "xla"
        cache.trim(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    cache.drop_broken(Path(jax.config.values["jax_compilation_cache_dir"]))


def local_devices(count: int | None) -> list[jax.Device]:
    found = jax.local_devices()
    if count is not None and not 1 <= count <= len(found):
        raise StudyError(f"devices must be from 1 to the {len(found)} that JAX has here, not {count}.")
    return found[:count]


def default_dtype(devices: list[jax.Device]) -> Literal["float32", "float64"]:
    """Of a study whose spec names none."""
    return "float32" if devices[0].platform == "tpu" else "float64"


def environment(devices: list[jax.Device]) -> Environment:
    versions = {"levis-jax": __version__, "python": platform.python_version()}
    return Environment(
        versions=versions | {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy", "scipy")},
        platform=devices[0].platform,
        device=devices[0].device_kind,
        devices=len(devices),
        processes=jax.process_count(),
    )
