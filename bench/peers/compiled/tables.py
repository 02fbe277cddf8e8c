"""A problem as flat tables, and the records that the kernels work in.

The shapes of a record's fields are part of its type. So Numba compiles for each (d, k, m, M), as JAX
does, and unrolls the short loops. States are numbered by their place among the n live ones, every goal
is place n, and a pair is place·A + action.
"""

from typing import NamedTuple

import jax
import numpy as np

import levis_jax as lj
from levis_jax.planning.oracle import has_floor
from levis_jax.problems.affine import Floor
from levis_jax.problems.features import Dense, Sparse
from levis_jax.problems.valid import Simplices

BLOCK = 256  # steps whose random words are drawn together


class Tables(NamedTuple):
    features: np.ndarray  # [n·A] records: place[F], weight[F, d] and floor[F] of the successors but goals
    moves: np.ndarray  # [n·A] records: threshold[M], place[M], cost and gap
    cost: np.ndarray  # [n, A], floored, and +inf for an unavailable action
    state: np.ndarray  # [n], the user's number of each place
    start_threshold: np.ndarray  # [any] uint32
    start_place: np.ndarray  # [any] uint32
    work: np.ndarray  # [1] record: the valid set, and room for one seed's geometry and regression
    faces: np.ndarray  # [0] records, for their type
    rows: np.ndarray  # [0] records, for their type


def build_tables(ssp: lj.SSP, best: lj.problems.Solution, cost_floor: float) -> Tables:
    model = ssp.model
    if not isinstance(model.features, Dense | Sparse) or model.valid.dimension == 0:
        raise ValueError(f"The Numba peer needs dense or sparse features and an unknown θ, and got {ssp}.")
    live, d, k = model.live, model.dimension, model.valid.dimension
    place = np.full(model.states, len(live), np.uint32)
    place[live] = np.arange(len(live))
    width, starts = ssp.successor.shape[-1], np.flatnonzero(ssp.start)
    moves = _records(len(live) * model.actions, threshold=(width, "u4"), place=(width, "u4"), cost=(), gap=())
    moves["threshold"] = _thresholds(ssp.probability[live].reshape(-1, width))
    moves["place"] = place[ssp.successor[live].reshape(-1, width)]
    moves["cost"] = model.cost[live].ravel()
    moves["gap"] = np.where(model.available, np.maximum(best.q - best.value[:, None], 0), 0)[live].ravel()
    vectors = dict.fromkeys(["offset", "foot", "lean", "point"], (k,))
    return Tables(
        features=_features(model, place),
        moves=moves,
        cost=np.where(model.available, np.maximum(model.cost, cost_floor), np.inf)[live],
        state=np.array(live),
        start_threshold=_thresholds(ssp.start[starts]),
        start_place=place[starts],
        work=_workspace(model),
        faces=_records(0, frame=(k, k), normal=(k, k), **vectors, depth=(), constraint=(k, "i8")),
        rows=_records(
            0, threshold=(width, "u4"), place=(width, "u4"), arrivals=(width, "u4"),
            cost=(), gap=(), leverage=(), feature=(d,),
        ),
    )  # fmt: skip


def _features(model: lj.Model, place: np.ndarray) -> np.ndarray:
    weight = model.features.weight.transpose(3, 2, 0, 1)  # [n, A, successors, d]
    target = place[model.features.successor.T] if isinstance(model.features, Sparse) else place
    pairs = len(model.live) * model.actions
    target = np.broadcast_to(target, weight.shape[:-1]).reshape(pairs, -1)
    weight = weight.reshape(pairs, -1, model.dimension)
    counts = (target < len(model.live)) & weight.any(axis=-1)  # a goal's value is 0
    order = np.argsort(~counts, axis=1, kind="stable")[:, : max(counts.sum(axis=1).max(), 1)]
    width = order.shape[1]
    features = _records(pairs, place=(width, "u4"), weight=(width, model.dimension), floor=(width,))
    if has_floor(model):
        lowest = Floor.of(model, np).probability.T.reshape(pairs, -1)
        features["floor"] = np.take_along_axis(lowest, order, axis=1)
    features["place"] = np.take_along_axis(target, order, axis=1)
    features["weight"] = np.take_along_axis(weight, order[..., None], axis=1)
    return features


def _workspace(model: lj.Model) -> np.ndarray:
    with jax.enable_x64(True):
        shape = jax.tree.map(np.asarray, model.valid.polytope())
    d, (m, k), q = model.dimension, shape.normals.shape, shape.null.shape[1] + shape.dimension + 1
    fixed = {
        "origin": shape.origin,
        "basis": shape.basis,
        "columns": np.hstack([shape.null, shape.basis]),
        "valid_normals": shape.normals,
        "valid_offsets": shape.offsets,
        "extent": shape.extent,
        "rounding": shape.slack,
        "simplex": np.array(isinstance(model.valid, Simplices) and model.valid.blocks == 1),
    }
    work = _records(
        1,
        **{name: x.shape for name, x in fixed.items()},
        # The regression [R | z], with RᵀR = Σ and Rᵀz = b, and R's diagonal when the epoch began.
        triangle=(d, d + 1), diagonal=(d,), row=(d + 1,),
        # The confidence set. `barred` is 0 for a vertex of the simplex that it holds, and else +inf.
        center=(d,), factor=(d, d), barred=(d,),
        # The whitened problem: ‖u‖ <= radius and normalsᵀ·u <= offsets.
        whole=(q, q), line=(q,), inverse=(k, k), lift=(k, d), base=(d,), normals=(k, m), offsets=(m,),
        radius=(), spare=(), anchored=(),
        # Scratch.
        objective=(d,), meeting=(m,), words=(BLOCK, "u4"),
        **dict.fromkeys(["gradient", "rate", "along", "direction", "multiplier", "axis", "overlap"], (k,)),
    )  # fmt: skip
    for name, x in fixed.items():
        work[name] = x
    return work


def _records(count: int, **fields: tuple) -> np.ndarray:
    """Zeroed records. A field is a shape of float64, or a shape followed by a type."""
    layout = [
        (name, spec[-1], spec[:-1]) if spec and isinstance(spec[-1], str) else (name, "f8", spec)
        for name, spec in fields.items()
    ]
    return np.zeros(count, np.dtype(layout, align=True))


def _thresholds(probability: np.ndarray) -> np.ndarray:
    return np.minimum(np.rint(np.cumsum(probability, axis=-1) * 2.0**32), 2.0**32 - 1).astype(np.uint32)
