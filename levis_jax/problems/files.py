"""Saving problems as NPZ files, without pickle, and opening a file of any kind.

`schema` names the arrays. A derived valid set is stored too, so a loaded problem plans exactly as the
saved one did.
"""

import hashlib
import inspect
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from levis_jax._host.files import PathLike, atomic
from levis_jax._host.npz import read_npz
from levis_jax.limits import require_memory
from levis_jax.problems import schema
from levis_jax.problems.constructors.discounted import from_discounted
from levis_jax.problems.constructors.transitions import from_transitions
from levis_jax.problems.readers import storm
from levis_jax.problems.readers.tables import from_csv
from levis_jax.problems.ssp import SSP

VERSION_KEY, CHECKSUM_KEY = "levis_jax_problem", "checksum"
TABLES = (".csv", ".tsv", ".txt", ".tab")


def save_problem(ssp: SSP, path: PathLike) -> None:
    """Write a problem to exactly `path`. The file is either whole or as it was before.

    Args:
        ssp: any problem.
        path: the file, which is an NPZ whatever its suffix.

    Raises:
        ValueError: the file cannot be written.
    """
    if not isinstance(ssp, SSP):
        raise ValueError(f"save_problem takes a problem and then a path, not {type(ssp).__name__} first")
    arrays = schema.to_arrays(ssp)
    header = {VERSION_KEY: np.array(schema.version(ssp)), CHECKSUM_KEY: np.array(_checksum(arrays))}
    with atomic(Path(path)) as file:
        np.savez_compressed(file, **header, **arrays)  # type: ignore[arg-type]


def load_problem(path: PathLike, **options: Any) -> SSP:
    """Read a problem from a file of `save_problem`, a table, a model for Storm, or plain arrays.

    Args:
        path: .csv, .tsv and .txt go to `from_csv`, and .prism, .pm, .nm, .jani and .drn to `from_storm`. A
            plain NPZ holds the arguments of `from_transitions` or `from_discounted`, or pymdptoolbox's P and
            R.
        **options: further arguments of that function. A saved problem takes none.

    Raises:
        ValueError: the file is damaged, or of a newer format, or that function refuses it.
        OSError: the file cannot be read.
    """
    suffix = "" if zipfile.is_zipfile(path) else Path(path).suffix.lower()
    if suffix in TABLES:
        return _call(from_csv, path, {"path": path}, options)
    if suffix in storm.SUFFIXES:
        return _call(storm.from_storm, path, {"path_or_model": path}, options)
    if Path(path).suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f'{path} is a workbook. Save its sheet of transitions as "CSV UTF-8"')
    arrays = read_arrays(Path(path))
    if VERSION_KEY not in arrays:
        return _from_arrays(path, {name: x if x.ndim else x.item() for name, x in arrays.items()}, options)
    if options:
        raise ValueError(f"{path} is a saved problem, which takes no options, and got {', '.join(options)}")
    version = arrays.pop(VERSION_KEY).tolist()
    if version not in range(1, schema.VERSION + 1):
        raise ValueError(
            f"{path} has format version {version!r}, and this levis_jax reads up to {schema.VERSION}: "
            "upgrade it"
        )
    if str(arrays.pop(CHECKSUM_KEY, None)) != _checksum(arrays):
        raise ValueError(f"{path} is damaged or was edited: its arrays do not match its checksum")
    return SSP(**schema.from_arrays(arrays))


def _from_arrays(path: PathLike, arrays: dict[str, Any], options: dict[str, Any]) -> SSP:
    if {"P", "R"} <= arrays.keys():
        shape = np.shape(arrays["P"])
        axes = "sas" if shape[:1] == shape[2:] != shape[1:2] else "ass"
        arrays = {"axes": axes, "transitions": arrays.pop("P"), "reward": arrays.pop("R")} | arrays
        for solution in ("V", "policy"):  # that toolbox's answers, which are no part of the problem
            arrays.pop(solution, None)
    function: Any = from_discounted if "transitions" in arrays else from_transitions
    try:
        signature = inspect.signature(function)
        signature.bind(**arrays | {name: x for name, x in options.items() if name in signature.parameters})
    except TypeError as error:
        raise ValueError(
            f"{path} holds neither a saved problem nor the arguments of {function.__name__} ({error}). "
            f"Its arrays are {sorted(arrays)}"
        ) from error
    return _call(function, path, arrays, options)


def _call(
    function: Callable[..., SSP], path: PathLike, given: dict[str, Any], options: dict[str, Any]
) -> SSP:
    known = list(inspect.signature(function).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise ValueError(
            f"{path} is read by {function.__name__}, which has no option {unknown[0]!r}. It has: "
            f"{', '.join(known)}"
        )
    return function(**given | options)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    def damaged(cause: str) -> ValueError:
        return ValueError(f"{path} is damaged, or is not an NPZ file of plain arrays: {cause}")

    return read_npz(path, damaged, allow=lambda nbytes: require_memory(nbytes, f"Reading {path}"))


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
