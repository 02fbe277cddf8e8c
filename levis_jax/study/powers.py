"""What `exponents` found, as numbers, a table and a figure."""

import dataclasses
import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

from levis_jax.study.analysis import notes
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.comparisons import exponent
from levis_jax.study.analysis.markup import markdown_table, mathematical, power, slope_text, typeset, written
from levis_jax.study.analysis.results import Study
from levis_jax.study.analysis.statistics import Slope
from levis_jax.study.figures.legends import NOTES, Note, legend_below, legend_handles
from levis_jax.study.figures.style import SIZES, figure_style, new_figure, settled
from levis_jax.study.figures.sweeps import draw_reference, plot_sweep
from levis_jax.study.spelling import match, show

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Axis(NamedTuple):
    name: str
    symbol: str  # in LaTeX
    upper: float  # its power in the √K term of Theorem 5.2
    lower: float | None  # and in Theorem 5.5


AXES = {
    "episodes": Axis("K", "$K$", 0.5, 0.5),
    "d": Axis("d", "$d$", 1, 1),
    "b_star": Axis("B*", "$B_*$", 1.5, 1),
    "cost": Axis("c_min", r"$c_{\min}$", -0.5, None),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Exponents:
    """The powers of each learner's worst mean gap regret on the hard instance. `print` shows them all."""

    study: Study  # each learner's worst cell at each point, with its fresh seeds
    learners: tuple[str, ...]
    vary: dict[str, list[Any]]  # in rising order
    fixed: dict[str, Any]

    def cells(self, learner: str, parameter: str) -> list[Cell]:
        """One for each value of the parameter, in rising order."""
        learner = match(learner, self.learners, "learner")
        parameter = match(axis_named(parameter), self.vary, "parameter")
        points = [self.fixed | {parameter: value} for value in self.vary[parameter]]
        return [self.study.cell({_full(key): x for key, x in at.items()}, learner=learner) for at in points]

    def exponent(self, learner: str, parameter: str) -> Slope:
        """The power that fits all of the parameter's values, with a 95% interval over the seeds."""
        return exponent(self.cells(learner, parameter), _full(parameter), "gap_regret")

    def local_slopes(self, learner: str, parameter: str) -> list[Slope]:
        """The power between each value and the next. If these drift, no one power describes the learner."""
        pairs = itertools.pairwise(self.cells(learner, parameter))
        return [exponent(pair, _full(parameter), "gap_regret") for pair in pairs]

    def table(self, *, format: str = "markdown") -> str:
        """The fitted powers beside the theorems', in "markdown" or "latex"."""
        format = match(format, ("markdown", "latex"), "format")
        axes = [AXES[key] for key in self.vary]
        heading = ["Learner", *(mathematical(x.symbol) if format == "latex" else x.name for x in axes)]
        fitted = {label: [self.exponent(label, key) for key in self.vary] for label in self.learners}
        own = [[label, *map(slope_text, slopes)] for label, slopes in fitted.items()]
        upper = ["Upper bound (Theorem 5.2)", *(_signed(x.upper) for x in axes)]
        lower = ["Lower bound (Theorem 5.5)", *(_signed(x.lower) for x in axes)]
        rows = [[written(x, format) for x in row] for row in [heading, *own, upper, lower]]
        said = " ".join(written(sentence, format) for sentence in self._key(fitted))
        return typeset(rows[0], [rows[1:-2], rows[-2:]], said, format)

    def __str__(self) -> str:
        parts = [self.table()]
        for key, values in self.vary.items():
            spans = [f"{_shown(a)} to {_shown(b)}" for a, b in itertools.pairwise(values)]
            rows = [[f"Local slopes in {AXES[key].name}", *spans]]
            rows += [[label, *map(slope_text, self.local_slopes(label, key))] for label in self.learners]
            parts.append(markdown_table([[written(x, "markdown") for x in row] for row in rows]) + "\n")
        return "\n".join(parts)

    def figure(self) -> "Figure":
        """A panel for each parameter, in one column or, from three panels, two. `caption` describes it."""
        with figure_style(size := "two-column" if len(self.vary) > 2 else "one-column"):
            figure = new_figure((SIZES[size][0], 2.5))
            panels = figure.subplots(1, len(self.vary), squeeze=False, sharey=True)[0]
            for ax, (key, values) in zip(panels, self.vary.items(), strict=True):
                for label in self.learners:
                    plot_sweep(self.cells(label, key), _full(key), ax=ax, metric="gap_regret", log=True)
                fitted = [slope_text(self.exponent(label, key)) for label in self.learners]
                title = f"Power of {AXES[key].symbol}"
                ax.legend([*ax.lines], fitted, title=title, loc="lower center", bbox_to_anchor=(0.5, 1))
                draw_reference(ax, AXES[key].upper, "Slope of the upper bound", above=False)
                if (lower := AXES[key].lower) is not None:
                    draw_reference(ax, lower, "Slope of the lower bound", above=False, linestyle=":")
                ticks = values[:: -(-len(values) // (3 if key == "episodes" else 6))]
                ax.set_xticks(ticks, [_shown(value) for value in ticks])
                ax.set_xticks([], minor=True)
                ax.set(xlabel=AXES[key].symbol, ylabel="" if ax is not panels[0] else "Worst mean gap regret")
            NOTES[figure] = Note(f"{self._setting()}. Bounds with the same power share a line")
            legend_below(figure, [x for x in legend_handles(panels[0]) if x in NOTES], "short")
            return settled(figure)

    def _setting(self) -> str:
        moved = [f"{AXES[key].name} from {_shown(x[0])} to {_shown(x[-1])}" for key, x in self.vary.items()]
        held = [f"{x.name} = {_shown(self.fixed[key])}" for key, x in AXES.items() if [key] != [*self.vary]]
        values = f"{', '.join(moved)}, and otherwise {', '.join(held)}"
        return f"The hard instance at the worst gap tried, with {values}"

    def _key(self, fitted: dict[str, list[Slope]]) -> list[str]:
        seeds = notes.seed_count([cell.count for cell in self.study.cells])
        sentences = [f"Powers of the mean gap regret of {seeds}, ± the 95% interval."]
        for label, slopes in fitted.items():
            if trouble := notes.trouble(self.study.select(learner=label)):
                sentences.append(
                    f"Seeds of {label}, over all points: {', '.join(trouble)}. None is left out."
                )
            for why in dict.fromkeys(slope.note for slope in slopes if slope.note):
                sentences.append(f"A power of {label} has no interval: {why}.")
        return [*sentences, f"{self._setting()}.", *notes.method(self.study.cells)]


def axis_named(parameter: str) -> str:
    return match({"k": "episodes", "c_min": "cost"}.get(parameter.lower(), parameter), AXES, "parameter")


def _full(parameter: str) -> str:
    """A learner may have a parameter of the same name."""
    return name if (name := axis_named(parameter)) == "episodes" else f"problem.{name}"


def _shown(value: float) -> str:
    if isinstance(value, int):
        return power(value)
    return f"1/{1 / value:g}" if value < 1 and (1 / value).is_integer() else show(value)


def _signed(value: float | None) -> str:
    return "" if value is None else f"{value:g}".replace("-", "−")
