"""The stored form of an agent. Its names are those of snapshots."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from levis_jax._host.files import atomic
from levis_jax.learners.protocol import Learner
from levis_jax.problems import schema
from levis_jax.problems.files import read_arrays
from levis_jax.problems.model import Model
from levis_jax.simulation.running.snapshots import named

VERSION, VERSION_KEY = 1, "levis_jax_agent"
_INFO = "shown.info."


def write(path: Path, owners: tuple[Model, Learner], state: dict[str, Any]) -> None:
    arrays = {VERSION_KEY: np.array(VERSION), **_identity(*owners), **dict(named(jax.device_get(state)))}
    with atomic(path) as file:
        np.savez(file, **arrays)


def read(path: Path, owners: tuple[Model, Learner], like: dict[str, Any]) -> dict[str, Any]:
    """A state like that of a new agent, but for what its epoch shows and the width of its tally."""
    arrays = read_arrays(path)
    if (version := arrays.get(VERSION_KEY, np.array(0)).tolist()) != VERSION:
        raise ValueError(
            f"{path} " + (f"has format {version}: upgrade levis_jax." if version else "is no agent.")
        )
    for name, ours in _identity(*owners).items():
        if name in arrays and not np.array_equal(arrays[name], ours):
            raise ValueError(f"{path} was saved with another {name.removeprefix('learner.')}.")
    like = like | {"shown": {"status": like["shown"]["status"]}}
    for name, one in (expected := dict(named(like))).items():
        axes, stored = slice(name.startswith("tally"), None), arrays.get(name)
        if stored is None or stored.dtype != one.dtype or stored.shape[axes] != one.shape[axes]:
            raise ValueError(f"{path} is of another learner or float type: its {name} does not fit.")
    state = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in expected])
    info = {name.removeprefix(_INFO): array for name, array in arrays.items() if name.startswith(_INFO)}
    state["shown"] |= {"value": arrays.get("shown.value"), "info": info}
    return state


def _identity(model: Model, learner: Learner) -> dict[str, np.ndarray]:
    """A parameter that a later version adds is absent from older files, and so is not compared."""
    identity = {"float type": str(model.cost.dtype), "learner": type(learner).__name__}
    identity["model"] = schema.model_fingerprint(jax.device_get(model))
    options = {name: x for name, x in vars(learner).items() if isinstance(x, str | bool)}
    parameters = {f"learner.{name}": x for name, x in (options | dict(named(learner))).items()}
    return {name: np.asarray(x) for name, x in (identity | parameters).items()}
