"""The subcommands that run learners, or change a study's folder."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from levis_jax import study
from levis_jax.cli.options import CellName, Episodes, Folder, SpecFile, count, span, wrote
from levis_jax.study.analysis.choices import viewed
from levis_jax.study.analysis.comparisons import usual_metric
from levis_jax.study.leaderboard import TIME_LIMIT
from levis_jax.study.running.replay import chosen_cell, worst_seed
from levis_jax.study.running.runner import execute
from levis_jax.study.spec.references import find, is_reference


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
    coordinator: Annotated[
        str | None,
        Option(help="HOST:PORT of process 0, where no scheduler gives it."),
    ] = None,
    processes: Annotated[int | None, count("With --coordinator: how many there are.")] = None,
    process_id: Annotated[int | None, count("With --coordinator: this one, from 0.")] = None,
) -> None:
    """Run the cells and seeds that a study does not have yet. Then print its report and draw its figures."""
    hosts: dict[str, Any] = {"coordinator": coordinator, "processes": processes, "process_id": process_id}
    if not distributed and any(value is not None for value in hosts.values()):
        raise study.StudyError("--coordinator, --processes and --process-id need --distributed.")
    study.configure(cpu_devices=devices, jax_cache=False)
    sizes: dict[str, Any] = {"episodes": episodes, "seeds": seeds, "seed_range": seed_range}
    sizes |= {"dtype": dtype, "engine": engine, "devices": devices, "chunk_size": chunk_size}
    sizes["keep_edited"] = keep_edited
    if spec is None:
        typer.echo(
            "A reconstruction of the paper's Figure 1, whose d, B*, Δ and K the paper does not give.",
            err=True,
        )
    out = out or _default_folder(spec, episodes, seed_range, dtype, engine)
    if dry_run:
        typer.echo(study.prepare(spec, **sizes, out=out))
        return
    with study.distributed(**hosts) if distributed else contextlib.nullcontext(0) as process:
        schedule = study.prepare(spec, **sizes, out=out)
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


def trace(
    folder: Folder,
    cell: CellName = None,
    seed: Annotated[int | None, count("The default is the seed with the most gap regret.")] = None,
    spec: SpecFile = None,
    out: Annotated[Path | None, Option(help="The folder for the figure. The default is DIR/figures.")] = None,
) -> None:
    """Run one seed again, and draw its estimate, its plans, its actions and its regret."""
    study.configure(cpu_devices=1, jax_cache=False)
    chosen = chosen_cell(study.load(folder), cell)
    seed = worst_seed(chosen) if seed is None else seed
    traced = study.trace(chosen, seed, spec=spec)
    title = f"{chosen.label} on {chosen.problem_label}, seed {seed}"
    typer.echo(f"{title}\n{traced}")
    stem = (out or folder / "figures") / f"trace-cell-{chosen.index}-seed-{seed}"
    wrote(study.save_figure(study.plot_trace(traced, title=title), stem))


def leaderboard(
    learner: Annotated[
        list[str] | None,
        Option(help="Your own class or function. It can be repeated.", metavar="MODULE:NAME"),
    ] = None,
    out: Annotated[Path, Option(help="The folder for the results.")] = Path("results/leaderboard"),
    racetrack: Annotated[Path | None, Option(help="A racetrack's map, to add that problem.")] = None,
    problem: Annotated[
        list[str] | None, Option(help="Run only this problem. It can be repeated.", metavar="NAME")
    ] = None,
    time_limit: Annotated[float, Option(help="Seconds for one learner on one problem.")] = TIME_LIMIT,
) -> None:
    """Run every learner on a fixed suite of problems, and write one table and one figure."""
    if wrong := [each for each in learner or () if not is_reference(each)]:
        raise study.StudyError(f"--learner takes MODULE:NAME, such as fading:Fading, and got {wrong[0]!r}.")
    study.configure(jax_cache=False)
    own = {each: find(each, Path()).function for each in learner or ()}
    options: dict[str, Any] = {"racetrack": racetrack, "problems": problem, "time_limit": time_limit}
    typer.echo(study.leaderboard(own, out=out, progress=lambda line: typer.echo(line, err=True), **options))
    wrote([out / f"leaderboard.{suffix}" for suffix in ("md", "png", "pdf")])
