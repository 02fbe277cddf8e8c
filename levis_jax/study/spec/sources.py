"""The user's source files, and a hash of them that comments and layout do not change. No code is run."""

import ast
import contextlib
import copy
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
# With these, code can reach a definition without naming it.
_REFLECTION = {"globals", "vars", "locals", "eval", "exec", "modules", "import_module", "__subclasses__"}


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


def code_digest(root: Source, name: str, imports: dict[str, Source], *, script: bool) -> str:
    """Of the statements of `root` that its attribute `name` can depend on, and of all of `imports`.

    A script goes on to run the study, so of that only the definitions count.
    """
    statements = _needed(_statements(root), name, script=script)
    others = [(module, _statements(source)) for module, source in sorted(imports.items())]
    return digest(repr([_shape(statements), [(module, _shape(body)) for module, body in others]]))


def _imported(name: str, source: Source) -> Iterator[str]:
    """Every module that an import statement may name, with the packages above it."""
    package = name.split(".")[: None if source.path.name == "__init__.py" else -1]
    for node in ast.walk(_parsed(source)):
        for alias in node.names if isinstance(node, _IMPORTS) else ():
            parts = alias.name.split(".")
            if isinstance(node, ast.ImportFrom):
                base = package[: max(len(package) + 1 - node.level, 0)] if node.level else []
                parts = [*base, *(node.module.split(".") if node.module else []), *parts]
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def _parsed(source: Source) -> ast.Module:
    return ast.parse(source.text, source.path)


def _statements(source: Source) -> list[ast.stmt]:
    """The top level, with one name in each import, and those imports first and sorted."""
    body, imports = _parsed(source).body, []
    for statement in body:
        for alias in statement.names if isinstance(statement, _IMPORTS) else ():
            imports.append(single := copy.copy(statement))
            single.names = [alias]  # type: ignore[attr-defined]
    imports.sort(key=lambda each: min(_bound(each)))
    return imports + [statement for statement in body if not isinstance(statement, _IMPORTS)]


def _needed(statements: list[ast.stmt], name: str, *, script: bool) -> list[ast.stmt]:
    if script:
        statements = [
            x for x in statements if isinstance(x, (*_DEFINITIONS, *_IMPORTS, ast.Assign, ast.AnnAssign))
        ]
    statements = [each for each in statements if not _is_main_guard(each)]
    bound = {each: _bound(each) for each in statements}
    kept, names = set[ast.stmt](), {name, "*", "__getattr__"}
    new = {each for each in statements if names & bound[each] or not (script or _only_defines(each))}
    while new:  # each round keeps at least one more statement
        kept |= new
        nodes = [node for statement in new for node in ast.walk(statement)]
        names |= {node.id for node in nodes if isinstance(node, ast.Name)}
        if _REFLECTION & (names | {node.attr for node in nodes if isinstance(node, ast.Attribute)}):
            return statements
        new = {each for each in statements if names & bound[each]} - kept
    return [each for each in statements if each in kept]


def _is_main_guard(statement: ast.stmt) -> bool:
    guard = isinstance(statement, ast.If) and not statement.orelse and ast.unparse(statement.test)
    return guard == "__name__ == '__main__'"


def _only_defines(statement: ast.stmt) -> bool:
    """Whether it matters only to code that uses its name. A decorator may register what it is given."""
    if isinstance(statement, _DEFINITIONS):
        return not statement.decorator_list
    if isinstance(statement, ast.Assign):
        names = all(isinstance(target, ast.Name) for target in statement.targets)
        return names and not any(isinstance(node, ast.Call) for node in ast.walk(statement))
    return isinstance(statement, _IMPORTS)


def _bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, _IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    targets = getattr(statement, "targets", [getattr(statement, "target", statement)])
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def _shape(node: Any) -> Any:
    """A tree without its docstrings. Unlike `ast.dump`, it is the same under every version of Python."""
    if isinstance(node, list):
        return [_shape(each) for each in node if not _does_nothing(each)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = sorted((name, _shape(value)) for name, value in ast.iter_fields(node))
        return type(node).__name__, [(name, value) for name, value in fields if value not in (None, [])]
    return node


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
