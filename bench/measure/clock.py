"""Time and memory."""

import contextlib
import fcntl
import functools
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

from bench.analysis import Row
from bench.runner import TURNS
from bench.sizes import Sizes

T = TypeVar("T")


@functools.cache
def queue_up() -> int | None:
    """Join the jobs that run at once. None of them is timed until all have come to their first `turn`."""
    if TURNS not in os.environ:
        return None
    lock = os.open(os.environ[TURNS], os.O_RDWR | os.O_CREAT)
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """A time in which no other job is being timed."""
    if (lock := queue_up()) is None:
        yield
        return
    fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)


def once(call: Callable[[], T]) -> tuple[T, float]:
    began = time.perf_counter()
    result = jax.block_until_ready(call())
    return result, time.perf_counter() - began


def timed(sizes: Sizes, call: Callable[[], T], warm_up: Callable[[], Any] | None = None) -> tuple[T, Row]:
    """The last result, and its timings. `warm_up` is a cheap call that compiles all that `call` needs."""
    row: Row = {}
    if warm_up is not None:
        row["compile_seconds"] = max(once(warm_up)[1] - once(warm_up)[1], 0)
    with turn():
        samples, began = [], time.process_time()
        for _ in range(max(sizes.repeats, 1)):
            result, seconds = once(call)
            samples.append(seconds)
            if sum(samples) >= sizes.patience:
                break
        row["busy_cores"] = (time.process_time() - began) / sum(samples)
    return result, row | {"seconds": statistics.median(samples), "samples": samples} | memory()


def timed_kernel(sizes: Sizes, function: Callable[..., T], *arguments: Any) -> tuple[T, Row]:
    """`timed` for a function under `jit`, with its arguments already on the device."""
    arguments = jax.block_until_ready(jax.device_put(arguments))
    program, compile_seconds = once(lambda: jax.jit(function).lower(*arguments).compile())
    result, row = timed(sizes, lambda: program(*arguments))
    return result, row | {"compile_seconds": compile_seconds}


def peak_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def memory() -> Row:
    row = {"peak_bytes": peak_bytes(resource.getrusage(resource.RUSAGE_SELF))}
    if counters := jax.local_devices()[0].memory_stats():
        row["device_peak_bytes"] = counters.get("peak_bytes_in_use")
    return row
