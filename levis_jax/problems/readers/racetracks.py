"""The racetrack (Barto, Bradtke and Singh, 1995), from maps as they are published.

A map is bare, under its size (.track), or under settings (.racetrack).
"""

import dataclasses
import functools
import itertools
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from levis_jax._host.files import PathLike
from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.mixtures import from_kernels
from levis_jax.problems.ssp import SSP

USUAL_SLIP = 0.1
CELL_BYTES = 200
# The last two only start ZMDP's own search, and are no part of the problem.
SETTINGS = ("discount", "errorProbability", "useErrorIsWind", "useMaxCost", "maxCost")
_SIZE = re.compile(r"\s*(?:dim\s*:?\s*)?(\d+)[\s,x]+(\d+)[^\S\n]*\n", re.IGNORECASE)

Lines = list[tuple[int, str]]  # each with its number
WALL, ROAD, ERRATIC, START, FINISH = "#@x", " .", "o", "s", "fg"
ERROR = 0.05  # mdp-lib's chance, on an erratic cell, that an acceleration is one beside the chosen one
ACCELERATIONS = list(itertools.product((-1, 0, 1), repeat=2))  # to the right, and down
CRASHED, FINISHED = -1, -2
_STATE_BYTES = 2000  # for each outcome of a state's moves

Car = tuple[int, int, int, int]  # its cell and its velocity


def from_track(path: PathLike, slip: float | None = None) -> SSP:
    """`slip` replaces the file's errorProbability."""
    with inputs.reading(path):
        require_memory(CELL_BYTES * Path(path).stat().st_size, "A map of this size")
        return from_track_text(Path(path).read_text("utf-8-sig"), slip, spaced=True)


def from_track_text(text: str, slip: float | None, *, spaced: bool = False) -> SSP:
    """An empty line in a bare map is a row of wall, unless the map is `spaced`."""
    lines, settings = list(enumerate(text.removeprefix("\ufeff").splitlines(), 1)), {}
    if rule := next((number for number, line in lines if line.startswith("-")), 0):
        settings, lines = _settings(lines[: rule - 1]), lines[rule:]
        if any("@" in line for _, line in lines):  # then that is the wall, and # begins a comment
            lines = [(number, line) for number, line in lines if not line.startswith("#")]
        width = max((len(line.rstrip()) for _, line in lines), default=0)
        lines = _rows(lines, width, f"the longest has {width}")
    elif size := _SIZE.match("".join(f"{line}\n" for _, line in lines)):
        lines = _sized(lines[size[0].count("\n") :], int(size[1]), int(size[2]))
    elif spaced:
        lines = [(number, line) for number, line in lines if line]
    slip = settings.get("errorProbability", USUAL_SLIP) if slip is None else slip
    slip = inputs.number("slip", slip, most=1.0)
    return _from_cells(_cells(lines), slip, wind=bool(settings.get("useErrorIsWind")))


def _settings(lines: Lines) -> dict[str, float]:
    settings = {}
    for number, line in lines:
        if not (words := line.partition("#")[0].split()):
            continue
        name, at = words[0], f"line {number}"
        if name not in SETTINGS or name in settings:
            known = ", ".join(SETTINGS)
            raise ValueError(f"{at}: {name[:40]!r} is unknown or repeated. The settings are: {known}")
        try:
            (value,) = map(float, words[1:])
        except ValueError:
            raise ValueError(f"{at}: {name} needs one number") from None
        if name == "discount" and value != 1:
            raise ValueError(
                f"{at}: the discount is {value:g}, and only a racetrack with discount 1 can be read"
            )
        if name in SETTINGS[1:3] and not 0 <= value <= 1:
            raise ValueError(f"{at}: {name} is {value:g}, which is not from 0 to 1")
        settings[name] = value
    return settings


def _sized(lines: Lines, first: int, second: int) -> Lines:
    """Some publish the width first, and some the height. The map shows which."""
    longest = max((len(line.rstrip()) for _, line in lines), default=0)
    width, height = min((first, second), (second, first), key=lambda x: (x[0] < longest, abs(x[0] - longest)))
    rows = _rows(lines, width, f"the size at the top is {first} by {second}")
    if len(rows) != height:
        raise ValueError(
            f"the map has {len(rows)} rows of {width} cells, and its size is {first} by {second}"
        )
    return rows


def _rows(lines: Lines, width: int, reason: str) -> Lines:
    """Without blank lines, or blanks past the edge. A full row of blanks is road."""
    rows = [(number, line) for number, line in lines if line.strip() or len(line) == width]
    for number, line in rows:
        if not len(line.rstrip()) <= width <= len(line):
            raise ValueError(f"line {number}: this row has {len(line.rstrip())} cells, and {reason}")
    return [(number, line[:width]) for number, line in rows]


def _cells(lines: Lines) -> dict[tuple[int, int], str]:
    cells = {(x, y): sign for y, (_, line) in enumerate(lines) for x, sign in enumerate(line.lower())}
    for (x, y), sign in cells.items():
        if sign not in WALL + ROAD + ERRATIC + START + FINISH:
            cause = f"the track has {lines[y][1][x]!r} in column {x + 1}. Its signs are # . o s and f"
            raise ValueError(f"line {lines[y][0]}: {cause}")
    if START not in cells.values() or not set(FINISH) & set(cells.values()):
        raise ValueError("the track needs a start cell `s` and a finish cell `f`")
    return cells


def _from_cells(cells: dict[tuple[int, int], str], slip: float, *, wind: bool = False) -> SSP:
    """With the chance `slip` an acceleration fails, or with `wind` one of the 8 others is added to it."""
    changes = list(itertools.product(range(-2, 3), repeat=2)) if wind else ACCELERATIONS
    cars: list[Car] = [(*place, 0, 0) for place, sign in cells.items() if sign == START]
    starts, numbers = len(cars), {car: number for number, car in enumerate(cars)}
    moves: list[list[int]] = []
    for x, y, across, down in cars:  # it grows until no new car is met, or the memory limit is
        if len(moves) % 4096 == 0:
            nbytes = _STATE_BYTES * (starts + (9 if wind else 1)) * len(cars)
            require_memory(nbytes, f"A racetrack of over {len(cars):,} states")
        moves.append(ends := [])
        for dx, dy in ((across + right, down + lower) for right, lower in changes):
            signs = (cells.get((x + i, y + j), WALL[0]) for i, j in _crossed(dx, dy))
            if stop := next((sign for sign in signs if sign in WALL + FINISH), None):
                ends.append(CRASHED if stop in WALL else FINISHED)
                continue
            if (car := (x + dx, y + dy, dx, dy)) not in numbers:
                numbers[car] = len(cars)
                cars.append(car)
            ends.append(numbers[car])
    table = np.array(moves)

    def kernel(times: int, right: int, lower: int) -> sp.coo_array:
        """Under which the velocity changes by `times` the acceleration, plus (right, lower)."""
        columns = [changes.index((times * x + right, times * y + lower)) for x, y in ACCELERATIONS]
        return _kernel(table[:, columns], starts)

    gusts = [kernel(1, *gust) for gust in ACCELERATIONS if wind and any(gust)]
    fails = sum(gusts[1:], gusts[0]) / len(gusts) if wind else kernel(0, 0, 0)
    beside = np.abs(np.array(ACCELERATIONS)[:, None] - ACCELERATIONS).sum(axis=2) == 1  # [A, A]
    erratic = sp.diags_array([ERROR * (cells[car[:2]] == ERRATIC) for car in cars] + [0.0])
    errors = sp.kron(erratic, beside / beside.sum(axis=1, keepdims=True) - np.eye(len(beside)), "csr")
    works = kernel(1, 0, 0)
    ssp = from_kernels([works + errors @ works, fails], [1 - slip, slip], 1.0, start=set(range(starts)))
    finish = [(y, x) for (x, y), sign in cells.items() if sign in FINISH]
    places = [*((y, x) for x, y, _, _ in cars), finish[len(finish) // 2]]
    return dataclasses.replace(ssp, grid_cells=np.array(places))


@functools.cache
def _crossed(dx: int, dy: int) -> list[tuple[int, int]]:
    """The cells whose insides a move passes through, in order, as offsets."""
    borders = {Fraction(2 * k + 1, 2 * abs(size)) for size in (dx, dy) for k in range(abs(size))}
    times = [Fraction(0), *sorted(borders), Fraction(1)]
    between = ((early + late) / 2 for early, late in itertools.pairwise(times))
    return [(round(time * dx), round(time * dy)) for time in between]


def _kernel(ends: np.ndarray, starts: int) -> sp.coo_array:
    """[S·A, S'], from where each state and action ends[S - 1, A]."""
    goal, pair, crashed = len(ends), np.arange(ends.size), ends.ravel() == CRASHED
    rows = np.concatenate([pair[~crashed], np.repeat(pair[crashed], starts)])
    arrivals = np.where(ends == FINISHED, goal, ends).ravel()[~crashed]
    columns = np.concatenate([arrivals, np.tile(np.arange(starts), crashed.sum())])
    chance = np.where(crashed[rows], 1 / starts, 1.0)
    return sp.coo_array((chance, (rows, columns)), shape=((goal + 1) * ends.shape[1], goal + 1))
