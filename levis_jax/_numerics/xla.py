"""Every workaround for XLA, with its reason, and the platform and the versions that need it.

None changes a result by more than rounding. `tests/test_xla.py` fails when the symptom of one has gone, and
`python -m bench --only workarounds` times the main job without each.

Two more are whole algorithms, and serve every platform because they fix a seed's draws or its rounding:
`threefry` and `triangular`. The same tests watch their reasons.
"""

import functools
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import jaxlib.version

T = TypeVar("T")
SHORT = 16


class Workaround(NamedTuple):
    reason: str
    platform: str = "cpu"
    fixed_in: tuple[int, ...] | None = None  # the first jaxlib that is known not to need it


WORKAROUNDS = {
    "fused_reductions": Workaround(
        "Sums and minima go to a library that is several times slower on short axes, and that blocks fusion."
    ),
    "barriers": Workaround("A small result is fused into each large loop that uses it, and computed again."),
    "kept_barriers": Workaround(
        "One pass removes the barriers before fusion, and another fails on them.", fixed_in=(0, 11, 2)
    ),
    "partial_sort": Workaround("A slice after top_k is merged into it, and the whole array is sorted."),
    "wide_vectors": Workaround("Code for a CPU with AVX-512 uses only half of each register."),
    "serial_loops": Workaround("Loops are split among the cores, even when each core has a worker already."),
}

_target = jax.make_user_context((None, frozenset()))


def compiling_for(platform: str | None, *, without: Collection[str] = ()) -> AbstractContextManager[Any]:
    """Trace for `platform` (by default JAX's own), and leave some workarounds out to measure them."""
    return _target((platform, _target.value[1] | frozenset(without)))


def needed(name: str) -> bool:
    """Whether the program that is being traced gets a workaround."""
    workaround, (platform, without) = WORKAROUNDS[name], _target.value
    fixed = workaround.fixed_in is not None and jaxlib.version.__version_info__ >= workaround.fixed_in
    return workaround.platform == (platform or jax.default_backend()) and not fixed and name not in without


def compiler_options(device: Any, *, workers: int) -> dict[str, Any]:
    """For a program that `workers` run at once. An option that this XLA does not know is left out."""
    skipped = ["cse_barrier_expander", "small-while-loop-hoisting"] * needed("kept_barriers")
    skipped += ["cpu-parallel-task-assigner"] * (workers > 1 and needed("serial_loops"))
    options: dict[str, Any] = {"xla_disable_hlo_passes": ",".join(skipped)} if skipped else {}
    if needed("wide_vectors"):
        options["xla_cpu_prefer_vector_width"] = 512
    return {name: value for name, value in options.items() if accepts(device, name, value)}


@functools.cache
def accepts(device: Any, option: str, value: Any) -> bool:
    """Whether XLA compiles with this option."""
    try:
        jax.jit(jax.lax.neg).lower(jax.device_put(0, device)).compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def computed_once(tree: T) -> T:
    """`tree`, kept out of the loops that use it."""
    return jax.lax.optimization_barrier(tree) if needed("barriers") else tree


def top_k(rank: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """The `count` highest of rank[any], and their indices."""
    best, indices = jax.lax.top_k(rank, count)
    return best, jax.lax.optimization_barrier(indices) if needed("partial_sort") else indices


# The reductions below spell their operators in a way that XLA does not recognise, so they stay fused.


def total(x: jax.Array, axis: int = 0) -> jax.Array:
    """The sum over one axis, in the type of `x`."""
    x = jnp.asarray(x)
    if not needed("fused_reductions"):
        return jnp.sum(x, axis=axis, dtype=x.dtype)
    return jax.lax.reduce(x, x.dtype.type(0), lambda a, b: jax.lax.sub(a, jax.lax.neg(b)), (axis % x.ndim,))


def least(x: jax.Array, axis: int = 0) -> jax.Array:
    """The minimum over one axis of floats. NaN may be passed over."""
    if x.shape[axis] > 2 * SHORT or not needed("fused_reductions"):
        return jnp.min(x, axis=axis, initial=jnp.inf)
    if 0 < x.shape[axis] <= SHORT // 2:
        best: Any = jnp.inf
        for row in jnp.unstack(x, axis=axis):
            best = jnp.where(row < best, row, best)
        return computed_once(best)
    return jax.lax.reduce(
        x, x.dtype.type(jnp.inf), lambda a, b: jax.lax.select(b < a, b, a), (axis % x.ndim,)
    )


def first_least(x: jax.Array) -> jax.Array:
    """argmin over the first axis, as int32."""
    if len(x) > SHORT or not needed("fused_reductions"):
        return jnp.argmin(x, axis=0).astype(jnp.int32)
    best, index = x[0], jnp.zeros(x.shape[1:], jnp.int32)
    for i in range(1, len(x)):
        best, index = jnp.minimum(best, x[i]), jnp.where(x[i] < best, i, index)
    return computed_once(index)


def count_true(flags: jax.Array) -> jax.Array:
    """[W] int32: how many of flags[L, W] are set in each lane. L is a power of two."""
    count = flags.astype(jnp.int32)
    while len(count) > SHORT and needed("fused_reductions"):  # only short reductions are fused
        count = total(count.reshape(SHORT, -1, count.shape[1]))
    return total(count)
