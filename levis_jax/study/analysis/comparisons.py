"""Statistics of whole cells, or of what `simulate` returns: paired differences and counts of trouble."""

import collections
import dataclasses
import functools
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from levis_jax.simulation.runs import NEVER
from levis_jax.status import Status
from levis_jax.study.analysis.cells import Cell, Source, as_cell
from levis_jax.study.analysis.statistics import (
    Estimate,
    Slope,
    Values,
    as_values,
    dominant_seeds,
    loglog_slope,
    mean_interval,
)
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import COUNTS, FAILURES, OPTIONAL, REGRETS

_PAIRS_AT_ONCE = 2**14
_COUNTS: "weakref.WeakKeyDictionary[Cell, Counts]" = weakref.WeakKeyDictionary()
_DOMINANT: "weakref.WeakKeyDictionary[Cell, dict[int, int]]" = weakref.WeakKeyDictionary()  # by episode


def paired_difference(
    first: Source, second: Source, *, metric: str = "regret", level: float = 0.95
) -> Estimate:
    """The mean of first - second at each checkpoint, seed by seed, over the seed numbers that both have.

    Args:
        first, second: cells, or results of `simulate`.
        metric: "regret", "gap_regret" or "static_regret".
        level: the interval's confidence.

    Raises:
        ValueError: their checkpoints differ.
    """
    one, other, metric = as_cell(first), as_cell(second), match(metric, REGRETS, "metric")
    if not np.array_equal(one.checkpoints, other.checkpoints):
        raise ValueError("A paired difference needs the same checkpoints on both sides.")
    seeds = np.intersect1d(one.seeds, other.seeds)

    def blocks() -> Iterator[np.ndarray]:
        for start in range(0, len(seeds), _PAIRS_AT_ONCE):
            wanted = seeds[start : start + _PAIRS_AT_ONCE]
            yield np.subtract(one.values(metric, seeds=wanted), other.values(metric, seeds=wanted))

    looks = max(one._record.looks, other._record.looks)
    return mean_interval(Values((len(seeds), len(one.checkpoints)), blocks, looks), level=level)


def side_by_side(cells: Sequence[Cell], metric: str, episode: int | None = None) -> Values:
    """[seeds, cells]: a metric at one checkpoint, over the seeds that all of the cells have."""
    seeds = functools.reduce(np.intersect1d, [cell.seeds for cell in cells])
    columns = [np.asarray(cell._at(metric, episode, seeds)) for cell in cells]
    return as_values(np.stack(columns, axis=1), max(cell._record.looks for cell in cells))


def exponent(cells: Sequence[Cell], parameter: str, metric: str) -> Slope:
    """The power of a parameter that fits the cells' last means."""
    x = [cell[parameter] for cell in cells]
    return loglog_slope(x, side_by_side(cells, metric), window=(min(x), max(x)))


def like_random_play(cell: Cell) -> bool:
    """Whether the interval on its last mean gap regret reaches nine tenths of random play's."""
    if not (random := cell._record.random_regret):
        return False
    mean = mean_interval(cell._at("gap_regret"))
    return bool(np.fmax(mean.value, mean.high) >= 0.9 * random * cell.episodes)


def relative_error(cell: Cell, metric: str) -> float:
    """Half of the 95% interval on the last mean, as a share of that mean. NaN if a seed did not finish."""
    mean, half = mean_interval(cell._at(metric))._last()
    return 0.0 if half == 0 else half / max(abs(mean), sys.float_info.min)


def dominating(cell: Cell, episode: int | None = None) -> int:
    """`dominant_seeds` at a checkpoint. Gap regret speaks for both metrics: it has their mean, less noise."""
    found = _DOMINANT.setdefault(cell, {})
    if (episode := episode or cell.episodes) not in found:
        found[episode] = dominant_seeds(np.asarray(cell._at("gap_regret", episode)))
    return found[episode]


def usual_metric(cells: Iterable[Cell]) -> str:
    """That of a goal, if there is one. Over leapt horizons, realised regret is mostly noise."""
    records = [cell._record for cell in cells]
    goals = [record.goal.metric for record in records if record.goal]
    return goals[0] if goals else "gap_regret" if any(record.leaps for record in records) else "regret"


@dataclasses.dataclass(frozen=True)
class Counts:
    """How many seeds met each kind of trouble. One seed can count in several."""

    seeds: int
    truncated: int
    invalid: int
    unconverged: int  # with at least one such plan
    empty: int  # with at least one empty confidence set
    covered: int | None  # with θ* in every confidence set; None for a learner that has none
    optimistic: int | None  # with V <= V* in every plan
    overshot: int = 0  # with at least one leap that passed a trigger
    # Where to look: the earliest step with each failure and its seed, and the first seed that is not OK.
    first_uncovered: tuple[int, int] | None = dataclasses.field(default=None, compare=False)
    first_unoptimistic: tuple[int, int] | None = dataclasses.field(default=None, compare=False)
    first_troubled: int | None = dataclasses.field(default=None, compare=False)
    lapsed_trigger: int = 0  # stopped with the status of that name
    lost_steps: int = 0  # likewise
    uncovered: int = dataclasses.field(default=0, compare=False)  # with a miss, also of a `StepLearner`

    @property
    def trouble(self) -> dict[Status, int]:
        """The counts that are not 0."""
        kinds = sorted(set(Status) - {Status.OK}, reverse=True)
        return {kind: count for kind in kinds if (count := getattr(self, kind.name.lower()))}

    @property
    def named_trouble(self) -> dict[str, int]:
        """The same by the names of the fields, with the seeds that overshot."""
        named = {kind.name.lower(): count for kind, count in self.trouble.items()}
        return named | ({"overshot": self.overshot} if self.overshot else {})


def counts(source: Source) -> Counts:
    """The troubled, covered and optimistic seeds of a cell, or of a result of `simulate`."""
    cell = as_cell(source)
    if cell not in _COUNTS:  # a cell's files never change
        _COUNTS[cell] = _counted(cell)
    return _COUNTS[cell]


def _counted(cell: Cell) -> Counts:
    firsts: dict[str, list[Any]] = collections.defaultdict(list)
    found: dict[str, Any] = dict.fromkeys(("covered", "optimistic"), 0 if cell.count else None)
    found |= dict.fromkeys((*(kind.name.lower() for kind in Status if kind), "overshot", "uncovered"), 0)
    for runs in cell._chunks([*COUNTS, *OPTIONAL, *FAILURES]):
        flags = {kind.name.lower(): runs.status == kind for kind in Status if kind}
        flags["unconverged"] |= runs.unconverged_epochs > 0
        flags["empty"] |= runs.empty_epochs > 0
        flags["overshot"] = runs.overshoots > 0
        if runs.uncovered_step is not None:
            flags["uncovered"] = runs.uncovered_step != NEVER
        for name, seeds in flags.items():
            found[name] += int(seeds.sum())
        firsts["first_troubled"] += runs.seeds[runs.status != Status.OK][:1].tolist()
        for name, failure in (("covered", "uncovered"), ("optimistic", "unoptimistic")):
            held = getattr(runs, name)
            found[name] = None if held is None or found[name] is None else found[name] + int(held.sum())
            if (steps := getattr(runs, f"{failure}_step")) is not None and (steps >= 0).any():
                row = np.where(steps >= 0, steps, np.inf).argmin()
                firsts[f"first_{failure}"].append((int(steps[row]), int(runs.seeds[row])))
    return Counts(cell.count, **found | {name: min(each) for name, each in firsts.items() if each})


def by_problem(cells: Iterable[Cell]) -> list[list[Cell]]:
    """The cells that differ only in their learner, group by group."""
    groups: dict[tuple[str, int], list[Cell]] = {}
    for cell in cells:
        groups.setdefault((cell.problem_label, cell.episodes), []).append(cell)
    return list(groups.values())
