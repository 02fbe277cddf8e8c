"""From `module:name` in a spec to the user's own code."""

import contextlib
import importlib
import importlib.util
import re
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from levis_jax._host.errors import StudyError
from levis_jax._host.user_code import Source, digest, is_installed, local_imports, locate
from levis_jax.study.spelling import match

Found = tuple[Callable[..., Any], str | None]  # with a hash of its file, unless a script or a notebook has it
_LOADED: dict[str, Source] = {}  # what each of the user's modules held when it was last needed
_FOLDER: dict[str, str] = {}  # the entry that the last spec put on `sys.path`
_EXECUTED: set[str] = set()  # the modules beside a spec, by their keys in `sys.modules`


def start_afresh() -> None:
    """Run the user's code anew from here on, since a file that it reads may have changed."""
    _EXECUTED.clear()


def is_reference(value: object) -> bool:
    """Whether `value` has the form `module:name`."""
    return isinstance(value, str) and re.fullmatch(r"[\w./-]+:[^\W\d]\w*", value) is not None


def find(reference: str, folder: Path) -> Found:
    """The function or class `module:name`. A module in `folder` wins over an installed one."""
    module_name, name = reference.split(":")
    # As for a script, the folder stays on the path, for an import inside a function.
    sys.path[:] = [str(folder.resolve()), *(entry for entry in sys.path if entry is not _FOLDER.get("last"))]
    _FOLDER["last"] = sys.path[0]
    try:
        module, source = _import(module_name.removesuffix(".py"), folder)
    except Exception as error:
        raise StudyError(
            f"cannot import {module_name!r} from {folder.resolve()} or the installed packages. "
            + explain(error)
        ) from error
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        name = match(name, own, f"name in {module_name}")
    if not callable(found := getattr(module, name)):
        raise StudyError(f"{reference} is not a function or a class.")
    return found, source and digest(source.text)


def _import(name: str, folder: Path) -> tuple[types.ModuleType, Source | None]:
    """The module and its source. What runs is what its file and those of its local imports hold now."""
    if name == "__main__":
        return sys.modules[name], None
    importlib.invalidate_caches()
    beside = folder / f"{name}.py"
    path = beside if beside.is_file() else locate(name) or Path()
    if not path.is_file():
        return importlib.import_module(name), None
    source = Source.read(path)
    imports = local_imports(name.rpartition("/")[2], source)
    if path != beside:
        _forget_edited(imports | {name: source})
        return importlib.import_module(name), source
    _forget_edited(imports)
    # Keyed by content: an edit takes effect in a running notebook, and equal file names never clash.
    key = f"{path.stem}_{digest(repr((source, imports)))[:12]}"
    if key not in _EXECUTED or key not in sys.modules:
        sys.modules[key] = module = types.ModuleType(key)
        module.__file__ = str(source.path)
        try:
            exec(compile(source.text, source.path, "exec"), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
    _EXECUTED.add(key)
    return sys.modules[key], source


def _forget_edited(sources: dict[str, Source]) -> None:
    """If Python holds an older text of any of these modules, have it import them all again."""
    started = psutil.Process().create_time()
    held = {name: Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in sources}
    held = {
        name: path.resolve() for name, path in held.items() if path.suffix and not is_installed(name, path)
    }

    def edited(name: str) -> bool:
        if name in _LOADED or held[name] != sources[name].path:
            return _LOADED.get(name) != sources[name]
        return held[name].stat().st_mtime > started

    if any(map(edited, held)):
        for name in held:
            del sys.modules[name]
            with contextlib.suppress(OSError):  # bytecode is matched to its source only by size and second
                Path(importlib.util.cache_from_source(str(sources[name].path))).unlink()
    _LOADED.update(sources)


def explain(error: BaseException) -> str:
    """An exception on one line, with the last line of the user's own code that it came through."""
    libraries = (str(Path(__file__).parents[2]), sys.prefix, sys.base_prefix, "<")
    own = [at for at in traceback.extract_tb(error.__traceback__) if not at.filename.startswith(libraries)]
    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    return f"{kind}{error}" + (f" ({own[-1].filename}, line {own[-1].lineno})" if own else "")
