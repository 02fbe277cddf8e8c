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
from typing import Any, NamedTuple

import psutil

from levis_jax.study.errors import StudyError
from levis_jax.study.spec.sources import Source, code_digest, digest, is_installed, local_imports, locate
from levis_jax.study.spelling import match

_LOADED: dict[str, Source] = {}  # what each of the user's modules held when it was last needed


class Found(NamedTuple):
    function: Callable[..., Any]
    text: str | None = None  # a hash of its file, by which older versions knew it
    code: str | None = None  # `code_digest`. None if it has no file, as in a notebook.


def is_reference(value: object) -> bool:
    """Whether `value` has the form `module:name`."""
    return isinstance(value, str) and re.fullmatch(r"[\w./-]+:[^\W\d]\w*", value) is not None


def find(reference: str, folder: Path) -> Found:
    """The function or class `module:name`. A module in `folder` wins over an installed one."""
    module_name, name = reference.split(":")
    sys.path.insert(0, str(folder.resolve()))
    try:
        module, source, imports = _import(module_name.removesuffix(".py"), folder)
    except Exception as error:
        raise StudyError(
            f"cannot import {module_name!r} from {folder.resolve()} or the installed packages. "
            + explain(error)
        ) from error
    finally:
        sys.path.remove(str(folder.resolve()))
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        name = match(name, own, f"name in {module_name}")
    if not callable(found := getattr(module, name)):
        raise StudyError(f"{reference} is not a function or a class.")
    if source is None:
        return Found(found)
    script = module_name == "__main__"
    return Found(
        found, None if script else digest(source.text), code_digest(source, name, imports, script=script)
    )


def _import(name: str, folder: Path) -> tuple[types.ModuleType, Source | None, dict[str, Source]]:
    """The module, its source, and that of its local imports. What runs is what those files hold now."""
    importlib.invalidate_caches()
    beside, script = folder / f"{name}.py", name == "__main__"
    path = Path(getattr(sys.modules[name], "__file__", "")) if script else beside
    path = path if script or path.is_file() else locate(name) or Path()
    if not path.is_file():
        return importlib.import_module(name), None, {}
    source = Source.read(path)
    imports = local_imports(name.rpartition("/")[2], source)
    if script:
        return sys.modules[name], source, imports
    if path != beside:
        _forget_edited(imports | {name: source})
        return importlib.import_module(name), source, imports
    _forget_edited(imports)
    # Keyed by content: an edit takes effect in a running notebook, and equal file names never clash.
    key = f"{path.stem}_{digest(repr((source, imports)))[:12]}"
    if key not in sys.modules:
        sys.modules[key] = module = types.ModuleType(key)
        module.__file__ = str(source.path)
        try:
            exec(compile(source.text, source.path, "exec"), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key], source, imports


def _forget_edited(sources: dict[str, Source]) -> None:
    """If Python holds an older text of any of these modules, have it import them all again."""
    started = psutil.Process().create_time()
    held = {name: Path(getattr(sys.modules.get(name), "__file__", None) or "") for name in sources}
    held = {name: path.resolve() for name, path in held.items() if path.suffix and not is_installed(path)}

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
