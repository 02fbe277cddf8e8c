"""The `levis-jax` command. Each subcommand is a thin layer over the package."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

from levis_jax import study
from levis_jax._compilation.code import BUILD
from levis_jax._host.errors import is_blamed
from levis_jax.cli import doctor, questions, reading, running, solving

TASKS: dict[str, list[Any]] = {
    "Run a study": [running.init, running.run, running.merge, running.prune],
    "Read its results": [reading.report, reading.table, reading.plot, reading.sweep, reading.export],
    "Find out where regret comes from": [questions.trace, questions.visits, questions.bound],
    "Judge a learner": [running.leaderboard, running.exponents, running.worst_case],
    "Look at a problem, or at this machine": [solving.solve, questions.draw, doctor.doctor],
}


class _ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(x.__name__.replace("_", "-").ljust(11), x.__doc__) for x in commands])


app = typer.Typer(
    cls=_ByTask,
    help="Regret studies of LEVIS and other learners on stochastic shortest path problems.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in itertools.chain(*TASKS.values()):
    app.command(short_help=command.__doc__)(command)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"levis-jax {BUILD}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    debug: Annotated[bool, Option("--debug", help="Show the traceback of an error.")] = False,
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_version, is_eager=True)
    ] = False,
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
    except (ValueError, OSError, MemoryError, ImportError) as error:
        if is_blamed(error):
            raise
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None


def main() -> None:
    # A log in a narrow encoding must not fail on a label or on ±.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="levis-jax")
