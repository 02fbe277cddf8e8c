"""Finding the user's source files, so that an edit takes effect in a running process. No code is run."""

import ast
import contextlib
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

_IMPORTS = (ast.Import, ast.ImportFrom)


class Source(NamedTuple):
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "Source":
        return cls(path.resolve(), importlib.util.decode_source(path.read_bytes()))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_installed(path: Path) -> bool:
    standard = path.resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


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
            if (path := locate(module)) and (not is_installed(path) or top == name.partition(".")[0]):
                found[module] = Source.read(path)
                pending.append((module, found[module]))
    return found


def _imported(name: str, source: Source) -> Iterator[str]:
    """Every module that an import statement may name, with the packages above it."""
    package = name.split(".")[: None if source.path.name == "__init__.py" else -1]
    for node in ast.walk(ast.parse(source.text, source.path)):
        for alias in node.names if isinstance(node, _IMPORTS) else ():
            parts = alias.name.split(".")
            if isinstance(node, ast.ImportFrom):
                base = package[: max(len(package) + 1 - node.level, 0)] if node.level else []
                parts = [*base, *(node.module.split(".") if node.module else []), *parts]
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))
