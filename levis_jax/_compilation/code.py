"""Whose code a program runs, and whether it is the same as before.

Only the package's own code, as it was imported, is known without tracing it. The user's is traced at every
call, and is known by that trace.
"""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax

from levis_jax._compilation import patches
from levis_jax._compilation.digests import Digest
from levis_jax._host.version import __version__

MOST_GENERATIONS = 512
_PLAIN = (type(None), bool, int, float, str, bytes)

# JAX keys its traces by this: a number for the package's code, and one for the user's. Under a new number,
# no `jit` or `scan` meets an old trace.
_generation = jax.make_user_context((None, None))
_numbers = itertools.count(1)


def _digest_of_sources() -> str:
    root = Path(__file__).parents[1]
    files = sorted(root.rglob("*.py"))
    sources = [(file.relative_to(root).as_posix(), file.read_bytes()) for file in files if file.is_file()]
    return hashlib.sha256(b"\0".join(name.encode() + b"\0" + text for name, text in sources)).hexdigest()


SOURCES = _digest_of_sources()
BUILD = f"{__version__}+{SOURCES[:8]}"  # differs between any two commits that differ in their code


@dataclasses.dataclass(frozen=True)
class Code:
    """The package, with the user's classes and functions that a program's arguments hold."""

    generation: tuple[int, int | None]
    identity: Hashable = None  # equal only for code that computes the same. None if nothing shows that.
    digest: Digest | None = None  # of the learner's methods, if they were traced
    confirmed: Callable[[], "Code"] | None = None  # the same code traced anew, or an error if it has changed

    @classmethod
    def of(cls, arguments: Any) -> "Code":
        """As it is now. With a patch, any of the package's code may do something else at each call."""
        if patches.patched_since_import():
            return cls((_new_generation(), None))
        return cls((0, _new_generation())) if holds_foreign(arguments) else OWNED

    @property
    def patched(self) -> bool:
        return self.generation[0] != 0

    @property
    def as_its_sources(self) -> bool:
        """Whether `SOURCES` says all that it computes."""
        return self is OWNED and _from_sources

    def tracing(self) -> contextlib.AbstractContextManager[Any]:
        return _generation(self.generation)


OWNED = Code((0, None), "the package's")
_from_sources = False


def _new_generation() -> int:
    """JAX keeps the traces of each for ever, about a megabyte, so its caches are emptied now and then."""
    if (number := next(_numbers)) % MOST_GENERATIONS == 0:
        jax.clear_caches()
    return number


def seal() -> None:
    """Note the package as it has just been imported. It may have no sources, or they changed meanwhile."""
    global _from_sources
    reloaded = bool(patches.package_modules)
    _from_sources = not reloaded and __file__.endswith(".py") and _digest_of_sources() == SOURCES
    if not reloaded:
        patches.seal()


def sharing_traces(arguments: Any) -> contextlib.AbstractContextManager[Any]:
    """For a function of the package that the user's code calls. It keeps its traces unless it calls back."""
    package, user = _generation.value
    if user is None or holds_foreign(arguments):
        return contextlib.nullcontext()
    return _generation((package, None))


def holds_foreign(arguments: Any) -> bool:
    """Whether a pytree holds any class or function that is not the package's."""
    return _holds_foreign(jax.tree.structure(arguments))


@functools.lru_cache(maxsize=256)
def _holds_foreign(structure: Any) -> bool:
    if (node := structure.node_data()) is None:
        return False
    kind, static = node
    ours = getattr(patches.package_modules.get(kind.__module__), kind.__name__, None) is kind
    known = ours or kind in (tuple, list, dict, type(None))
    plain = all(type(x) in _PLAIN for x in jax.tree.leaves(static))
    return not (known and plain) or any(map(_holds_foreign, structure.children()))
