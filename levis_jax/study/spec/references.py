"""From `module:name` in a spec to the user's own code."""

import hashlib
import importlib
import importlib.util
import re
import sys
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from levis_jax.study.errors import StudyError
from levis_jax.study.spelling import match


def is_reference(value: object) -> bool:
    """Whether `value` has the form `module:name`."""
    return isinstance(value, str) and re.fullmatch(r"[\w./-]+:[^\W\d]\w*", value) is not None


def find(reference: str, folder: Path) -> tuple[Callable[..., Any], str | None]:
    """The function or class `module:name`, and a hash of its module's source if that is a file.

    A module in `folder` wins over an installed one.
    """
    module_name, name = reference.split(":")
    sys.path.insert(0, str(folder.resolve()))
    try:
        module = _import(module_name.removesuffix(".py"), folder)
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
    # A script's own text changes whenever it asks for more seeds, so it cannot identify a learner.
    source = Path(getattr(module, "__file__", None) or "")
    return found, _digest(_text(source)) if source.suffix == ".py" and module_name != "__main__" else None


def _import(name: str, folder: Path) -> types.ModuleType:
    path = (folder / f"{name}.py").resolve()
    if not path.is_file():
        importlib.invalidate_caches()
        return importlib.import_module(name)
    # Keyed by content: an edit takes effect in a running notebook, and equal file names never clash.
    text = _text(path)
    key = f"{path.stem}_{_digest(f'{path}{text}')[:12]}"
    if key not in sys.modules:
        sys.modules[key] = module = types.ModuleType(key)
        module.__file__ = str(path)
        try:
            exec(compile(text, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]


def _text(path: Path) -> str:
    return importlib.util.decode_source(path.read_bytes())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def explain(error: BaseException) -> str:
    """An exception on one line, with the last line of the user's own code that it came through."""
    libraries = (str(Path(__file__).parents[2]), sys.prefix, sys.base_prefix, "<")
    own = [at for at in traceback.extract_tb(error.__traceback__) if not at.filename.startswith(libraries)]
    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    return f"{kind}{error}" + (f" ({own[-1].filename}, line {own[-1].lineno})" if own else "")
