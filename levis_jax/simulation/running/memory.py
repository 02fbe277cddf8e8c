"""How much memory the seeds that run at once may take."""

from collections.abc import Sequence
from typing import Any

import jax

from levis_jax._host.machine import free_memory
from levis_jax.limits import GIB, TooLargeError, memory_limit


def chunk_budget(devices: Sequence[Any]) -> int:
    """Bytes for one chunk on all devices together: half of what is free.

    The chunk before it may still be there. In the host's memory, the package's own limit applies too.
    """
    free = device_memory(devices)
    return (min(free_memory(), memory_limit()) if free is None else free) // 2


def require_room(nbytes: int, seeds: int, devices: Sequence[Any]) -> None:
    """Refuse a chunk that the devices cannot hold, before any of it is allocated."""
    free = device_memory(devices)
    if nbytes > (room := free_memory() if free is None else free):
        raise TooLargeError(
            f"A chunk of {seeds:,} seeds needs about {nbytes / GIB:,.4g} GiB of memory, and "
            f"{room / GIB:,.4g} GiB is free. Run fewer seeds at once: the default chunk size fits."
        )


def device_memory(devices: Sequence[Any]) -> int | None:
    """The free bytes, if each device had as few as the fullest. None if they use the host's memory."""
    counters = [device.memory_stats() or {} for device in devices]
    if not all(each.get("bytes_limit") for each in counters):
        return None
    return len(devices) * min(each["bytes_limit"] - each.get("bytes_in_use", 0) for each in counters)


def ran_out(error: Exception) -> bool:
    """Whether a device had no memory left. JAX raises either type."""
    return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)
