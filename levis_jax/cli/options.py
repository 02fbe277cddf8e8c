"""What the subcommands share."""

import contextlib
import decimal
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option


def whole(text: str) -> int:
    """A whole number, also as 1e5 or 100_000."""
    with contextlib.suppress(decimal.InvalidOperation):
        number = decimal.Decimal(text)
        if number.is_finite() and number.adjusted() < 100 and number == int(number):
            return int(number)
    raise typer.BadParameter(f"{text!r} is not a whole number such as 1000 or 1e5.")


def span(text: str) -> range:
    if text.count(":") != 1:
        raise typer.BadParameter(f"{text!r} is not of the form START:STOP.")
    return range(*map(whole, text.split(":")))


def count(text: str) -> Any:
    return Option(help=text, parser=whole, metavar="N")


def repeated(text: str, metavar: str) -> Any:
    return Option(help=f"{text} It can be repeated.", metavar=metavar)


def note(line: object) -> None:
    typer.echo(line, err=True)


def wrote(paths: list[Path]) -> None:
    typer.echo("\n".join(f"Wrote {path}" for path in paths))


Folder = Annotated[Path, Argument(help="The folder of a study, finished or not.", metavar="DIR")]
Size = Annotated[str | None, Option(help="one-column (3.25 inches) or two-column (6.75), for a paper.")]
