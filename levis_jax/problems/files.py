"""Saving problems as NPZ files, without pickle, and opening a file of any kind.

`schema` names the arrays. A derived valid set is stored too, so a loaded problem plans exactly as the
saved one did.
"""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from levis_jax._host.files import PathLike, atomic, read_npz
from levis_jax.limits import require_memory
from levis_jax.problems import schema
from levis_jax.problems.constructors.discounted import from_discounted
from levis_jax.problems.constructors.transitions import from_transitions
from levis_jax.problems.readers.cassandra import from_cassandra
from levis_jax.problems.readers.csv_files import from_csv
from levis_jax.problems.readers.racetracks import from_track
from levis_jax.problems.readers.storm import from_storm
from levis_jax.problems.ssp import SSP

VERSION_KEY, CHECKSUM_KEY = "levis_jax_problem", "checksum"
READERS: dict[str, Callable[..., SSP]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".tab"), from_csv),
    **dict.fromkeys((".prism", ".pm", ".nm", ".sm", ".ma", ".jani", ".drn", ".tra"), from_storm),
    **dict.fromkeys((".mdp", ".pomdp"), from_cassandra),
    **dict.fromkeys((".track", ".racetrack"), from_track),
}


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
    header = {VERSION_KEY: np.array(schema.VERSION), CHECKSUM_KEY: np.array(_checksum(arrays))}
    with atomic(Path(path)) as file:
        np.savez_compressed(file, **header, **arrays)  # type: ignore[arg-type]


def load_problem(path: PathLike, *, format: str | None = None, **options: Any) -> SSP:
    """Read a problem from a file of `save_problem`, or one that another tool wrote.

    Args:
        path: .csv, .tsv and .txt go to `from_csv`, and .prism, .pm, .nm, .tra, .jani and .drn to
            `from_storm`. .mdp is Cassandra's format, and .track and .racetrack are maps. A plain NPZ holds
            the arguments of `from_transitions` or `from_discounted`, or pymdptoolbox's P and R.
        format: one of those endings, such as "track", in place of the file's own.
        **options: further arguments of that function. A .mdp file takes `start`, `goal`, `discount` and
            `dead_end_cost`, a map takes `slip`, and a saved problem takes none.

    Raises:
        ValueError: the file is damaged, or of a newer format, or that function refuses it.
        OSError: the file cannot be read.
    """
    ending = ending_of(path, format)
    if ending in (".xlsx", ".xls", ".ods"):
        raise ValueError(f'{path} is a workbook. Save its sheet of transitions as "CSV UTF-8"')
    with Path(path).open("rb") as file:
        if ending != ".npz" and file.read(4) != b"PK\x03\x04":  # `save_problem` takes any ending
            return _from_text(path, ending, options)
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


def ending_of(path: PathLike, format: str | None) -> str:
    return f".{format.lstrip('.')}".lower() if format else Path(path).suffix.lower()


def _from_text(path: PathLike, ending: str, options: dict[str, Any]) -> SSP:
    if ending not in READERS:
        raise ValueError(
            f"{path} is read with {f'the ending {ending}' if ending else 'no ending'}, so its format is "
            f"unknown. Give one of these as its ending, or as `format`: {' '.join(READERS)} .npz"
        )
    first, *others = inspect.signature(READERS[ending]).parameters
    given = {first: path, "format": ending} if "format" in others else {first: path}
    return _call(READERS[ending], path, given, options)


def _from_arrays(path: PathLike, arrays: dict[str, Any], options: dict[str, Any]) -> SSP:
    if {"P", "R"} <= arrays.keys():
        shape = np.shape(arrays["P"])
        axes = "sas" if shape[:1] == shape[2:] != shape[1:2] else "ass"
        arrays = {"axes": axes, "transitions": arrays.pop("P"), "reward": arrays.pop("R")} | arrays
        for solution in ("V", "policy"):  # that toolbox's answers, which are no part of the problem
            arrays.pop(solution, None)
    return _call(from_discounted if "transitions" in arrays else from_transitions, path, arrays, options)


def _call(function: Any, path: PathLike, given: dict[str, Any], options: dict[str, Any]) -> SSP:
    signature = inspect.signature(function)
    try:
        signature.bind(**given | {name: x for name, x in options.items() if name in signature.parameters})
    except TypeError as error:
        raise ValueError(
            f"{path} holds neither a saved problem nor the arguments of {function.__name__} ({error}). "
            f"Its arrays are {sorted(given)}"
        ) from error
    known = list(signature.parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise ValueError(
            f"{path} is read by {function.__name__}, which has no option {unknown[0]!r}. It has: "
            f"{', '.join(known)}"
        )
    return function(**given | options)
