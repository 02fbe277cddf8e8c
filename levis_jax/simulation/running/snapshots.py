"""The stored form of a batch: named arrays, each with one row for each seed.

A name is its array's path in the state, and is permanent: tests hold those of the simulator and of the
built-in learners. To rename an attribute, enter it in `_RENAMED`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from levis_jax.simulation.core.state import RunState, Trajectory
from levis_jax.simulation.runs import NEVER, UNRECORDED

VERSION, VERSION_KEY = 3, "format"  # format 1 has no such key
_TWO = "first", "second"
# Any other attribute is stored under its own name.
_RENAMED: dict[type, dict[str, str]] = {
    RunState: {"trajectory": "walk", "decision": "mind", "audit": "mind"},
    Trajectory: {"live_index": "place", "due": "waiting"},
}


def to_arrays(state: RunState) -> dict[str, np.ndarray]:
    """From a batch in NumPy arrays."""
    return dict(named(state)) | {VERSION_KEY: np.full(len(state.seed), VERSION, np.int8)}


def from_arrays(snapshot: Mapping[str, np.ndarray], shapes: RunState) -> RunState:
    """A batch in NumPy arrays, from any format so far. `shapes` are those of one seed."""
    arrays, expected = dict(snapshot), dict(named(shapes))
    version = int(np.max(arrays.pop(VERSION_KEY, 1)))
    if version > VERSION:
        raise ValueError(f"The snapshot has format {version}, and this version reads {VERSION}. Upgrade it.")
    if version == 1:
        arrays = _from_format_1(arrays, expected)
    if version <= 2:
        arrays = _from_format_2(arrays)
    arrays = with_todays_memory(arrays, expected, arrays.get("mind.epochs"))
    if different := sorted(arrays.keys() ^ expected.keys()):
        raise ValueError(f"The snapshot is of another learner or engine: it differs in {different}.")
    for name, one in expected.items():
        array, shape = arrays[name], (len(arrays["seed"]), *one.shape)
        if array.shape != shape or array.dtype != one.dtype:
            raise ValueError(
                f"The snapshot's {name} is {array.dtype}{list(array.shape)}, and this simulation "
                f"needs {one.dtype}{list(shape)}."
            )
    return jax.tree.unflatten(jax.tree.structure(shapes), [arrays[name] for name in expected])


def _from_format_1(arrays: dict[str, np.ndarray], expected: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Format 1 kept a diagnostic beside `Moments`, and NaN for the checkpoints to come."""
    return {
        name: np.nan_to_num(array) if name == "records" else array
        for name, array in arrays.items()
        if name in expected or not name.endswith(".variance_bound")
    }


def _from_format_2(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 2 kept whether coverage and optimism had held, and not when they failed."""
    for old, new in (("mind.covered", "mind.uncovered_step"), ("mind.optimistic", "mind.unoptimistic_step")):
        if old in arrays and "walk.steps" in arrays:
            arrays[new] = np.where(arrays.pop(old), NEVER, UNRECORDED).astype(arrays["walk.steps"].dtype)
    return arrays


def with_todays_memory(
    arrays: dict[str, np.ndarray], expected: Mapping[str, Any], epochs: Any
) -> dict[str, np.ndarray]:
    """Of a snapshot or an agent, from what the built-in learners kept in earlier versions."""
    for name in [name for name in expected if name not in arrays]:
        # Revision 1 of `UcSsp` did not count its later attempts. They are the plans that began no episode.
        episodes = arrays.get(name.removesuffix("later_attempts") + "episodes")
        if name.endswith(".later_attempts") and episodes is not None:
            arrays[name] = np.asarray(np.maximum(epochs - episodes, 0), episodes.dtype)
        # `BernsteinSet` kept its two regressions apart.
        old = [name.replace(".stack.levels.", f".{x}.").replace(".designs.", f".{x}_design.") for x in _TWO]
        if name not in old and all(each in arrays for each in old):
            arrays[name] = np.stack([arrays.pop(each) for each in old], axis=-len(expected[name].shape))
    return arrays


def named(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The leaves under their stored names, in the order of `jax.tree.leaves`."""
    for keys, child in jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node):
        if not keys:
            yield ".".join(path), child
        else:
            name = jax.tree_util.keystr(keys, simple=True)
            yield from named(child, (*path, _RENAMED.get(type(node), {}).get(name, name)))
