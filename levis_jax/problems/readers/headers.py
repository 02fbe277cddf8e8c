"""Finding a table's header row, and what each of its columns holds."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from levis_jax.problems import inputs

DELIMITERS = ",;\t|"
TITLE_ROWS = 50  # the most that can stand above the header
USUAL = {
    "state": "state s from fromstate statefrom idstatefrom source src sourcestate currentstate origin obs",
    "action": "action a idaction act decision choice move",
    "next_state": "nextstate next s' sp sprime snext nexts s2 state' statenext to tostate stateto "
    "idstateto target targetstate destination dest dst successor newstate nextobs",
    "probability": "probability prob p pr proba probs chance transitionprobability transitionprob",
    "cost": "cost costs c",
    "reward": "reward rewards r rew payoff",
    "terminated": "terminated done terminal isterminal",
    "model": "idoutcome",
}
NEEDED = ("state", "action", "next_state", "probability")
_FEATURE = re.compile(r"(?:feature|phi|φ)(\d+)")


class Header(NamedTuple):
    delimiter: str
    row: int  # counted from 1, as a spreadsheet shows it
    lines: int  # of text above it
    cells: list[str]
    roles: dict[str, int]  # the place of each key of `USUAL` that the table has
    features: list[int]


def find_header(sample: str, headers: Mapping[str, str], features: Sequence[str] | None) -> Header:
    """In the beginning of a file. `headers` gives the names of any columns whose names are not usual."""
    if unknown := [role for role in headers if role not in USUAL]:
        raise ValueError(f"headers has the key {unknown[0]!r}. Its keys are among: {', '.join(USUAL)}")
    nearest: tuple[int, int, list[str], dict[str, list[int]]] = (-1, 1, [], {})
    for delimiter in DELIMITERS:
        reader, lines = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True), 0
        with contextlib.suppress(csv.Error):
            for row, cells in enumerate(itertools.islice(reader, TITLE_ROWS + 1), 1):
                places = _places(cells, headers)
                if all(places[role] for role in (*NEEDED, *headers)):
                    roles = _roles(cells, places, row)
                    return Header(delimiter, row, lines, cells, roles, _features(cells, features))
                if (score := 100 * sum(map(bool, places.values())) + min(len(cells), 99)) > nearest[0]:
                    nearest = score, row, cells, places
                lines = reader.line_num
    _, row, cells, places = nearest
    lacking = [role for role in dict.fromkeys([*NEEDED, *headers]) if not places.get(role)]
    raise ValueError(
        f"no header names a column for {', '.join(lacking)}. Row {row} has: "
        f"{inputs.listing([repr(cell[:40]) for cell in cells]) or 'nothing'}. Add a header row, or name the "
        f"columns with headers={{{lacking[0]!r}: ...}}. If it is no table, give `load_problem` its format: "
        'format="track" for a racetrack, or "mdp", "prism", "jani", "drn" or "tra"'
    )


def _folded(name: str) -> str:
    """Without case, punctuation, or a unit in brackets."""
    name = re.sub(r"(?<=\S)\s*[(\[].*[)\]]\s*$", "", name.casefold())
    return re.sub(r"[^\w']|_", "", re.sub("[’′]", "'", name).strip().lstrip("'"))


def _named(cells: list[str], name: str) -> list[int]:
    exact = [place for place, cell in enumerate(cells) if cell.strip() == name.strip()]
    return exact or [place for place, cell in enumerate(cells) if _folded(cell) == _folded(name) != ""]


def _places(cells: list[str], headers: Mapping[str, str]) -> dict[str, list[int]]:
    given = {role: _named(cells, str(name)) for role, name in headers.items()}
    taken, folded = {place for places in given.values() for place in places}, list(map(_folded, cells))
    usual = {
        role: [place for place, name in enumerate(folded) if name in names.split() and place not in taken]
        for role, names in USUAL.items()
    }
    if {"cost", "reward"} & given.keys():
        usual |= {"cost": [], "reward": []}
    return usual | given


def _roles(cells: list[str], places: dict[str, list[int]], row: int) -> dict[str, int]:
    groups = {role: found for role, found in places.items() if role not in ("cost", "reward")}
    for role, found in (groups | {"cost or the reward": places["cost"] + places["reward"]}).items():
        if len(found) > 1:
            raise ValueError(
                f"row {row}: both {cells[found[0]]!r} and {cells[found[1]]!r} could be the {role}. Choose "
                f"one with headers={{{role.split()[0]!r}: ...}}, or rename the other"
            )
    return {role: found[0] for role, found in places.items() if found}


def _features(cells: list[str], names: Sequence[str] | None) -> list[int]:
    if names is None:
        numbered = {place: _FEATURE.fullmatch(_folded(cell)) for place, cell in enumerate(cells)}
        order = sorted((int(found[1]), place) for place, found in numbered.items() if found)
        return [place for _, place in order]
    places = {name: _named(cells, name) for name in ([names] if isinstance(names, str) else names)}
    if wrong := [name for name, found in places.items() if len(found) != 1]:
        raise ValueError(
            f"features has {wrong[0]!r}, which must name one column. They are: {inputs.listing(cells)}"
        )
    return [found[0] for found in places.values()]
