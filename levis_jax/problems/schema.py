"""The formats of a problem: the names under which files and fingerprints hold it.

Every string on the left of this table is permanent. A class, an attribute or a layout can change, as long
as this file still maps it to the stored name and the stored axes. Axis letters are those of
`levis_jax._numerics.arrays`.
"""

import hashlib
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from levis_jax.problems.features import Dense, Product, Shared, Sparse, Tabular
from levis_jax.problems.model import Model
from levis_jax.problems.valid import Polytope, Simplices

VERSION = 2  # the one that is written, and the newest that is read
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
# Format 2 adds these, each absent unless it is used.
ADDED_PARTS = {
    "fit_error": "fit_error",  # []
    "transition_cost": "transition_cost",  # [S, A, M]
    "bernoulli_scale": "bernoulli_scale",  # []
    "hidden_cost": "hidden_cost",  # [S, A]
    "dead_ends": "dead_ends",  # [any]
    "discount": "discount",  # []
    "reward_offset": "reward_offset",  # []
}
TEXT_PARTS = {"state_names": "state_names", "action_names": "action_names"}  # [S] and [A], also from format 2
DRAWING_PARTS = {"grid_cells": "grid_cells"}  # [S, 2], in any format, since a reader can do without it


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
            "cost_bound": "cost_bound",  # [], with hidden costs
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
# machine's linear algebra. The features define it. So is a θ that was fitted.
_FINGERPRINTED = (
    *("model.features", "model.valid", "model.cost", "model.available", "model.goal"),
    *("successor", "probability", "start", "parameter", "goal_features"),
)
_ADDED_TO_FINGERPRINT = ("transition_cost", "bernoulli_scale", "hidden_cost", "model.cost_bound")


def _used(ssp: Any, parts: dict[str, str] = ADDED_PARTS) -> dict[str, str]:
    return {stored: name for stored, name in parts.items() if getattr(ssp, name) is not None}


def to_arrays(ssp: Any) -> dict[str, np.ndarray]:
    """Each array under its path from the problem. The path of an object holds the tag of its kind."""
    texts = {
        f"{ROOT}.{stored}": getattr(ssp, name)
        for stored, name in _used(ssp, TEXT_PARTS | DRAWING_PARTS).items()
    }
    return {
        ROOT: np.array(ROOT_TAG),
        **dict(_entries(ssp, ROOT, ROOT_PARTS | _used(ssp), sizes=True)),
        **texts,
    }


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The arguments of `SSP`."""
    added = {name: part for name, part in _parts(arrays, ROOT, ADDED_PARTS).items() if part is not None}
    texts = {name: arrays.get(f"{ROOT}.{stored}") for stored, name in (TEXT_PARTS | DRAWING_PARTS).items()}
    return (
        _parts(arrays, ROOT, ROOT_PARTS)
        | texts
        | {name: x if x.ndim else float(x) for name, x in added.items()}
    )


def fingerprint(ssp: Any) -> str:
    return _digest(ssp, ROOT_PARTS | _used(ssp))


def joint_fingerprint(problems: Sequence[Any]) -> str:
    """Of several problems that share a model, which is read once."""
    digest = hashlib.sha256(fingerprint(problems[0]).encode())
    for ssp in problems[1:]:
        parts = {stored: name for stored, name in (ROOT_PARTS | _used(ssp)).items() if stored != "model"}
        _absorb(digest, dict(_entries(ssp, ROOT, parts, sizes=False)), fitted=ssp.fit_error is not None)
    return digest.hexdigest()


def model_fingerprint(model: Model) -> str:
    return _digest(types.SimpleNamespace(model=model, fit_error=None), {"model": "model"})


def _digest(ssp: Any, parts: dict[str, str]) -> str:
    arrays = dict(_entries(ssp, ROOT, parts, sizes=False))
    features, valid = (str(arrays[f"{ROOT}.model.{part}"]) for part in ("features", "valid"))
    digest = hashlib.sha256(f"{features} {valid}".encode())
    _absorb(digest, arrays, fitted=ssp.fit_error is not None)
    return digest.hexdigest()


def _absorb(digest: Any, arrays: dict[str, np.ndarray], *, fitted: bool) -> None:
    derived = {"model.valid": str(arrays.get(f"{ROOT}.model.valid")) == "Polytope", "parameter": fitted}
    for part in _FINGERPRINTED + _ADDED_TO_FINGERPRINT:
        if derived.get(part):
            continue
        for name, array in arrays.items():
            if f"{name}.".startswith(f"{ROOT}.{part}.") and array.dtype.kind != "U":
                digest.update((part * (part in _ADDED_TO_FINGERPRINT) + str(array.shape)).encode())
                digest.update(np.ascontiguousarray(array + 0.0, dtype="<f8").data)  # adding 0 turns -0 into 0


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
