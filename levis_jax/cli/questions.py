"""The subcommands that ask where regret comes from, and how little of it is possible."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer import Argument, Option

from levis_jax import bounds, instances, study
from levis_jax.cli.options import Folder, Size, count, note, wrote
from levis_jax.limits import TooLargeError
from levis_jax.problems import SSP
from levis_jax.problems.files import load_problem
from levis_jax.study.analysis.choices import viewed
from levis_jax.study.analysis.comparisons import by_problem
from levis_jax.study.analysis.statistics import column
from levis_jax.study.figures.whole import save_with_caption
from levis_jax.study.running.replay import problem_of
from levis_jax.study.spelling import match

Source = Annotated[str, Argument(help="A study's folder, a problem's file, or an instance's name.")]
CellName = Annotated[str | None, Option(help="Of several cells: its number in the report, or its label.")]
SpecFile = Annotated[Path | None, Option(help="The study's spec, if that names files or code.")]


def _chosen_cell(results: study.Study, name: str | None) -> study.Cell:
    """By its number, or else by its label."""
    found = [cell for cell in results.cells if name == str(cell.index)]
    found = found or [cell for cell in results.cells if name in (None, cell.label, cell.learner)]
    if len(found) != 1:
        lines = "".join(f"\n  {cell.index}: {cell._record.title}" for cell in (found or results.cells)[:20])
        raise study.StudyError(f"Choose one of the study's {len(results.cells):,} cells with --cell:{lines}")
    return found[0]


def _opened(source: str, cell: str | None, spec: Path | None) -> tuple[SSP, study.Cell | None]:
    """Without a name for it, any cell will do if all have one problem."""
    if Path(source).is_dir():
        results = study.load(source)
        alike = len({each.problem_label for each in results.cells}) == 1 and cell is None
        chosen = results.cells[0] if alike else _chosen_cell(results, cell)
        return problem_of(chosen, spec), chosen
    if Path(source).suffix or Path(source).exists():
        return load_problem(source), None
    return getattr(instances, match(source, instances.__all__, "instance"))(), None


def bound(
    source: Source,
    cell: CellName = None,
    spec: SpecFile = None,
    tie_tolerance: Annotated[float, Option(help="The fraction of B* up to which a gap is a tie.")] = 1e-9,
    rank_tolerance: Annotated[float, Option(help="The least change of the kernel that counts.")] = 1e-9,
    size: Size = None,
) -> None:
    """Print a problem's lower bound and its hardness. For a study, draw the bound beside its regret."""
    ssp, chosen = _opened(source, cell, spec)
    try:
        found = bounds.lower_bound(ssp, tie_tolerance=tie_tolerance, rank_tolerance=rank_tolerance)
    except TooLargeError:
        typer.echo(bounds.hardness(ssp, tie_tolerance=tie_tolerance))
        raise
    typer.echo(found)
    if chosen is not None:
        shown = viewed(study.load(source), None).cells
        same = [x for x in shown if x._record.problem.hashes == chosen._record.problem.hashes] or [chosen]
        cells = next((x for x in by_problem(same) if x[0].episodes == chosen.episodes), [chosen])
        figure = study.regret_figure(cells, metric="gap_regret", log=True, size=size, bound=found)
        name = f"bound-cell-{chosen.index}-{size.lower()}" if size else f"bound-cell-{chosen.index}"
        wrote(save_with_caption(figure, Path(source, "figures", name)))


def visits(
    folder: Folder,
    cell: CellName = None,
    spec: SpecFile = None,
    rows: Annotated[int, count("Pairs to name.")] = 10,
) -> None:
    """Print the pairs that cost a learner most, beside the visits that the lower bound asks for."""
    chosen = _chosen_cell(study.load(folder), cell)
    ssp, found = problem_of(chosen, spec), None
    try:
        found = bounds.lower_bound(ssp)
    except ValueError as error:
        note(f"No lower bound is shown. {error}")
    typer.echo(study.visit_table(ssp, chosen, bound=found, rows=rows), nl=False)


def draw(
    source: Source,
    color: Annotated[str, Option(help="value, visits or regret.")] = "value",
    cell: CellName = None,
    spec: SpecFile = None,
    seed: Annotated[
        int | None, count("In a study, draw this seed's last policy, not an optimal one.")
    ] = None,
    out: Annotated[Path | None, Option(help="The file to write.")] = None,
) -> None:
    """Draw a problem and a policy, as a map or a graph."""
    ssp, chosen = _opened(source, cell, spec)
    color, policy, stem = color.lower(), None, Path(f"{Path(source).stem}-{color.lower()}")
    if chosen is not None:
        chosen = chosen if color == "value" and seed is None else _chosen_cell(study.load(source), cell)
        name = f"problem-cell-{chosen.index}-{color}"
        stem = Path(source, "figures", name if seed is None else f"{name}-seed-{seed}")
    if seed is not None:
        if chosen is None or seed not in chosen.seeds or (policies := chosen.runs.policy) is None:
            raise study.StudyError(f"{source} has no policy of seed {seed}.")
        policy = policies[chosen.seeds == seed][0]
    wrote(study.save_figure(study.plot_problem(ssp, policy, color, runs=chosen), out or stem))


def trace(
    folder: Folder,
    cell: CellName = None,
    seed: Annotated[int | None, count("The default is the seed with the most gap regret.")] = None,
    spec: SpecFile = None,
    out: Annotated[Path | None, Option(help="The folder for the figure. The default is DIR/figures.")] = None,
) -> None:
    """Run one seed again, and draw its estimate, its plans, its actions and its regret."""
    study.configure(cpu_devices=1, jax_cache=False)
    chosen = _chosen_cell(study.load(folder), cell)
    if seed is None:  # one that did not finish, or else the one with the most gap regret
        if not chosen.count:
            raise study.StudyError(f"{chosen!r} has no finished seeds yet. Choose one with --seed.")
        seed = int(chosen.seeds[np.argmax(np.asarray(column(chosen.values("gap_regret"))))])
    traced = study.trace(chosen, seed, spec=spec)
    title = f"{chosen.label} on {chosen.problem_label}, seed {seed}"
    typer.echo(f"{title}\n{traced}")
    stem = (out or folder / "figures") / f"trace-cell-{chosen.index}-seed-{seed}"
    wrote(study.save_figure(study.plot_trace(traced, title=title), stem))
