"""Problems as NPZ files, without pickle.

Each array is named by its path from the problem, such as `ssp.model.cost`, and each object's own path
holds the name of its class. A derived valid set is stored too, so a loaded problem plans exactly as the
saved one did.
"""

import dataclasses
import hashlib
import inspect
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from levis_jax.limits import TooLargeError, require_memory
from levis_jax.problems import SSP, Model, from_transitions
from levis_jax.problems.features import Dense, Product, Shared, Sparse, Tabular
from levis_jax.problems.valid import Polytope, Simplices
from levis_jax.study.files import PathLike, atomic

VERSION = 1
VERSION_KEY, CHECKSUM_KEY, ROOT = "levis_jax_problem", "checksum", "ssp"
CLASSES = {
    cls.__name__: cls for cls in (SSP, Model, Dense, Sparse, Shared, Product, Tabular, Polytope, Simplices)
}
# What zipfile and NumPy raise on bytes that are not what they should be.
UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
)


def save_problem(ssp: SSP, path: PathLike) -> None:
    """Write a problem to exactly `path`. The file is either whole or as it was before."""
    if not isinstance(ssp, SSP):
        raise ValueError(f"save_problem takes a problem and then a path, not {type(ssp).__name__} first")
    arrays = _flattened(ssp, ROOT)
    header = {VERSION_KEY: np.array(VERSION), CHECKSUM_KEY: np.array(_checksum(arrays))}
    with atomic(Path(path)) as file:
        np.savez_compressed(file, **header, **arrays)  # type: ignore[arg-type]


def load_problem(path: PathLike) -> SSP:
    """Read a file of `save_problem`, or a plain NPZ file that holds the arguments of `from_transitions`."""
    arrays = _read(Path(path))
    if VERSION_KEY not in arrays:
        try:
            inspect.signature(from_transitions).bind(**arrays)
        except TypeError as error:
            raise ValueError(
                f"{path} holds neither a saved problem nor the arguments of from_transitions ({error}). "
                f"Its arrays are {sorted(arrays)}"
            ) from error
        return from_transitions(**arrays)
    version = arrays.pop(VERSION_KEY).tolist()
    if version != VERSION:
        raise ValueError(
            f"{path} has format version {version!r}, and this levis_jax reads version {VERSION}: upgrade it"
        )
    if str(arrays.pop(CHECKSUM_KEY, None)) != _checksum(arrays):
        raise ValueError(f"{path} is damaged or was edited: its arrays do not match its checksum")
    return _rebuilt(arrays, ROOT)


def _read(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as listing:
                require_memory(sum(item.file_size for item in listing.infolist()), f"Reading {path}")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        except TooLargeError:
            raise
        except UNREADABLE as error:
            raise ValueError(f"{path} is damaged, or is not an NPZ file of plain arrays: {error}") from error


def _flattened(node: Any, name: str) -> dict[str, np.ndarray]:
    if not dataclasses.is_dataclass(node):
        return {} if node is None else {name: np.asarray(node)}
    if type(node) not in CLASSES.values():
        raise ValueError(f"{name} is a {type(node).__name__}, and a file can hold only {sorted(CLASSES)}")
    arrays = {name: np.array(type(node).__name__)}
    for field in dataclasses.fields(node):
        arrays |= _flattened(getattr(node, field.name), f"{name}.{field.name}")
    return arrays


def _rebuilt(arrays: dict[str, np.ndarray], name: str) -> Any:
    array = arrays.get(name)
    if array is None or array.dtype.kind != "U":
        return array
    cls, parts = CLASSES[str(array)], {}
    for field in dataclasses.fields(cls):
        part = _rebuilt(arrays, f"{name}.{field.name}")
        parts[field.name] = part.item() if field.metadata.get("static") else part
    return cls(**parts)


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
