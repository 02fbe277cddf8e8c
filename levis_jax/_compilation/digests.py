"""What traced code computes, as a hash of its jaxpr and of every constant in that. Names do not count."""

import hashlib
import re
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.extend.core as core
import numpy as np

# Parameters that change no result: names, and what a transformation would do in place of the jaxpr.
_IGNORED = {"name", "ctx_mesh", "computation", "rule", "jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")

# The package's kernels are traced once for each shape, and so they are hashed once.
_known: weakref.WeakKeyDictionary[Any, "Digest"] = weakref.WeakKeyDictionary()


class Digest(NamedTuple):
    text: str  # the same in any process with these versions
    callbacks: tuple[Hashable, ...]  # the Python functions that it calls as it runs, which no text describes


def digest(closed: Any) -> Digest:
    """Of a `ClosedJaxpr`."""
    callbacks: list[Hashable] = []
    return Digest(_hashed(_described(closed, callbacks)), tuple(callbacks))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _described(value: Any, callbacks: list[Hashable]) -> str:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        jaxpr = getattr(value, "jaxpr", value)
        if (known := _known.get(jaxpr)) is None:
            known = _known[jaxpr] = _of_jaxpr(jaxpr)
        callbacks += known.callbacks
        return known.text + "".join(map(_constant, getattr(value, "consts", ())))
    if isinstance(value, tuple | list) and not hasattr(value, "key_shape"):  # which a key's type has
        return f"({','.join(_described(each, callbacks) for each in value)})"
    if isinstance(value, np.ndarray | jax.Array):
        return _constant(value)
    if callable(value) and not isinstance(value, type):
        callbacks.append(value)
    return _ADDRESS.sub("", repr(value))


def _of_jaxpr(jaxpr: Any) -> Digest:
    numbers: dict[Any, int] = {}
    callbacks: list[Hashable] = []

    def atoms(given: Any) -> list[Any]:
        return [
            (_constant(x.val) if isinstance(x, core.Literal) else numbers.setdefault(x, len(numbers)), x.aval)
            for x in given
        ]

    lines = [atoms(jaxpr.constvars), atoms(jaxpr.invars)]
    for each in jaxpr.eqns:
        names = sorted(each.params.keys() - _IGNORED)
        params = [(name, _described(each.params[name], callbacks)) for name in names]
        lines.append([each.primitive.name, params, atoms(each.invars), atoms(each.outvars)])
    return Digest(_hashed(repr([lines, atoms(jaxpr.outvars)])), tuple(callbacks))


def _constant(x: Any) -> str:
    if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        x = jax.random.key_data(x)
    return hashlib.sha256(np.asarray(x).tobytes()).hexdigest()
