"""The subcommands that run learners, or change a study's folder."""

import contextlib
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from typer import Argument, Option

from levis_jax import study
from levis_jax._host.errors import warn
from levis_jax.cli.options import Folder, count, note, repeated, span, wrote
from levis_jax.problems.files import save_problem
from levis_jax.study.analysis.choices import chosen_cells, viewed, warn_of_ends
from levis_jax.study.analysis.comparisons import usual_metric
from levis_jax.study.leaderboard import TIME_LIMIT
from levis_jax.study.running.devices import default_dtype
from levis_jax.study.running.runner import execute
from levis_jax.study.spec.building import Builder
from levis_jax.study.spec.points import points, read_spec
from levis_jax.study.spec.references import find, is_reference

Episodes = Annotated[int | None, count("Replaces the spec's episodes.")]


def init(path: Annotated[Path, Argument(help="The file to create.")] = Path("study.toml")) -> None:
    """Write a commented spec to start from."""
    typer.echo(f"Wrote {study.write_example(path)}. Edit it, then: levis-jax run {path}")


def run(
    spec: Annotated[Path | None, Argument(help="A TOML spec. Without one, the paper's Figure 1.")] = None,
    out: Annotated[Path | None, Option(help="The study's folder. The default is under results/.")] = None,
    episodes: Episodes = None,
    seeds: Annotated[int | None, count("Replaces the spec's seeds. More seeds extend a study.")] = None,
    seed_range: Annotated[
        range | None, Option(help="Run seeds START to STOP - 1 only.", parser=span, metavar="START:STOP")
    ] = None,
    dtype: Annotated[str | None, Option(help="float64 or float32. Replaces the spec's dtype.")] = None,
    engine: Annotated[
        str | None, Option(help="auto, steps, leaps or plain. Replaces the spec's engine.")
    ] = None,
    devices: Annotated[
        int | None, Option(help="Local devices. The default is all, or all cores.", min=1, max=1024)
    ] = None,
    chunk_size: Annotated[int | None, count("The most seeds to run at once.")] = None,
    save_every: Annotated[float, Option(help="Seconds between saves of an unfinished chunk.")] = 60.0,
    keep_edited: Annotated[
        bool, Option("--keep-edited", help="Keep the stored seeds of a learner whose edit changes no run.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the cells and the memory, and stop.")] = False,
    figures: Annotated[bool, Option(help="Draw the figures at the end.")] = True,
    distributed: Annotated[
        bool, Option("--distributed", help="Share the seeds through jax.distributed.")
    ] = False,
    coordinator: Annotated[str | None, Option(help="HOST:PORT of process 0, if no scheduler says.")] = None,
    processes: Annotated[int | None, count("With --coordinator: how many there are.")] = None,
    process_id: Annotated[int | None, count("With --coordinator: this one, from 0.")] = None,
) -> None:
    """Run the cells and seeds that a study does not have yet. Then print its report and draw its figures."""
    hosts: dict[str, Any] = {"coordinator": coordinator, "processes": processes, "process_id": process_id}
    if not distributed and any(value is not None for value in hosts.values()):
        raise study.StudyError("--coordinator, --processes and --process-id need --distributed.")
    study.configure(cpu_devices=devices, jax_cache=False)
    if spec is None:
        note("A reconstruction of the paper's Figure 1, whose d, B*, Δ and K the paper does not give.")
    out = out or _default_folder(spec, episodes, seed_range, dtype, engine)
    options: dict[str, Any] = {"episodes": episodes, "seeds": seeds, "seed_range": seed_range, "dtype": dtype}
    options |= {"engine": engine, "devices": devices, "chunk_size": chunk_size, "keep_edited": keep_edited}
    if dry_run:
        typer.echo(study.prepare(spec, out=out, **options))
        return
    with study.distributed(**hosts) if distributed else contextlib.nullcontext(0) as process:
        schedule = study.prepare(spec, out=out, **options)
        if process == 0:
            typer.echo(said := schedule._announcement())
        execute(schedule, out, process == 0, save_every)
    if process == 0:
        results = viewed(study.load(out), None)
        metric, device = usual_metric(results.cells), said.partition("\n")[0]
        summary = study.report(results, metric=metric).replace(f"\n{device}\n", "\n", 1)
        typer.echo(f"{summary}\n\nThe curves are in {out}. For a table: levis-jax table {out}")
        if figures:
            # Over leapt horizons, a linear axis shows only the last decade.
            leapt = any(cell.engine == "leaps" for cell in results.cells)
            wrote(study.write_figures(results, metric=metric, log=leapt))


def _default_folder(
    spec: Path | None, episodes: int | None, seeds: range | None, dtype: str | None, engine: str | None
) -> Path:
    """Flags that make another study, or another job of an array, get another folder."""
    parts = [
        spec.stem if spec else "figure1",
        episodes and f"{episodes}-episodes",
        dtype and dtype.lower(),
        engine and engine.lower() != "auto" and engine.lower(),
        seeds and f"seeds-{seeds.start}-{seeds.stop}",
    ]
    return Path("results", "-".join(str(part) for part in parts if part))


def merge(
    folders: Annotated[list[Path], Argument(help="The parts of a job array, or other studies.")],
    out: Annotated[Path, Option(help="The folder to join them in.")],
) -> None:
    """Join studies into one that has all of their cells and seeds, and print its report."""
    typer.echo(study.report(study.merge(folders, out=out)))


def prune(
    folder: Folder,
    remove: Annotated[bool, Option("--remove", help="Delete them. This cannot be undone.")] = False,
) -> None:
    """List the cells that are on disk but have left the spec, or whose code has changed."""
    lines = study.prune(folder, remove=remove)
    end = "Removed." if remove else "They are kept. To delete them, add --remove."
    typer.echo("\n".join([*lines, end]) if lines else "There are no retired cells.")


def leaderboard(
    learner: Annotated[list[str] | None, repeated("Your own class or function.", "MODULE:NAME")] = None,
    out: Annotated[Path, Option(help="The folder for the results.")] = Path("results/leaderboard"),
    racetrack: Annotated[Path | None, Option(help="A racetrack's map, to add that problem.")] = None,
    problem: Annotated[list[str] | None, repeated("Run only this problem.", "NAME")] = None,
    time_limit: Annotated[float, Option(help="Seconds for one learner on one problem.")] = TIME_LIMIT,
) -> None:
    """Run every learner on a fixed suite of problems, and write one table and one figure."""
    if wrong := [each for each in learner or () if not is_reference(each)]:
        raise study.StudyError(f"--learner takes MODULE:NAME, such as fading:Fading, and got {wrong[0]!r}.")
    study.configure(jax_cache=False)
    own = {each: find(each, Path())[0] for each in learner or ()}
    options: dict[str, Any] = {"racetrack": racetrack, "problems": problem, "time_limit": time_limit}
    typer.echo(study.leaderboard(own, out=out, progress=note, **options))
    wrote([out / f"leaderboard.{suffix}" for suffix in ("md", "png", "pdf")])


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
            schedule = study.prepare(spec, episodes=episodes, out=(tuning := out / f"{spec.stem}-tuning"))
            tried = execute(schedule._first_stage(), tuning, progress=True).cells
            chosen = chosen_cells(tried, parsed.choosing, "gap_regret", tuned=bool(parsed.tune))
            warn_of_ends(chosen)
            cells = {cell.index: cells[cell.index] for cell in chosen}
        for index, point in cells.items():
            problem, (learner, part) = builder.problem(point.problem), builder.learner(point)
            typer.echo(f"{part.title} on {problem.record.title}")
            for text in problem.warnings:
                warn(text)
            options: dict[str, Any] = {"seeds": seeds, "rounds": rounds, "b_star": b_star, "progress": note}
            options |= {"max_steps": point.max_steps, "engine": parsed.engine or "auto"}
            worst = study.worst_case(problem.first, learner, episodes=point.episodes, **options)
            typer.echo(worst)
            save_problem(worst.problem, path := out / f"{spec.stem}-cell-{index}.npz")
            wrote([path])


def exponents(
    learner: Annotated[list[str], repeated("A name as in a spec, or your own.", "[LABEL=]MODULE:NAME")],
    vary: Annotated[
        list[str] | None,
        repeated("episodes, d, b_star or cost, as in d=3,4. Default: all four.", "NAME=X,..."),
    ] = None,
    fixed: Annotated[list[str] | None, repeated("Default: d=3, b_star=3 and cost=1.", "NAME=X")] = None,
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
    labelled = {each.rsplit("=", 1)[0]: each.rsplit("=", 1)[-1] for each in learner}
    if len(labelled) < len({*learner}):
        raise study.StudyError(f"Each --learner needs its own label, and these are {', '.join(learner)}.")
    typer.echo(study.exponents(labelled, **options, seeds=seeds, out=out, progress=True))
    wrote([out / f"exponents.{suffix}" for suffix in ("md", "tex", "png", "pdf")])


def _numbers(options: list[str]) -> dict[str, Any]:
    found: dict[str, list[float]] = {}
    for key, _, text in (option.partition("=") for option in options):
        try:
            found.setdefault(key.strip(), []).extend(float(Fraction(each)) for each in text.split(","))
        except (ValueError, ArithmeticError):
            raise study.StudyError(f"Write {key}=2,8,32 or {key}=1/4, and not {text!r}.") from None
    return found
