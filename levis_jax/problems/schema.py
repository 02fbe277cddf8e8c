"""Format 1 of a problem: the names under which files and fingerprints hold it.

Every string on the left of this table is permanent. A class, an attribute or a layout can change, as long
as this file still maps it to the stored name and the stored axes. Axis letters are those of
`levis_jax._numerics.arrays`.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from levis_jax.problems.features import Dense, Product, Shared, Sparse, Tabular
from levis_jax.problems.model import Model
from levis_jax.problems.valid import Polytope, Simplices

VERSION = 1
ROOT, ROOT_TAG = "ssp", "SSP"
# Stored name: attribute.
ROOT_PARTS = {
    "model": "model",
    "successor": "successor",  # [S, A, M]
    "probability": "probability",  # [S, A, M]
    "start": "start",  # [S]
    "parameter": "parameter",  # [d], or absent
    "goal_features": "goal_features",  # [any, d], or absent
}


class Kind(NamedTuple):
    build: type
    parts: dict[str, str]  # arrays and other kinds, as stored name: attribute
    sizes: tuple[tuple[str, str], ...] = ()  # whole numbers, which the fingerprint leaves out


KINDS = {
    "Model": Kind(
        Model,
        {
            "features": "features",
            "valid": "valid",
            "cost": "cost",  # [S, A]
            "available": "available",  # [S, A]
            "goal": "goal",  # [S]
            "live": "live",  # [n]
        },
    ),
    "Dense": Kind(Dense, {"weight": "weight"}),  # [S, d, A, n]
    "Sparse": Kind(Sparse, {"successor": "successor", "weight": "weight"}),  # [M, A, n] and [M, d, A, n]
    "Shared": Kind(Shared, {"weight": "weight"}),  # [S, d]
    "Product": Kind(Product, {"psi": "psi", "inner": "inner"}),  # [d', A, n]
    "Tabular": Kind(Tabular, {}, (("states", "states"), ("actions", "actions"))),
    "Polytope": Kind(
        Polytope,
        {
            "origin": "origin",  # [d]
            "basis": "basis",  # [d, k]
            "null": "null",  # [d, any]
            "normals": "normals",  # [m, k]
            "offsets": "offsets",  # [m]
            "extent": "extent",  # [k]
            "slack": "slack",  # []
        },
    ),
    "Simplices": Kind(Simplices, {"free": "free", "vertex": "vertex"}, (("size", "size"),)),
}
# What the fingerprint covers, in order. A derived polytope is left out, because its bits depend on the
# machine's linear algebra. The features define it.
_FINGERPRINTED = (
    *("model.features", "model.valid", "model.cost", "model.available", "model.goal"),
    *("successor", "probability", "start", "parameter", "goal_features"),
)


def to_arrays(ssp: Any) -> dict[str, np.ndarray]:
    """Each array under its path from the problem. The path of an object holds the tag of its kind."""
    return {ROOT: np.array(ROOT_TAG), **dict(_entries(ssp, ROOT, ROOT_PARTS, sizes=True))}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The arguments of `SSP`."""
    return _parts(arrays, ROOT, ROOT_PARTS)


def fingerprint(ssp: Any) -> str:
    arrays = dict(_entries(ssp, ROOT, ROOT_PARTS, sizes=False))
    features, valid = (str(arrays[f"{ROOT}.model.{part}"]) for part in ("features", "valid"))
    digest = hashlib.sha256(f"{features} {valid}".encode())
    for part in _FINGERPRINTED:
        if part == "model.valid" and valid == "Polytope":
            continue
        for name, array in arrays.items():
            if f"{name}.".startswith(f"{ROOT}.{part}.") and array.dtype.kind != "U":
                digest.update(str(array.shape).encode())
                digest.update(np.ascontiguousarray(array + 0.0, dtype="<f8").data)  # adding 0 turns -0 into 0
    return digest.hexdigest()


def _entries(node: Any, path: str, parts: dict[str, str], *, sizes: bool) -> Iterator[tuple[str, np.ndarray]]:
    for stored, attribute in parts.items():
        part, name = getattr(node, attribute), f"{path}.{stored}"
        tag = next((tag for tag, kind in KINDS.items() if type(part) is kind.build), None)
        if tag is not None:
            yield name, np.array(tag)
            kind = KINDS[tag]
            yield from _entries(part, name, kind.parts | dict(kind.sizes if sizes else ()), sizes=sizes)
        elif part is not None:
            if (array := np.asarray(part)).dtype.kind not in "biuf":
                raise ValueError(
                    f"{name} is a {type(part).__name__}, and a file can hold only {sorted(KINDS)}"
                )
            yield name, array


def _parts(arrays: Mapping[str, np.ndarray], path: str, parts: dict[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for stored, attribute in parts.items():
        name = f"{path}.{stored}"
        found[attribute] = array = arrays.get(name)
        if array is not None and array.dtype.kind == "U":
            kind = KINDS[str(array)]
            sizes = {size: arrays[f"{name}.{key}"].item() for key, size in kind.sizes}
            found[attribute] = kind.build(**_parts(arrays, name, kind.parts), **sizes)
    return found
