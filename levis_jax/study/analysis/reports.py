"""A study's summary, as text."""

import io
import math
import shlex
import shutil
from typing import Any

import numpy as np

from levis_jax.status import OVERSHOT, explain
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.choices import viewed
from levis_jax.study.analysis.comparisons import (
    Counts,
    by_problem,
    counts,
    dominating,
    paired_difference,
    relative_error,
)
from levis_jax.study.analysis.markup import plus_minus
from levis_jax.study.analysis.notes import STEPWISE, STEPWISE_NOTE, comparators, marked, selection
from levis_jax.study.analysis.results import Study, require_study
from levis_jax.study.analysis.statistics import Estimate, Slope, loglog_slope, mean_interval, quantile_band
from levis_jax.study.spelling import match
from levis_jax.study.storage import ranges
from levis_jax.study.storage.store import INFO, REGRETS


def report(
    study: Study,
    *,
    metric: str = "regret",
    window: tuple[float, float] | None = None,
    baseline: str | None = None,
    tune: int | None = None,
) -> str:
    """Tables of final regret, slopes, paired differences and trouble, for each problem.

    Args:
        study: from `load`, `run` or `tune`.
        metric: "regret", "gap_regret" or "static_regret".
        window: the episodes that slopes are fitted over. The default is the last factor of ten.
        baseline: the label of the learner that the others are compared with. The default is the first.
        tune: the seeds that choose each learner's best cell. The default is the spec's.
            With 0, every cell and seed is shown.

    Raises:
        StudyError: an unknown metric or baseline, or a damaged file.
    """
    require_study(study)
    study, metric = viewed(study, tune), match(metric, REGRETS, "metric")
    if baseline is not None:
        labels = dict.fromkeys(text for cell in study.cells for text in (cell.learner, cell.label))
        baseline = match(baseline, labels, "baseline")
    sections = [_heading(study)]
    for cells in by_problem(study.cells):
        first = cells[0]
        reference = next((cell for cell in cells if baseline in (cell.learner, cell.label)), first)
        title = f"{first.problem_label}: {first.episodes:,} episodes"
        for name, field in (("V*(start)", "optimal_value"), ("B*", "b_star")):
            values = dict.fromkeys(f"{getattr(cell, field):.6g}" for cell in cells)
            title += f", {name} = {' or '.join(values)}"
        if first.truths > 1:
            title += f" (the mean and the largest of {first.truths:,} problems)"
        if first.misfit > 0:
            title += f", misfit {first.misfit:.3g}"
        sections += [title, *comparators(cells, [metric]), *_tables(cells, reference, metric, window)]
    if any(cell.count for cell in study.cells):
        sections.append(
            f"To look inside a seed: levis-jax trace {shlex.quote(str(study.folder))} --cell N --seed N"
        )
    return "\n\n".join(section for section in sections if section)


def _heading(study: Study) -> str:
    manifest = study._store.manifest
    lines = [f"Study in {study.folder}, seeds {ranges.describe(manifest.requested)}"]
    dtypes = " and ".join(dict.fromkeys(str(cell.dtype) for cell in study.cells))
    lines += dict.fromkeys(each.describe(dtypes) for each in manifest.environments)
    if not study.complete:
        done, asked = (sum(getattr(cell, name) for cell in study.cells) for name in ("count", "requested"))
        more = ", and their results may ask for more" if manifest.undecided else ""
        lines.append(f"PARTIAL: {done:,} of {asked:,} runs have finished{more}.")
    count = manifest.spec["seeds"]
    absent = ranges.without(range(count), manifest.requested) if isinstance(count, int) else []
    if absent and not manifest.undecided:
        lines.append(f"The spec's seeds {ranges.describe(absent)} are not in this folder.")
    if study.retired:
        folder = shlex.quote(str(study.folder))
        lines.append(f"Retired cells, left out: {len(study.retired):,}. See levis-jax prune {folder}")
    return "\n".join([*lines, *selection(study.cells, math=False)])


def _tables(cells: list[Cell], reference: Cell, metric: str, window: tuple[float, float] | None) -> list[str]:
    regret, paired, health, notes, fitted = [], [], [], [], (0.0, 0.0)
    worst, reported = [], []
    for cell in cells:
        values, final, found = cell.values(metric), cell._at(metric), counts(cell)
        band, slope = quantile_band(final), loglog_slope(cell.checkpoints, values, window=window)
        fitted, low, high = slope.window, float(band.low), float(band.high)
        spread = "-" if math.isnan(low) else f"{plus_minus(low)} to {plus_minus(high)}"
        mean = marked(_mean(mean_interval(final)), "†", dominant := dominating(cell))
        regret.append([cell.label, f"{cell.count:,}", mean, spread, _slope(slope, cell.count)])
        if dominant:
            verb = "dominates" if dominant == 1 else "dominate"
            notes.append(
                f"{cell.label}: † {dominant:,} of {cell.count:,} seeds {verb} the mean, so its interval is "
                f"not to be trusted. The median is {plus_minus(float(band.value))}."
            )
        if cell is not reference:
            difference = paired_difference(cell, reference, metric=metric)
            paired.append([cell.label, f"{difference.seeds:,}", _mean(difference)])
        invalid = found.invalid + found.lapsed_trigger + found.lost_steps
        trouble = (f"{each:,}" for each in (found.truncated, invalid, found.unconverged, found.empty))
        health.append([cell.label, *trouble, _rate(found.covered, cell), _rate(found.optimistic, cell)])
        optimal = not np.any(cell._at("gap_regret"))  # so it has no slope, and no worst seed
        if not optimal or found.trouble:
            worst.append(
                [cell.label, str(cell.index), _worst(cell, np.asarray(final)), _first_failures(found)]
            )
        reported += [
            [cell.label, name, _mean(mean_interval(cell._at(INFO + name)))]
            for name, shape in cell.info.items()
            if not shape
        ]
        notes += [f"{cell.label}: {note}" for note in _notes(cell, found, "" if optimal else slope.note)]
    if any(cell.count for cell in cells) and not any(counts(cell).named_trouble for cell in cells):
        notes.append("No seed was cut short, and no plan failed.")
    if any(rate != "-" for row in health for rate in row[-2:]):
        notes.append("Covered: θ* was in every confidence set. Optimistic: no planned value was above V*.")
    if any(STEPWISE in rate for row in health for rate in row[-2:]):
        notes.append(STEPWISE_NOTE)
    key = (
        "± is a 95% confidence interval over seeds. The slope is of log mean against log episode,\n"
        f"over episodes {fitted[0]:,.0f} to {fitted[1]:,.0f}."
    )
    if metric == "regret" and any(cell.engine == "leaps" for cell in cells):
        key += "\nRealised regret has noise that grows as √K. gap_regret has the same mean, without it."
    return [
        _table(["Learner", "Seeds", f"Mean {metric}", "10–90% of seeds", "Slope"], regret) + "\n" + key,
        _table(["Learner", "Pairs", f"Mean {metric} minus {reference.label}"], paired),
        _table(
            ["Learner", "Truncated", "Invalid", "Unconverged", "Empty", "Covered", "Optimistic"], health, "0"
        ),
        _table(["Learner", "Cell", f"Worst seeds ({metric})", "First failures"], worst),
        _table(["Learner", "Reports", "Mean at the end"], reported),
        "\n".join(notes),
    ]


def _worst(cell: Cell, final: np.ndarray) -> str:
    """A seed that did not finish comes first."""
    rows, seeds = np.argsort(-np.nan_to_num(final, nan=np.inf), kind="stable")[:3], cell.seeds
    shown = ("unfinished" if math.isnan(final[row]) else plus_minus(final[row]) for row in rows)
    return ", ".join(f"{seed} ({value})" for seed, value in zip(seeds[rows], shown, strict=True)) or "-"


def _first_failures(found: Counts) -> str:
    firsts = {"coverage": found.first_uncovered, "optimism": found.first_unoptimistic}
    lines = [f"{name}: seed {at[1]}, step {at[0]:,}" for name, at in firsts.items() if at]
    if found.first_troubled is not None:
        lines.append(f"status: seed {found.first_troubled}")
    return "\n".join(lines) or "-"


def _notes(cell: Cell, found: Counts, slope_note: str) -> list[str]:
    if not cell.count:
        return ["no seed has finished yet."]
    notes = list(cell.warnings)
    if "learner.value_bound" in cell.derived:
        notes.append(f"value_bound = {cell['learner.value_bound']:.6g} was set from the true B*.")
    if cell._record.learner.name == "levis" and (
        cell["learner.ridge"] < 1 or not cell["learner.time_trigger"]
    ):
        notes.append("the paper's regret bounds need ridge >= 1 and the time trigger, so they do not apply.")
    if goal := cell._record.goal:
        error = relative_error(cell, goal.metric)
        verdict = "met" if error <= goal.within else "NOT met"
        reached = "is unknown" if math.isnan(error) else f"is within {error:.2%}"
        notes.append(
            f"the goal of {100 * goal.within:g}% is {verdict}: the mean {goal.metric} {reached}. Its "
            f"intervals are widened to hold at all {cell._record.looks} seed counts at which it could have "
            "stopped."
        )
    if cell._record.time_limit and found.truncated:
        notes.append(
            f"a seed is also TRUNCATED once its chunk has run for {cell._record.time_limit:g} seconds."
        )
    for status, count in found.trouble.items():
        advice = explain(status, cell.parameters.get("learner.on_empty"))
        notes.append(f"{count:,} of {found.seeds:,} seeds are {status.name}, and none is left out. {advice}")
    if found.overshot:
        notes.append(f"{found.overshot:,} of {found.seeds:,} seeds overshot. {OVERSHOT}")
    return [*notes, f"slope: {slope_note}."] if slope_note else notes


def _mean(estimate: Estimate) -> str:
    """The last point of an estimate."""
    if missing := np.ravel(estimate.missing)[-1]:
        return f"{missing:,} missing"
    return plus_minus(*estimate._last()) if estimate.seeds else "-"


def _slope(slope: Slope, seeds: int) -> str:
    """A dash if the mean cannot be told from 0. The rounding turns a flat curve's 1e-17 into 0."""
    if math.isnan(slope.high if seeds > 1 else slope.value):
        return "-"
    return plus_minus(round(slope.value, 6), round(slope.high - slope.value, 6))


def _rate(count: int | None, cell: Cell) -> str:
    """Rounded down, so that 100% means every seed."""
    if count is None:
        return "-"
    return marked(f"{1000 * count // cell.count / 10:g}%", STEPWISE, cell._record.by_steps)


def _table(header: list[str], rows: list[list[str]], *nothing: str) -> str:
    """Without the rows and columns that hold only dashes, or only what else says `nothing`."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    if not (rows := [row for row in rows if {*row[1:]} - {"-", *nothing}]):
        return ""
    kept = [place for place in range(1, len(header)) if {row[place] for row in rows} - {"-", *nothing}]
    columns = [Column(header[0], overflow="fold")]
    columns += [Column(header[place], justify="right", overflow="fold") for place in kept]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(row[0], *(row[place] for place in kept))
    text, width = io.StringIO(), max(shutil.get_terminal_size((120, 24)).columns, 80)
    options: dict[str, Any] = {"markup": False, "emoji": False, "color_system": None, "force_jupyter": False}
    Console(file=text, width=width, **options).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
