"""Two kinds of `jit`: one whose programs are kept, and one that only saves tracing."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.extend
import numpy as np
from jax.tree_util import Partial

from levis_jax._compilation.code import holds_foreign, sharing_traces
from levis_jax._compilation.executables import Request, abstract, executable
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import T, tree_bytes

BRIEF_BYTES = 2**18  # of arguments, up to which a call takes milliseconds at most
_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")

with jax.core.eval_context():
    _UNTRANSFORMED = jax.extend.core.get_opaque_trace_state()


def kept_jit(title: str, *, static: int = 0) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit` with its first `static` arguments compiled in. A plain call's program is kept on disk."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        jitted = jax.jit(function, static_argnums=range(static))

        @functools.wraps(function)
        def call(*given: Any) -> T:
            arguments = given[static:]
            if (device := _plain_call_on(arguments)) is None or holds_foreign(arguments):
                with sharing_traces(arguments):
                    return jitted(*given)
            options = xla.compiler_options(brief=tree_bytes(arguments) <= BRIEF_BYTES)
            request = Request(function, given[:static], abstract(arguments), title, (device,), options)
            return executable(request)(*arguments)

        return call

    return decorate


def _plain_call_on(arguments: Any) -> Any:
    """JAX's first device, if the call is under no transformation, mesh or debugging, and runs there."""
    if (
        jax.extend.core.get_opaque_trace_state() != _UNTRANSFORMED
        or not jax.sharding.get_abstract_mesh().empty
    ):
        return None
    if any(getattr(jax.config, name) for name in (*_DEBUGGING, "jax_default_device")):
        return None
    device = jax.local_devices()[0]
    there = all(
        isinstance(x, np.ndarray | np.generic) or (isinstance(x, jax.Array) and x.devices() == {device})
        for x in jax.tree.leaves(arguments)
    )
    return device if there else None


def traced_once(function: Callable[..., T]) -> Callable[..., T]:
    """`function` of arrays, run once for each of their shapes. Its result may hold any objects."""

    @functools.partial(jax.jit, inline=True)
    @functools.wraps(function)
    def deferred(*arguments: Any) -> Callable[[], T]:
        leaves, structure = jax.tree.flatten(function(*arguments))
        traced = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.core.Tracer)}
        rest = {i: x for i, x in enumerate(leaves) if i not in traced}

        def result(arrays: dict[int, Any]) -> T:
            return jax.tree.unflatten(structure, [x for _, x in sorted((arrays | rest).items())])

        return Partial(result, traced)  # a pytree that `jit` can return, whose function holds the rest

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        with sharing_traces(arguments):
            return deferred(*arguments)()

    return call
