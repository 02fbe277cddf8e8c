"""Checking the arguments of a run."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from levis_jax._host.scalars import check_choice, check_count, whole_numbers
from levis_jax.learners import Learner, StepLearner
from levis_jax.limits import require_memory
from levis_jax.problems import SSP
from levis_jax.problems.changes import Changing
from levis_jax.problems.coherence import require_one_model, require_room_for_problems
from levis_jax.simulation.engines import ENGINES

MAX_SEED = 2**32
MAX_EPISODES = 10**9
MAX_STEPS = 2**31 - 2**16  # counters are int32, and a round looks ahead by less than the difference
MAX_LEAPT_EPISODES = 10**13
MAX_LEAPT_STEPS = 2**53  # leaps count in float64
STEPPED_EPISODES = 10**6  # up to here, "auto" takes every step

CountOrList = int | Sequence[int] | np.ndarray
Problems = SSP | Sequence[SSP]


def problems_of(ssp: Problems, learner: Learner) -> Sequence[SSP]:
    """The problems of a run, which share one model."""
    problems: Any = ssp if isinstance(ssp, list | tuple | Changing) and ssp else [ssp]
    wrong = [each for each in problems if not isinstance(each, SSP)]
    if wrong and isinstance(wrong[0], Changing):
        raise ValueError("A run takes one problem that changes, and not a list of them.")
    if wrong or not isinstance(learner, Learner):
        got = type((wrong or problems)[0])
        raise ValueError(
            f"Expected a problem and an instance of a Learner, and got {got} and {type(learner)}."
        )
    require_one_model(problems)
    if len(problems) > 1:
        require_room_for_problems(len(problems), max(problems, key=lambda each: each.successor.size))
    return problems


def choose_engine(engine: str, episodes: int, learner: Learner) -> str:
    """The engine that `engine` stands for, if it can do the run."""
    check_choice("engine", engine, ["auto", *ENGINES])
    check_count("episodes", episodes, at_most=MAX_LEAPT_EPISODES)
    float64 = jax.dtypes.canonicalize_dtype(float) == np.float64
    automatic = engine == "auto"
    if isinstance(learner, StepLearner) and (engine == "leaps" or episodes > MAX_EPISODES):
        raise ValueError(
            f"{type(learner).__name__} learns at every step, so it cannot leap, and it stops at "
            f"{MAX_EPISODES:,} episodes."
        )
    if automatic:
        engine = "leaps" if episodes > STEPPED_EPISODES and float64 and learner.declare().leaps else "steps"
    enable = 'float64: call jax.config.update("jax_enable_x64", True), or set dtype = "float64" in a spec'
    if ENGINES[engine].leaps and not float64:
        raise ValueError(f"Leaps count beyond float32's digits, so they need {enable}.")
    if not ENGINES[engine].leaps and episodes > MAX_EPISODES:
        need = 'engine="leaps"'
        if not float64:
            need = f"leaps, and so {enable}"
        elif automatic:
            name = type(learner).__name__
            need = (
                f'leaps. If {name} can leap, pass engine="leaps", or declare `class {name}(..., leaps=True)`'
            )
        raise ValueError(f"Stepping stops at {MAX_EPISODES:,} episodes, and {episodes:,.0f} need {need}.")
    return engine


def checkpoints_of(episodes: int, checkpoints: CountOrList | None) -> np.ndarray:
    """The episodes to record, ascending and ending at the last. A count gives that many, log-spaced."""
    check_count("episodes", episodes, at_most=MAX_LEAPT_EPISODES)
    episodes = int(episodes)
    if checkpoints is None:
        powers = 10 ** np.arange(len(str(episodes)))
        tenths = np.rint(10 ** (np.arange(10 * len(powers)) / 10)).astype(np.int64)
        return np.union1d(tenths[tenths < episodes], [episodes])
    if not isinstance(checkpoints, range) and np.ndim(checkpoints) == 0:
        check_count("checkpoints", checkpoints, at_most=10**6)
        return np.unique(np.rint(np.geomspace(episodes, 1, int(checkpoints))).astype(np.int64))  # type: ignore[arg-type]
    count = len(checkpoints)  # type: ignore[arg-type]
    require_memory(128 * count, f"Recording {count:,} checkpoints")
    return np.union1d(whole_numbers("checkpoints", checkpoints, 1, episodes), [episodes])


def seed_numbers(seeds: CountOrList, bytes_each: int = 8) -> np.ndarray:
    """The seed numbers that a count or a sequence names."""
    _refuse_keys(seeds)
    single = not isinstance(seeds, range) and np.ndim(seeds) == 0
    if single:
        check_count("seeds", seeds, at_most=MAX_SEED)
    count = int(seeds) if single else len(seeds)  # type: ignore[arg-type]
    require_memory(count * bytes_each, f"Holding the results of {count:,} seeds")
    if single:
        return np.arange(count)
    numbers = whole_numbers("seeds", seeds, 0, MAX_SEED - 1)
    distinct, repeats = np.unique(numbers, return_counts=True)
    if repeats.max() > 1:
        raise ValueError(f"Seed {distinct[repeats.argmax()]} is listed twice, and would count as two runs.")
    return numbers


def step_limit(max_steps: int | None, episodes: int, t_star: float, *, leaps: bool) -> int:
    """`max_steps`, or by default 10⁶ plus 100 times what the optimal policy needs."""
    most = MAX_LEAPT_STEPS if leaps else MAX_STEPS
    if max_steps is None:
        return int(min(10**6 + 100 * episodes * t_star, most))
    check_count("max_steps", max_steps, at_most=most)
    return int(max_steps)


def _refuse_keys(seeds: CountOrList) -> None:
    """A raw key is an array of uint32, which would pass for seed numbers."""
    if not isinstance(seeds, jax.Array):
        return
    raw = seeds.dtype == np.uint32 and seeds.shape[-1:] in ((2,), jax.eval_shape(jax.random.PRNGKey, 0).shape)
    if raw or jax.dtypes.issubdtype(seeds.dtype, jax.dtypes.prng_key):
        raise ValueError(
            "seeds is a JAX random key, but a run is named by its seed number. Pass a count, as in "
            "seeds=100, or a list of numbers, as in seeds=[42]."
        )
