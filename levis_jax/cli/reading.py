"""The subcommands that only read a study."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from levis_jax import study
from levis_jax._host.files import atomic
from levis_jax.cli.options import Folder, Size, count, span, whole, wrote
from levis_jax.study.analysis.choices import for_sweep
from levis_jax.study.analysis.markup import written
from levis_jax.study.figures.legends import NOTES
from levis_jax.study.figures.whole import save_with_caption, sweep_metric
from levis_jax.study.spelling import match

Metric = Annotated[str, Option(help="regret, gap_regret (the same mean, with less noise) or static_regret.")]
Tune = Annotated[
    int | None,
    count(
        "Show each learner's best cell on the first N seeds, with the others. 0 shows all. Default: the "
        "spec's."
    ),
]
Legend = Annotated[
    str | None, Option(help="full, short or none. The default is short with --size. A caption has the rest.")
]
Log = Annotated[bool, Option("--log", help="Use log axes.")]
_SUFFIXES = {".tex": "latex", ".csv": "csv"}


def report(
    folder: Folder,
    metric: Metric = "regret",
    window: Annotated[
        range | None, Option(help="Fit slopes over these episodes.", parser=span, metavar="FIRST:LAST")
    ] = None,
    baseline: Annotated[
        str | None, Option(help="The label to compare with. The default is the first.")
    ] = None,
    tune: Tune = None,
) -> None:
    """Print final regret, slopes, paired differences, and the counts of seeds that met trouble."""
    ends = None if window is None else (window.start, window.stop)
    typer.echo(study.report(study.load(folder), tune=tune, metric=metric, window=ends, baseline=baseline))


def plot(
    folder: Folder,
    out: Annotated[
        Path | None, Option(help="The folder for the figures. The default is DIR/figures.")
    ] = None,
    metric: Metric = "regret",
    band: Annotated[
        str, Option(help="quantile (10–90% of seeds), mean (95% interval) or none.")
    ] = "quantile",
    log: Log = False,
    size: Size = None,
    legend: Legend = None,
    tune: Tune = None,
) -> None:
    """Draw cumulative and average regret for each problem, as PNG and PDF."""
    look: dict[str, Any] = {"metric": metric, "band": band, "log": log, "size": size, "legend": legend}
    wrote(study.write_figures(study.load(folder), tune=tune, out=out, **look))


def export(
    folder: Folder,
    out: Annotated[Path | None, Option(help="The file to write. The default is DIR/curves.csv.")] = None,
) -> None:
    """Write tidy CSV, with one row for each cell, seed and checkpoint."""
    results, out = study.load(folder), out or folder / "curves.csv"
    results.to_csv(out)
    wrote([out])


def table(
    folder: Folder,
    format: Annotated[
        str | None, Option(help="markdown, latex or csv. The default follows --out, or is markdown.")
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(
            help="regret, gap_regret, static_regret, policy_gap, steps, plans, seconds, covered, optimistic "
            "or info.NAME.",
            metavar="NAME,...",
        ),
    ] = None,
    episodes: Annotated[
        list[str] | None, Option(help="The checkpoints to show. The default is the last.", metavar="K,...")
    ] = None,
    epsilon: Annotated[
        float | None, Option(help="Add the episodes until the policy gap stays under it.")
    ] = None,
    tune: Tune = None,
    out: Annotated[Path | None, Option(help="A file to write, in place of printing.")] = None,
) -> None:
    """Print each learner's mean and its interval, as a table for a paper."""
    if out and out.suffix.lower() in (".json", ".npz", ".toml"):
        raise study.StudyError(f"{out} is no name for a table. End it in .md, .tex or .csv.")
    if grouped := [each for each in episodes or () if re.search(r",0", each)]:
        raise study.StudyError(f"A comma in --episodes {grouped[0]} separates horizons. Write 10000 or 1e4.")
    text = study.table(
        study.load(folder),
        tune=tune,
        format=format or _SUFFIXES.get(out.suffix.lower() if out else "", "markdown"),
        metrics=_split(metric),
        epsilon=epsilon,
        episodes=[whole(each) for each in _split(episodes)] or None,
    )
    if out is None:
        typer.echo(text, nl=False)
        return
    with atomic(out) as file:
        file.write(text.encode())
    wrote([out])


def _split(options: list[str] | None) -> list[str]:
    """An option can be repeated, or hold a list."""
    return [item.strip() for option in options or () for item in option.split(",") if item.strip()]


def sweep(
    folder: Folder,
    parameter: Annotated[str, Argument(help="The parameter along the x axis.")],
    by: Annotated[str | None, Option(help="A second parameter, or learner: one line for each value.")] = None,
    heatmap: Annotated[bool, Option("--heatmap", help="Draw the two parameters as a heat map.")] = False,
    learner: Annotated[str | None, Option(help="Only the cells with this learner's label.")] = None,
    problem: Annotated[str | None, Option(help="Only the cells with this problem's label.")] = None,
    metric: Annotated[
        str | None, Option(help="As in table. The default is the one that tuning used, or else table's.")
    ] = None,
    log: Log = False,
    fit: Annotated[bool, Option("--fit", help="Fit each line's exponent, on log axes.")] = False,
    reference: Annotated[float | None, Option(help="An exponent to draw beside the lines.")] = None,
    size: Size = None,
    legend: Legend = None,
    xlabel: Annotated[str | None, Option(help="For the x axis. $...$ is mathematics.")] = None,
    ylabel: Annotated[str | None, Option(help="For the y axis.")] = None,
    out: Annotated[Path | None, Option(help="The file to write. The default is under DIR/figures.")] = None,
) -> None:
    """Draw the mean at the last episode against one parameter or two."""
    labels = {"learner": learner, "problem": problem}
    results = study.load(folder)
    known = dict.fromkeys(key for cell in results.cells for key in cell._named(""))
    names = [match(name, known, "parameter") for name in (parameter, by) if name]
    cells = for_sweep(results, names).select({key: x for key, x in labels.items() if x is not None})
    if not (cells := [cell for cell in cells if all(name in cell._named(name) for name in names)]):
        raise study.StudyError(f"None of these cells has {' and '.join(names)}.")
    metric = metric or sweep_metric(cells)
    look: dict[str, Any] = {"log": log, "size": size, "legend": legend, "xlabel": xlabel, "ylabel": ylabel}
    figure = study.sweep_figure(
        cells, *names, heatmap=heatmap, metric=metric, fit=fit, reference=reference, **look
    )
    chosen = [learner, problem, None if metric == "regret" else metric, "log" if log else None, size]
    chosen += ["fit" if fit else None, None if reference is None else "reference"]
    words = re.findall(r"\w+", " ".join(["heatmap" if heatmap else "sweep", *names, *filter(None, chosen)]))
    if fit:
        fitted = [NOTES[line].label for line in figure.axes[0].lines if line.get_gid() == "estimate"]
        typer.echo("\n".join(written(label, "text") for label in fitted))
    wrote(save_with_caption(figure, out or folder / "figures" / "-".join(words)))
