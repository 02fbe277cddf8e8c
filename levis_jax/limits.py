"""The memory limit, which refuses a job before it allocates."""

import math
import os

from levis_jax._host.machine import total_memory

VARIABLE = "LEVIS_JAX_MAX_GIB"
DEFAULT_GIB = 4
GIB = 2**30


class TooLargeError(ValueError):
    """A problem or a run needs more memory than the limit allows."""


def memory_limit() -> int:
    """The limit in bytes: what LEVIS_JAX_MAX_GIB says, or else 4 GiB, or a container's smaller quota."""
    text = os.environ.get(VARIABLE)
    if not text:
        return min(DEFAULT_GIB * GIB, total_memory())
    try:
        limit = float(text) * GIB
    except ValueError:
        limit = math.nan
    if not 0 < limit < math.inf:
        raise ValueError(f"{VARIABLE} must be a positive number of GiB, not {text!r}")
    return int(limit)


def require_memory(nbytes: float, what: str) -> None:
    """Raise `TooLargeError` if `what`, which takes `nbytes`, is over the limit."""
    limit = memory_limit()
    if nbytes > limit:
        size = f"about {nbytes / GIB:,.4g} GiB" if nbytes < 1e300 else "more than 1e+290 GiB"
        raise TooLargeError(
            f"{what} needs {size} of memory, and the limit is {limit / GIB:,.4g} GiB. "
            f"Make it smaller, or raise the limit with the environment variable {VARIABLE}."
        )
