"""Statistics of whole cells, or of what `simulate` returns: paired differences and counts of trouble."""

import collections
import dataclasses
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from levis_jax.simulation import Runs
from levis_jax.status import Status
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.statistics import Estimate, dominant_seeds, mean_interval
from levis_jax.study.analysis.values import Values, column
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import CURVES

Source = Cell | Runs
_PAIRS_AT_ONCE = 2**14
_COUNTS: "weakref.WeakKeyDictionary[Cell, Counts]" = weakref.WeakKeyDictionary()


def checkpoints(source: Source) -> np.ndarray:
    return source.checkpoints if isinstance(source, Cell) else source.episodes


def curves(source: Source, metric: str) -> Values | np.ndarray:
    """[seeds, N]."""
    metric = match(metric, CURVES, "metric")
    return source.values(metric) if isinstance(source, Cell) else getattr(source, metric)


def paired_difference(
    first: Source, second: Source, *, metric: str = "regret", level: float = 0.95
) -> Estimate:
    """The mean of first - second at each checkpoint, seed by seed, over the seed numbers that both have.

    Args:
        first, second: cells, or results of `simulate`.
        metric: "regret" or "gap_regret".
        level: the interval's confidence.

    Raises:
        ValueError: their checkpoints differ.
    """
    if not np.array_equal(checkpoints(first), checkpoints(second)):
        raise ValueError("A paired difference needs the same checkpoints on both sides.")
    seeds, metric = np.intersect1d(first.seeds, second.seeds), match(metric, CURVES, "metric")

    def rows(source: Source, wanted: np.ndarray) -> np.ndarray:
        if isinstance(source, Cell):
            return np.asarray(source.values(metric, seeds=wanted))
        return getattr(source, metric)[np.intersect1d(source.seeds, wanted, return_indices=True)[1]]

    def blocks() -> Iterator[np.ndarray]:
        for start in range(0, len(seeds), _PAIRS_AT_ONCE):
            wanted = seeds[start : start + _PAIRS_AT_ONCE]
            yield rows(first, wanted) - rows(second, wanted)

    looks = max(side._record.looks if isinstance(side, Cell) else 1 for side in (first, second))
    return mean_interval(Values((len(seeds), len(checkpoints(first))), blocks, looks), level=level)


def relative_error(cell: Cell, metric: str) -> float:
    """Half of the 95% interval on the last mean, as a share of that mean. NaN if a seed did not finish."""
    mean = mean_interval(column(cell.values(metric)))
    half = float(mean.high - mean.value)
    return 0.0 if half == 0 else half / max(abs(float(mean.value)), np.finfo(float).tiny)


def dominating(source: Source, index: int = -1) -> int:
    """`dominant_seeds` at a checkpoint. Gap regret speaks for both metrics: it has their mean, less noise."""
    values = curves(source, "gap_regret")
    return dominant_seeds(
        np.asarray(column(values, index) if isinstance(values, Values) else values[:, index])
    )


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
    if isinstance(source, Runs):
        return _counted([source])
    if source not in _COUNTS:  # a cell's files never change
        _COUNTS[source] = _counted(source.chunks())
    return _COUNTS[source]


def _counted(parts: Iterable[Runs]) -> Counts:
    firsts: dict[str, list[Any]] = collections.defaultdict(list)
    totals = dict.fromkeys(("seeds", "truncated", "invalid", "unconverged", "empty", "overshot"), 0)
    for runs in parts:
        firsts["first_troubled"] += runs.seeds[runs.status != Status.OK][:1].tolist()
        for name in ("uncovered", "unoptimistic"):
            if (steps := getattr(runs, f"{name}_step")) is not None and (steps >= 0).any():
                row = np.where(steps >= 0, steps, np.inf).argmin()
                firsts[f"first_{name}"].append((int(steps[row]), int(runs.seeds[row])))
        flags = {
            "seeds": np.ones_like(runs.seeds),
            "truncated": runs.status == Status.TRUNCATED,
            "invalid": runs.status == Status.INVALID,
            "lapsed_trigger": runs.status == Status.LAPSED_TRIGGER,
            "lost_steps": runs.status == Status.LOST_STEPS,
            "unconverged": (runs.unconverged_epochs > 0) | (runs.status == Status.UNCONVERGED),
            "empty": (runs.empty_epochs > 0) | (runs.status == Status.EMPTY),
            "overshot": runs.overshoots > 0,
            "covered": runs.covered,
            "optimistic": runs.optimistic,
        }
        totals |= {
            name: totals.get(name, 0) + int(each.sum()) for name, each in flags.items() if each is not None
        }
    earliest = {name: min(found, default=None) for name, found in firsts.items()}
    return Counts(**{"covered": None, "optimistic": None} | totals | earliest)  # type: ignore[arg-type]


def by_problem(cells: Iterable[Cell]) -> list[list[Cell]]:
    """The cells that differ only in their learner, group by group."""
    groups: dict[tuple[str, int], list[Cell]] = {}
    for cell in cells:
        groups.setdefault((cell.problem_label, cell.episodes), []).append(cell)
    return list(groups.values())
