"""Every workaround for XLA, with its reason, and the platform and the versions that need it.

None changes a result by more than rounding. For the CPU's, `tests/test_xla.py` fails when a symptom has gone,
and `python -m bench --only workarounds` times the main job without each. `make gpu-check` watches the GPU's.

Two more are whole algorithms, and serve every platform because they fix a seed's draws or its rounding:
`threefry` and `triangular`. The same tests watch their reasons.
"""

import functools
import os
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np

T = TypeVar("T")
Options = tuple[tuple[str, Any], ...]  # the compiler's
SHORT = 16
# Only a loop over single numbers has these.
FOR_SCALARS = ("one_kernel", "writes_in_place", "separate_accesses")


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
    "wide_vectors": Workaround("Code for a CPU with AVX-512 uses only half of each register."),
    "few_modules": Workaround(
        "The code is split into 32 modules, and each costs LLVM the same set-up.", fixed_in=(0, 12)
    ),
    "quick_emitters": Workaround(
        "The fusion emitters take twice as long as the older ones, which a brief program never gains back.",
        fixed_in=(0, 11),
    ),
    "one_kernel": Workaround(
        "Unless a loop's body is tiny, each of its operations is a kernel, which takes 50 ns to launch."
    ),
    "writes_in_place": Workaround("A table is copied if a read of it is not known to come before a write."),
    "separate_accesses": Workaround(
        "A read that is fused into its users can come after a write, which copies the table. And JAX 0.12 "
        "does not make one kernel of two that could read large tables at the same time."
    ),
    "unrolled_loops": Workaround(
        "Each pass of a loop launches several kernels, however little it does.", "gpu"
    ),
    "narrow_indices": Workaround(
        "Results are kept between kernels in their full type, however small.", "gpu"
    ),
    "ordered_sums": Workaround("A scatter adds in any order, so its rounding differs between runs.", "gpu"),
    "library_products": Workaround(
        "Some matrix products go to Triton, which finds no tiles for them.", "gpu"
    ),
}

_target = jax.make_user_context((None, frozenset()))


def compiling_for(platform: str | None, *, without: Collection[str] = ()) -> AbstractContextManager[Any]:
    """Trace for `platform` (by default JAX's own), and leave some workarounds out to measure them."""
    return _target((platform, _target.value[1] | frozenset(without)))


def target(default: str | None = None) -> str:
    """The platform that programs are traced for."""
    return _target.value[0] or default or jax.default_backend()


def needed(name: str) -> bool:
    """Whether the program that is being traced gets a workaround."""
    workaround, without = WORKAROUNDS[name], _target.value[1]
    fixed = workaround.fixed_in is not None and jaxlib.version.__version_info__ >= workaround.fixed_in
    return workaround.platform == target() and not fixed and name not in without


def compiler_options(*, brief: bool = False, scalar: bool = False) -> Options:
    """For the simulator's loop, which may be over `scalar`s, or for a program whose runs are `brief`."""
    options: dict[str, Any] = {}
    if needed("writes_in_place") and scalar:
        options["xla_cpu_copy_insertion_use_region_analysis"] = True
    if needed("one_kernel") and scalar:  # `in_one_kernel` chooses the loop
        options["xla_disable_hlo_passes"] = "small-while-loop-hoisting"
    if needed("kept_barriers") and not (brief or scalar):
        options["xla_disable_hlo_passes"] = "cse_barrier_expander,small-while-loop-hoisting"
    if needed("few_modules"):
        options["xla_cpu_parallel_codegen_split_count"] = min(os.cpu_count() or 1, 32)
    if needed("quick_emitters") and brief:
        options["xla_cpu_use_fusion_emitters"] = False
    if needed("wide_vectors") and not brief:
        options["xla_cpu_prefer_vector_width"] = 512
    if needed("library_products"):
        options["xla_gpu_enable_triton_gemm"] = False
    return tuple(options.items())


def accepted(device: Any, options: Options) -> dict[str, Any]:
    """Without those that this XLA does not know."""
    return {name: value for name, value in options if accepts(device, name, value)}


@functools.cache
def accepts(device: Any, option: str, value: Any) -> bool:
    """Whether XLA compiles with this option."""
    number = jax.ShapeDtypeStruct((), np.int32, sharding=jax.sharding.make_single_device_sharding(device))
    try:
        jax.jit(jax.lax.neg).lower(number).compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def scan(step: Callable[[T, Any], tuple[T, Any]], first: T, inputs: Any, *, reverse: bool = False) -> Any:
    """The outputs of `jax.lax.scan`, for a step that is small."""
    unroll = needed("unrolled_loops") and len(jax.tree.leaves(inputs)[0]) <= SHORT // 2
    return jax.lax.scan(step, first, inputs, reverse=reverse, unroll=unroll)[1]


def narrowed(indices: jax.Array, bound: int) -> jax.Array:
    """Indices below `bound`, as they are best stored between loops."""
    return indices.astype(np.min_scalar_type(bound - 1)) if needed("narrow_indices") else indices


def scatter_sum(size: int, index: jax.Array, terms: jax.Array, *, whole: bool = False) -> jax.Array:
    """[size]: the sum of the terms >= 0 with each index. Indices from `size` on are left out.

    Where the order of additions varies, `whole` numbers are safe. Others are split in two parts, on grids so
    coarse that their sums are exact. The finer is rounded up, by at most terms.size·2⁻¹⁰² of the sum of all.
    """

    def summed(part: jax.Array) -> jax.Array:
        return jnp.zeros(size, part.dtype).at[index].add(part, mode="drop")

    if needed("ordered_sums") and size <= SHORT:
        return jnp.where(index.ravel() == jnp.arange(size)[:, None], terms.ravel(), 0).sum(axis=1)
    if whole or not needed("ordered_sums"):
        return summed(terms)
    digits, tiny = jnp.finfo(terms.dtype).nmant, jnp.finfo(terms.dtype).tiny
    mass = jnp.maximum(jnp.sum(terms), tiny * 4.0**digits)
    coarse = mass / jnp.frexp(mass)[0] * 2.0**-digits  # a power of two
    fine = coarse * 2.0 ** (terms.size.bit_length() - 1 - digits)
    upper = jnp.floor(terms / coarse) * coarse
    return summed(upper) + summed(jnp.ceil((terms - upper) / fine) * fine)


def computed_once(tree: T) -> T:
    """`tree`, kept out of the loops that use it."""
    return jax.lax.optimization_barrier(tree) if needed("barriers") else tree


# The reductions below spell their operators in a way that XLA does not recognise, so they stay fused.


def _plus(a: jax.Array, b: jax.Array) -> jax.Array:
    return jax.lax.sub(a, jax.lax.neg(b))


def _lesser(a: jax.Array, b: jax.Array) -> jax.Array:
    return jax.lax.select(b < a, b, a)


def total(x: jax.Array, axis: int = 0) -> jax.Array:
    """The sum over one axis, in the type of `x`."""
    x = jnp.asarray(x)
    if not needed("fused_reductions"):
        return jnp.sum(x, axis=axis, dtype=x.dtype)
    return jax.lax.reduce(x, x.dtype.type(0), _plus, (axis % x.ndim,))


def least(x: jax.Array, axis: int = 0) -> jax.Array:
    """The minimum over one axis of floats. NaN may be passed over."""
    if x.shape[axis] > 2 * SHORT or not needed("fused_reductions"):
        return jnp.min(x, axis=axis, initial=jnp.inf)
    if 0 < x.shape[axis] <= SHORT // 2:
        best: Any = jnp.inf
        for row in jnp.unstack(x, axis=axis):
            best = jnp.where(row < best, row, best)
        return computed_once(best)
    return jax.lax.reduce(x, x.dtype.type(jnp.inf), _lesser, (axis % x.ndim,))


def first_least(x: jax.Array) -> jax.Array:
    """argmin over the first axis, as int32."""
    if not needed("fused_reductions"):
        return jax.lax.argmin(x, 0, jnp.int32)
    if len(x) > SHORT:  # XLA's argmin takes one number at a time
        index = jax.lax.broadcasted_iota(jnp.int32, x.shape, 0)
        return jnp.where(x > x.min(axis=0), len(x), index).min(axis=0)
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
