"""How much memory the seeds that run at once may take."""

from collections.abc import Sequence
from typing import Any

from levis_jax._host.machine import free_memory
from levis_jax.limits import GIB, TooLargeError, memory_limit


def chunk_budget(devices: Sequence[Any]) -> int:
    """Bytes for one chunk on all devices together: half of what they have.

    In the host's memory, the package's own limit applies too.
    """
    return (_device_memory(devices) or min(free_memory(), memory_limit())) // 2


def require_room(nbytes: int, seeds: int, devices: Sequence[Any]) -> None:
    """Refuse a chunk that the devices cannot hold, before any of it is allocated."""
    if nbytes > (room := _device_memory(devices) or free_memory()):
        raise TooLargeError(
            f"A chunk of {seeds:,} seeds needs about {nbytes / GIB:,.4g} GiB of memory, and "
            f"{room / GIB:,.4g} GiB is free. Run fewer seeds at once: the default chunk size fits."
        )


def _device_memory(devices: Sequence[Any]) -> int:
    """0 for devices that use the host's memory."""
    return len(devices) * min((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices)
