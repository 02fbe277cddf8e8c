"""Matching the names that users type, and showing their text and values."""

import difflib
import re
from collections.abc import Collection
from typing import Any

from levis_jax._host.errors import StudyError


def match(name: str, choices: Collection[str], what: str, advice: str = "") -> str:
    """The choice that `name` spells, in any letter case and with or without `_` and `-`."""
    if name in choices:
        return name
    folded = {_fold(choice): choice for choice in choices}
    if _fold(name) in folded:
        return folded[_fold(name)]
    close = difflib.get_close_matches(_fold(name), folded, n=1)
    guess = f" Did you mean {folded[close[0]]!r}?" if close else ""
    listed = ", ".join(choices) or "none"
    raise StudyError(f"unknown {what} {name!r}.{guess} The choices are: {listed}.{advice}")


def _fold(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).casefold()


def printable(text: str) -> str:
    """On one line: a control character becomes a space if it is a kind of space, and otherwise its escape."""
    return re.sub(
        "[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda x: " " if x[0].isspace() else f"\\x{ord(x[0]):02x}", text
    )


def show(value: Any) -> str:
    """A parameter's value, as in a spec."""
    if isinstance(value, list):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
