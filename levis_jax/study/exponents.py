"""Finding each learner's worst gap on the hard instance, as K, d, B* and c_min vary."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from levis_jax._host.errors import LevisWarning, StudyError
from levis_jax._host.files import PathLike, atomic
from levis_jax._host.scalars import check_count, check_number
from levis_jax.simulation.request import MAX_LEAPT_EPISODES
from levis_jax.study.analysis.choices import tuning_score, viewed
from levis_jax.study.analysis.results import Study
from levis_jax.study.figures.whole import save_with_caption
from levis_jax.study.powers import AXES, Exponents, axis_named
from levis_jax.study.running.preparing import Scheduler
from levis_jax.study.running.progress import Progress, reporter
from levis_jax.study.running.runner import execute
from levis_jax.study.running.schedules import Job, Schedule
from levis_jax.study.spec.building import Builder
from levis_jax.study.spec.points import Choice, Point, require_learners
from levis_jax.study.spec.schema import Settings
from levis_jax.study.spelling import printable

BASE = {"d": 3, "b_star": 3.0, "cost": 1.0}
VARIED = {"d": [3, 4, 6], "b_star": [2, 4, 8, 16, 32], "cost": [1, 1 / 4, 1 / 16]}
LEAPT, STEPPED, IN_PYTHON = 10**9, 10**5, 10**4  # the default K
# The relative gaps are 2^(-level/2), so that a study that grows meets its stored cells again.
WIDEST = 3  # the level of the widest gap that is under 1/2
STRIDE = 4  # levels, between the first gaps and past the narrowest
ROUNDS = 12


class Case(NamedTuple):
    """One learner at one point of the sweeps."""

    label: str
    episodes: int
    d: int
    b_star: float
    cost: float


def exponents(
    learners: Mapping[str, Any],
    *,
    vary: Mapping[str, Sequence[float]] | None = None,
    fixed: Mapping[str, float] | None = None,
    episodes: int | None = None,
    seeds: int = 16,
    out: PathLike = "results/exponents",
    progress: bool | Progress = False,
) -> Exponents:
    """Measure how each learner's worst mean gap regret on the hard instance grows with K, d, B* and c_min.

    At each point, held-out seeds search for the worst gap to a factor of √2, and fresh seeds measure it.
    `out` is a study, so a second call runs only what is new. It also gets exponents.md, .tex, .png and .pdf.

    Args:
        learners: by label, a name as in a spec, a learner, or a class or a function that makes one. Its
            `value_bound` gets each point's B*, and its `ssp` the problem.
        vary: the values of any of "episodes", "d", "b_star" and "cost". One moves at a time. The default is
            all four: K/100 to 100·K, d from 3 to 6, B* from 2 to 32, and the cost from 1 to 1/16.
        fixed: the value of each while another moves. The defaults are d = 3, b_star = 3 and cost = 1.
        episodes: K. The default is 10⁹. If a learner cannot leap it is 10⁵, or in plain Python 10⁴, and the
            sweep ends at K.
        seeds: the fresh ones at each point. As many choose the gap, up to 32.
        progress: as in `run`.

    Raises:
        StudyError: a wrong parameter, value or learner, or as in `run`.
    """
    require_learners(learners)
    if not learners:
        raise StudyError("Give at least one learner.")
    check_count("seeds", seeds, at_least=2)
    builder, choices = Builder(Path()), {label: Choice.of(x, label) for label, x in learners.items()}
    base: dict[str, Any] = BASE | {key: _value(key, x) for key, x in _by_name(fixed or {}).items()}
    if episodes is not None and base.setdefault("episodes", _value("episodes", episodes)) != episodes:
        raise StudyError("Give episodes once, as an argument or in fixed.")
    first = _problem(Case("", **{"episodes": 1} | base), WIDEST)
    built = [builder.learner(Point(first, choice, 1))[0] for choice in choices.values()]
    usual = min(LEAPT if x.declare().leaps else STEPPED if x._compiled else IN_PYTHON for x in built)
    base.setdefault("episodes", usual)
    sweeps = _sweeps(_usual(base["episodes"], leaps=usual == LEAPT) if vary is None else vary)
    cases = [Case(label, **base | {key: x}) for key in sweeps for x in sweeps[key] for label in learners]

    longest = max(case.episodes for case in cases)
    settings = Settings(episodes=longest, seeds=seeds, checkpoints=[], dtype="float64").holding_out()
    scheduler, jobs = Scheduler(settings, builder, out), dict[tuple[Case, int], Job]()
    new = {case: _first_levels(case) for case in cases}

    def ran(schedule: Schedule, stage: str) -> Study:
        with reporter(progress) as report:
            return execute(schedule, Path(out), lambda title, done: report(f"{stage}: {title}", done))

    for number in range(1, ROUNDS + 1):
        for case, levels in new.items():
            for level in levels:
                point = Point(_problem(case, level), choices[case.label], case.episodes)
                jobs[case, level] = scheduler.job(point)
        jobs = dict(sorted(jobs.items(), key=lambda item: (item[0][0][1:], item[0][1])))
        with warnings.catch_warnings(action="ignore", category=LevisWarning):  # the last schedule gives them
            schedule = scheduler.schedule([*jobs.values()])._first_stage()
        scores: dict[Case, dict[int, float]] = {case: {} for case in cases}
        for (case, level), cell in zip(jobs, ran(schedule, f"Search, round {number}").cells, strict=True):
            scores[case][level] = tuning_score(cell._within(schedule.seeds))
        new = {case: _next_levels(own, _level(case, 1 / 64)) for case, own in scores.items()}
        if not any(new.values()):
            break

    study = viewed(ran(scheduler.schedule([*jobs.values()]), "Fresh seeds"), None)
    found = Exponents(study, tuple(map(printable, learners)), sweeps, base)
    for suffix, format in {"md": "markdown", "tex": "latex"}.items():
        with atomic(Path(out, f"exponents.{suffix}")) as file:
            file.write(found.table(format=format).encode())
    save_with_caption(found.figure(), Path(out, "exponents"))
    return found


def _usual(episodes: int, *, leaps: bool) -> dict[str, Any]:
    horizons = {round(episodes * 10**power) for power in range(-2, 3 if leaps else 1)}
    return {"episodes": [each for each in horizons if 1 <= each <= MAX_LEAPT_EPISODES], **VARIED}


def _by_name(given: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise StudyError(f'vary and fixed are by name, as in {{"b_star": ...}}, not {given!r}.')
    return {axis_named(key): x for key, x in given.items()}


def _value(key: str, given: Any) -> Any:
    if key in ("episodes", "d"):
        check_count(key, given, at_least=1, at_most=MAX_LEAPT_EPISODES)
        return int(given)
    check_number(key, given, above=0)
    return float(given)


def _sweeps(vary: Mapping[str, Any]) -> dict[str, list[Any]]:
    given, sweeps = _by_name(vary), {}
    for key in (key for key in AXES if key in given):
        values = given[key] if isinstance(given[key], Collection) else [given[key]]
        sweeps[key] = sorted({_value(key, each) for each in values})
    if not sweeps or min(map(len, sweeps.values())) < 2:
        raise StudyError(f"An exponent needs a parameter with two or more values, and vary is {vary}.")
    return sweeps


def _problem(case: Case, level: int) -> Choice:
    """Each value is a grid of its own, so that the cell's title shows it."""
    shown = {key: {"grid": [getattr(case, key)]} for key in BASE}
    return Choice.of("hard", "Hard", **shown, relative_gap={"worst": [2 ** (-level / 2)]})


def _level(case: Case, multiple: float) -> int:
    """Of a relative gap near multiple·(d - 1)/√K. A much narrower one costs any learner little."""
    return max(round(-2 * math.log2(multiple * max(case.d - 1, 1) / math.sqrt(case.episodes))), WIDEST)


def _first_levels(case: Case) -> set[int]:
    """The widest gap is the worst for a learner that can fail for good."""
    return {WIDEST, *(_level(case, multiple) for multiple in (4, 16, 64))}


def _next_levels(scores: Mapping[int, float], narrowest: int) -> set[int]:
    """One on each side of the worst so far, until both of its neighbours are known."""
    worst = max(scores, key=lambda level: (scores[level], level))
    wider = max((level for level in scores if level < worst), default=worst)
    narrower = min((level for level in scores if level > worst), default=worst + 2 * STRIDE)
    levels = {worst - min((worst - wider) // 2, STRIDE), worst + min((narrower - worst) // 2, STRIDE)}
    return {level for level in levels - {worst} if level <= narrowest}
