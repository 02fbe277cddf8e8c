"""Whole figures of a study, on the screen's scale or for a paper's columns."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from levis_jax._host.errors import StudyError
from levis_jax._host.files import PathLike, atomic
from levis_jax.bounds import LowerBound
from levis_jax.simulation import Runs
from levis_jax.study.analysis import notes
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.choices import for_sweep, viewed
from levis_jax.study.analysis.comparisons import by_problem, usual_metric
from levis_jax.study.analysis.markup import literal
from levis_jax.study.analysis.results import Study, cells_of, require_study
from levis_jax.study.figures.curves import (
    BANDS,
    banded,
    draw_regret,
    note_of,
    plot_info,
    plot_lower_bound,
    use_log_axes,
)
from levis_jax.study.figures.legends import LEGENDS, NOTES, Note, caption, legend_below, legend_handles
from levis_jax.study.figures.style import SIZES, figure_style, look, new_figure, save_figure, settled
from levis_jax.study.figures.sweeps import plot_heatmap, plot_sweep
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import REGRETS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EARLY = 1e-3  # bands before this share of the episodes may leave the frame of the second panel
_WRITTEN = re.compile(
    r"(regret|gap_regret|static_regret|info)(?P<problem>|-\d\d+(-[A-Za-z0-9]+)*?-K\d+)(-tuned)?(-\w+-band)?(-log)?(-\w+-column)?"
    r"(-legend-\w+)?(\.png|\.pdf|-caption\.txt|-caption\.tex)"
)


def write_figures(
    study: Study,
    *,
    out: PathLike | None = None,
    metric: str = "regret",
    band: str = "quantile",
    log: bool = False,
    size: str | None = None,
    legend: str | None = None,
    tune: int | None = None,
) -> list[Path]:
    """Write `regret_figure` for each problem, as PNG and PDF, and return the paths.

    Numbers that the learners report get a figure of their own. Without a full legend, the caption is
    written beside the figure, as .txt and .tex. In the study's own folder, the figures of problems that it
    no longer has, or now numbers otherwise, move to figures/outdated.

    Args:
        study: from `load`, `run` or `tune`.
        out: a folder. The default is the study's figures/.
        metric, band, log, size, legend, tune: as in `regret_figure`.

    Raises:
        StudyError: an unknown option, or no finished seed.
    """
    require_study(study)
    study = viewed(study, tune)
    metric, band = match(metric, REGRETS, "metric"), match(band, BANDS, "band")
    size, kind = _options(size, legend)
    folder, groups = study.folder / "figures" if out is None else Path(out), by_problem(study.cells)
    chosen = {"tuned": study.cells[0]._selection, f"{band}-band": band != "quantile", "log": log, size: size}
    chosen[f"legend-{kind}"] = kind != _options(size, None)[1]
    options, paths = [word for word, applies in chosen.items() if applies], []
    problems = [_words(index, cells[0]) if len(groups) > 1 else [] for index, cells in enumerate(groups)]
    for words, cells in zip(problems, groups, strict=True):
        if any(cell.count for cell in cells):
            rest = [*words, *options]
            figure = regret_figure(cells, metric=metric, band=band, log=log, size=size, legend=kind)
            paths += save_with_caption(figure, folder / "-".join([metric, *rest]), captioned=kind != "full")
            names = [name for cell in cells for name, shape in cell.info.items() if not shape]
            if names and not size:
                figure = _info_figure(cells, list(dict.fromkeys(names)), band, log=log)
                paths += save_figure(figure, folder / "-".join(["info", *rest]))
    if not paths:
        raise StudyError(f"{study.folder} has no finished seeds to draw yet.")
    if folder.resolve() == (study.folder / "figures").resolve():
        _set_aside(folder, {"".join(f"-{word}" for word in words) for words in problems})
    return paths


def _words(index: int, cell: Cell) -> list[str]:
    return [f"{index:02d}", *re.findall(r"[A-Za-z0-9]+", f"{cell.problem_label[:60]} K{cell.episodes}")]


def _set_aside(folder: Path, problems: set[str]) -> None:
    """Move away the figures that `write_figures` named for a problem that the study no longer has there."""
    for path in list(folder.iterdir()):
        if (found := _WRITTEN.fullmatch(path.name)) and found["problem"] not in problems:
            (folder / "outdated").mkdir(exist_ok=True)
            path.replace(folder / "outdated" / path.name)


def save_with_caption(figure: "Figure", stem: Path, *, captioned: bool = True) -> list[Path]:
    paths = save_figure(figure, stem)
    for suffix, format in {".txt": "text", ".tex": "latex"}.items() if captioned else ():
        paths.append(paths[0].with_name(f"{paths[0].stem}-caption{suffix}"))
        with atomic(paths[-1]) as file:
            file.write(f"{caption(figure, format=format)}\n".encode())
    return paths


def regret_figure(
    source: Study | Iterable[Cell] | Mapping[str, Runs],
    *,
    metric: str = "regret",
    band: str = "quantile",
    log: bool = False,
    size: str | None = None,
    legend: str | None = None,
    tune: int | None = None,
    bound: LowerBound | None = None,
) -> "Figure":
    """The two panels of the paper's Figure 1 for one problem, or in one column the first of them.

    Args:
        source: a study of one problem and horizon, such cells, or results of `simulate` by their labels.
        bound: from `lower_bound`, to be drawn as a slope.
        metric, band, log: as in `plot_regret`.
        size: "one-column" (3.25 inches wide) or "two-column" (6.75). These have no title: see `caption`.
        legend: "full", "short" or "none". The default is "short" with a size, and otherwise "full".
        tune: for a study, the seeds that choose each learner's best cell. The default is the spec's.
            With 0, every cell and seed is shown.

    Raises:
        StudyError: an unknown option, or cells of several problems or horizons.
    """
    cells, (size, legend) = cells_of(viewed(source, tune)), _options(size, legend)
    metric = match(metric, REGRETS, "metric")
    if len(groups := by_problem(cells)) > 1:
        raise StudyError(f"These cells have {len(groups)} problems or horizons. Choose one with `select`.")
    with figure_style(size):
        figure = _figure(size, (10, 3.8))
        panels = figure.subplots(1, 1 if size == "one-column" else 2, squeeze=False)[0]
        framed = [np.zeros(1)]
        for cell in cells:
            estimate = banded(cell.values(metric), band)
            late = cell.checkpoints >= cell.episodes * _EARLY
            framed.append(estimate.value / cell.checkpoints)
            framed += [(edge / cell.checkpoints)[late] for edge in (estimate.low, estimate.high)]
            note = note_of(cell, None, metric) if cell.count else Note(note_of(cell).label + ": no seeds yet")
            for place, ax in enumerate(panels):
                draw_regret(ax, cell, estimate, metric, average=place > 0, note=note, legend=legend)
        if bound is not None:
            plot_lower_bound(bound, cells[0].episodes, ax=panels[0])
        for ax in panels if log else ():
            use_log_axes(ax)
        if not log:
            panels[0].locator_params(axis="x", nbins=5)
            # The band of an average over the first few episodes is so wide that it would flatten every curve.
            low, high = np.nanquantile(np.concatenate(framed), [0, 1])
            if high > low and len(panels) > 1:
                panels[1].set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))
        return _finished(figure, cells, metric, size, legend)


def sweep_figure(
    source: Study | Iterable[Cell],
    x: str,
    by: str | None = None,
    *,
    heatmap: bool = False,
    metric: str | None = None,
    log: bool = False,
    fit: bool = False,
    reference: float | None = None,
    size: str | None = None,
    legend: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
) -> "Figure":
    """`plot_sweep` or `plot_heatmap` as a whole figure, for the screen or for a paper.

    Args:
        source: a study, or some of its cells. Where the spec has `tune` or `worst`, a study shows the
            chosen cells on fresh seeds, unless `x` or `by` is what they were chosen over.
        x, by: parameters, as in `cell[name]`. The default for `by` is a line for each learner.
        heatmap: draw both parameters as a map.
        metric: the default is the one that tuning used, or else that of `table`.
        fit, reference: as in `plot_sweep`.
        log, size, legend: as in `regret_figure`.
        xlabel, ylabel: for Matplotlib, so `$...$` is mathematics.

    Raises:
        ValueError: as in `plot_sweep`, or a heat map has no `by`.
    """
    cells, (size, legend) = cells_of(for_sweep(source, [x, by])), _options(size, legend)
    if heatmap and not by:
        raise StudyError("A heat map needs a second parameter, given with --by.")
    if heatmap and (fit or reference is not None):
        raise StudyError("A heat map has no exponent. Leave out --fit and --reference, or --heatmap.")
    with figure_style(size):
        figure, metric = _figure(size, (6.4, 4.2)), metric or sweep_metric(cells)
        ax = figure.subplots()
        if heatmap and by:
            plot_heatmap(cells, x, by, ax=ax, metric=metric, log=log)
        else:
            plot_sweep(
                cells, x, by=by, ax=ax, metric=metric, log=log, fit=fit, reference=reference, legend=legend
            )
        ax.set(xlabel=xlabel or ax.get_xlabel(), ylabel=ylabel or ax.get_ylabel())
        return _finished(figure, cells, metric, size, legend)


def sweep_metric(cells: list[Cell]) -> str:
    return "gap_regret" if cells[0]._choosing else usual_metric(cells)


def _options(size: str | None, legend: str | None) -> tuple[str, str]:
    size = match(size, SIZES, "size") if size else ""
    return size, match(legend or ("short" if size else "full"), LEGENDS, "legend")


def _figure(size: str, inches: tuple[float, float]) -> "Figure":
    import matplotlib

    chosen = size or matplotlib.rcParams["figure.figsize"] != matplotlib.rcParamsDefault["figure.figsize"]
    return new_figure(None if chosen else inches)


def _finished(figure: "Figure", cells: list[Cell], metric: str, size: str, legend: str) -> "Figure":
    """With one legend, and the problem as its title or in its caption."""
    problem = notes.label_of(cells[0]._record.problem, whole=len({cell.problem_label for cell in cells}) == 1)
    if len({cell.problem for cell in cells}) == 1 and cells[0].problem:
        NOTES[figure] = Note(f"{notes.metric_name(metric, cells).capitalize()} on {problem}")
        if not size:
            if any(cell.count < cell.requested for cell in cells):
                problem += " (partial study)"
            figure.suptitle(literal(problem, width=int(10 * figure.get_figwidth())))
    for ax in figure.axes:
        ax.legend([]).remove()
    if legend != "none" and (handles := legend_handles(figure.axes[0])):
        legend_below(figure, handles, legend)
    return settled(figure)


@figure_style()
def _info_figure(cells: list[Cell], names: list[str], band: str, *, log: bool) -> "Figure":
    columns = min(len(names), 2)
    rows = -(-len(names) // columns)
    figure = new_figure((5.5 * columns, 3.6 * rows))
    for place, name in enumerate(names, 1):
        ax = figure.add_subplot(rows, columns, place)
        for index, cell in enumerate(cells):
            if cell.info.get(name) == ():
                plot_info(cell, name, ax=ax, band=band, log=log, **look(index))
        ax.set_xscale("log")
    figure.suptitle(literal(notes.label_of(cells[0]._record.problem), width=50 * columns))
    return figure
