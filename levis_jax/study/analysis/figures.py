"""Writing figures as PNG and vector PDF."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from levis_jax._host.files import PathLike, atomic
from levis_jax.study.analysis import plots
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.comparisons import by_problem
from levis_jax.study.analysis.results import Study, require_study
from levis_jax.study.errors import StudyError
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import CURVES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EARLY = 1e-3  # bands before this share of the episodes may leave the frame of the second panel


def save_figure(figure: "Figure", stem: PathLike) -> list[Path]:
    """Write `stem`.png and `stem`.pdf. The PDF embeds TrueType fonts, because many venues refuse Type 3."""
    import matplotlib

    paths = [Path(f"{stem}.png"), Path(f"{stem}.pdf")]
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        for path in paths:
            with atomic(path) as file:
                undated = {"CreationDate": None} if path.suffix == ".pdf" else None
                figure.savefig(file, format=path.suffix[1:], dpi=200, metadata=undated)
    return paths


def write_figures(
    study: Study,
    *,
    out: PathLike | None = None,
    metric: str = "regret",
    band: str = "quantile",
    log: bool = False,
) -> list[Path]:
    """For each problem, the two panels of the paper's Figure 1. They go to `out`, or the study's figures/.

    Numbers that the learners report get a figure of their own.
    """
    require_study(study)
    metric, band = match(metric, CURVES, "metric"), match(band, plots.BANDS, "band")
    folder, groups = study.folder / "figures" if out is None else Path(out), by_problem(study.cells)
    options = [f"{band}-band"] * (band != "quantile") + ["log"] * log
    paths = []
    for index, cells in enumerate(groups):
        if any(cell.count for cell in cells):
            words = re.findall(r"[A-Za-z0-9]+", f"{cells[0].problem_label[:60]} K{cells[0].episodes}")
            rest = [*([f"{index:02d}", *words] if len(groups) > 1 else []), *options]
            figure = _figure(cells, study.requested, metric, band, log=log)
            paths += save_figure(figure, folder / "-".join([metric, *rest]))
            if names := [name for cell in cells for name, shape in cell.info.items() if not shape]:
                figure = _info_figure(cells, list(dict.fromkeys(names)), band, log=log)
                paths += save_figure(figure, folder / "-".join(["info", *rest]))
    if not paths:
        raise StudyError(f"{study.folder} has no finished seeds to draw yet.")
    return paths


def _info_figure(cells: list[Cell], names: list[str], band: str, *, log: bool) -> "Figure":
    from matplotlib.figure import Figure

    columns = min(len(names), 2)
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(5.5 * columns, 3.6 * rows), layout="constrained")
    for place, name in enumerate(names, 1):
        ax = figure.add_subplot(rows, columns, place)
        for index, cell in enumerate(cells):
            if cell.info.get(name) == ():
                plots.plot_info(cell, name, ax=ax, band=band, log=log, **plots.look(index))
        ax.set_xscale("log")
    figure.suptitle(plots.literal(cells[0].problem_label, width=50 * columns))
    return figure


def _figure(cells: list[Cell], requested: int, metric: str, band: str, *, log: bool) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    panels = figure.subplots(1, 2)
    framed = [np.zeros(1)]
    for cell in cells:
        estimate = plots.regret_estimate(cell, metric, band)
        late = cell.checkpoints >= cell.episodes * _EARLY
        framed.append(estimate.value / cell.checkpoints)
        framed += [(edge / cell.checkpoints)[late] for edge in (estimate.low, estimate.high)]
        label = plots.caption(cell, None) if cell.count else f"{cell.label}: no seeds yet"
        for ax, average in zip(panels, (False, True), strict=True):
            plots.draw_regret(ax, cell.checkpoints, estimate, label, metric, average=average)
    for ax in panels:
        ax.legend([]).remove()
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.2)
        if log:
            plots.use_log_axes(ax)
    if not log:
        panels[0].locator_params(axis="x", nbins=5)
        # The band of an average over the first few episodes is so wide that it would flatten every curve.
        low, high = np.nanquantile(np.concatenate(framed), [0, 1])
        if high > low:
            panels[1].set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))
    handles = plots.legend_handles(panels[0])
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    partial = " (partial study)" * any(cell.count < requested for cell in cells)
    figure.suptitle(plots.literal(cells[0].problem_label + partial, width=100))
    lines = sum(handle.get_label().count("\n") + 1 for handle in handles)
    figure.set_size_inches(10, 3.9 + 0.11 * lines)
    return figure
