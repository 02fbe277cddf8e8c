"""The user's own modules: which they are, what they import, and a hash of their code. None is run."""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import inspect
import linecache
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple


class Source(NamedTuple):
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "Source":
        return cls(path.resolve(), importlib.util.decode_source(path.read_bytes()))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_installed(name: str, path: Path) -> bool:
    """Whether a module's file is the package's, Python's, or one that an installer put where it is."""
    top, path = name.partition(".")[0], path.resolve()
    if top == "levis_jax" or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()):
        return True
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return True
    return any(top in _installed_in(each.parent) for each in (path, *path.parents) if each.stem == top)


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    records = (each.read_text(encoding="utf-8") for each in folder.glob("*.dist-info/RECORD"))
    return {line.partition("/")[0].partition(".")[0] for text in records for line in text.splitlines()}


def own_modules() -> dict[str, ModuleType]:
    """Those that are imported, and are not installed."""
    files = {name: getattr(x, "__dict__", {}).get("__file__") for name, x in list(sys.modules.items())}
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if file and file.endswith(".py") and not is_installed(name, Path(file))
    }


def locate(name: str) -> Path | None:
    """The Python file that `import name` would run, if `sys.modules` were empty."""
    first, *rest = name.split(".")
    spec = PathFinder.find_spec(first)
    with contextlib.suppress(ValueError):
        spec = spec or importlib.util.find_spec(first)  # an editable install can have a finder of its own
    for part in rest:
        folders = list(spec.submodule_search_locations or []) if spec else []
        spec = PathFinder.find_spec(part, folders)
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def local_imports(name: str, root: Source) -> dict[str, Source]:
    """The modules that `root` imports, at any depth, which are in its package or are not installed."""
    found: dict[str, Source] = {}
    seen, pending = set[str](), [(name, root)]
    while pending:  # each module is read once
        for module in _imported(*pending.pop()):
            top = module.partition(".")[0]
            if module in seen or top == "levis_jax" or top in sys.builtin_module_names:
                continue
            seen.add(module)
            if (path := locate(module)) and (not is_installed(module, path) or top == name.partition(".")[0]):
                found[module] = Source.read(path)
                pending.append((module, found[module]))
    return found


def _imported(name: str, source: Source) -> Iterator[str]:
    """Every module that an import statement may name, with the packages above it."""
    package = name.split(".")[: None if source.path.name == "__init__.py" else -1]
    for node in ast.walk(ast.parse(source.text, source.path)):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            parts = alias.name.split(".")
            if isinstance(node, ast.ImportFrom):
                base = package[: max(len(package) + 1 - node.level, 0)] if node.level else []
                parts = [*base, *(node.module.split(".") if node.module else []), *parts]
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def sources_of(named: Iterable[Any], held: Iterable[Any] = ()) -> list[tuple[str, Source]]:
    """By their modules' names: the files or notebook cells that define some things, and what those import.

    Those of the things that are only `held` count unless they are installed.
    """
    modules, found = _modules_of(named), set()
    for name in modules | _modules_of(held):
        space = getattr(sys.modules.get(name), "__dict__", {})
        if path := Path(space["__file__"]) if space.get("__file__") else None:
            wanted = (
                path.suffix == ".py" and path.is_file() and (name in modules or not is_installed(name, path))
            )
            roots = [Source.read(path)] if wanted else []
        else:
            methods = (y for x in space.values() if inspect.isclass(x) for y in vars(x).values())
            functions = filter(inspect.isfunction, (*space.values(), *methods))
            cells = {x.__code__.co_filename for x in functions if x.__globals__ is space}
            roots = [Source(Path(cell), "".join(linecache.getlines(cell))) for cell in cells]
        found |= {pair for root in roots for pair in ((name, root), *local_imports(name, root).items())}
    return sorted(found)


def _modules_of(things: Iterable[Any]) -> set[str]:
    owners = (x for thing in things for x in (thing, *type(thing).__mro__))
    names = {x.__module__ for x in owners if inspect.isclass(x) or inspect.isfunction(x)}
    return {x for x in names if x and x.partition(".")[0] not in ("levis_jax", *sys.stdlib_module_names)}


def code_digest(sources: list[tuple[str, Source]]) -> str:
    """Comments, docstrings and formatting do not count. A constant counts with the value that it has now."""
    texts = set()
    for name, source in sources:
        tree, space = ast.parse(source.text), getattr(sys.modules.get(name), "__dict__", {})
        for node in tree.body:
            target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
            value, now = getattr(node, "value", None), space.get(getattr(target, "id", None))
            if isinstance(value, ast.Constant) and isinstance(now, int | float | str):
                value.value = now
        for each in ast.walk(tree):
            if isinstance(each, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(each):
                each.body = each.body[1:]
        texts.add(ast.unparse(tree))
    return digest("\0".join(sorted(texts)))
