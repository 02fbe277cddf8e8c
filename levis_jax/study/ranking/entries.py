"""Running one learner on one problem of the suite, and keeping what the built-in ones gave."""

import contextlib
import hashlib
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pydantic

from levis_jax._compilation.code import SOURCES
from levis_jax._host.errors import LevisWarning
from levis_jax._host.files import atomic
from levis_jax.learners import Learner
from levis_jax.limits import TooLargeError, memory_limit
from levis_jax.problems import evaluate
from levis_jax.problems.exact.batches import solve_all
from levis_jax.problems.exact.chains import IllConditionedError
from levis_jax.simulation import Simulation
from levis_jax.simulation.core.decisions import prepared
from levis_jax.status import Status
from levis_jax.study.analysis.statistics import dominant_seeds, mean_interval
from levis_jax.study.ranking.suite import SuiteProblem
from levis_jax.study.running.worst import worst_case

OVER_TIME = "over the time limit"
TUNING_SEEDS = 8
LONGEST_STEPPED = 10**7  # episodes that are asked of a learner which cannot leap
BRIEF = 1000  # episodes of the search or of tuning, for a learner that did not reach its horizon


class Regret(NamedTuple):
    """Gap regret at one horizon, over all seeds."""

    mean: float
    error: float  # half of the 95% interval on the mean
    median: float | None  # None beside an exact mean
    worst: float | None
    dominant: int = 0  # the seeds that dominate the mean, if a few do


class Entry(pydantic.BaseModel, frozen=True):
    problem: str
    learner: str
    regret: tuple[Regret | None, Regret | None] = (None, None)  # None unless every seed reached the horizon
    covered: int | None = None  # seeds, as far as they ran
    optimistic: int | None = None
    seconds: float | None = None  # for each seed to the long horizon, without compilation
    notes: list[str] = []
    worst_case: tuple[Regret, int] | None = None  # on the θ* that a search found, and after how many episodes


def run_entry(event: SuiteProblem, label: str, learner: Learner, time_limit: float) -> Entry:
    """On one device, in float64. `time_limit` is in seconds for all the seeds, after compilation."""
    with jax.enable_x64(True), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LevisWarning)
        try:
            prepared(event.ssp.model, learner)
        except ValueError as error:
            return Entry(problem=event.name, learner=label, notes=[f"refused: {_first_sentence(error)}"])
        if (policy := learner._fixed_policy(event.ssp.model)) is not None:
            with contextlib.suppress(IllConditionedError):
                return _searched(event, learner, _exact(event, label, policy))
        try:
            entry = _timed(event, label, learner, time_limit)
        except TooLargeError:
            return Entry(problem=event.name, learner=label, notes=["refused: too much memory"])
    said = dict.fromkeys(_first_sentence(each.message) for each in caught if each.category is LevisWarning)
    return _searched(event, learner, entry.model_copy(update={"notes": [*entry.notes, *said]}))


def run_tuned(
    event: SuiteProblem, label: str, learner: Learner, scales: Sequence[float], time_limit: float
) -> Entry:
    """With the `bonus_scale` that has the least mean at the short horizon, on the seeds after the event's."""
    held_out = range(event.seeds, event.seeds + min(event.seeds, TUNING_SEEDS))
    short = event.horizons[0]

    def means(scale: float) -> np.ndarray:
        with jax.enable_x64(True), warnings.catch_warnings(action="ignore", category=LevisWarning):
            simulation = _simulation(event, learner.replace(bonus_scale=scale), short, min(BRIEF, short))
            simulation.compile(event.seeds)
            batch = simulation.start(held_out, event.seeds)
            runs = simulation.result(simulation.advance(batch, time_limit * event.time_factor / 4))
            return np.nan_to_num(runs.gap_regret[:, [0, -1]].mean(axis=0), nan=np.inf)

    early, late = np.transpose([means(scale) for scale in scales])
    if np.isfinite(late).any():
        best, when = scales[int(np.argmin(late))], ""
    elif np.isfinite(early).any():
        best, when = scales[int(np.argmin(early))], f", chosen at {BRIEF:,} episodes"
    else:
        return Entry(problem=event.name, learner=label, notes=[OVER_TIME])
    entry = run_entry(event, label, learner.replace(bonus_scale=best), time_limit)
    return entry.model_copy(update={"notes": [*entry.notes, f"bonus_scale = {best:g}{when}"]})


def _searched(event: SuiteProblem, learner: Learner, entry: Entry) -> Entry:
    if not event.searched:
        return entry
    episodes = event.horizons[1] if entry.regret[1] else BRIEF
    with jax.enable_x64(True), warnings.catch_warnings(action="ignore", category=LevisWarning):
        runs = worst_case(
            event.ssp, learner, episodes=episodes, seeds=event.searched, devices=jax.local_devices()[:1]
        ).runs
    notes = [
        f"{count} of {event.searched} {Status(kind).name} on the worst θ*"
        for kind, count in enumerate(np.bincount(runs.status))
        if kind and count
    ]
    found = _summary(runs.gap_regret[:, -1])
    return entry.model_copy(update={"worst_case": found and (found, episodes), "notes": entry.notes + notes})


def _exact(event: SuiteProblem, label: str, policy: np.ndarray) -> Entry:
    """A policy that never changes needs no simulation."""
    problems = event.all[: event.seeds]
    each = np.mean(
        [
            evaluate(ssp, policy).start_value - best.start_value
            for ssp, best in zip(problems, solve_all(problems), strict=True)
        ]
    )
    short, long = (Regret(max(float(each), 0) * episodes, 0, None, None) for episodes in event.horizons)
    return Entry(problem=event.name, learner=label, regret=(short, long), notes=["exact"])


def _simulation(event: SuiteProblem, learner: Learner, episodes: int, checkpoint: int) -> Simulation:
    options: dict[str, Any] = {"checkpoints": [checkpoint], "devices": jax.local_devices()[:1]}
    return Simulation(event.all, learner, episodes=episodes, engine="auto", **options)


def _timed(event: SuiteProblem, label: str, learner: Learner, time_limit: float) -> Entry:
    short, long = event.horizons
    stops_short = long > LONGEST_STEPPED and not learner.declare().leaps
    simulation = _simulation(event, learner, short if stops_short else long, short)
    simulation.compile(event.seeds)
    batch = simulation.start(event.seeds)
    began = time.monotonic()
    batch = simulation.advance(batch, time_limit * event.time_factor)
    seconds, finished, runs = time.monotonic() - began, simulation.finished(batch), simulation.result(batch)

    trouble = {
        "met an empty set": runs.empty_epochs > 0,
        "made an unconverged plan": runs.unconverged_epochs > 0,
        "overshot a trigger": runs.overshoots > 0,
        "reached max_steps": (runs.status == Status.TRUNCATED) & (runs.steps >= simulation.max_steps),
        "became invalid": runs.status == Status.INVALID,
        "had a trigger that lapsed": runs.status == Status.LAPSED_TRIGGER,
        "lost steps in visits.transition()": runs.status == Status.LOST_STEPS,
    }
    notes = [f"{seeds.sum()} of {event.seeds} {what}" for what, seeds in trouble.items() if seeds.any()]
    regret = _summary(runs.gap_regret[:, 0]), None if stops_short else _summary(runs.gap_regret[:, -1])
    return Entry(
        problem=event.name,
        learner=label,
        regret=regret,
        covered=None if runs.covered is None else int(runs.covered.sum()),
        optimistic=None if runs.optimistic is None else int(runs.optimistic.sum()),
        seconds=None if regret[1] is None else seconds / event.seeds,
        notes=[OVER_TIME] * (not finished) + ["cannot leap"] * stops_short + notes,
    )


def _summary(regret: np.ndarray) -> Regret | None:
    if np.isnan(regret).any():
        return None
    mean = mean_interval(regret)
    centre, error, median, worst = map(
        float, (mean.value, mean.high - mean.value, np.median(regret), regret.max())
    )
    return Regret(centre, error, median, worst, dominant_seeds(regret))


def _first_sentence(message: object) -> str:
    return str(message).split(". ")[0].rstrip(".")


def cache_path(folder: Path, event: SuiteProblem, label: str, time_limit: float) -> Path:
    """Named by everything that a built-in learner's entry depends on, the package's code included."""
    seconds = float(time_limit * event.time_factor)
    settings = (
        event.horizons,
        event.seeds,
        event.searched,
        label,
        seconds,
        memory_limit(),
        jax.default_backend(),
    )
    key = repr((event.ssp.fingerprint(), *settings, jax.__version__, SOURCES))
    return folder / f"{event.name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"


def read_entry(path: Path) -> Entry | None:
    with contextlib.suppress(FileNotFoundError, pydantic.ValidationError):
        return Entry.model_validate_json(path.read_bytes())
    return None


def write_entry(path: Path, entry: Entry) -> None:
    with atomic(path) as file:
        file.write(entry.model_dump_json().encode())
