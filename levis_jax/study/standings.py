"""The leaderboard's results, as one table and one figure."""

import collections
import contextlib
import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from levis_jax.bounds.graves_lai import CAVEAT, lower_bound
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.markup import literal, markdown_table, plus_minus, power, written
from levis_jax.study.analysis.notes import STEPWISE, STEPWISE_NOTE, marked
from levis_jax.study.analysis.statistics import dominant_seeds, mean_interval
from levis_jax.study.figures.style import figure_style, look, new_figure, settled
from levis_jax.study.suite import SuiteProblem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ALWAYS_SHOWN = "LEVIS", "Uniform random"
_ON_WORST = r"On its worst θ\*"
_SUMMARY = (
    "Mean gap regret, with each learner's rank among those that finished. The built-in learners' defaults "
    "were chosen on the hard instance and the grids, which flatters them there."
)
_KEY = (
    "The tables below have the mean gap regret ± its 95% interval, and the median and the worst seed at the "
    "last horizon reached. † marks a mean that a few seeds dominate. Covered and Optimistic count seeds. "
    f"{STEPWISE_NOTE} C is the problem's lower bound. {CAVEAT}"
)


class Regret(NamedTuple):
    """Gap regret at one horizon, over all seeds."""

    mean: float
    error: float = 0.0  # half of the 95% interval on the mean
    median: float | None = None  # None beside an exact mean
    worst: float | None = None
    dominant: int = 0  # the seeds that dominate the mean, if a few do

    @classmethod
    def of(cls, cell: Cell, episode: int) -> "Regret | None":
        """None unless every seed reached that episode."""
        if cell.count < cell.requested or episode not in cell.checkpoints:
            return None
        seeds = np.asarray(cell._at("gap_regret", episode))
        if np.isnan(seeds).any():
            return None
        return cls(*mean_interval(seeds)._last(), np.median(seeds), seeds.max(), dominant_seeds(seeds))

    def text(self, *, interval: bool = True) -> str:
        return marked(plus_minus(self.mean, self.error if interval else 0), "†", self.dominant)


@dataclasses.dataclass
class Entry:
    problem: str
    learner: str
    regret: tuple[Regret | None, Regret | None] = (None, None)  # at the short horizon, and at the long one
    covered: int | None = None  # seeds, as far as they ran
    optimistic: int | None = None
    stepwise: bool = False  # then those two were looked at only at checkpoints
    seconds: float | None = None  # for each seed to the long horizon, without compilation
    notes: list[str] = dataclasses.field(default_factory=list)
    worst_case: tuple[Regret, int] | None = None  # on the θ* that a search found, and after how many episodes

    @property
    def refused(self) -> bool:
        return any(note.startswith("refused") for note in self.notes)


@dataclasses.dataclass(frozen=True, eq=False)
class Leaderboard:
    events: list[SuiteProblem]
    entries: list[Entry]
    own: list[str]  # the labels of the user's learners

    def ranking(self, problem: str) -> list[Entry]:
        """Best first: by the mean at the long horizon, and then at the short one."""
        entries = [entry for entry in self.entries if entry.problem == problem]
        return sorted(entries, key=lambda entry: [x.mean if x else math.inf for x in entry.regret[::-1]])

    def __str__(self) -> str:
        """In Markdown: a summary, and then a table for each problem."""
        summary = _table([self._summary(event) for event in self.events], text_columns=3)
        return "\n\n".join([summary, _SUMMARY, _KEY, *map(self._details, self.events)]) + "\n"

    @figure_style()
    def figure(self) -> "Figure":
        """A panel for each problem, with the mean and its interval of each learner that accepts it."""
        columns = min(len(self.events), 3)
        rows = -(-len(self.events) // columns)
        shown = [[entry for entry in self.ranking(x.name) if not entry.refused] for x in self.events]
        heights = [1 + 0.22 * max(map(len, shown[row * columns :][:columns])) for row in range(rows)]
        figure = new_figure((1.5 + 4.6 * columns, 0.3 + sum(heights)))
        grid = figure.add_gridspec(rows, columns, height_ratios=heights)
        for place, event in enumerate(self.events):
            ax = figure.add_subplot(grid[place])
            for row, entry in enumerate(shown[place]):
                _draw(ax, entry, row, look(int(entry.learner in self.own))["color"])
            names = [literal(entry.learner, width=30) for entry in shown[place]]
            short, long = map(power, event.horizons)
            ax.set(xscale="log", ylim=(len(names) - 0.5, -0.5), yticks=range(len(names)), yticklabels=names)
            ax.set_title(f"{event.title}\n○ {short} and ● {long} episodes", fontsize="medium")
        key = "Mean gap regret, with its 95% interval. †: a few seeds dominate the mean."
        figure.supxlabel(key, fontsize="medium")
        return settled(figure)

    def _summary(self, event: SuiteProblem) -> dict[str, str]:
        finished = [(x, long.text(interval=False)) for x in self.ranking(event.name) if (long := x.regret[1])]
        row = {"Problem": written(event.title, "markdown"), "Episodes": power(event.horizons[1])}
        row["Lowest"] = "".join(f"{self._name(entry.learner)}: {mean}" for entry, mean in finished[:1])
        ranks = {x.learner: f"{mean} ({i} of {len(finished)})" for i, (x, mean) in enumerate(finished, 1)}
        return row | {self._name(name): ranks.get(name, "") for name in (*self.own, *_ALWAYS_SHOWN)}

    def _details(self, event: SuiteProblem) -> str:
        """Learners without a figure share a sentence for each reason."""
        rows, absent = [], collections.defaultdict(list)
        for entry in self.ranking(event.name):
            notes = written("; ".join(entry.notes), "markdown")
            if not (last := entry.regret[1] or entry.regret[0]):
                absent[notes].append(self._name(entry.learner))
                continue
            row = {"Learner": self._name(entry.learner)}
            for episodes, regret in zip(event.horizons, entry.regret, strict=True):
                row[f"K = {power(episodes)}"] = regret.text() if regret else ""
            row |= {"Median": _number(last.median), "Worst seed": _number(last.worst), _ON_WORST: ""}
            if entry.worst_case:
                regret, episodes = entry.worst_case
                row[_ON_WORST] = marked(regret.text(), f"at {power(episodes)}", not entry.regret[1])
            for name, count in {"Covered": entry.covered, "Optimistic": entry.optimistic}.items():
                row[name] = "" if count is None else marked(str(count), STEPWISE, entry.stepwise)
            rows.append(row | {"Seconds a seed": _number(entry.seconds), "Notes": notes})
        title = f"### {written(event.title, 'markdown')}, {event.seeds} seeds{_slope(event)}"
        said = " ".join(f"No result for {' / '.join(names)} ({why})." for why, names in absent.items())
        return "\n\n".join(filter(None, [title, _table(rows) if rows else "", said]))

    def _name(self, label: str) -> str:
        name = written(label, "markdown")
        return f"**{name}** (yours)" if label in self.own else name


def _number(x: float | None) -> str:
    return "" if x is None else plus_minus(x)


def _table(rows: list[dict[str, str]], *, text_columns: int = 1) -> str:
    """Without its empty columns."""
    kept = [name for name in rows[0] if any(row[name] for row in rows)]
    return markdown_table([kept, *([row[name] for name in kept] for row in rows)], text_columns=text_columns)


def _slope(event: SuiteProblem) -> str:
    """Nothing for several problems, or for one that is too large."""
    with contextlib.suppress(ValueError):
        if len(event.truths) == 1:
            bound = lower_bound(event.truths[0])
            return f", C {'=' if bound.exact else '≥'} {plus_minus(bound.constant)}"
    return ""


def _draw(ax: "Axes", entry: Entry, row: int, colour: str) -> None:
    for regret, face, y in zip(entry.regret, ("white", colour), (row - 0.13, row + 0.13), strict=True):
        if regret and 0 < regret.mean < math.inf:
            error = [[min(regret.error, 0.9 * regret.mean)], [regret.error]]  # a log axis has no 0
            ax.errorbar(regret.mean, y, xerr=error, fmt="o", ms=5, color=colour, mfc=face)
            if regret.dominant:
                end = regret.mean + regret.error, y
                ax.annotate("†", end, (3, 0), textcoords="offset points", va="center")
    if not any(regret and 0 < regret.mean < math.inf for regret in entry.regret):
        reason = f"{entry.regret[0].mean:g}" if entry.regret[0] else entry.notes[0].partition(":")[0]
        ax.text(0.02, row, reason, transform=ax.get_yaxis_transform(), va="center", c="grey", size="small")
