"""The inner solve and `evi`, against Clarabel."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import levis_jax as lj
from bench.analysis import Row
from bench.measure.clock import once, timed, timed_kernel
from bench.peers.literal import dense_features, valid_set
from bench.reference import problems
from bench.reference.inner import Inner, simplices
from bench.sizes import Sizes

TOLERANCE = 1e-7  # a share of the largest value
CHECKED_REGIONS, CHECKED_PAIRS = 4, 32
PROBLEMS = {"hard": lj.instances.hard, "mixture": lj.instances.random_mixture}


class Batch(NamedTuple):
    """R confidence sets, each with a value function."""

    center: np.ndarray  # [R, d]
    precision: np.ndarray  # [R, d, d]
    radius: np.ndarray  # [R]
    value: np.ndarray  # [R, S]


def inner(sizes: Sizes, problem: str) -> Iterator[Row]:
    """Sets with the paper's radius after 10 to 10⁶ steps. Solves start cold, and share a set's setup."""
    ssp = PROBLEMS[problem]()
    phi, rng = dense_features(ssp), np.random.default_rng(0)
    batch = _batch(ssp, phi, 10 ** rng.uniform(1, 6, sizes.regions), 1.0)
    count = min(sizes.peer_regions, sizes.regions)
    objectives, minima = _oracle(ssp, phi, batch, count, None)
    for batching in sizes.batchings:
        low, row = _expectations(sizes, ssp, batch, "arc", batching)
        yield row | _error(low, minima, batch) | {"series": f"{problem}, levis_jax {batching}"}

    from bench.peers.solvers import SOLVERS

    for name, build in SOLVERS.items():
        minimise = build(valid_set(ssp, phi))

        def solve(count: int, minimise=minimise) -> np.ndarray:
            return np.array([minimise(*(x[i] for x in batch[:3]), objectives[i]) for i in range(count)])

        found, row = timed(sizes, functools.partial(solve, count), functools.partial(solve, 1))
        del row["peak_bytes"]  # the process's peak is the package's
        row |= {"series": f"{problem}, {name}", "units": found.size, "unit": "solve"}
        yield row | _error(found, minima, batch) | {"failures": np.isnan(found).sum()}


def mixture_dimension(sizes: Sizes, d: int, solver: str) -> Iterator[Row]:
    """A tight set just holds θ* after 10⁶ steps. A wide one reaches halfway to the nearest vertex."""
    ssp = lj.instances.random_mixture(d=d)
    phi = dense_features(ssp)
    tight = _batch(ssp, phi, np.full(sizes.mixture_regions, 10**6), 0.0)
    corners = np.eye(d) - tight.center[:, None]
    nearest = np.sqrt(np.einsum("rvi,rij,rvj->rv", corners, tight.precision, corners).min(axis=1))
    wide = tight._replace(radius=np.maximum(tight.radius, nearest / 2))
    for name, batch in (("tight", tight), ("wide", wide)):
        low, row = _expectations(sizes, ssp, batch, solver)
        minima = _oracle(ssp, phi, batch, min(CHECKED_REGIONS, len(low)), CHECKED_PAIRS)[1]
        yield row | _error(low, minima, batch) | {"series": f"{solver}, {name}", "size": d}


def states(sizes: Sizes, count: int, sparse: bool) -> Iterator[Row]:
    """Building, solving and planning with d = 4. The error is the residual of (4.1) on some pairs."""
    d, shrink, tolerance, rng = 4, 1e-3, 1e-6, np.random.default_rng(0)
    build = lj.instances.sparse_mixture if sparse else lj.instances.random_mixture
    ssp, build_seconds = once(lambda: build(states=count, d=d))
    best, solve_seconds = once(lambda: lj.solve(ssp))
    # Every size gets its confidence set from the same small mixture, so that the sets are alike.
    region = problems.confidence_set(problems.mixture(20, 4, d, 0)[0], ssp.theta, 10**6, rng, scale=0.3)
    planner = functools.partial(lj.evi, tolerance=tolerance, shrink=shrink)
    plan, row = timed_kernel(sizes, planner, ssp.model, lj.Ellipsoid(*region))

    model, q, value = ssp.model, np.asarray(plan.q), np.asarray(plan.value)
    place, action = rng.integers([len(model.live), model.actions], size=(CHECKED_PAIRS, 2)).T
    objectives, state = np.asarray(jax.jit(lj.Model.phi)(model, value))[:, action, place].T, model.live[place]
    minima = np.array(list(map(Inner(simplices(1, d), *region), objectives)), float)
    residual = np.abs(model.cost[state, action] + (1 - shrink) * minima - q[state, action])
    optimistic = np.all(value <= best.value + TOLERANCE * best.b_star)
    row |= {"series": "sweep", "size": count, "units": int(plan.sweeps), "unit": "sweep"}
    row |= {"build_seconds": build_seconds, "solve_seconds": solve_seconds, "oracle": "clarabel"}
    row |= {"error": residual.max(), "tolerance": tolerance + TOLERANCE * value.max()}
    yield row | {"failures": int(plan.status != lj.Status.OK or not optimistic)}


def spot_check(ssp: lj.SSP) -> Row:
    """The error of a few inner solves on this problem."""
    phi = dense_features(ssp)
    batch = _batch(ssp, phi, np.geomspace(100, 10**6, CHECKED_REGIONS), 1.0)
    low = _expectations(Sizes(repeats=1), ssp, batch, "arc")[0]
    return _error(low, _oracle(ssp, phi, batch, CHECKED_REGIONS, CHECKED_PAIRS)[1], batch)


def _batch(ssp: lj.SSP, phi: np.ndarray, steps: np.ndarray, radius_scale: float) -> Batch:
    rng = np.random.default_rng(1)
    sets = [problems.confidence_set(phi, ssp.theta, int(t), rng, scale=radius_scale) for t in steps]
    value = rng.uniform(1, 3, (len(steps), ssp.model.states)) * ~ssp.model.goal
    return Batch(*map(np.array, zip(*sets, strict=True)), value)


@functools.cache
def _batched(solver: str, batching: str) -> Callable[..., Any]:
    """The kernel over a leading axis of sets and values: all at once, or one set after another."""
    kernel = functools.partial(lj.optimistic_expectation, solver=solver)
    return {
        "vmap": jax.vmap(kernel, (None, 0, 0)),
        "map": lambda model, *batch: jax.lax.map(lambda one: kernel(model, *one), batch),
    }[batching]


def _expectations(
    sizes: Sizes, ssp: lj.SSP, batch: Batch, solver: str, batching: str = "vmap"
) -> tuple[np.ndarray, Row]:
    """The minima[R, n·A] of the live states, and their timings."""
    kernel = _batched(solver, batching)
    low, row = timed_kernel(sizes, kernel, ssp.model, lj.Ellipsoid(*batch[:3]), batch.value)
    minima = np.asarray(low.value)[:, ssp.model.live].reshape(len(batch.value), -1)
    failures = np.count_nonzero(low.status)
    return minima, row | {"problem": repr(ssp), "units": minima.size, "unit": "solve", "failures": failures}


def _oracle(
    ssp: lj.SSP, phi: np.ndarray, batch: Batch, regions: int, pairs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The objectives[regions, pairs, d] of the first sets and live pairs, and Clarabel's minima."""
    objectives = np.einsum("satd,rt->rsad", phi[ssp.model.live], batch.value[:regions])
    objectives, valid = objectives.reshape(regions, -1, phi.shape[-1])[:, :pairs], valid_set(ssp, phi)
    minima = [list(map(Inner(valid, *(x[i] for x in batch[:3])), objectives[i])) for i in range(regions)]
    return objectives, np.array(minima, float)


def _error(found: np.ndarray, minima: np.ndarray, batch: Batch) -> Row:
    regions, pairs = minima.shape
    error = np.abs(found[:regions, :pairs] - minima) / batch.value[:regions].max(axis=1, keepdims=True)
    return {"oracle": "clarabel", "error": error.max(), "tolerance": TOLERANCE, "checked": minima.size}
