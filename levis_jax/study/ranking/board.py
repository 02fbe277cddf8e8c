"""The leaderboard's results, as one table and one figure."""

import contextlib
import dataclasses
import math
from typing import TYPE_CHECKING

from levis_jax.bounds.graves_lai import CAVEAT, lower_bound
from levis_jax.study.analysis.markup import literal, markdown_table, power, written
from levis_jax.study.figures.style import figure_style, look, settled
from levis_jax.study.ranking.entries import Entry, Regret
from levis_jax.study.ranking.suite import SuiteProblem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_HEADER = (
    *("Learner", "Short: mean", "median", "worst", "Long: mean", "median", "worst"),
    *("On the worst θ\\*", "Covered", "Optimistic", "Seconds a seed", "Notes"),
)


@dataclasses.dataclass(frozen=True, eq=False)
class Leaderboard:
    events: list[SuiteProblem]
    entries: list[Entry]
    own: list[str]  # the labels of the user's learners

    def ranking(self, problem: str) -> list[Entry]:
        """Best first: by the mean at the long horizon, and then at the short one."""

        def means(entry: Entry) -> list[float]:
            return [math.inf if each is None else each.mean for each in entry.regret[::-1]]

        return sorted((entry for entry in self.entries if entry.problem == problem), key=means)

    def __str__(self) -> str:
        """In Markdown."""
        rows: list[tuple[str, ...]] = [_HEADER]
        for event in self.events:
            title, (short, long) = written(event.title, "markdown"), map(power, event.horizons)
            rows.append(
                (f"**{title}**, {event.seeds} seeds{_slope(event)}", f"**{short}**", "", "", f"**{long}**")
            )
            rows += [self._row(entry) for entry in self.ranking(event.name)]
        table = markdown_table(rows, text_columns=1)
        return (
            "Gap regret after a short and a long number of episodes. ± is the 95% interval on the mean. "
            "† marks a mean that a few seeds dominate, whose interval is not to be trusted. Covered and "
            "Optimistic count seeds. The built-in learners' defaults were chosen on the hard instance and "
            "the grids, which flatters them there. The worst θ\\* is that of a search, with the long "
            f"horizon's mean on fresh seeds. C is the problem's lower bound. {CAVEAT}\n\n{table}\n"
        )

    @figure_style()
    def figure(self) -> "Figure":
        """A panel for each problem, with the mean and its interval of each learner that accepts it."""
        from matplotlib.figure import Figure

        columns = min(len(self.events), 3)
        rows = -(-len(self.events) // columns)
        shown = [
            [entry for entry in self.ranking(event.name) if not _refused(entry)] for event in self.events
        ]
        heights = [1 + 0.22 * max(map(len, shown[row * columns :][:columns])) for row in range(rows)]
        figure = Figure(figsize=(1.5 + 4.6 * columns, 0.3 + sum(heights)), layout="constrained")
        grid = figure.add_gridspec(rows, columns, height_ratios=heights)
        for place, event in enumerate(self.events):
            ax, labels = figure.add_subplot(grid[place]), [entry.learner for entry in shown[place]]
            for row, entry in enumerate(shown[place]):
                _draw(ax, entry, row, look(int(entry.learner in self.own))["color"])
            names = [literal(label, width=30) for label in labels]
            short, long = map(power, event.horizons)
            ax.set(xscale="log", ylim=(len(labels) - 0.5, -0.5), yticks=range(len(labels)), yticklabels=names)
            ax.set_title(f"{event.title}\n○ {short} and ● {long} episodes", fontsize="medium")
        figure.supxlabel(
            "Mean gap regret, with its 95% interval. †: a few seeds dominate the mean.", fontsize="medium"
        )
        return settled(figure)

    def _worst(self, entry: Entry) -> str:
        if entry.worst_case is None:
            return ""
        regret, episodes = entry.worst_case
        return _cells(regret)[0] + ("" if entry.regret[1] else f" at {power(episodes)}")

    def _row(self, entry: Entry) -> tuple[str, ...]:
        label = written(entry.learner, "markdown")
        return (
            f"**{label}** (yours)" if entry.learner in self.own else label,
            *(cell for regret in entry.regret for cell in _cells(regret)),
            self._worst(entry),
            *("" if count is None else str(count) for count in (entry.covered, entry.optimistic)),
            "" if entry.seconds is None else f"{float(f'{entry.seconds:.2g}'):g}",
            written("; ".join(entry.notes), "markdown"),
        )


def _slope(event: SuiteProblem) -> str:
    """Nothing for several problems, or for one that is too large."""
    with contextlib.suppress(ValueError):
        if not event.others:
            bound = lower_bound(event.ssp)
            return f", C {'=' if bound.exact else '≥'} {_number(bound.constant)}"
    return ""


def _refused(entry: Entry) -> bool:
    return any(note.startswith("refused") for note in entry.notes)


def _draw(ax: "Axes", entry: Entry, row: int, colour: str) -> None:
    for regret, face, shift in zip(entry.regret, ("white", colour), (-0.13, 0.13), strict=True):
        if regret is not None and 0 < regret.mean < math.inf:
            error = [[min(regret.error, 0.9 * regret.mean)], [regret.error]]  # a log axis has no 0
            ax.errorbar(regret.mean, row + shift, xerr=error, fmt="o", ms=5, color=colour, mfc=face)
            if regret.dominant:
                ax.annotate(
                    "†",
                    (regret.mean + regret.error, row + shift),
                    (3, 0),
                    textcoords="offset points",
                    va="center",
                )
    if not any(regret and 0 < regret.mean < math.inf for regret in entry.regret):
        reason = f"{entry.regret[0].mean:g}" if entry.regret[0] else entry.notes[0].partition(":")[0]
        ax.text(
            0.02, row, reason, transform=ax.get_yaxis_transform(), va="center", color="grey", size="small"
        )


def _cells(regret: Regret | None) -> tuple[str, str, str]:
    if regret is None:
        return "", "", ""
    if regret.median is None or regret.worst is None:
        return _number(regret.mean), "", ""
    return (
        f"{_number(regret.mean)} ± {_number(regret.error, 2)}" + " †" * bool(regret.dominant),
        _number(regret.median),
        _number(regret.worst),
    )


def _number(x: float, digits: int = 3) -> str:
    rounded = float(f"{x:.{digits}g}")
    return f"{rounded:,g}" if rounded < 1e6 else f"{x:.{digits - 1}e}".replace("e+0", "e").replace("e+", "e")
