"""The subcommands that ask of a problem: what is possible, where regret arises, and how it can go wrong."""

import dataclasses
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from typer import Argument, Option

from levis_jax import bounds, instances, study
from levis_jax._host.errors import warn
from levis_jax.cli.options import CellName, Episodes, Folder, Size, SpecFile, count, wrote
from levis_jax.limits import TooLargeError
from levis_jax.problems import SSP
from levis_jax.problems.files import load_problem, save_problem
from levis_jax.study.analysis.choices import chosen_cells, viewed, warn_of_ends
from levis_jax.study.analysis.comparisons import by_problem
from levis_jax.study.figures.whole import save_with_caption
from levis_jax.study.running.devices import default_dtype
from levis_jax.study.running.preparing import Scheduler
from levis_jax.study.running.replay import chosen_cell, problem_of
from levis_jax.study.running.runner import execute
from levis_jax.study.spec.building import Builder
from levis_jax.study.spec.points import points, read_spec
from levis_jax.study.spelling import match

Source = Annotated[str, Argument(help="A study's folder, a problem's file, or an instance's name.")]


def _opened(source: str, cell: str | None, spec: Path | None) -> tuple[SSP, study.Cell | None]:
    """Without a name for it, any cell will do if all have one problem."""
    if Path(source).is_dir():
        results = study.load(source)
        alike = len({each.problem_label for each in results.cells}) == 1 and cell is None
        chosen = results.cells[0] if alike else chosen_cell(results, cell)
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
    chosen = chosen_cell(study.load(folder), cell)
    ssp, found = problem_of(chosen, spec), None
    try:
        found = bounds.lower_bound(ssp)
    except ValueError as error:
        typer.echo(f"No lower bound is shown. {error}", err=True)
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
        chosen = chosen if color == "value" and seed is None else chosen_cell(study.load(source), cell)
        name = f"problem-cell-{chosen.index}-{color}"
        stem = Path(source, "figures", name if seed is None else f"{name}-seed-{seed}")
    if seed is not None:
        if chosen is None or seed not in chosen.seeds or (policies := chosen.runs.policy) is None:
            raise study.StudyError(f"{source} has no policy of seed {seed}.")
        policy = policies[chosen.seeds == seed][0]
    wrote(study.save_figure(study.plot_problem(ssp, policy, color, runs=chosen), out or stem))


def worst_case(
    spec: Annotated[
        Path, Argument(help="A TOML spec. Each of its cells is searched, or with tune each that wins.")
    ],
    out: Annotated[Path, Option(help="The folder for the problems that are found.")] = Path("results/worst"),
    episodes: Episodes = None,
    seeds: Annotated[int, count("In each round, and in the final run.")] = 1024,
    rounds: Annotated[int, count("Of the search.")] = 8,
    b_star: Annotated[
        float | None, Option(help="The most that B* may be. The default is the problem's.")
    ] = None,
) -> None:
    """Search the valid set for the true parameter on which each learner does worst, and save that problem."""
    study.configure(jax_cache=False)
    parsed, folder = read_spec(spec, episodes=episodes)
    with jax.enable_x64((parsed.dtype or default_dtype(jax.local_devices())) == "float64"):
        builder, cells = Builder(folder), dict(enumerate(points(parsed)))
        if parsed.choosing:
            scheduler = Scheduler(parsed, builder, tuning := out / f"{spec.stem}-tuning")
            schedule = scheduler.schedule([scheduler.job(point) for point in cells.values()])
            tried = execute(dataclasses.replace(schedule, _stages=None), tuning, progress=True).cells
            warn_of_ends(
                chosen := chosen_cells(tried, parsed.choosing, "gap_regret", tuned=bool(parsed.tune))
            )
            cells = {cell.index: cells[cell.index] for cell in chosen}
        for index, point in cells.items():
            problem, (learner, part) = builder.problem(point.problem), builder.learner(point)
            typer.echo(f"{part.title} on {problem.record.title}")
            for text in problem.warnings:
                warn(text)
            options: dict[str, Any] = {"seeds": seeds, "rounds": rounds, "b_star": b_star}
            options |= {"max_steps": point.max_steps, "engine": parsed.engine or "auto"}
            options["progress"] = lambda line: typer.echo(line, err=True)
            worst = study.worst_case(problem.first, learner, episodes=point.episodes, **options)
            typer.echo(worst)
            save_problem(worst.problem, path := out / f"{spec.stem}-cell-{index}.npz")
            wrote([path])


def exponents(
    learner: Annotated[
        list[str], Option(help="A name as in a spec, or your own. It can be repeated.", metavar="MODULE:NAME")
    ],
    vary: Annotated[
        list[str] | None,
        Option(
            help="episodes, d, b_star or cost, as in cost=1,1/4. Default: all four.", metavar="NAME=X,..."
        ),
    ] = None,
    fixed: Annotated[
        list[str] | None, Option(help="Default: d=3, b_star=3 and cost=1.", metavar="NAME=X")
    ] = None,
    episodes: Annotated[
        int | None, count("K. The default is 1e9, or less for a learner that cannot leap.")
    ] = None,
    seeds: Annotated[int, count("The fresh ones at each point.")] = 16,
    out: Annotated[Path, Option(help="The study's folder.")] = Path("results/exponents"),
) -> None:
    """Fit the powers of K, d, B* and c_min in each learner's worst regret on the hard instance."""
    study.configure(jax_cache=False)
    held = {key: x[0] if len(x) == 1 else x for key, x in _numbers(fixed or []).items()}
    options: dict[str, Any] = {"vary": _numbers(vary) if vary else None, "fixed": held, "episodes": episodes}
    typer.echo(study.exponents({x: x for x in learner}, **options, seeds=seeds, out=out, progress=True))
    wrote([out / f"exponents.{suffix}" for suffix in ("md", "tex", "png", "pdf")])


def _numbers(options: list[str]) -> dict[str, Any]:
    found: dict[str, list[float]] = {}
    for key, _, text in (option.partition("=") for option in options):
        try:
            found.setdefault(key.strip(), []).extend(float(Fraction(each)) for each in text.split(","))
        except (ValueError, ArithmeticError):
            raise study.StudyError(f"Write {key}=2,8,32 or {key}=1/4, and not {text!r}.") from None
    return found
