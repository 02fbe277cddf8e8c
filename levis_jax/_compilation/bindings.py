"""What some Python code can reach by name: its globals, closures, defaults and class attributes.

A trace depends on these as well as on its arguments. Comparing two lists of them tells whether a notebook's
cell, a reloaded module or a patch has changed the code since it was traced.
"""

import argparse
import contextlib
import dis
import functools
import itertools
import operator
import site
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

MOST = 10**6  # objects in one list. Code that reaches more always counts as changed.
PLAIN = (type(None), bool, int, float, str, bytes)
_PACKAGE = __name__.partition(".")[0]
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def reached(roots: Iterable[Any], modules: Iterable[types.ModuleType]) -> list[Any]:
    """All that `roots` and the package's `modules` reach, in a fixed order. Libraries are not entered."""
    whole = {module.__name__: module for module in modules}
    found: list[Any] = []
    seen, left = set[int](), [*roots, *(x for module in whole.values() for x in _members(module))]
    while left and len(found) < MOST:
        found.append(each := left.pop())
        if type(each) not in PLAIN and id(each) not in seen:
            seen.add(id(each))
            left += _parts(each, whole)
    return found


class Glance:
    """A quick way to tell that nothing in some modules has been bound anew. If it fails, ask `reached`."""

    def __init__(self, modules: Iterable[types.ModuleType], found: list[Any]) -> None:
        """`found` is what those modules reach."""
        distinct = {id(each): each for each in found}.values()
        classes = [
            each for each in distinct if isinstance(each, type) and each.__module__.startswith(_PACKAGE)
        ]
        self._views = [vars(each).values() for each in (*modules, *classes)]
        self._views += [
            each.values() if type(each) is dict else each for each in distinct if type(each) in (dict, list)
        ]
        self._functions = [each for each in distinct if type(each) is types.FunctionType]
        self._seen = self._now()

    def same(self) -> bool:
        now = self._now()
        return len(now) == len(self._seen) and all(map(operator.is_, now, self._seen))

    def _now(self) -> list[Any]:
        code = map(operator.attrgetter("__code__", "__defaults__", "__kwdefaults__"), self._functions)
        return list(itertools.chain(*self._views, *code))


def unchanged(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) < MOST and all(
        old is new or (type(old) is type(new) in PLAIN and repr(old) == repr(new))
        for old, new in zip(before, now, strict=True)
    )


def _parts(thing: Any, whole: dict[str, types.ModuleType]) -> Iterable[Any]:
    kind = type(thing)
    if kind is types.FunctionType:
        module = thing.__globals__.get("__name__")
        if module in whole or _editable(module):
            return _used_by(thing, with_globals=module not in whole)
    elif isinstance(thing, type):
        entered = thing.__module__ in whole or _editable(thing.__module__)
        return [*_members(thing), *thing.__bases__] if entered else ()
    elif isinstance(thing, types.ModuleType):
        return _members(thing) if _editable(thing.__name__) else ()
    elif isinstance(thing, dict):
        return [*thing, *thing.values()]
    elif isinstance(thing, list | tuple | set):
        return [*thing, kind]
    elif isinstance(thing, np.ndarray):
        return thing.ravel().tolist() if thing.dtype.hasobject else [zlib.crc32(thing.tobytes())]
    elif isinstance(thing, functools.partial):
        return thing.func, thing.args, thing.keywords
    elif kind is types.MethodType:
        return thing.__func__, thing.__self__
    elif kind is property:
        return [thing.fget]
    elif kind in (classmethod, staticmethod):
        return [thing.__func__]
    elif kind in (types.SimpleNamespace, argparse.Namespace) or _editable(kind.__module__):
        return [kind, *getattr(thing, "__dict__", {}).values()]
    return [thing.__wrapped__] if callable(thing) and hasattr(thing, "__wrapped__") else ()


def _used_by(function: types.FunctionType, *, with_globals: bool) -> Iterator[Any]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not bound yet
            yield cell.cell_contents
    if with_globals:
        yield from map(function.__globals__.get, _global_names(function.__code__))


@functools.lru_cache(maxsize=4096)
def _global_names(code: types.CodeType) -> list[str]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return own + [name for constant in inner for name in _global_names(constant)]


def _members(space: Any) -> list[Any]:
    """Without what Python adds as it goes: its own records, and the submodules that get imported."""
    below = f"{space.__name__}."
    return [
        member
        for name, member in list(vars(space).items())
        if (not name.startswith("__") or type(member) is types.FunctionType)
        and not (isinstance(member, types.ModuleType) and member.__name__ == below + name)
    ]


@functools.cache
def _editable(module: str | None) -> bool:
    """Whether a module is the user's own work: not built in, not installed, and not this package's."""
    top = str(module).partition(".")[0]
    if top == _PACKAGE or top in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(top), "__file__", None)
    return top == "__main__" or not (file and file.startswith(_INSTALLED))
