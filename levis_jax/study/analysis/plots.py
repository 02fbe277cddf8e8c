"""Drawing curves with their bands, on the caller's axes. Matplotlib loads at the first call."""

import itertools
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.comparisons import Source, checkpoints, counts, curves, paired_difference
from levis_jax.study.analysis.statistics import Estimate, mean_interval, quantile_band
from levis_jax.study.analysis.values import Values
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import INFO

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette for colour-blind readers, without its yellow. Dashes differ too, for grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_NAMES = {"regret": "regret", "gap_regret": "gap regret"}
BANDS = ("quantile", "mean", "none")


def literal(text: str, *, width: int = 64) -> str:
    """Text that Matplotlib shows as it is: no mathematics, and no leading `_` to hide it from a legend."""
    text = textwrap.fill(text, width).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def look(index: int) -> dict[str, Any]:
    """The colour and the dashes of a panel's curve number `index`."""
    return {"color": _COLOURS[index % 7], "linestyle": _DASHES[index % 4]}


def plot_estimate(
    x: ArrayLike, estimate: Estimate, *, ax: "Axes | None" = None, label: str = "", **style: Any
) -> "Axes":
    """One curve and its band, with a legend that says which kind of band it is. `style` goes to `ax.plot`."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    ax = _axes(ax)
    drawn = sum(line.get_gid() == "estimate" for line in ax.lines)
    lone = np.isfinite(estimate.value).sum() == 1
    defaults = look(drawn) | {"marker": "o" if lone else ""}
    style = defaults | normalize_kwargs(style, Line2D)
    (line,) = ax.plot(x, estimate.value, label=literal(label), gid="estimate", **style)
    if np.isfinite(estimate.low).any():
        # Intervals on a mean have an outline, which tells them from the spread of the seeds.
        fill: dict[str, Any] = {"alpha": 0.22, "linewidth": 0.8 if "mean" in estimate.band else 0}
        fill["edgecolor"] = "black"
        ax.fill_between(x, estimate.low, estimate.high, facecolor=line.get_color(), **fill)
        if lone:
            ax.vlines(x, estimate.low, estimate.high, color=line.get_color(), alpha=0.4, linewidth=4)
        if estimate.band not in [each.get_label() for each in ax.collections]:
            ax.fill_between([], [], [], facecolor="grey", label=estimate.band, **fill)
    if handles := legend_handles(ax):
        ax.legend(handles=handles, fontsize="small", frameon=False)
    return ax


def legend_handles(ax: "Axes") -> list[Any]:
    """Curves first, and then the kinds of band."""
    handles = ax.get_legend_handles_labels()[0]
    return sorted(handles, key=lambda handle: handle in ax.collections)


def plot_regret(
    sources: Source | Iterable[Source],
    *,
    ax: "Axes | None" = None,
    metric: str = "regret",
    band: str = "quantile",
    average: bool = False,
    log: bool = False,
    label: str | None = None,
    **style: Any,
) -> "Axes":
    """Mean regret against K, for one or several cells or results of `simulate`.

    Args:
        metric: "regret" or "gap_regret".
        band: "quantile" for 10–90% of seeds, "mean" for a 95% interval on the mean, or "none".
        average: draw regret / K against √K.
        log: log axes. If anything drawn is not positive, y is linear near 0, so that no point is lost.
        label: replaces the cell's label. A scaled radius and any trouble are still shown.

    A curve ends at the last checkpoint that every seed reached.
    """
    ax = _axes(ax)
    for source in sources if isinstance(sources, Iterable) else [sources]:
        estimate = regret_estimate(source, metric, band)
        draw_regret(
            ax, checkpoints(source), estimate, caption(source, label), metric, average=average, **style
        )
    if log:
        use_log_axes(ax)
    return ax


def regret_estimate(source: Source, metric: str, band: str) -> Estimate:
    """The mean, with the band that was asked for."""
    return _banded(curves(source, metric), band)


def _banded(values: Values | np.ndarray, band: str) -> Estimate:
    band, mean = match(band, BANDS, "band"), mean_interval(values)
    around = quantile_band(values) if band == "quantile" else mean
    low, high = np.array([around.low, around.high]) * (np.nan if band == "none" else 1)
    return Estimate(mean.value, low, high, mean.missing, mean.seeds, around.band)


def draw_regret(
    ax: "Axes", episodes: np.ndarray, found: Estimate, label: str, metric: str, *, average: bool, **style: Any
) -> None:
    name = _NAMES[match(metric, _NAMES, "metric")]
    if average:
        value, low, high = np.array([found.value, found.low, found.high]) / episodes
        found = Estimate(value, low, high, found.missing, found.seeds, found.band)
        ax.set(xlabel=r"$\sqrt{K}$", ylabel=f"Average {name}, $R_K / K$")
    else:
        ax.set(xlabel="Episodes, $K$", ylabel=f"Cumulative {name}, $R_K$")
    plot_estimate(np.sqrt(episodes) if average else episodes, found, ax=ax, label=label, **style)


def plot_info(
    sources: Source | Iterable[Source],
    name: str,
    *,
    ax: "Axes | None" = None,
    band: str = "quantile",
    log: bool = False,
    label: str | None = None,
    **style: Any,
) -> "Axes":
    """The mean of one number of `Epoch.info` against K. The options are those of `plot_regret`."""
    ax = _axes(ax)
    for source in sources if isinstance(sources, Iterable) else [sources]:
        if name not in source.info:
            raise ValueError(f"The learner reports no {name!r}. It reports {list(source.info)}.")
        values = source.values(INFO + name) if isinstance(source, Cell) else source.info[name]
        if len(values.shape) > 2:
            raise ValueError(f"info[{name!r}] is an array. Draw an entry of `runs.info` with plot_estimate.")
        plot_estimate(
            checkpoints(source), _banded(values, band), ax=ax, label=caption(source, label), **style
        )
    ax.set(xlabel="Episodes, $K$", ylabel=literal(name))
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
    **style: Any,
) -> "Axes":
    """The paired difference first - second against K, with a 95% interval on its mean."""
    difference = paired_difference(first, second, metric=metric)
    names = [getattr(side, "label", name) for side, name in ((first, "First"), (second, "second"))]
    notes = [f"mean of {_seeds(difference.seeds)}", *_trouble([first, second])]
    text = f"{label or ' − '.join(names)}: {', '.join(notes)}"
    ax = plot_estimate(checkpoints(first), difference, ax=ax, label=text, **style)
    ax.axhline(0, color="grey", linewidth=0.6)
    ax.set(xlabel="Episodes, $K$", ylabel=f"Paired difference in {_NAMES[match(metric, _NAMES, 'metric')]}")
    return ax


def plot_sweep(
    cells: Iterable[Cell],
    parameter: str,
    *,
    ax: "Axes | None" = None,
    metric: str = "regret",
    log: bool = False,
    label: str | None = None,
    **style: Any,
) -> "Axes":
    """One curve of the mean at the last episode against a parameter, with a 95% interval on the mean.

    `metric` may be any field of `Runs`, such as "epochs".
    """
    cells = sorted(cells, key=lambda cell: cell[parameter])
    x = [cell[parameter] for cell in cells]
    if not cells or any(before == after for before, after in itertools.pairwise(x)):
        raise ValueError(f"A sweep needs one cell for each value of {parameter}, and these have {x}.")
    means = [mean_interval(cell.values(metric)) for cell in cells]
    value, low, high, missing = (
        np.array([np.ravel(getattr(mean, name))[-1] for mean in means])
        for name in ("value", "low", "high", "missing")
    )
    fewest, most = min(cell.count for cell in cells), max(cell.count for cell in cells)
    notes = [f"mean of {f'{fewest:,} to ' * (fewest < most)}{_seeds(most)}"]
    notes += [f"{each} over all points" for each in _trouble(cells)]
    name = label or ", ".join(dict.fromkeys(cell.learner for cell in cells))
    text = f"{name if parameter.endswith('radius_scale') else _with_scale(name, cells)}: {', '.join(notes)}"
    estimate = Estimate(value, low, high, missing, fewest, means[0].band)
    ax = plot_estimate(x, estimate, ax=ax, label=text, **({"marker": "o"} | style))
    ax.set(xlabel=literal(parameter), ylabel=literal(f"Mean {_NAMES.get(metric, metric)}"))
    if log:
        use_log_axes(ax)
    return ax


def caption(source: Source, label: str | None) -> str:
    """A legend entry: the name, the number of seeds, and how many of them met trouble."""
    if isinstance(source, Cell):
        label = source.label if label is None else _with_scale(label, [source])
    notes = ", ".join([f"mean of {_seeds(len(source.seeds))}", *_trouble([source])])
    return f"{label}: {notes}" if label else notes


def _with_scale(label: str, cells: list[Cell]) -> str:
    scales = dict.fromkeys(cell.parameters.get("learner.radius_scale", 1) for cell in cells)
    shown = ", ".join(f"{scale:g}" if isinstance(scale, float) else str(scale) for scale in scales)
    return label if list(scales) == [1] else f"{label} (radius_scale = {shown})"


def _seeds(count: int) -> str:
    return f"{count:,} seed{'s' * (count != 1)}"


def _trouble(sources: Iterable[Source]) -> list[str]:
    totals: dict[str, int] = {}
    for source in sources:
        for name, count in counts(source).named_trouble.items():
            totals[name] = totals.get(name, 0) + count
    return [f"{count:,} {'with an empty set' if name == 'empty' else name}" for name, count in totals.items()]


def use_log_axes(ax: "Axes") -> None:
    """Log scales, which become linear around 0 if the data reach it."""
    points = [line.get_xydata() for line in ax.lines]
    points += [path.vertices for band in ax.collections for path in band.get_paths()]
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


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    return ax
