"""The cases, each as the child processes that measure it."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from joblib import cpu_count as cores

from bench.sizes import Sizes


class Job(NamedTuple):
    function: str  # "module.name" under bench.measure: a generator of rows, given the sizes and `arguments`
    arguments: dict[str, Any]
    dtype: str = "float64"
    devices: int | None = None  # CPU devices; by default JAX is left as a user finds it
    one_core: bool = False
    async_dispatch: bool = True  # on a CPU
    cache: str | None = None  # jobs that name the same cache share compiled programs; others start cold
    environment: tuple[tuple[str, str], ...] = ()


def _hard(series: str, size: int | None, seeds: int, episodes: int, **process: Any) -> Job:
    return Job("runs.hard", {"series": series, "points": [(size, seeds, episodes)]}, **process)


def _dtypes(seeds: int, episodes: int) -> list[Job]:
    return [_hard(dtype, None, seeds, episodes, dtype=dtype) for dtype in ("float64", "float32")]


def _devices(sizes: Sizes) -> list[Job]:
    counts = sizes.device_counts or sorted({cores(), *(2**i for i in range(cores().bit_length()))})
    return [
        Job(
            "runs.hard",
            {"series": "run", "points": [(n, sizes.seeds, sizes.episodes)], "devices": n},
            devices=n,
        )
        for n in counts
    ]


def _variants(sizes: Sizes) -> list[Job]:
    """Each job as it is and with loops on the device, and the large one with other tilings too."""

    def variant(job: str, name: str, flags: str = "", **arguments: Any) -> Job:
        arguments = {"job": job, "name": name, **arguments}
        return Job("accelerator.variant", arguments, environment=(("XLA_FLAGS", flags),) if flags else ())

    on_device = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL --xla_gpu_graph_min_graph_size=1"
    return [
        *(variant(job, "default") for job in ("large", "small", "grid", "leaps")),
        *(variant(job, "loops on the device", on_device) for job in ("large", "small", "grid", "leaps")),
        variant("large", "longer rounds", changes={"length": 512}),
        variant("large", "smaller chunks", changes={"lanes": 2**15}),
        variant("large", "no unrolling", without=["unrolled_loops"]),
    ]


def _throughput(sizes: Sizes) -> list[Job]:
    return [
        *_dtypes(sizes.throughput_seeds, sizes.episodes),
        _hard("CPU", None, sizes.host_cpu_seeds, sizes.episodes, environment=(("JAX_PLATFORMS", "cpu"),)),
        *(Job("accelerator.baseline", {"program": os.path.abspath(path)}) for path in sizes.baseline),
    ]


CASES: dict[str, Callable[[Sizes], list[Job]]] = {
    "inner": lambda s: [
        Job("kernels.inner", {"problem": name}, devices=1, one_core=True) for name in s.inner_problems
    ],
    "headline": lambda s: [Job("runs.headline", {})],
    "readme": lambda s: [Job("runs.readme", {}), Job("runs.readme", {"tuned": True}, devices=cores())],
    "workarounds": lambda s: [Job("runs.workarounds", {})],
    "gridworld": lambda s: [Job("runs.gridworld", {})],
    "leaps": lambda s: [
        Job("leaps.hard", {}),
        Job("leaps.grid", {"rows": 3, "columns": 4, "episodes": max(s.leap_episodes)}),
        Job("leaps.grid", {"rows": s.grid_side, "columns": s.grid_side, "episodes": s.leap_grid_episodes}),
    ],
    "compile": lambda s: [
        _hard(name, None, s.seeds, s.episodes, cache="compile") for name in ("cold", "warm")
    ],
    "command": lambda s: [Job("command.run", {})],
    "waiting": lambda s: [
        *(Job("waiting.processes", {"job": job}) for job in ("readme", "command", "fading", "hopeful")),
        *(Job("waiting.other_sizes", {"engine": engine}) for engine in ("steps", "leaps")),
        Job("waiting.same_learner", {}),
    ],
    "hard_d": lambda s: [Job("runs.hard_dimension", {"d": d}) for d in s.hard_d],
    "plan_d": lambda s: [Job("actions.plans", {"d": d}, one_core=True) for d in s.plan_d],
    "largest_d": lambda s: [
        Job("actions.long_run", {"learner": name}) for name in ("Levis", "LikelihoodLevis")
    ],
    "beside": lambda s: [
        Job("actions.beside", {"job": job}) for job in ("headline", "gridworld", "mixture", "hard")
    ],
    "mixture_d": lambda s: [
        Job("kernels.mixture_dimension", {"d": d, "solver": solver})
        for solver in ("arc", "projected_gradient")
        for d in s.mixture_d
    ],
    "sparse_states": lambda s: [Job("kernels.states", {"count": n, "sparse": True}) for n in s.sparse_states],
    "dense_states": lambda s: [Job("kernels.states", {"count": n, "sparse": False}) for n in s.dense_states],
    "seeds": lambda s: [_hard("run", n, n, s.curve_episodes) for n in s.seed_counts],
    "episodes": lambda s: [
        Job("runs.hard", {"series": "run", "points": [(n, s.curve_seeds, n) for n in s.episode_counts]})
    ],
    "devices": _devices,
    "dtype": lambda s: _dtypes(s.seeds, s.episodes),
    "tabular": lambda s: [Job("runs.tabular", {})],
    "cliff": lambda s: [Job("runs.cliff", {})],
    "problem": lambda s: [Job("runs.from_file", {"path": os.path.abspath(path)}) for path in s.problem],
    "throughput": _throughput,
    "variants": _variants,
    "host": lambda s: [Job("host.study", {"chunk_size": size}, devices=cores()) for size in (None, 2**17)],
    "truths": lambda s: [Job("laboratory.truths", {})],
    "phases": lambda s: [Job("phases.steps", {})],
    "agent": lambda s: [Job("laboratory.agent", {}, async_dispatch=on) for on in (True, False)],
    "csv": lambda s: [Job("tables.read", {"ending": "csv", "rows": rows}) for rows in s.csv_rows],
    "readers": lambda s: [
        Job("tables.read", {"ending": ending, "rows": rows})
        for ending in ("mdp", "prism", "drn")
        for rows in s.csv_rows[:2]
    ],
    "steps": lambda s: [
        Job(f"large.{job}", {}) for job in ("q_learning", "betting_on_taxi", "betting_on_racetrack")
    ],
    "plans": lambda s: [Job("large.plans", {}, one_core=True)],
    "whole_runs": lambda s: [Job("large.whole_runs", {})],
    "python": lambda s: [Job("python.overhead", {})],
    "ways": lambda s: [Job("python.ways", {})],
    "betting": lambda s: [Job("tables.betting", {})],
}
DEFAULT_CASES = tuple(name for name in CASES if name not in ("throughput", "variants"))
