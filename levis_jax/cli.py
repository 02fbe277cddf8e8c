"""The `levis-jax` command. Each subcommand is a thin layer over `levis_jax.study`."""

import contextlib
import decimal
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from levis_jax import study
from levis_jax.study.ranking.race import TIME_LIMIT
from levis_jax.study.running.doctor import diagnose
from levis_jax.study.running.replay import chosen_cell, worst_seed
from levis_jax.study.spec.references import find, is_reference

app = typer.Typer(
    help="Regret studies of LEVIS and other learners on stochastic shortest path problems.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _whole(text: str) -> int:
    """A whole number, also as 1e5 or 100_000."""
    with contextlib.suppress(decimal.InvalidOperation):
        number = decimal.Decimal(text)
        if number.is_finite() and number.adjusted() < 100 and number == int(number):
            return int(number)
    raise typer.BadParameter(f"{text!r} is not a whole number such as 1000 or 1e5.")


def _span(text: str) -> range:
    if text.count(":") != 1:
        raise typer.BadParameter(f"{text!r} is not of the form START:STOP.")
    return range(*map(_whole, text.split(":")))


def _count(text: str, *, panel: str | None = None) -> Any:
    return Option(help=text, parser=_whole, metavar="N", rich_help_panel=panel)


_HOSTS = "Several hosts"
Folder = Annotated[Path, Argument(help="The folder of a study, finished or not.", metavar="DIR")]
Metric = Annotated[str, Option(help="regret, or gap_regret, which has the same mean and less noise.")]


@app.callback()
def _options(
    context: typer.Context,
    debug: Annotated[bool, Option("--debug", help="Show the traceback of an error.")] = False,
) -> None:
    if not debug:
        context.with_resource(_plain_messages())


@contextlib.contextmanager
def _plain_messages() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
            yield
    except study.Interrupted as stop:
        typer.echo(stop, err=True)
        raise typer.Exit(128 + stop.signal) from None
    except BrokenPipeError:
        raise
    except (ValueError, OSError, MemoryError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


@app.command()
def init(path: Annotated[Path, Argument(help="The file to create.")] = Path("study.toml")) -> None:
    """Write a commented spec to start from."""
    typer.echo(f"Wrote {study.write_example(path)}. Edit it, then: levis-jax run {path}")


@app.command()
def run(
    spec: Annotated[Path | None, Argument(help="A TOML spec. Without one, the paper's Figure 1.")] = None,
    out: Annotated[Path | None, Option(help="The study's folder. The default is under results/.")] = None,
    episodes: Annotated[int | None, _count("Replaces the spec's episodes.")] = None,
    seeds: Annotated[int | None, _count("Replaces the spec's seeds. More seeds extend a study.")] = None,
    seed_range: Annotated[
        range | None, Option(help="Run seeds START to STOP - 1 only.", parser=_span, metavar="START:STOP")
    ] = None,
    dtype: Annotated[str | None, Option(help="float64 or float32. Replaces the spec's dtype.")] = None,
    engine: Annotated[
        str | None, Option(help="auto, steps, leaps or plain. Replaces the spec's engine.")
    ] = None,
    devices: Annotated[
        int | None, Option(help="Local devices. The default is all, or all cores.", min=1, max=1024)
    ] = None,
    chunk_size: Annotated[int | None, _count("The most seeds to run at once.")] = None,
    save_every: Annotated[float, Option(help="Seconds between saves of an unfinished chunk.")] = 60.0,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the cells and the memory, and stop.")] = False,
    figures: Annotated[bool, Option(help="Draw the figures at the end.")] = True,
    distributed: Annotated[
        bool, Option("--distributed", help="Share the seeds through jax.distributed.", rich_help_panel=_HOSTS)
    ] = False,
    coordinator: Annotated[
        str | None,
        Option(help="HOST:PORT of process 0, where no scheduler gives it.", rich_help_panel=_HOSTS),
    ] = None,
    processes: Annotated[int | None, _count("With --coordinator: how many there are.", panel=_HOSTS)] = None,
    process_id: Annotated[int | None, _count("With --coordinator: this one, from 0.", panel=_HOSTS)] = None,
) -> None:
    """Run a study, or resume or extend it. Then print its report and draw its figures."""
    hosts: dict[str, Any] = {"coordinator": coordinator, "processes": processes, "process_id": process_id}
    if not distributed and any(value is not None for value in hosts.values()):
        raise study.StudyError("--coordinator, --processes and --process-id need --distributed.")
    study.configure(cpu_devices=devices)
    sizes: dict[str, Any] = {"episodes": episodes, "seeds": seeds, "seed_range": seed_range}
    sizes |= {"dtype": dtype, "engine": engine, "devices": devices, "chunk_size": chunk_size}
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
        study.run(spec, out=out, **sizes, save_every=save_every, progress=process == 0)
    if process == 0:
        results = study.load(out)
        # Over leapt horizons, realised regret is mostly noise, and a linear axis shows only the last decade.
        leapt = any(cell.engine == "leaps" for cell in results.cells)
        metric = "gap_regret" if leapt else "regret"
        summary = study.report(results, metric=metric)
        typer.echo(f"{summary}\n\nThe curves are in {out}. For a table: levis-jax export {out}")
        if figures:
            _wrote(study.write_figures(results, metric=metric, log=leapt))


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


def _wrote(paths: list[Path]) -> None:
    typer.echo("\n".join(f"Wrote {path}" for path in paths))


@app.command()
def merge(
    folders: Annotated[list[Path], Argument(help="Parts of one study, with disjoint seeds.")],
    out: Annotated[Path, Option(help="The folder to join them in.")],
) -> None:
    """Join the folders of a job array into one study, and print its report."""
    typer.echo(study.report(study.merge(folders, out=out)))


@app.command()
def report(
    folder: Folder,
    metric: Metric = "regret",
    window: Annotated[
        range | None, Option(help="Fit slopes over these episodes.", parser=_span, metavar="FIRST:LAST")
    ] = None,
    baseline: Annotated[
        str | None, Option(help="The label to compare with. The default is the first.")
    ] = None,
) -> None:
    """Print final regret, slopes, paired differences, and the counts of seeds that met trouble."""
    ends = None if window is None else (window.start, window.stop)
    typer.echo(study.report(study.load(folder), metric=metric, window=ends, baseline=baseline))


@app.command()
def plot(
    folder: Folder,
    out: Annotated[
        Path | None, Option(help="The folder for the figures. The default is DIR/figures.")
    ] = None,
    metric: Metric = "regret",
    band: Annotated[
        str, Option(help="quantile (10–90% of seeds), mean (95% interval) or none.")
    ] = "quantile",
    log: Annotated[bool, Option("--log", help="Use log axes.")] = False,
) -> None:
    """Draw cumulative and average regret for each problem, as PNG and PDF."""
    _wrote(study.write_figures(study.load(folder), out=out, metric=metric, band=band, log=log))


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path | None, Option(help="The file to write. The default is DIR/curves.csv.")] = None,
) -> None:
    """Write tidy CSV, with one row for each cell, seed and checkpoint."""
    results, out = study.load(folder), out or folder / "curves.csv"
    results.to_csv(out)
    _wrote([out])
    if not results.complete:
        warnings.warn("The study is partial, and the table holds only its finished seeds.", stacklevel=1)


@app.command()
def trace(
    folder: Folder,
    cell: Annotated[
        str | None, Option(help="Its number in the report, or its label. Needed if there are several.")
    ] = None,
    seed: Annotated[int | None, _count("The default is the seed with the most gap regret.")] = None,
    spec: Annotated[Path | None, Option(help="The study's spec, if that names files or code.")] = None,
    out: Annotated[Path | None, Option(help="The folder for the figure. The default is DIR/figures.")] = None,
) -> None:
    """Run one seed again, and draw its estimate, its plans, its actions and its regret."""
    study.configure(cpu_devices=1)
    chosen = chosen_cell(study.load(folder), cell)
    seed = worst_seed(chosen) if seed is None else seed
    traced = study.trace(chosen, seed, spec=spec)
    title = f"{chosen.label} on {chosen.problem_label}, seed {seed}"
    typer.echo(f"{title}\n{traced}")
    stem = (out or folder / "figures") / f"trace-cell-{chosen.index}-seed-{seed}"
    _wrote(study.save_figure(study.plot_trace(traced, title=title), stem))


@app.command()
def leaderboard(
    learner: Annotated[
        list[str] | None,
        Option(help="Your own class or function. It can be repeated.", metavar="MODULE:NAME"),
    ] = None,
    out: Annotated[Path, Option(help="The folder for the table and the figure.")] = Path(
        "results/leaderboard"
    ),
    racetrack: Annotated[Path | None, Option(help="The racetrack's NPZ file, to add that problem.")] = None,
    problem: Annotated[
        list[str] | None, Option(help="Run only this problem. It can be repeated.", metavar="NAME")
    ] = None,
    time_limit: Annotated[float, Option(help="Seconds for one learner on one problem.")] = TIME_LIMIT,
) -> None:
    """Run every learner on a fixed suite of problems, and write one table and one figure."""
    if wrong := [each for each in learner or () if not is_reference(each)]:
        raise study.StudyError(f"--learner takes MODULE:NAME, such as fading:Fading, and got {wrong[0]!r}.")
    study.configure(cpu_devices=1)
    own = {each: find(each, Path())[0] for each in learner or ()}
    options: dict[str, Any] = {"racetrack": racetrack, "problems": problem, "time_limit": time_limit}
    typer.echo(study.leaderboard(own, out=out, progress=lambda line: typer.echo(line, err=True), **options))
    _wrote([out / f"leaderboard.{suffix}" for suffix in ("md", "png", "pdf")])


@app.command()
def doctor() -> None:
    """Say which device and float type a run would use, and check a few seeds there against the CPU."""
    study.configure()
    diagnose(typer.echo)


def main() -> None:
    # A log in a narrow encoding must not fail on a label or on ±.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="levis-jax")
