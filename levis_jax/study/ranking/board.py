"""The leaderboard's results, as one table and one figure."""

import dataclasses
import math
from typing import TYPE_CHECKING

from levis_jax.study.analysis.markup import literal, markdown_table, power, written
from levis_jax.study.drawing.style import figure_style, look, settled
from levis_jax.study.ranking.entries import Entry, Regret
from levis_jax.study.ranking.suite import SuiteProblem

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_HEADER = (
    *("Learner", "Short: mean", "median", "worst", "Long: mean", "median", "worst"),
    *("Covered", "Optimistic", "Seconds a seed", "Notes"),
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
            rows.append((f"**{title}**, {event.seeds} seeds", f"**{short}**", "", "", f"**{long}**"))
            rows += [self._row(entry) for entry in self.ranking(event.name)]
        table = markdown_table(rows, text_columns=1)
        return (
            "Gap regret after a short and a long number of episodes. ± is the 95% interval on the mean. "
            "† marks a mean that a few seeds dominate, whose interval is not to be trusted. Covered and "
            "Optimistic count seeds. The built-in learners' defaults were chosen on the hard instance and "
            f"the grids, which flatters them there.\n\n{table}\n"
        )

    @figure_style()
    def figure(self) -> "Figure":
        """A panel for each problem, with each learner's mean and its interval at both horizons."""
        from matplotlib.figure import Figure

        labels = list(dict.fromkeys(entry.learner for entry in self.entries))
        columns = len(self.events) if len(self.events) <= 3 else -(-len(self.events) // 2)
        rows = -(-len(self.events) // columns)
        size = 2.2 + 3.1 * columns, 0.3 + rows * (1 + 0.24 * len(labels))
        figure = Figure(figsize=size, layout="constrained")
        for place, event in enumerate(self.events):
            ax = figure.add_subplot(rows, columns, place + 1)
            for entry in self.ranking(event.name):
                _draw(ax, entry, labels.index(entry.learner), look(int(entry.learner in self.own))["color"])
            names = [literal(label, width=30) * (place % columns == 0) for label in labels]
            short, long = map(power, event.horizons)
            ax.set(xscale="log", ylim=(len(labels) - 0.5, -0.5), yticks=range(len(labels)), yticklabels=names)
            ax.set_title(f"{event.title}\n○ {short} and ● {long} episodes", fontsize="medium")
        figure.supxlabel(
            "Mean gap regret, with its 95% interval. †: a few seeds dominate the mean.", fontsize="medium"
        )
        return settled(figure)

    def _row(self, entry: Entry) -> tuple[str, ...]:
        label = written(entry.learner, "markdown")
        return (
            f"**{label}** (yours)" if entry.learner in self.own else label,
            *(cell for regret in entry.regret for cell in _cells(regret)),
            *("" if count is None else str(count) for count in (entry.covered, entry.optimistic)),
            "" if entry.seconds is None else f"{float(f'{entry.seconds:.2g}'):g}",
            written("; ".join(entry.notes), "markdown"),
        )


def _draw(ax: "Axes", entry: Entry, row: int, colour: str) -> None:
    for regret, face, shift in zip(entry.regret, ("white", colour), (-0.13, 0.13), strict=True):
        if regret is not None and regret.mean > 0:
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
    if not any(regret and regret.mean > 0 for regret in entry.regret):
        reason = "no regret" if entry.regret[0] else entry.notes[0].partition(":")[0]
        ax.text(
            0.02, row, reason, transform=ax.get_yaxis_transform(), va="center", color="grey", size="small"
        )


def _cells(regret: Regret | None) -> tuple[str, str, str]:
    if regret is None:
        return "", "", ""
    return (
        f"{_number(regret.mean)} ± {_number(regret.error, 2)}" + " †" * bool(regret.dominant),
        _number(regret.median),
        _number(regret.worst),
    )


def _number(x: float, digits: int = 3) -> str:
    rounded = float(f"{x:.{digits}g}")
    return f"{rounded:,g}" if rounded < 1e6 else f"{x:.{digits - 1}e}".replace("e+0", "e").replace("e+", "e")
