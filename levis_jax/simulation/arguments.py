"""Checking the arguments of a run, and warning where the paper's assumptions fail."""

import warnings
from collections.abc import Sequence

import numpy as np

from levis_jax.checks import check_count
from levis_jax.learners.protocol import Learner
from levis_jax.limits import require_memory
from levis_jax.problems import SSP, LevisWarning, zero_cost_cycle

MAX_EPISODES = 10**9
MAX_SEED = 2**32
MAX_STEPS = 2**31 - 2**16  # counters are int32, and a round looks ahead by less than the difference

Counts = int | Sequence[int] | np.ndarray


def checkpoints_of(episodes: int, checkpoints: Counts | None) -> np.ndarray:
    """The episodes to record, ascending and ending at the last. A count gives that many, log-spaced."""
    check_count("episodes", episodes, at_most=MAX_EPISODES)
    episodes = int(episodes)
    if checkpoints is None:
        powers = 10 ** np.arange(len(str(episodes)))
        tenths = np.rint(10 ** (np.arange(10 * len(powers)) / 10)).astype(np.int64)
        return np.union1d(tenths[tenths < episodes], [episodes])
    if np.ndim(checkpoints) == 0:
        check_count("checkpoints", checkpoints, at_most=10**6)
        return np.unique(np.rint(np.geomspace(episodes, 1, int(checkpoints))).astype(np.int64))  # type: ignore[arg-type]
    return np.union1d(_whole_numbers("checkpoints", checkpoints, 1, episodes), [episodes])


def seed_numbers(seeds: Counts, bytes_each: int = 8) -> np.ndarray:
    """The seed numbers that a count or a sequence names."""
    single = not isinstance(seeds, range) and np.ndim(seeds) == 0
    if single:
        check_count("seeds", seeds, at_most=MAX_SEED)
    count = int(seeds) if single else len(seeds)  # type: ignore[arg-type]
    require_memory(count * bytes_each, f"Holding the results of {count:,} seeds")
    if single:
        return np.arange(count)
    numbers = _whole_numbers("seeds", seeds, 0, MAX_SEED - 1)
    distinct, repeats = np.unique(numbers, return_counts=True)
    if repeats.max() > 1:
        raise ValueError(f"Seed {distinct[repeats.argmax()]} is listed twice, and would count as two runs.")
    return numbers


def step_limit(max_steps: int | None, episodes: int, t_star: float) -> int:
    """`max_steps`, or by default 10⁶ plus 100 times what the optimal policy needs."""
    if max_steps is None:
        return int(min(10**6 + 100 * episodes * t_star, MAX_STEPS))
    check_count("max_steps", max_steps, at_most=MAX_STEPS)
    return int(max_steps)


def warn_of_assumptions(ssp: SSP, learner: Learner, b_star: float) -> None:
    """`b_star` is under the learner's cost floor."""

    def warn(message: str) -> None:
        warnings.warn(message, LevisWarning, stacklevel=5)

    bound, d = getattr(learner, "value_bound", None), ssp.model.dimension
    if bound is not None and bound < b_star * (1 - 1e-6):
        warn(f"value_bound = {bound:g} is under the true B* = {b_star:.7g}, so the radius has no guarantee.")
    if bound is not None and not ssp.model.tabular and np.linalg.norm(ssp.theta) > np.sqrt(d) * (1 + 1e-6):
        warn(
            f"‖θ*‖ = {np.linalg.norm(ssp.theta):.4g} is above √d = {np.sqrt(d):.4g}, so the radius has no "
            "guarantee. Scale the features up and theta down."
        )
    if getattr(learner, "cost_floor", None) == 0 and len(cycle := zero_cost_cycle(ssp)):
        warn(
            f"The problem has a cycle of zero cost (states {cycle[:8].tolist()}), in which a learner with "
            "cost_floor=0 can stay for ever. Theorem 5.4 sets cost_floor = episodes ** (-1/3)."
        )


def _whole_numbers(name: str, values: Counts, least: int, most: int) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != 1 or not array.size or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a count, or a flat sequence of whole numbers that is not empty.")
    sound = (array >= least) & (array <= most) & (array == np.floor(array))
    if not sound.all():
        raise ValueError(
            f"{name} must be whole numbers from {least} to {most:,}, and one is {array[~sound][0]}."
        )
    return array.astype(np.int64)
