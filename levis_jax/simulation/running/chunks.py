"""How much memory the seeds that run at once may take, and running more seeds than fit."""

import collections
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from levis_jax._host.errors import warn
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


def even_size(seeds: int, largest: int) -> int:
    """The smallest chunk size that needs no more chunks than `largest` does."""
    chunks = -(-seeds // largest)
    return -(-seeds // chunks)


def in_chunks(parts: Iterable[range], size: int, run: Callable[[range, int], Callable[[], None]]) -> None:
    """Call `run(chunk, size)` on the parts, in order and in chunks of at most `size`.

    `run` does the device's work, and returns the host's, which is done beside the next chunk. If the device
    runs out of memory, the size is halved and the chunk's seeds are run again.
    """
    left = collections.deque(parts)
    delivery: Future[None] | None = None
    with ThreadPoolExecutor(1) as host:
        try:
            while left:  # each pass finishes some seeds or halves the size
                chunk = left.popleft()
                if len(chunk) > size:
                    left.appendleft(chunk[size:])
                    chunk = chunk[:size]
                try:
                    deliver = run(chunk, size)
                except Exception as error:
                    if not ran_out(error):
                        raise
                    size = _halved(size, error)
                    left.appendleft(chunk)
                    continue
                finally:
                    if delivery:
                        delivery.result()
                delivery = host.submit(deliver)
                del deliver  # it holds the chunk on the device
        finally:
            if delivery:
                delivery.result()


def _halved(size: int, error: Exception) -> int:
    if size == 1:
        raise TooLargeError(f"The device has no memory for even one seed. {error}") from error
    half = -(-size // 2)
    warn(f"The device ran out of memory with {size:,} seeds at once. The run goes on with {half:,}.")
    return half
