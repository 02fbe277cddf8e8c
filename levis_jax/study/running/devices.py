"""Setting JAX up for a study, and describing what it runs on."""

import contextlib
import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Literal

import jax

from levis_jax._compilation import store
from levis_jax._compilation.code import BUILD
from levis_jax._host.machine import usable_cores
from levis_jax.simulation.programs.workers import cpu_devices_chosen
from levis_jax.study.errors import StudyError
from levis_jax.study.storage.manifest import Machine

CACHE_BYTES = 2**30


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


def local_devices(count: int | None) -> list[jax.Device]:
    found = jax.local_devices()
    if count is not None and not 1 <= count <= len(found):
        raise StudyError(f"devices must be from 1 to the {len(found)} that JAX has here, not {count}.")
    return found[:count]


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
