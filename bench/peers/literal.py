"""The literal NumPy and Clarabel LEVIS, with a clock on it."""

import time
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np

import levis_jax as lj
from bench.reference import inner
from bench.reference import levis as reference
from levis_jax.problems.valid import Simplices


class LiteralRun(NamedTuple):
    steps: int
    epochs: int
    regret: float
    seconds: float  # less `draw_seconds`
    draw_seconds: float  # spent on random draws, which go through JAX to match the package's


def dense_features(ssp: lj.SSP) -> np.ndarray:
    """φ as [S, A, S', d]. A goal stays where it is under θ*."""
    model = ssp.model
    phi = np.zeros((model.states, model.actions, model.states, model.dimension))
    with jax.enable_x64(True):
        phi[model.live] = np.transpose(jax.vmap(model.phi)(np.eye(model.states)), (3, 2, 0, 1))
    for goal in np.flatnonzero(model.goal):
        phi[goal, :, goal] = 1 if isinstance(model.valid, Simplices) else phi[model.live[0], 0].sum(axis=0)
    return phi


def valid_set(ssp: lj.SSP, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(E, e, G), for E·θ = e and G·θ >= 0."""
    valid = ssp.model.valid
    if isinstance(valid, Simplices):
        return inner.simplices(valid.blocks, valid.size)
    return inner.paper_set(phi, np.flatnonzero(ssp.model.goal))


def run(ssp: lj.SSP, value_bound: float, *, episodes: int, seed: int, tolerance: float) -> LiteralRun:
    """One seed, with Clarabel at `tolerance`."""
    drawing = 0.0

    def clocked(method):
        def call(*args, **options):
            nonlocal drawing
            began = time.perf_counter()
            result = method(*args, **options)
            drawing += time.perf_counter() - began
            return result

        return call

    methods = {name: clocked(getattr(reference.Draws, name)) for name in ("choose", "greedy")}
    phi, goals = dense_features(ssp), np.flatnonzero(ssp.model.goal).tolist()
    problem = phi, ssp.theta, np.array(ssp.model.cost), ssp.start, goals, valid_set(ssp, phi)
    with mock.patch.multiple(reference.Draws, **methods):
        began = time.perf_counter()
        found = reference.levis(
            *problem, reference.Ridge(phi, value_bound), episodes=episodes, seed=seed, tolerance=tolerance
        )
        seconds = time.perf_counter() - began - drawing
    regret = found.costs[-1] - episodes * lj.solve(ssp).start_value
    return LiteralRun(found.steps, len(found.times) - 1, regret, seconds, drawing)
