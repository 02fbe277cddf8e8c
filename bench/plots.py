"""The results as figures."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench import analysis

COMPARISONS = ("inner", "headline", "gridworld", "dtype", "throughput")


def draw(results: analysis.Results, folder: Path) -> None:
    """Writes scaling.png, whole_runs.png and peers.png, where there are results for them."""
    results = {case: [row for row in rows if "crash" not in row] for case, rows in results.items()}
    for name, plot in {
        "scaling": _scaling,
        "whole_runs": _whole_runs,
        "peers": _peers,
    }.items():
        if figure := plot(results):
            figure.savefig(folder / f"{name}.png", dpi=130)


def _panels(titles: list[str], height: float) -> tuple[Figure, dict]:
    columns = min(len(titles), 3)
    rows = -(-len(titles) // columns)
    figure = Figure((4.8 * columns, height * rows), layout="constrained")
    return figure, {t: figure.add_subplot(rows, columns, i + 1, title=t) for i, t in enumerate(titles)}


def _scaling(results: analysis.Results) -> Figure | None:
    curves = list(analysis.curves(results))
    if not curves:
        return None
    figure, panels = _panels(list(dict.fromkeys(curve.case for curve in curves)), 3.6)
    for case, axes in panels.items():
        _scaling_panel(axes, [curve for curve in curves if curve.case == case])
    figure.suptitle("Dotted lines have the expected slope")
    return figure


def _scaling_panel(axes: Axes, curves: list[analysis.Curve]) -> None:
    """The curves of one case."""
    for curve in curves:
        label = f"{curve.series}: slope {curve.exponent:.2f}, expected {curve.expected}"
        (line,) = axes.loglog(curve.size, curve.seconds, "o-", label=label)
        guide = curve.seconds[-1] * (curve.size / curve.size[-1]) ** curve.expected
        axes.plot(curve.size, guide, ":", color=line.get_color(), scaley=False)
    axes.set(xlabel=analysis.CURVES[curves[0].case][0], ylabel=f"seconds for one {curves[0].unit}")
    axes.legend(fontsize="small", loc="upper left")
    seconds = np.concatenate([curve.seconds for curve in curves])
    headroom = (seconds.max() / seconds.min()) ** (0.13 * len(curves))  # for the legend
    axes.set_ylim(seconds.min() / 2, 2 * seconds.max() * headroom)
    sizes = np.unique(np.concatenate([curve.size for curve in curves]))
    if sizes[-1] < 1000:
        axes.set_xticks(sizes, [f"{size:g}" for size in sizes])
        axes.set_xticks([], minor=True)


def _whole_runs(results: analysis.Results) -> Figure | None:
    rows = results.get("whole_runs")
    if not rows:
        return None
    figure = Figure((12, 5.2), layout="constrained")
    fixed = {"d": min(row["d"] for row in rows), "states": max(rows, key=lambda row: row["d"])["states"]}
    names = list(dict.fromkeys(row["series"].removesuffix(", Numba") for row in rows))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (x, other) in zip(panels, (("states", "d"), ("d", "states")), strict=True):
        for series in dict.fromkeys(row["series"] for row in rows):
            own = sorted(
                (r for r in rows if (r["series"], r[other]) == (series, fixed[other])), key=lambda r: r[x]
            )
            number = names.index(series.removesuffix(", Numba"))
            look = {"color": f"C{number % 10}", "marker": "os"[number // 10], "markersize": 4}
            if len(own) > 1:
                points = np.transpose([(row[x], row["seconds"]) for row in own])
                axes.loglog(*points, linestyle=":" if "Numba" in series else "-", label=series, **look)
                for row in (row for row in own if row["unfinished"]):
                    axes.annotate("↑", (row[x], row["seconds"]), ha="center", va="bottom", size="large")
        ticks = sorted({row[x] for row in rows})
        axes.set(xlabel=x, title=f"{other} = {fixed[other]}")
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xticks([], minor=True)
    panels[0].set_ylabel("seconds for one seed's run (↑: stopped unfinished)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", fontsize="small")
    return figure


def _peers(results: analysis.Results) -> Figure | None:
    cases = [case for case in COMPARISONS if results.get(case)]
    if not cases:
        return None
    figure, panels = _panels(cases, 3.0)
    for case, axes in panels.items():
        rows = results[case][::-1]
        seconds, names = [analysis.each(row) for row in rows], [row["series"] for row in rows]
        colors = ["C0" if "levis_jax" in name or "float" in name else "C7" for name in names]
        axes.bar_label(axes.barh(names, seconds, color=colors, log=True), fmt="{:.3g}", padding=3)
        axes.set(xlabel=f"seconds for one {rows[0]['unit']}", xlim=(min(seconds) / 5, max(seconds) * 20))
    return figure
