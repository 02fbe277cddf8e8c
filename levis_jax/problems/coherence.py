"""Checking that the parts of a problem fit together, and that problems share a model."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from levis_jax._numerics.arrays import same_structure
from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.model import Model
from levis_jax.problems.valid import Polytope

TABLE_BYTES = 256  # at the peak of a run's set-up, for each successor of each problem


def require_coherent(ssp: Any) -> None:
    """Refuse an `SSP` by the name of the first part that does not fit."""
    model = ssp.model
    require_model(model)
    pairs = {"state": model.states, "action": model.actions}
    width = inputs.shaped("successor", np.asarray(ssp.successor), **pairs, slot=None).shape[2]
    shapes = {"probability": pairs | {"slot": width}, "start": {"state": model.states}}
    shapes |= {"transition_cost": shapes["probability"], "hidden_cost": pairs}
    shapes |= {"state_names": {"state": model.states}, "action_names": {"action": model.actions}}
    shapes |= {"grid_cells": {"state": model.states, "coordinate": 2}}
    for name, axes in (shapes | {"parameter": {"feature": model.dimension}}).items():
        if (part := getattr(ssp, name)) is not None:
            inputs.shaped(name, np.asarray(part), **axes)
    if ssp.successor.min() < 0 or ssp.successor.max() >= model.states:
        raise ValueError(f"successor must hold states from 0 to {model.states - 1}")
    for name, weights in (("probability", ssp.probability), ("start", ssp.start)):
        if not (weights.min() >= 0 and np.abs(weights.sum(axis=-1) - 1).max() <= inputs.TOLERANCE):
            raise ValueError(f"{name} must hold distributions, which sum to 1 and have no negative entry")
    if not ssp.start[~model.goal].any():
        raise ValueError("start has all of its weight on goals of the model")
    _require_costs(ssp)
    if ssp.parameter is None and not model.tabular:
        raise ValueError("parameter is None, but the model is not tabular. Use `ssp.with_model(model)`")
    if ssp.parameter is not None:
        _require_fit(ssp, width)


def _require_costs(ssp: Any) -> None:
    model = ssp.model
    if (ssp.hidden_cost is None) != (model.cost_bound is None):
        raise ValueError("hidden_cost and the model's cost_bound go together. Use `with_hidden_cost`")
    if ssp.transition_cost is not None:
        mean = np.sum(ssp.probability * ssp.transition_cost, axis=2)
        if not np.allclose(mean, ssp.cost, rtol=inputs.TOLERANCE, atol=0):
            raise ValueError("transition_cost does not average to the cost. Use `with_transition_cost`")
    largest = np.max(ssp.cost if ssp.transition_cost is None else ssp.transition_cost)
    if ssp.bernoulli_scale is not None:
        if ssp.bernoulli_scale < largest:
            raise ValueError(f"The scale of Bernoulli costs must be at least the largest cost, {largest:g}")
        largest = ssp.bernoulli_scale
    if model.cost_bound is not None and model.cost_bound < largest:
        raise ValueError(
            f"The bound on hidden costs is {model.cost_bound:g}, but a step can cost {largest:g}"
        )


def _require_fit(ssp: Any, width: int) -> None:
    """Compares the means of one irregular function of the next state, which is as quick as one sweep."""
    model = ssp.model
    probe = np.arange(1, model.states + 1) ** 2 * 0.6180339887498949 % 1
    successor, probability = model.kernel(np.asarray(ssp.parameter))
    modelled = np.sum(probability * probe[successor], axis=0).T
    true = np.sum(ssp.probability * probe[ssp.successor], axis=2)[model.live]
    allowed = ssp.misfit + inputs.TOLERANCE * (4 + 2 * max(width, len(probability)))
    if (wrong := model.available[model.live] & ~(np.abs(modelled - true) <= allowed)).any():
        live_index, action = np.argwhere(wrong)[0]
        raise ValueError(
            f"The model's features with this parameter do not give `probability`, at state "
            f"{model.live[live_index]}, action {action}. Use `with_theta` for another θ*, and `with_model` "
            "for other features"
        )


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model must be a problem's `.model`, and is a {type(model).__name__}.")


def require_one_model(problems: Sequence[Any]) -> None:
    for index, each in enumerate(problems):
        if part := difference(problems[0].model, each.model):
            raise ValueError(
                f"The problems of one run must share a model, but numbers 0 and {index} have different "
                f"{part}. Build them with `with_theta` or `with_model`."
            )


def require_room_for_problems(count: int, widest: Any) -> None:
    require_memory(count * (TABLE_BYTES * widest.successor.size + 2048), f"A run with {count:,} problems")


def difference(first: Model, second: Model, *, features: bool = True, costs: bool = True) -> str | None:
    """The first part in which two models differ, in words. None if there is none."""
    parts = {"states or actions": "cost.shape", "goals": "goal", "available actions": "available"}
    parts |= {"costs": "cost", "bounds on hidden costs": "cost_bound"} if costs else {}
    parts |= {"features": "features", "valid sets": "valid"} if features else {}
    for words, name in parts.items() if first is not second else ():
        one, other = (x.cost.shape if name == "cost.shape" else getattr(x, name) for x in (first, second))
        if one is other:
            continue
        if isinstance(one, Polytope) and isinstance(other, Polytope):
            one, other = one.origin, other.origin  # the same features derive the same set, up to rounding
        allowed = 1e-6 if name == "valid" else 0
        if not same_structure(one, other) or not all(
            np.shape(a) == np.shape(b) and np.allclose(a, b, 0, allowed, equal_nan=True)
            for a, b in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True)
        ):
            return words
    return None
