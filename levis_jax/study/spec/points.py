"""Reading a spec, and expanding its grids into points."""

import itertools
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pydantic

from levis_jax._host.errors import StudyError
from levis_jax._host.files import PathLike, atomic
from levis_jax.learners import Learner
from levis_jax.study.spec.schema import Grid, Spec, SpecTable

SpecLike = PathLike | Mapping[str, Any] | None
Position = dict[str, int]  # on each axis, which is named by its grids' link, or else by its one grid's place
Table = Spec | SpecTable
MAX_CELLS = 10_000


class Choice(NamedTuple):
    """One table of the spec, with one value taken from each of its grids."""

    place: str  # as in "learner 2"
    entry: SpecTable
    values: dict[str, Any]
    episodes: int | None = None  # the cell's K, for a problem that follows it

    @classmethod
    def of(cls, source: Any, label: str, **values: Any) -> "Choice":
        """From a name as in a spec, a learner, one or several problems, or a function that makes those.

        A value may be a grid's table, in which case it stands for the grid's first.
        """
        entry = SpecTable.model_validate({"name": source, "label": label, **values})
        first, _ = next(_expanded(label, entry, {}))
        return cls(label, entry, first)


class Point(NamedTuple):
    """One cell, before anything is built."""

    problem: Choice
    learner: Choice
    episodes: int
    max_steps: int | None = None
    time_limit: float | None = None  # in seconds, for each chunk of seeds


def require_learners(learners: Any) -> None:
    if not isinstance(learners, Mapping) or not all(
        label and isinstance(label, str) and (isinstance(maker, str | Learner) or callable(maker))
        for label, maker in learners.items()
    ):
        raise StudyError(f'learners must map labels to learners, as in {{"Mine": Mine()}}, not {learners!r}.')


def read_spec(source: SpecLike, **overrides: Any) -> tuple[Spec, Path]:
    """A validated spec, and the folder that its files and modules are looked for in."""
    if isinstance(source, Mapping):
        folder, table = Path(), source
    else:
        path = Path(__file__).with_name("figure1.toml") if source is None else Path(source)
        folder, table = path.parent, _read_toml(path)
    given = {key: value for key, value in overrides.items() if value is not None}
    kept = {key: value for key, value in table.items() if str(key).lower() not in given}
    try:
        spec = Spec.model_validate(kept | given)
    except pydantic.ValidationError as error:
        raise StudyError("\n".join(map(_fault, error.errors()))) from error
    searches = _check_grids(spec)
    if spec.held_out and not searches:
        raise StudyError("held_out is for a problem with an argument such as gap = { worst = [...] }.")
    return (spec.holding_out() if searches else spec), folder


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StudyError(f"Cannot read the spec {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise StudyError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise StudyError(f"{path} is not valid TOML: {error}.") from error


def _fault(fault: Any) -> str:
    """A validation error with its place, as in "learner 2, radius: ..."."""
    steps = [step for step in fault["loc"] if str(step).strip()]
    place = "".join(f" {step + 1}" if isinstance(step, int) else f", {step}" for step in steps)
    text = "this key is missing." if fault["type"] == "missing" else fault["msg"]
    return f"{place.removeprefix(', ') or 'Top of the spec'}: {text.removeprefix('Value error, ')}"


def write_example(path: PathLike) -> Path:
    """Write a commented spec to start from. An existing file is left alone.

    Raises:
        StudyError: `path` exists.
    """
    path = Path(path)
    if path.exists():
        raise StudyError(f"{path} exists already. Give another name.")
    with atomic(path) as file:
        file.write(Path(__file__).with_name("example.toml").read_bytes())
    return path


def points(spec: Spec) -> list[Point]:
    """Every cell of the spec: by problem, then by episodes, then by learner."""
    found = list(itertools.islice(_points(spec), MAX_CELLS + 1))
    if len(found) > MAX_CELLS:
        raise StudyError(f"The grids give more cells than the limit of {MAX_CELLS:,}. Split the study.")
    return found


def _points(spec: Spec) -> Iterator[Point]:
    for place, problem in _numbered("problem", spec.problem):
        for values, outer in _expanded(place, problem, {}):
            for top, inner in _expanded("", spec, outer):
                chosen = Choice(place, problem, values, top["episodes"])
                for where, learner in _numbered("learner", spec.learner):
                    for own, _ in _expanded(where, learner, inner):
                        yield Point(chosen, Choice(where, learner, own), **top)


def _numbered(role: str, entries: list[Any]) -> list[tuple[str, SpecTable]]:
    return [(f"{role} {i}" if len(entries) > 1 else role, entry) for i, entry in enumerate(entries, 1)]


def _grids(place: str, table: Table) -> Iterator[tuple[str, str, Grid[Any]]]:
    """The key, the axis and the values of each grid."""
    for key, value in table.parameters.items():
        if isinstance(value, Grid):
            yield key, value.link.casefold() if value.link else f"{place}, {key}".removeprefix(", "), value


def _expanded(place: str, table: Table, fixed: Position) -> Iterator[tuple[dict[str, Any], Position]]:
    """The table's values at each position of its grids. The axes that are `fixed` do not move."""
    grids = list(_grids(place, table))
    free = {axis: range(len(grid.grid)) for _, axis, grid in grids if axis not in fixed}
    for indices in itertools.product(*free.values()):
        position = fixed | dict(zip(free, indices, strict=True))
        yield table.parameters | {key: grid.grid[position[axis]] for key, axis, grid in grids}, position


def _check_grids(spec: Spec) -> bool:
    """Whether some argument of a problem is to be at its worst. Nothing else may be."""
    tables: list[Any] = [("", spec), *_numbered("problem", spec.problem), *_numbered("learner", spec.learner)]
    members: dict[str, dict[str, Grid[Any]]] = {}
    for place, table in tables:
        for key, axis, grid in _grids(place, table):
            if grid.worst and not place.startswith("problem"):
                raise StudyError(f"{key}: worst is for an argument of a problem. Write grid here.")
            if grid.show is False and not grid.worst and place.startswith("problem"):
                raise StudyError(f"{key}: show = false is for a value that is chosen, by worst or by tune.")
            members.setdefault(axis, {})[f"{place}, {key}".removeprefix(", ")] = grid
    for axis, grids in members.items():
        (place, first), *others = grids.items()
        if first.link and not others:
            raise StudyError(
                f"{place}: no other grid has the link {first.link!r}. Check its spelling, and that "
                "--episodes has not replaced the grid that it follows."
            )
        if any(bool(grid.worst) != bool(first.worst) for _, grid in others):
            raise StudyError(f"The grids linked by {axis!r} move together, so all or none must be worst.")
        if any(len(grid.grid) != len(first.grid) for _, grid in others):
            lengths = "; ".join(f"{place} has {len(grid.grid)}" for place, grid in grids.items())
            raise StudyError(f"The grids linked by {axis!r} need equally many values: {lengths}.")
    return any(grid.worst for grids in members.values() for grid in grids.values())
