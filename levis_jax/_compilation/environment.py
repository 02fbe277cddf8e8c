"""All that decides a compiled program, apart from its code and its arguments."""

import functools
import hashlib
import os
import platform
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.extend
import jaxlib
import numpy as np

from levis_jax import limits
from levis_jax._numerics import xla

CPUINFO = Path("/proc/cpuinfo")
_CPU_FIELDS = re.compile(r"(vendor_id|cpu family|model|model name|flags|Features|CPU \w+|isa|cpu)\s*:")
# What JAX logs, where it caches and how many CPU devices it offers change no program.
_NO_EFFECT = re.compile(r"(^|_)(log|logging|explain)(_|$)|compilation_cache|persistent_cache|num_cpu_devices")


def settings() -> tuple[Any, ...]:
    """Those that can change within a process: JAX's, and the package's own."""
    values = jax.config.values
    chosen = tuple((name, values[name]) for name in _effective(len(values)))
    return chosen, xla.target(), tuple(filter(xla.needed, xla.WORKAROUNDS)), os.environ.get(limits.VARIABLE)


def digest(devices: Sequence[Any], *more: Any) -> str:
    """A name for the text of `more`, on this machine, with these libraries, settings and devices."""
    hardware = [(each.id, each.platform, each.device_kind, each.client.platform_version) for each in devices]
    # XLA reads its flags once, so the environment alone may no longer say what they are.
    flags = jax.extend.backend.get_compile_options(1, 1).SerializeAsString()
    variables = [*map(os.environ.get, ("XLA_FLAGS", "LIBTPU_INIT_ARGS"))]
    return machine_digest(hardware, settings(), flags, variables, more)


def machine_digest(*more: Any) -> str:
    """A name for the text of `more`, on this machine and with these libraries."""
    return hashlib.sha256(repr((_machine(), more)).encode()).hexdigest()


@functools.cache
def _effective(count: int) -> list[str]:
    """The names of JAX's settings. Its modules add to their `count` as they are imported."""
    return sorted(name for name in jax.config.values if not _NO_EFFECT.search(name))


@functools.cache
def _machine() -> tuple[Any, ...]:
    """XLA compiles for the processor's own instructions, and splits loops by the cores that it may use."""
    lines = CPUINFO.read_text().splitlines() if CPUINFO.exists() else []
    processor = sorted(set(filter(_CPU_FIELDS.match, lines))) or platform.node()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    libraries = jax.__version__, jaxlib.__version__, np.__version__, metadata.version("optax")
    return processor, cores, platform.machine(), sys.platform, sys.version, libraries
