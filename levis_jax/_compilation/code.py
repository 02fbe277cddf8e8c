"""Whose code a program runs, and which revision of it.

Only the package's own code, as it was imported, can be known without tracing it. Anything else is traced in
every process, and again whenever what it reaches has changed.
"""

import collections
import contextlib
import functools
import hashlib
import itertools
import random
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from levis_jax._compilation.bindings import PLAIN, Glance, reached, unchanged
from levis_jax._host.version import __version__

TRACED = ("_numerics", "status", "problems", "planning", "learners", "simulation")
UNTRACED = "levis_jax.simulation.running"
MOST_WATCHED = 256

# JAX keys its traces by this, so that a new revision meets none of the old ones.
_revision = jax.make_user_context(None)
_revisions = itertools.count(1)
_modules: dict[str, types.ModuleType] = {}
_as_imported: list[Any] = []
_glances: list[Glance] = []  # at most one, from the last time that the package was as imported
_watched: collections.OrderedDict[tuple[int, ...], "Code"] = collections.OrderedDict()


def _digest_of_sources() -> str:
    root = Path(__file__).parents[1]
    files = sorted(root.rglob("*.py"))
    sources = [(file.relative_to(root).as_posix(), file.read_bytes()) for file in files if file.is_file()]
    return hashlib.sha256(b"\0".join(name.encode() + b"\0" + text for name, text in sources)).hexdigest()


SOURCES = _digest_of_sources()
BUILD = f"{__version__}+{SOURCES[:8]}"  # differs between any two commits that differ in their code


def seal() -> None:
    """Note the package as it has just been imported, unless it has no sources or they changed meanwhile."""
    if _modules:  # it is being reloaded
        return
    _modules.update(
        (name, module)
        for name, module in list(sys.modules.items())
        if name.startswith("levis_jax.") and name.split(".")[1] in TRACED and not name.startswith(UNTRACED)
    )
    if Path(__file__).is_file() and __file__.endswith(".py") and _digest_of_sources() == SOURCES:
        _as_imported.extend(reached((), _modules.values()))
        _glances.append(Glance(_modules.values(), _as_imported))


class Code:
    """One revision of the package, with the user's classes and functions that a program's arguments hold."""

    def __init__(self, revision: int, roots: list[Any], bindings: list[Any]) -> None:
        self.revision, self._roots, self._bindings = revision, roots, bindings

    @classmethod
    def of(cls, arguments: Any) -> "Code":
        """As it is now."""
        return cls._reaching(list(_foreign(jax.tree.structure(arguments))))

    @classmethod
    def assumed(cls, arguments: Any) -> "Code":
        """`of` without looking for a patch to the package, which takes milliseconds. `refreshed` does."""
        return cls.of(arguments) if holds_foreign(arguments) else cls(0, [], [])

    @property
    def owned(self) -> bool:
        """Whether all of it is the package's, as its sources have it."""
        return self.revision == 0

    def refreshed(self) -> "Code":
        return self._reaching(self._roots)

    def generators(self) -> list[Any]:
        """The NumPy and Python generators of random numbers that the user's code reaches by name."""
        return [
            x
            for x in self._bindings
            if isinstance(x, np.random.Generator | np.random.RandomState | random.Random)
        ]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Trace under a revision that is fresh. What the code does to its globals meanwhile is no edit."""
        with _revision(self.revision):
            yield
        if not self.owned:
            self._bindings = reached(self._roots, _modules.values())

    @classmethod
    def _reaching(cls, roots: list[Any]) -> "Code":
        if not roots and _glances and _glances[0].same():
            return cls(0, [], [])
        now, key = reached(roots, _modules.values()), tuple(map(_identity, roots))
        if not roots and unchanged(_as_imported, now):
            _glances[:] = [Glance(_modules.values(), now)]
            return cls(0, [], [])
        known = _watched.pop(key, None)
        if known is None or not unchanged(known._bindings, now):
            known = cls(next(_revisions), roots, now)
        _watched[key] = known
        if len(_watched) > MOST_WATCHED:
            _watched.popitem(last=False)
        return known


def holds_foreign(arguments: Any) -> bool:
    """Whether a pytree holds any class or function that is not the package's."""
    return _holds_foreign(jax.tree.structure(arguments))


def trace_afresh() -> None:
    """Have all of the user's code traced again, for what no binding shows, such as a file that it reads."""
    _watched.clear()


@functools.lru_cache(maxsize=MOST_WATCHED)
def _holds_foreign(structure: Any) -> bool:
    return bool(list(_foreign(structure)))


def _foreign(structure: Any) -> Iterator[Any]:
    """The classes and the static fields of a pytree that are not the package's."""
    if (node := structure.node_data()) is not None:
        kind, static = node
        ours = getattr(_modules.get(kind.__module__), kind.__name__, None) is kind
        if not ours and kind not in (tuple, list, dict, type(None)):
            yield kind
        yield from _not_plain(static)
    for child in structure.children():
        yield from _foreign(child)


def _not_plain(static: Any) -> Iterator[Any]:
    if type(static) in (tuple, list):
        for each in static:
            yield from _not_plain(each)
    elif type(static) not in PLAIN:
        yield static


def _identity(root: Any) -> int:
    """A bound method is made anew at each mention."""
    return hash((id(root.__self__), id(root.__func__))) if type(root) is types.MethodType else id(root)
