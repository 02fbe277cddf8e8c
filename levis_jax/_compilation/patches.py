"""Whether the package, or a library that it computes with, has been patched.

A later patch shows beside what each name was bound to at import. One that was there before shows beside the
names of a fresh process.
"""

import functools
import json
import operator
import os
import subprocess
import sys
import threading
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from levis_jax._compilation import environment, store

TRACED = ("_numerics", "status", "problems", "planning", "learners", "simulation")  # the package's layers
UNTRACED = tuple(f"levis_jax.simulation.{name}" for name in ("running", "host.batches", "host.helpers"))
LIBRARIES = ("jax", "numpy", "optax", "math")
CHILD_SECONDS = 120
_CHILD = "import json, optax, levis_jax; print(json.dumps(levis_jax._compilation.patches.descriptions()))"

Bindings = dict[str, Any]

_asking = threading.Lock()
package_modules: dict[str, types.ModuleType] = {}  # of the layers that are traced
_package: list[Any] = []  # their bindings at import
_libraries: dict[str, list[tuple[Any, Bindings]]] = {}  # by module: each namespace, and its first bindings


def seal() -> None:
    """Note the package as it has just been imported."""
    for name, module in list(sys.modules.items()):
        if name.startswith("levis_jax.") and name.split(".")[1] in TRACED and not name.startswith(UNTRACED):
            package_modules[name] = module
    _package.extend(_package_bindings())
    _note_libraries()


def patched_since_import() -> bool:
    _note_libraries()
    now = list(_package_bindings())
    if len(now) != len(_package) or not all(map(operator.is_, now, _package)):
        return True
    spaces = (space for module in _libraries.values() for space in module)
    return not all(all(map(operator.is_, map(live.get, first), first.values())) for live, first in spaces)


def descriptions() -> dict[str, list[str]]:
    """For each library module, what its names were first bound to, in words that any process would use."""
    return {
        module: [
            f"{name} {_origin(x)}"
            for place, (space, first) in enumerate(spaces)
            for name, x in first.items()
            if name == getattr(x, "__name__", None) or _is_meant(module, name, x, None if place else space)
        ]
        for module, spaces in list(_libraries.items())
    }


def _is_meant(module: str, alias: str, x: Any, top: Any) -> bool:
    """Any other alias may be the variable of a loop over a set, which ends anywhere.

    `top` is the module's namespace, or None for a name in a class.
    """
    if "._" in f"{module}.{alias}":
        return False
    return top is None or (alias in top["__all__"] if "__all__" in top else not isinstance(x, type))


def as_installed(place: Path | None) -> bool | None:
    """Whether the libraries came to this process as they come to a fresh one. None if none can be started.

    A fresh process takes seconds to ask, so its answer is kept in the cache's folder, `place`.
    """
    with _asking:
        return _as_installed(place, len(_libraries))


@functools.lru_cache(maxsize=1)
def _as_installed(place: Path | None, modules: int) -> bool | None:
    own, name = descriptions(), environment.machine_digest("libraries", sys.prefix)

    def agrees(answer: bytes) -> bool:
        return all(
            set(own.get(module, lines)).issuperset(lines) for module, lines in json.loads(answer).items()
        )

    if (kept := store.read(place, name)) and agrees(kept):
        return True
    if (answer := _fresh_answer()) is None:
        return None
    store.write(place, name, answer)
    return agrees(answer)


@functools.cache
def _fresh_answer() -> bytes | None:
    """Without `site`, which can run patches of its own."""
    path = os.pathsep.join([str(Path(__file__).parents[2]), *filter(None, sys.path)])
    variables = os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}
    try:
        command = [sys.executable, "-S", "-P", "-c", _CHILD]
        return subprocess.check_output(
            command, env=variables, stderr=subprocess.DEVNULL, timeout=CHILD_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None


def _namespaces(module: types.ModuleType) -> list[Any]:
    """Its own, and those of the classes that it defines."""
    members = list(vars(module).values())
    classes = (x for x in members if issubclass(type(x), type) and x.__module__ == module.__name__)
    return [vars(module), *map(vars, classes)]


def _package_bindings() -> Iterator[Any]:
    """Without what Python adds as it goes: its own records, and the submodules that get imported."""
    for owner, module in package_modules.items():
        for name, x in (item for space in _namespaces(module) for item in list(space.items())):
            if type(x) is types.FunctionType:
                yield from (x, x.__code__, x.__defaults__)
            elif not name.startswith("__") and x is not sys.modules.get(f"{owner}.{name}", ...):
                yield from (x, *x.values()) if type(x) is dict else (x,)


def _note_libraries() -> None:
    """Their functions and their public constants. A library changes its other names as it works."""
    for owner, module in list(sys.modules.items()):
        if owner.partition(".")[0] in LIBRARIES and owner not in _libraries and module is not None:
            public = "._" not in owner
            _libraries[owner] = [
                (space, {k: x for k, x in space.items() if callable(x) or (public and type(x) is float)})
                for space in _namespaces(module)
            ]


def _origin(x: Any) -> str:
    if type(x) is types.FunctionType:
        return f"{x.__name__} {x.__globals__.get('__name__')} {x.__code__.co_firstlineno}"
    if not callable(x):
        return repr(x)
    wrapped = getattr(x, "__wrapped__", None)
    inner = _origin(wrapped) if type(wrapped) is types.FunctionType else ""
    return f"{type(x).__name__} {getattr(x, '__name__', '')} {inner}"
