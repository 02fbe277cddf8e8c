"""Running more seeds than fit at once."""

import collections
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from levis_jax._host.errors import warn
from levis_jax.limits import TooLargeError
from levis_jax.simulation.running.memory import ran_out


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
