"""Problems as NPZ files, without pickle.

`schema` names the arrays. A derived valid set is stored too, so a loaded problem plans exactly as the
saved one did.
"""

import hashlib
import inspect
import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from levis_jax._host.files import PathLike, atomic
from levis_jax.limits import TooLargeError, require_memory
from levis_jax.problems import schema
from levis_jax.problems.constructors.transitions import from_transitions
from levis_jax.problems.ssp import SSP

VERSION_KEY, CHECKSUM_KEY = "levis_jax_problem", "checksum"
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
    arrays = schema.to_arrays(ssp)
    header = {VERSION_KEY: np.array(schema.version(ssp)), CHECKSUM_KEY: np.array(_checksum(arrays))}
    with atomic(Path(path)) as file:
        np.savez_compressed(file, **header, **arrays)  # type: ignore[arg-type]


def load_problem(path: PathLike) -> SSP:
    """Read a file of `save_problem`, or a plain NPZ file that holds the arguments of `from_transitions`."""
    arrays = read_arrays(Path(path))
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
    if version not in range(1, schema.VERSION + 1):
        raise ValueError(
            f"{path} has format version {version!r}, and this levis_jax reads up to {schema.VERSION}: "
            "upgrade it"
        )
    if str(arrays.pop(CHECKSUM_KEY, None)) != _checksum(arrays):
        raise ValueError(f"{path} is damaged or was edited: its arrays do not match its checksum")
    return SSP(**schema.from_arrays(arrays))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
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


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
