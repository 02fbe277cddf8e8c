"""The formats of a problem: the names under which files and fingerprints hold it.

Every name in these tables is permanent, and is also that of an attribute. The stored axes are those that
the classes give for their fields.
"""

import hashlib
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from levis_jax.problems.features import Dense, Product, Shared, Sparse, Tabular
from levis_jax.problems.model import Model
from levis_jax.problems.valid import Polytope, Simplices

VERSION = 2  # the one that is written, and the newest that is read
ROOT, ROOT_TAG = "ssp", "SSP"
# A part that is None is absent. Format 1 has only the first line's, and `grid_cells`.
PARTS: tuple[str, ...] = ("model", "successor", "probability", "start", "parameter", "goal_features")
PARTS += ("fit_error", "transition_cost", "bernoulli_scale", "hidden_cost", "dead_ends")
PARTS += ("discount", "reward_offset")
LABELS = ("state_names", "action_names", "grid_cells")  # stored as they are, and in no fingerprint


class Kind(NamedTuple):
    build: type
    parts: tuple[str, ...]  # arrays and other kinds
    sizes: tuple[str, ...] = ()  # whole numbers, which the fingerprint leaves out


KINDS = {
    "Model": Kind(Model, ("features", "valid", "cost", "available", "goal", "live", "cost_bound")),
    "Dense": Kind(Dense, ("weight",)),
    "Sparse": Kind(Sparse, ("successor", "weight")),
    "Shared": Kind(Shared, ("weight",)),
    "Product": Kind(Product, ("psi", "inner")),
    "Tabular": Kind(Tabular, (), ("states", "actions")),
    "Polytope": Kind(Polytope, ("origin", "basis", "null", "normals", "offsets", "extent", "slack")),
    "Simplices": Kind(Simplices, ("free", "vertex"), ("size",)),
}
# What the fingerprint covers, in order. A derived polytope is left out, because its bits depend on the
# machine's linear algebra. The features define it. So is a θ that was fitted.
_FINGERPRINTED = (
    *("model.features", "model.valid", "model.cost", "model.available", "model.goal"),
    *("successor", "probability", "start", "parameter", "goal_features"),
)
_FINGERPRINTED_WITH_NAME = ("transition_cost", "bernoulli_scale", "hidden_cost", "model.cost_bound")


def to_arrays(ssp: Any) -> dict[str, np.ndarray]:
    """Each array under its path from the problem. The path of an object holds the tag of its kind."""
    labels = {f"{ROOT}.{name}": x for name in LABELS if (x := getattr(ssp, name)) is not None}
    return {ROOT: np.array(ROOT_TAG), **dict(_entries(ssp, ROOT, PARTS, sizes=True)), **labels}


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The arguments of `SSP`."""
    parts = _parts(arrays, ROOT, PARTS)
    numbers = {name: float(x) for name, x in parts.items() if isinstance(x, np.ndarray) and not x.ndim}
    return parts | numbers | {name: arrays.get(f"{ROOT}.{name}") for name in LABELS}


def fingerprint(ssp: Any) -> str:
    return _digest(ssp, PARTS)


def joint_fingerprint(problems: Sequence[Any]) -> str:
    """Of several problems that share a model, which is read once."""
    digest = hashlib.sha256(fingerprint(problems[0]).encode())
    for ssp in problems[1:]:
        _absorb(digest, ssp, [name for name in PARTS if name != "model"])
    return digest.hexdigest()


def model_fingerprint(model: Model) -> str:
    return _digest(types.SimpleNamespace(model=model, fit_error=None), ["model"])


def _tag(part: Any) -> str | None:
    return next((tag for tag, kind in KINDS.items() if type(part) is kind.build), None)


def _digest(ssp: Any, parts: Iterable[str]) -> str:
    digest = hashlib.sha256(f"{_tag(ssp.model.features)} {_tag(ssp.model.valid)}".encode())
    _absorb(digest, ssp, parts)
    return digest.hexdigest()


def _absorb(digest: Any, ssp: Any, parts: Iterable[str]) -> None:
    arrays = dict(_entries(ssp, ROOT, parts, sizes=False))
    derived = {"model.valid": isinstance(ssp.model.valid, Polytope), "parameter": ssp.fit_error is not None}
    for part in _FINGERPRINTED + _FINGERPRINTED_WITH_NAME:
        if derived.get(part):
            continue
        label = part if part in _FINGERPRINTED_WITH_NAME else ""
        for name, array in arrays.items():
            if f"{name}.".startswith(f"{ROOT}.{part}.") and array.dtype.kind != "U":
                digest.update(f"{label}{array.shape}".encode())
                digest.update(np.ascontiguousarray(array + 0.0, dtype="<f8").data)  # adding 0 turns -0 into 0


def _entries(node: Any, path: str, parts: Iterable[str], *, sizes: bool) -> Iterator[tuple[str, np.ndarray]]:
    for attribute in parts:
        part, name = getattr(node, attribute), f"{path}.{attribute}"
        if tag := _tag(part):
            yield name, np.array(tag)
            kind = KINDS[tag]
            yield from _entries(part, name, kind.parts + kind.sizes if sizes else kind.parts, sizes=sizes)
        elif part is not None:
            if (array := np.asarray(part)).dtype.kind not in "biuf":
                kind_name = type(part).__name__
                raise ValueError(f"{name} is a {kind_name}, and a file can hold only {sorted(KINDS)}")
            yield name, array


def _parts(arrays: Mapping[str, np.ndarray], path: str, parts: Iterable[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for attribute in parts:
        name = f"{path}.{attribute}"
        found[attribute] = array = arrays.get(name)
        if array is not None and array.dtype.kind == "U":
            kind = KINDS[str(array)]
            sizes = {size: arrays[f"{name}.{size}"].item() for size in kind.sizes}
            found[attribute] = kind.build(**_parts(arrays, name, kind.parts), **sizes)
    return found
