"""Running a learner on a problem: all at once with `simulate`, or piece by piece with `Simulation`."""

import dataclasses
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from levis_jax.arrays import in_float_type
from levis_jax.learners.protocol import Learner
from levis_jax.limits import memory_limit, require_memory
from levis_jax.problems import SSP, LevisWarning, solve
from levis_jax.problems.model import Model
from levis_jax.simulation import sizing
from levis_jax.simulation.arguments import (
    Counts,
    checkpoints_of,
    seed_numbers,
    step_limit,
    warn_of_assumptions,
)
from levis_jax.simulation.epochs import first_lane, next_epoch
from levis_jax.simulation.pool import Pool
from levis_jax.simulation.runs import Runs
from levis_jax.simulation.scheduler import BY_LANE, SHARED, advance_pool, start_pool
from levis_jax.simulation.world import World, build_world, identified_theta
from levis_jax.status import Status


class Batch(NamedTuple):
    """Seeds in the middle of their runs. Only `Simulation` looks inside."""

    pool: Pool
    lanes: np.ndarray  # [seeds], the lane of each seed
    rounds: int = 1  # the size of the next call to the device
    finished: bool = False


class Simulation:
    """One learner on one problem, in steps that can be timed, stored and resumed.

    The arguments are those of `simulate`. Keep JAX's x64 setting the same for all calls on one object.
    """

    def __init__(
        self,
        ssp: SSP,
        learner: Learner,
        *,
        episodes: int,
        checkpoints: Counts | None = None,
        max_steps: int | None = None,
        devices: Sequence[Any] | None = None,
    ) -> None:
        if not isinstance(ssp, SSP) or not isinstance(learner, Learner):
            raise ValueError(
                f"Expected a problem and an instance of a Learner, and got {type(ssp)} and {type(learner)}."
            )
        self.episodes = checkpoints_of(episodes, checkpoints)
        learner.check(ssp.model)
        model, traced = in_float_type((ssp.model, _with_arrays(learner)))
        first = jax.eval_shape(
            lambda *args: _kept(type(learner).start(*args)), traced, model, jax.random.key(0)
        )
        self._workspace = sizing.plan_bytes(model, sizing.tree_bytes(first[0]), first[1] is not None)
        require_memory(self._workspace, f"One seed of {type(learner).__name__} in d = {model.dimension:,}")

        best, floor = solve(ssp), float(getattr(learner, "cost_floor", 0))
        floored = solve(ssp, cost_floor=floor) if floor > 0 else best
        self.max_steps = step_limit(max_steps, int(episodes), max(best.t_star, floored.t_star))
        warn_of_assumptions(ssp, learner, floored.b_star)
        self._start_value = best.start_value

        world = build_world(ssp, best, floored.value, self.episodes, self.max_steps)
        self._lane = jax.eval_shape(first_lane, model, world, traced, np.uint32(0), True)
        self._has_regions = self._has_values = False
        if self._lane.mind.trigger is not None:
            epoch = jax.eval_shape(
                next_epoch, model, world, traced, np.uint32(0), self._lane.walk, self._lane.mind
            )
            self._has_regions, self._has_values = epoch.region is not None, epoch.value is not None
        if self._has_regions:
            world = world.replace(theta=identified_theta(ssp))
        self.bytes_per_seed = 2 * sizing.tree_bytes(self._lane)

        self._mesh = Mesh(np.array(jax.local_devices() if devices is None else devices), ("lanes",))
        self._inputs: tuple[Model, World, Learner] = jax.device_put(
            (model, in_float_type(world), traced), NamedSharding(self._mesh, SHARED)
        )
        arrivals = self._lane.walk.arrivals
        self._length = sizing.round_length(0 if arrivals is None else arrivals.size)

    def chunk_size(self, memory_bytes: int) -> int:
        """How many seeds to run at once, on all devices together, within `memory_bytes`."""
        on_cpu = self._mesh.devices[0].platform == "cpu"
        fastest = self._mesh.size * (sizing.CPU_POOL if on_cpu else sizing.ACCELERATOR_POOL)
        return int(max(1, min(fastest, memory_bytes // self.bytes_per_seed)))

    def memory_bytes(self, seeds: int) -> int:
        """An estimate for a batch of `seeds`: their state, and the planner's workspace on each device."""
        lanes = self._layout(seeds, None)[1]
        planning = self._mesh.size * self._tiling(lanes).plan_lanes
        return lanes * self.bytes_per_seed + planning * self._workspace

    def start(self, seeds: Counts, capacity: int | None = None) -> Batch:
        """A batch before its first step. Batches of one `capacity` share one compiled program."""
        numbers = seed_numbers(seeds)
        lanes, size = self._layout(len(numbers), capacity)
        padded, used = np.zeros(size, np.uint32), np.zeros(size, bool)
        padded[lanes], used[lanes] = numbers, True
        return Batch(start_pool(*self._inputs, padded, used, self._mesh), lanes)

    def advance(self, batch: Batch, seconds: float = 1.0) -> Batch:
        """Run for about `seconds`, or until the batch has finished. The old batch cannot be used again."""
        pool, lanes, rounds, finished = batch
        tiling = self._tiling(len(pool.seed))
        deadline = time.monotonic() + seconds
        while not finished:
            began = time.monotonic()
            pool, done = advance_pool(*self._inputs, pool, np.int32(rounds), tiling, self._mesh)
            finished = bool(np.asarray(done).sum(axis=1).max() < rounds)
            now = time.monotonic()
            growth = min(seconds, 0.5) / max(now - began, 1e-6)
            rounds = int(np.clip(rounds * min(growth, 8), 1, 2**24))
            if now >= deadline:
                break
        return Batch(pool, lanes, rounds, finished)

    def finished(self, batch: Batch) -> bool:
        return batch.finished

    def progress(self, batch: Batch) -> float:
        """The share of the batch's work that is done."""
        episodes, steps = (
            np.asarray(x)[batch.lanes] for x in (batch.pool.walk.episodes, batch.pool.walk.steps)
        )
        return (
            1.0
            if batch.finished
            else float(np.maximum(episodes / self.episodes[-1], steps / self.max_steps).mean())
        )

    def result(self, batch: Batch) -> Runs:
        """The runs so far. A seed that has not reached its last episode is TRUNCATED."""
        pool = batch.pool.replace(mind=batch.pool.mind.replace(memory=None, trigger=None, policy=None))
        pool = jax.tree.map(lambda x: np.asarray(x)[batch.lanes], pool)
        mind, sums = pool.mind, pool.records.astype(np.float64).sum(axis=-1)
        short = pool.walk.recorded < len(self.episodes)
        return Runs(
            episodes=self.episodes,
            regret=sums[..., 0] - self.episodes * self._start_value,
            gap_regret=sums[..., 1].copy(),
            seeds=pool.seed.astype(np.int64),
            steps=pool.walk.steps.astype(np.int64),
            epochs=mind.epochs,
            status=np.maximum(mind.status, np.where(short, Status.TRUNCATED, Status.OK)).astype(np.int32),
            empty_epochs=mind.empty_epochs,
            unconverged_epochs=mind.unconverged_epochs,
            covered=mind.covered if self._has_regions else None,
            optimistic=mind.optimistic if self._has_values else None,
        )

    def snapshot(self, batch: Batch) -> dict[str, np.ndarray]:
        """The whole state of the batch, as arrays with one row for each seed."""
        return {name: np.asarray(x)[batch.lanes] for name, x in _named(batch.pool).items()}

    def restore(self, snapshot: Mapping[str, np.ndarray], capacity: int | None = None) -> Batch:
        """The batch that `snapshot` was taken of, on this simulation's devices."""
        expected = _named(self._lane)
        if set(snapshot) != set(expected):
            raise ValueError(
                f"The snapshot is of another learner: it differs in {sorted(set(snapshot) ^ set(expected))}."
            )
        lanes, size = self._layout(len(snapshot["seed"]), capacity)
        leaves = []
        for name, lane in expected.items():
            stored = snapshot[name]
            if stored.shape != (len(lanes), *lane.shape) or stored.dtype != lane.dtype:
                raise ValueError(
                    f"The snapshot's {name} is {stored.dtype}{list(stored.shape)}, and this simulation "
                    f"needs {lane.dtype}{[len(lanes), *lane.shape]}."
                )
            leaves.append(np.zeros((size, *lane.shape), lane.dtype))
            leaves[-1][lanes] = stored
        pool = jax.tree.unflatten(jax.tree.structure(self._lane), leaves)
        return Batch(jax.device_put(pool, NamedSharding(self._mesh, BY_LANE)), lanes)

    def _layout(self, count: int, capacity: int | None) -> tuple[np.ndarray, int]:
        """The lane of each seed, dealt round the devices, and the number of lanes."""
        devices, seeds = self._mesh.size, np.arange(count)
        each = -(-max(count, capacity or 0) // devices)
        return seeds % devices * each + seeds // devices, each * devices

    def _tiling(self, lanes: int) -> sizing.Tiling:
        platform = self._mesh.devices[0].platform
        return sizing.choose_tiling(platform, lanes // self._mesh.size, self._length, self._workspace)


def simulate(
    ssp: SSP,
    learner: Learner,
    *,
    episodes: int,
    seeds: Counts = 1,
    checkpoints: Counts | None = None,
    max_steps: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Runs:
    """Run `learner` for `episodes` episodes under each seed. It warns if any seed's status is not OK.

    Args:
        seeds: a count (the seeds 0 to n - 1), or a sequence of seed numbers.
        checkpoints: the episodes at which to record regret, or how many log-spaced ones. The default is
            ten in each decade. The last episode is always recorded.
        max_steps: the cap for each seed. The default is 10⁶ + 100·episodes·T*, and at most `MAX_STEPS`.
        devices: the default is all local devices.
    """
    numbers = seed_numbers(seeds, 32 * len(checkpoints_of(episodes, checkpoints)))
    simulation = Simulation(
        ssp, learner, episodes=episodes, checkpoints=checkpoints, max_steps=max_steps, devices=devices
    )
    chunks = np.array_split(numbers, -(-len(numbers) // simulation.chunk_size(memory_limit() // 2)))
    parts = []
    for chunk in chunks:
        batch = simulation.start(chunk, capacity=len(chunks[0]))
        while not simulation.finished(batch):
            batch = simulation.advance(batch)
        parts.append(simulation.result(batch))
    runs = Runs.concatenate(parts)
    for status in map(Status, np.unique(runs.status[runs.status != Status.OK])):
        count = np.sum(runs.status == status)
        warnings.warn(
            f"{count} of {len(numbers)} seeds are {status.name}. {status.message}", LevisWarning, stacklevel=2
        )
    return runs


def _kept(epoch: Any) -> tuple[Any, Any]:
    return epoch.memory, epoch.trigger


def _named(pool: Pool) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(pool)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _with_arrays(learner: Learner) -> Learner:
    """Numbers in the type that their field declares, so that 3 and 3.0 share a compiled program."""
    kinds = {"float": np.float64, float: np.float64, "int": np.int32, int: np.int32}
    declared = {field.name: kinds.get(field.type) for field in dataclasses.fields(learner)}  # type: ignore[arg-type]
    return jax.tree.map_with_path(lambda path, x: np.asarray(x, declared[path[0].name]), learner)
