"""Every size in the suite. Each field is a flag, and a preset is a choice of cases and defaults."""

import dataclasses
from typing import Any

from joblib import cpu_count


def _flag(default: Any, text: str) -> Any:
    return dataclasses.field(default=default, metadata={"help": text})


def _decades(first: int, last: int) -> tuple[int, ...]:
    return tuple(10**power for power in range(first, last + 1))


@dataclasses.dataclass(frozen=True)
class Sizes:
    repeats: int = _flag(5, "the most timed runs behind a median")
    patience: int = _flag(4, "seconds after which no further timed run begins")
    job_limit: int = _flag(900, "seconds after which one child process is stopped")
    total_limit: int = _flag(86_400, "seconds after which the remaining jobs are reported as not run")
    workers: int = _flag(
        1, "jobs that compile at once, and are timed in turn; on a CPU, that spoils the timings"
    )
    checked_seeds: int = _flag(64, "seeds of a curve's point that are checked against Numba")

    seeds: int = _flag(1024, "of headline, compile, devices, dtype and phases")
    episodes: int = _flag(10_000, "of the same cases, and of throughput")
    literal_seeds: int = _flag(2, "of the literal version in headline")
    grid_side: int = _flag(10, "rows and columns of gridworld")
    grid_seeds: int = _flag(128, "of gridworld")
    grid_episodes: int = _flag(1000, "of gridworld, tabular, problem, plans, plan_d, whole_runs")
    grid_literal_seeds: int = _flag(0, "of the literal version in gridworld, where one takes minutes")
    throughput_seeds: int = _flag(100_000, "of throughput")
    host_cpu_seeds: int = _flag(16_384, "of throughput, on the CPU beside the accelerator")
    baseline: tuple[str, ...] = _flag((), "a program that throughput times too, as PROGRAM SEEDS EPISODES")
    variant_seeds: int = _flag(100_000, "of the large job in variants")
    variant_leap_seeds: int = _flag(2**15, "of leaps in variants")
    host_seeds: int = _flag(10**6, "of host")
    truths: int = _flag(10_000, "and seeds of the case truths")
    beside: tuple[str, ...] = _flag((), "commits that waiting and beside time too")
    process_repeats: int = _flag(3, "of each process in waiting")
    command_seeds: int = _flag(0, "of command; 0 keeps the command's own")
    command_episodes: int = _flag(0, "of command; 0 keeps the command's own")

    leap_episodes: tuple[int, ...] = _flag((10**5, 10**6, 10**7, 10**9, 10**12), "the horizons of leaps")
    leap_peer_episodes: int = _flag(10**7, "the longest of them that Numba runs, with --checked-seeds")
    leap_grid_seeds: int = _flag(32, "of the grids in leaps")
    leap_grid_episodes: int = _flag(10**9, "of the larger grid in leaps, and of largest_d")

    inner_problems: tuple[str, ...] = _flag(("hard", "mixture"), "of inner")
    batchings: tuple[str, ...] = _flag(("map", "vmap"), "of inner's sets: map (jax.lax.map), vmap")
    regions: int = _flag(1024, "confidence sets in inner's batch")
    peer_regions: int = _flag(16, "how many of them the peers and the oracle solve")

    hard_d: tuple[int, ...] = _flag(tuple(range(2, 11)), "the curve hard_d")
    hard_d_seeds: int = _flag(16, "of hard_d")
    plan_d: tuple[int, ...] = _flag((10, 12, 14, 16), "the curve plan_d")
    largest_d: int = _flag(16, "of the case largest_d")
    beside_d: int = _flag(12, "of the hard instance in beside")
    actions: int = _flag(256, "of the mixture in beside")
    mixture_d: tuple[int, ...] = _flag((2, 4, 8, 16, 32, 64, 128), "the curve mixture_d")
    mixture_regions: int = _flag(4, "confidence sets in mixture_d's batch")
    sparse_states: tuple[int, ...] = _flag(_decades(1, 5), "the curve sparse_states")
    dense_states: tuple[int, ...] = _flag((20, 60, 200), "the curve dense_states")
    seed_counts: tuple[int, ...] = _flag(_decades(0, 5), "the curve seeds")
    curve_episodes: int = _flag(300, "of seeds and hard_d")
    episode_counts: tuple[int, ...] = _flag(_decades(3, 7), "the curve episodes")
    curve_seeds: int = _flag(8, "of episodes, problem, largest_d and the racetrack in steps")
    device_counts: tuple[int, ...] = _flag((), "the curve devices; by default powers of two, and all cores")

    racetrack: tuple[str, ...] = _flag(
        (), "the problem's file for steps and plans; by default a small corner"
    )
    step_episodes: int = _flag(10**5, "of QLearning in steps; RealTimeBetting gets ten times that")
    step_grid_sides: tuple[int, ...] = _flag((30, 100), "of the grids in steps")
    run_states: tuple[int, ...] = _flag((100, 1000), "of whole_runs")
    run_d: tuple[int, ...] = _flag((2, 8), "of whole_runs")

    tabular_seeds: int = _flag(256, "of tabular")
    cliff_seeds: int = _flag(16, "of cliff")
    cliff_steps: int = _flag(100_000, "max_steps of cliff")
    taxi_episodes: int = _flag(100_000, "of betting")
    csv_rows: tuple[int, ...] = _flag((10**5, 10**6, 10**7), "of csv. readers takes the first two")
    problem: tuple[str, ...] = _flag((), "NPZ files from lj.save_problem, or of from_transitions arguments")


QUICK_CASES = ("headline", "gridworld", "mixture_d", "inner", "sparse_states")
QUICK = {
    "repeats": 1, "process_repeats": 1, "workers": 2, "checked_seeds": 8, "seeds": 8,
    "episodes": 200, "literal_seeds": 1,
    "grid_side": 3, "grid_seeds": 8, "grid_episodes": 300, "throughput_seeds": 8,
    "host_cpu_seeds": 8, "variant_seeds": 8, "variant_leap_seeds": 2, "host_seeds": 100, "truths": 4,
    "leap_episodes": (10**5,), "leap_grid_seeds": 2, "leap_grid_episodes": 10**5,
    "command_seeds": 4, "command_episodes": 100,
    "inner_problems": ("hard",), "batchings": ("map",), "regions": 4, "peer_regions": 4,
    "hard_d": (3,), "hard_d_seeds": 4, "mixture_d": (4,), "mixture_regions": 2,
    "sparse_states": (10,), "dense_states": (10,), "seed_counts": (1, 10), "curve_episodes": 100,
    "episode_counts": (100, 1000), "curve_seeds": 4, "tabular_seeds": 2, "cliff_seeds": 2, "cliff_steps": 50,
    "step_episodes": 100, "step_grid_sides": (3, 4), "run_states": (5, 10), "run_d": (2, 3),
    "plan_d": (5, 6), "largest_d": 5, "beside_d": 5, "actions": 12,
    "taxi_episodes": 10, "csv_rows": (1000,),
}  # fmt: skip

# Compilation is most of a run on an accelerator, so the preset has few shapes, and the main ones first.
GPU_CASES = ("throughput", "variants", "seeds", "sparse_states", "mixture_d")
GPU = {
    "repeats": 3, "patience": 1, "job_limit": 300, "total_limit": 300, "workers": min(cpu_count(), 16),
    "throughput_seeds": 10**6, "grid_seeds": 4096, "seed_counts": (8192,), "curve_episodes": 10_000,
    "mixture_d": (8,), "mixture_regions": 1024, "sparse_states": (100_000,),
}  # fmt: skip
