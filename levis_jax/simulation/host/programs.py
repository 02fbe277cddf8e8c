"""Calling small compiled programs from the host."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from levis_jax._compilation.code import Code
from levis_jax._compilation.executables import Executable, Request, abstract, executable
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import in_float_type


class Call(NamedTuple):
    """A function of the package, and how it is compiled."""

    function: Callable[..., Any]
    static: tuple[Hashable, ...] = ()
    brief: bool = False  # this and `scalar` are as in `xla.compiler_options`
    scalar: bool = False
    donated: int | None = None


class Programs:
    """On one device, by default the CPU, and in the float type that JAX had when this was made."""

    def __init__(self, code: Code | None = None, title: str = "the walk", device: Any = None) -> None:
        self.device = device or jax.local_devices(backend="cpu")[0]
        self._code, self._title = code or Code.of(()), title
        self._platform = xla.target(device.platform) if device else "cpu"
        self.float_type = jax.dtypes.canonicalize_dtype(float)
        self._known: dict[Hashable, Executable] = {}

    def placed(self, tree: Any) -> Any:
        with self._precision():
            return jax.device_put(in_float_type(tree), self.device)

    def typed(self, tree: Any, count: Any) -> Any:
        """With its numbers as NumPy arrays of the programs' float type, or of the type `count`."""

        def cast(given: Any) -> np.ndarray:
            if (x := np.asarray(given)).dtype.kind == "f":
                return x.astype(self.float_type, copy=False)
            return np.minimum(x.astype(np.int64), np.iinfo(count).max).astype(count)

        return jax.tree.map(cast, tree)

    def compiled(self, call: Call, *arguments: Any) -> Executable:
        """It may still be compiling."""
        leaves, structure = jax.tree.flatten(arguments)
        key = call, structure, *((x.shape, x.dtype) for x in leaves)
        if key not in self._known:
            shapes = abstract(arguments, jax.sharding.make_single_device_sharding(self.device))
            with self._precision(), xla.compiling_for(self._platform):
                options = xla.compiler_options(brief=call.brief, scalar=call.scalar)
                request = Request(*call[:2], shapes, self._title, (self.device,), options, call.donated)
                self._known[key] = executable(request, self._code)
        return self._known[key]

    def __call__(self, call: Call, *arguments: Any) -> Any:
        with self._precision():
            return self.compiled(call, *arguments)(*arguments)

    def bound(self, call: Call, *fixed: Any) -> Callable[..., np.ndarray]:
        """For many quick calls with further NumPy arrays, of a function that gives one array."""
        leaves, known = jax.tree.leaves(fixed), dict[Hashable, Any]()

        def called(*arrays: np.ndarray) -> np.ndarray:
            if (program := known.get(key := tuple(x.shape for x in arrays))) is None:
                program = known[key] = self.compiled(call, *fixed, *arrays).compiled()
            with self._precision():
                return np.asarray(program(*leaves, *arrays)[0])

        return called

    def _precision(self) -> contextlib.AbstractContextManager[Any]:
        return jax.enable_x64(self.float_type.itemsize == 8)
