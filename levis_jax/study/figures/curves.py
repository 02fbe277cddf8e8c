"""Drawing curves with their bands, on the caller's axes and in the caller's style."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from levis_jax.bounds.graves_lai import CAVEAT, LowerBound
from levis_jax.simulation import Runs
from levis_jax.study.analysis import notes
from levis_jax.study.analysis.cells import Cell, Source, as_cell
from levis_jax.study.analysis.comparisons import paired_difference
from levis_jax.study.analysis.markup import literal, mathematical
from levis_jax.study.analysis.results import cells_of
from levis_jax.study.analysis.statistics import Estimate, Values, mean_interval, quantile_band
from levis_jax.study.figures.legends import LEGENDS, NOTES, Note, legend_handles, once
from levis_jax.study.figures.style import axes
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import INFO, REGRETS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BANDS = ("quantile", "mean", "none")
MOST_MARKED = 20  # changes of a problem


def plot_estimate(
    x: ArrayLike,
    estimate: Estimate,
    *,
    ax: "Axes | None" = None,
    label: str = "",
    legend: str = "full",
    math: bool = False,
    **style: Any,
) -> "Axes":
    """One curve and its band. It returns the axes, as all the `plot_` functions for curves do.

    Args:
        x: [N].
        estimate: of [N] points, from `mean_interval`, `quantile_band` or `paired_difference`.
        label: the curve's name.
        ax, legend, math, **style: as in `plot_regret`.

    Raises:
        StudyError: an unknown kind of legend.
    """
    return draw(axes(ax), x, estimate, Note(mathematical(label) if math else label), legend, **style)


def draw(ax: "Axes", x: ArrayLike, estimate: Estimate, note: Note, legend: str, **style: Any) -> "Axes":
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    legend, points = match(legend, LEGENDS, "legend"), np.isfinite(estimate.value).sum()
    style = normalize_kwargs(style, Line2D)
    if points < 2:  # Matplotlib cannot space markers along a line that has no length
        style = ({"marker": "o"} if points else {}) | {"markevery": 1} | style
    (line,) = ax.plot(x, estimate.value, label=literal(note.entry(legend)), gid="estimate", **style)
    banded = np.isfinite(estimate.low).any()
    NOTES[line] = note._replace(band=estimate.band if banded else "")
    if banded:
        # Intervals on a mean have an outline, which tells them from the spread of the seeds.
        fill: dict[str, Any] = {"alpha": 0.22, "edgecolor": "black"}
        fill["linewidth"] = line.get_linewidth() / 2 if "mean" in estimate.band else 0
        ax.fill_between(x, estimate.low, estimate.high, facecolor=line.get_color(), **fill)
        if points == 1:
            ax.vlines(x, estimate.low, estimate.high, color=line.get_color(), alpha=0.4, linewidth=4)
        if legend == "full" and (label := once(ax, literal(estimate.band))):
            ax.fill_between([], [], [], facecolor="grey", label=label, **fill)
    if legend != "none" and (handles := legend_handles(ax)):
        ax.legend(handles=handles)
    return ax


def plot_regret(
    sources: Source | Iterable[Source] | Mapping[str, Runs],
    *,
    ax: "Axes | None" = None,
    metric: str = "regret",
    band: str = "quantile",
    average: bool = False,
    log: bool = False,
    label: str | None = None,
    legend: str = "full",
    math: bool = False,
    **style: Any,
) -> "Axes":
    """Mean regret against K. A curve ends at the last checkpoint that every seed reached.

    Args:
        sources: one or several cells or results of `simulate`, or such results by their labels.
        ax: the default is a new pyplot figure.
        metric: "regret", "gap_regret" or "static_regret".
        band: "quantile" for 10–90% of seeds, "mean" for a 95% interval on the mean, or "none".
        average: draw regret / K against √K.
        log: log axes. If anything drawn is not positive, y is linear near 0, so that no point is lost.
        label: replaces the cell's label. A scaled radius and any trouble are still shown.
        legend: "full" has the seeds, the band and any trouble, "short" the names alone, and "none" draws
            none. `caption` gives what is left out.
        math: whether `$...$` in `label` is mathematics.
        **style: for `ax.plot`. Otherwise the axes' own cycle gives colours and dashes.

    Raises:
        StudyError: an unknown metric, band or legend.
    """
    ax, metric = axes(ax), match(metric, REGRETS, "metric")
    for cell in _cells(sources):
        estimate, note = banded(cell.values(metric), band), note_of(cell, label, metric, math=math)
        draw_regret(ax, cell, estimate, metric, average=average, note=note, legend=legend, **style)
    if log:
        use_log_axes(ax)
    return ax


def _cells(sources: Source | Iterable[Source] | Mapping[str, Runs]) -> list[Cell]:
    if isinstance(sources, Mapping):
        return cells_of(sources)
    return [as_cell(source) for source in (sources if isinstance(sources, Iterable) else [sources])]


def banded(values: Values, band: str) -> Estimate:
    """The mean, with the band that was asked for."""
    band, mean = match(band, BANDS, "band"), mean_interval(values)
    around = quantile_band(values) if band == "quantile" else mean
    low, high = np.array([around.low, around.high]) * (np.nan if band == "none" else 1)
    return dataclasses.replace(mean, low=low, high=high, band=around.band)


def draw_regret(ax: "Axes", cell: Cell, found: Estimate, metric: str, *, average: bool, **how: Any) -> None:
    """`how` is for `draw`."""
    name, episodes = notes.metric_name(metric, [cell]), cell.checkpoints
    if average:
        value, low, high = np.array([found.value, found.low, found.high]) / episodes
        found = dataclasses.replace(found, value=value, low=low, high=high)
        title = f"Average {name}, $R_K / K$"
    else:
        title = f"Cumulative {name}, $R_K$" if cell._record.changes is None else f"{name.capitalize()}, $R_K$"
    draw(ax, _episode_axis(ax, cell, title, roots=average), found, **how)


def _episode_axis(ax: "Axes", cell: Cell, ylabel: str, *, roots: bool = False) -> np.ndarray:
    """The checkpoints' places, at K or √K. Each change of the problem gets a dotted line, if they are few."""
    ax.set(xlabel=r"$\sqrt{K}$" if roots else "Episodes, $K$", ylabel=ylabel)
    changes, name = cell._record.changes or [], "The problem changes"
    if 0 < len(changes) <= MOST_MARKED:
        look: dict[str, Any] = {"color": "grey", "linestyle": ":", "linewidth": 0.8, "label": once(ax, name)}
        x = np.sqrt(changes) if roots else changes
        marks = ax.vlines(x, 0, 1, transform=ax.get_xaxis_transform(), **look)
        NOTES[marks] = Note(name, ("Dotted vertical lines mark the changes.",))
    return np.sqrt(cell.checkpoints) if roots else cell.checkpoints


def plot_info(
    sources: Source | Iterable[Source],
    name: str,
    *,
    ax: "Axes | None" = None,
    band: str = "quantile",
    log: bool = False,
    label: str | None = None,
    legend: str = "full",
    math: bool = False,
    **style: Any,
) -> "Axes":
    """The mean of one number of `Epoch.info` against K.

    Args:
        name: its key.
        sources, ax, band, log, label, legend, math, **style: as in `plot_regret`.

    Raises:
        ValueError: the learner reports no such number, or it is an array.
    """
    ax = axes(ax)
    for cell in _cells(sources):
        if name not in cell.info:
            raise ValueError(f"The learner reports no {name!r}. It reports {list(cell.info)}.")
        if cell.info[name]:
            raise ValueError(f"info[{name!r}] is an array. Draw an entry of `runs.info` with plot_estimate.")
        estimate, note = banded(cell.values(INFO + name), band), note_of(cell, label, math=math)
        draw(ax, _episode_axis(ax, cell, literal(name)), estimate, note, legend, **style)
    if log:
        use_log_axes(ax)
    return ax


def plot_difference(
    first: Source,
    second: Source,
    *,
    ax: "Axes | None" = None,
    metric: str = "regret",
    label: str | None = None,
    legend: str = "full",
    math: bool = False,
    **style: Any,
) -> "Axes":
    """The paired difference first - second against K, with a 95% interval on its mean.

    Args:
        first, second: cells, or results of `simulate`.
        ax, metric, label, legend, math, **style: as in `plot_regret`.

    Raises:
        ValueError: their checkpoints differ.
    """
    sides, metric = (as_cell(first, "First"), as_cell(second, "second")), match(metric, REGRETS, "metric")
    both = " − ".join(notes.label_of(side._record.learner) for side in sides)
    difference = paired_difference(*sides, metric=metric)
    note = Note.of(mathematical(label) if label and math else label or both, sides, metric)
    ax, ylabel = axes(ax), f"Paired difference in {notes.metric_name(metric, sides)}"
    note = note._replace(seeds=notes.seed_count([difference.seeds]))
    draw(ax, _episode_axis(ax, sides[0], ylabel), difference, note, legend, **style)
    ax.axhline(0, color="grey", linewidth=0.6)
    return ax


def note_of(cell: Cell, label: str | None = None, metric: str = "", *, math: bool = False) -> Note:
    if label is None:
        return Note.of(notes.label_of(cell._record.learner), [cell], metric)
    return Note.of(notes.with_scale(mathematical(label) if math else label, [cell]), [cell], metric)


def use_log_axes(ax: "Axes") -> None:
    """Log scales, which become linear around 0 if the data reach it."""
    points = [line.get_xydata() for line in ax.lines]
    points += [path.vertices for band in ax.collections if band not in NOTES for path in band.get_paths()]
    data = np.concatenate([np.empty((0, 2)), *points])
    for values, set_scale in zip(data.T, (ax.set_xscale, ax.set_yscale), strict=True):
        values = values[np.isfinite(values)]
        if values.size and (values > 0).all():
            set_scale("log")
        else:
            largest = np.abs(values).max(initial=0) or 1
            smallest = np.abs(values[values != 0]).min(initial=largest)
            set_scale("symlog", linthresh=10 ** np.ceil(np.log10(max(smallest, min(largest * 1e-4, 100)))))
    ax.autoscale_view()


def plot_lower_bound(bound: LowerBound, episodes: int, *, ax: "Axes", **style: Any) -> "Axes":
    """C·ln K up to K = `episodes`. Only its slope against ln K means anything, which `caption` says.

    Args:
        bound: from `lower_bound`.
        episodes: the last K.
        ax: with regret against episodes.
        **style: for `ax.plot`.
    """
    slope = f"{bound.constant:,.4g}" if bound.exact else f"at least {bound.constant:,.4g}"
    name, k = f"Slope of the lower bound: {slope} ln K (not a floor)", np.geomspace(2, max(episodes, 2), 200)
    look: dict[str, Any] = {"color": "grey", "linestyle": (0, (5, 3)), "marker": ""}
    (line,) = ax.plot(k, bound.constant * np.log(k), label=literal(name), **look | style)
    NOTES[line] = Note(name, (CAVEAT,))
    if ax.get_legend():
        ax.legend(handles=legend_handles(ax))
    return ax
