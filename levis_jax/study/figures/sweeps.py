"""The mean at the last episode, against one parameter or two."""

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from levis_jax.study.analysis import notes
from levis_jax.study.analysis.cells import PLANS, Cell
from levis_jax.study.analysis.comparisons import exponent, like_random_play
from levis_jax.study.analysis.markup import literal, mathematical, plus_minus, slope_text
from levis_jax.study.analysis.results import cells_of
from levis_jax.study.analysis.statistics import Estimate, mean_interval
from levis_jax.study.figures.curves import draw, use_log_axes
from levis_jax.study.figures.legends import NOTES, Note, legend_handles, once
from levis_jax.study.figures.style import MARKERS, axes
from levis_jax.study.storage.store import OPTIONAL, REGRETS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NUMBERS = 8  # along each side of a heat map that has its means written in
_RANDOM = "No better than random play"
_RINGS = (
    "Rings: not clearly below nine tenths of random play's regret, so a slope there may be the problem's."
)


def plot_sweep(
    cells: Iterable[Cell],
    parameter: str,
    *,
    ax: "Axes | None" = None,
    metric: str = "regret",
    log: bool = False,
    fit: bool = False,
    reference: float | None = None,
    label: str | None = None,
    by: str | None = None,
    legend: str = "full",
    math: bool = False,
    **style: Any,
) -> "Axes":
    """The mean at the last episode against a parameter, with a 95% interval on the mean.

    Each learner gets a line, and a grid of ratios gets a log axis. A ring marks a regret that is not
    clearly below nine tenths of random play's.

    Args:
        cells: one for each learner and each value of `parameter`, and of `by`.
        parameter: a name as in `cell[name]`.
        metric: any field of `Runs`, such as "gap_regret" or "epochs".
        by: a second parameter, or "learner", with one line for each of its values.
        fit: add each line's fitted exponent to its label, with a 95% interval. The axes are then logarithmic.
        reference: an exponent, to draw as a grey line on log axes.
        ax, log, label, legend, math, **style: as in `plot_regret`.

    Raises:
        ValueError: two cells fall on one point, or an exponent is asked of values that are not positive.
        KeyError: a cell lacks the parameter.
    """
    cells, ax = cells_of(cells), axes(ax)
    points, learners = _values(cells, parameter), _values(cells, "learner")
    if (powers := fit or reference is not None) and not (_numeric(points) and points[0] > 0):
        raise ValueError(f"An exponent needs positive numbers, and {parameter} has {points}.")
    label = mathematical(label) if label and math else label
    apart = len(learners) > 1 and not {parameter, by} & {"learner", "label"}
    names = [name for name in ("learner" if apart else None, by) if name]
    for values in itertools.product(*(_values(cells, name) for name in names)):
        if not (own := [cell for cell in cells if tuple(cell[name] for name in names) == values]):
            continue
        x = _values(own, parameter)
        own.sort(key=lambda cell: x.index(cell[parameter]))
        if len(x) < len(own):
            found = [cell[parameter] for cell in own]
            raise ValueError(f"A sweep needs one cell for each value of {parameter}, and these have {found}.")
        note = _note(own, label, [parameter, by or ""], metric)
        said = [f"{by} = {_show(values[-1])}"] if by and (by != "learner" or label) else []
        said += [f"exponent {slope_text(exponent(own, parameter, metric))}"] if fit else []
        note = note._replace(label=", ".join([note.label, *said]))
        places = x if _numeric(x) else [literal(_show(each)) for each in x]
        look = {"marker": MARKERS[len(ax.lines) % len(MARKERS)], "markevery": 1}
        draw(ax, places, means := _means(own, metric), note, legend, **look | style)
        if metric.lower() in REGRETS and any(ringed := [like_random_play(cell) for cell in own]):
            _ring(ax, np.array(places)[ringed], means.value[ringed])
    if reference is not None:
        draw_reference(ax, reference, f"Exponent {reference:g}".replace("-", "−"), above=True)
    if ax.get_legend():
        ax.legend(handles=legend_handles(ax))
    ax.set(xlabel=literal(parameter), ylabel=literal(f"Mean {notes.metric_name(metric, cells)}"))
    if log or powers:
        use_log_axes(ax)
        if powers and len(points) <= MOST_NUMBERS and points[-1] < 100 * points[0]:
            ax.set_xticks(points, [_show(each, 3) for each in points])
            ax.set_xticks([], minor=True)
    elif _is_geometric(points):
        ax.set_xscale("log")
    return ax


def _ring(ax: "Axes", x: np.ndarray, y: np.ndarray) -> None:
    label, size = once(ax, _RANDOM), (2.4 * ax.lines[-1].get_markersize()) ** 2
    rings = ax.scatter(x, y, s=size, facecolors="none", edgecolors="black", linewidths=0.8, label=label)
    NOTES[rings] = Note(_RANDOM, (_RINGS,))


def draw_reference(ax: "Axes", power: float, label: str, *, above: bool, **style: Any) -> None:
    """A power law that passes just above all of the curves, or else through the first point."""
    x, y = np.concatenate([line.get_xydata() for line in ax.lines if line.get_gid() == "estimate"]).T
    if not np.isfinite(power):
        raise ValueError(f"reference must be a finite exponent, not {power}.")
    if (heights := (y / (x / x[0]) ** power)[y > 0]).size:
        ends, height = np.array([x.min(), x.max()]), 1.5 * heights.max() if above else heights[0]
        look: dict[str, Any] = {"color": "grey", "linestyle": (0, (5, 3)), "marker": "", "linewidth": 1}
        (line,) = ax.plot(ends, height * (ends / x[0]) ** power, label=literal(label), **look | style)
        NOTES[line] = Note(label, ("Only the slope of a grey line has a meaning.",))


def plot_heatmap(
    cells: Iterable[Cell],
    x: str,
    y: str,
    *,
    ax: "Axes | None" = None,
    metric: str = "regret",
    log: bool = False,
    **style: Any,
) -> "Axes":
    """The mean at the last episode over two parameters, with a colour bar. `caption` describes it.

    A † marks a cell with troubled seeds, and one whose mean is undefined is blank.

    Args:
        cells: at most one for each pair of values.
        x, y: names as in `cell[name]`. Their values are evenly spaced.
        ax: the default is a new pyplot figure.
        metric: any field of `Runs`.
        log: a logarithmic colour scale, which is linear near 0 if a mean is not positive.
        **style: for `ax.pcolormesh`.

    Raises:
        ValueError: two cells fall on one square.
        KeyError: a cell lacks a parameter.
    """
    cells, ax = cells_of(cells), axes(ax)
    across, up = _values(cells, x), _values(cells, y)
    taken: dict[tuple[int, int], Cell] = {}
    for cell in cells:
        if (square := (up.index(cell[y]), across.index(cell[x]))) in taken:
            raise ValueError(f"{taken[square]!r} and {cell!r} have the same {x} and {y}. Select one of them.")
        taken[square] = cell
    means = np.full((len(up), len(across)), np.nan)
    means[*zip(*taken, strict=True)] = _means(cells, metric).value
    style.setdefault("norm", None if not log else "symlog" if (means <= 0).any() else "log")
    mesh = ax.pcolormesh(np.arange(len(across) + 1) - 0.5, np.arange(len(up) + 1) - 0.5, means, **style)
    NOTES[mesh] = _note(cells, None, [x, y], metric)
    ax.figure.colorbar(mesh, ax=ax, label=literal(f"Mean {notes.metric_name(metric, cells)}"))
    for (row, place), cell in taken.items():
        mean = means[row, place]
        number = "" if np.isnan(mean) or max(means.shape) > MOST_NUMBERS else plus_minus(mean)
        dark = not np.isnan(mean) and np.dot(mesh.to_rgba(mean)[:3], [0.3, 0.6, 0.1]) < 0.5
        text = f"{number}†" if notes.trouble([cell]) else number
        ax.text(place, row, text, ha="center", va="center", size="small", color="white" if dark else "black")
    for axis, name, values in ((ax.xaxis, x, across), (ax.yaxis, y, up)):
        shown = range(0, len(values), -(-len(values) // MOST_NUMBERS))
        axis.set_ticks(shown, [literal(_show(values[place], 3)) for place in shown])
        axis.set_label_text(literal(name))
    ax.grid(visible=False)
    return ax


def _is_geometric(values: list[Any]) -> bool:
    """Whether rising values span a factor of 10, and are spaced more evenly on a log axis."""
    if len(values) < 3 or not _numeric(values) or not 0 < 10 * values[0] <= values[-1]:
        return False
    plain, logarithmic = np.diff(np.array(values, float)), np.diff(np.log(values))
    return bool(logarithmic.max() / logarithmic.min() < plain.max() / plain.min())


def _numeric(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _values(cells: list[Cell], name: str) -> list[Any]:
    """The distinct ones: numbers in rising order, and others as they come."""
    found = list({repr(cell[name]): cell[name] for cell in cells}.values())
    return sorted(set(found)) if _numeric(found) else found


def _show(value: Any, digits: int = 6) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def _means(cells: list[Cell], metric: str) -> Estimate:
    """The last mean of each cell. A learner that works by steps has no number of plans."""
    means = [mean_interval(cell.values(metric)) for cell in cells]
    value, half = np.transpose([mean._last() for mean in means])
    if metric.lower() in PLANS:
        value[[cell._record.by_steps for cell in cells]] = np.nan
    missing = np.array([np.ravel(mean.missing)[-1] for mean in means])
    return Estimate(value, value - half, value + half, missing, min(x.count for x in cells), means[0].band)


def _note(cells: list[Cell], label: str | None, swept: list[str], metric: str) -> Note:
    name = label or ", ".join(dict.fromkeys(notes.label_of(x._record.learner, whole=False) for x in cells))
    if not any(each.endswith("radius_scale") for each in swept):
        name = notes.with_scale(name, cells)
    if metric.lower() in OPTIONAL and any(cell._record.by_steps for cell in cells):
        name += " (at checkpoints)"
    note = Note.of(name, cells, metric)
    return note._replace(trouble=tuple(f"{each} over all points" for each in note.trouble))
