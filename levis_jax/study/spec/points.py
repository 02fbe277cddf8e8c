"""Reading a spec, and expanding its grids into points."""

import collections
import dataclasses
import itertools
import json
import tomllib
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from levis_jax._host.errors import StudyError
from levis_jax._host.files import PathLike, atomic
from levis_jax.learners import BUILT_IN, Learner
from levis_jax.problems import SSP, Changing
from levis_jax.study.spec.schema import Grid, Spec, SpecTable

SpecLike = PathLike | Mapping[str, Any] | None
MAX_CELLS = 10_000


@dataclasses.dataclass(frozen=True)
class Choice:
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
        entry = SpecTable.model_validate({"name": _name_of(source), "label": label, **values})
        entry._source = None if _is_named(source) else source
        return _choose(label, entry, collections.defaultdict(int))

    @property
    def grids(self) -> dict[str, Grid[Any]]:
        return {key: grid for key, _, grid in _grids(self.place, self.entry.parameters)}

    @property
    def source(self) -> Any:
        return self.entry._source


def require_learners(learners: Any) -> None:
    if not isinstance(learners, Mapping) or not all(
        label and isinstance(label, str) and (isinstance(maker, str | Learner) or callable(maker))
        for label, maker in learners.items()
    ):
        raise StudyError(f'learners must map labels to learners, as in {{"Mine": Mine()}}, not {learners!r}.')


def _is_named(source: Any) -> bool:
    return isinstance(source, str | int | float | None) or any(source is each for each in BUILT_IN.values())


def _name_of(source: Any) -> Any:
    if _is_named(source):
        return next((name for name, each in BUILT_IN.items() if source is each), source)
    return f"object:{getattr(source, '__name__', type(source).__name__).strip('<>')}"


@dataclasses.dataclass(frozen=True)
class Point:
    """One cell, before anything is built."""

    problem: Choice
    learner: Choice
    episodes: int
    max_steps: int | None = None
    time_limit: float | None = None  # in seconds, for each chunk of seeds


def read_spec(source: SpecLike, **overrides: Any) -> tuple[Spec, Path]:
    """A validated spec, and the folder that its files and modules are looked for in."""
    objects: dict[tuple[str, int], Any] = {}
    if isinstance(source, Mapping):
        table, objects = _without_objects(source)
        folder, table = Path(), _as_json(table)
    else:
        path = Path(str(_packaged("figure1.toml")) if source is None else source)
        folder, table = path.parent, _read_toml(path)
    for key, value in _as_json(overrides).items():
        if value is not None:
            table = {name: item for name, item in table.items() if name.lower() != key} | {key: value}
    try:
        spec = Spec.model_validate(table)
    except pydantic.ValidationError as error:
        raise StudyError("\n".join(map(_fault, error.errors()))) from error
    for (role, index), each in objects.items():
        getattr(spec, role)[index]._source = each
    return (spec.holding_out() if _searches(spec) else spec), folder


def _without_objects(spec: Mapping[str, Any]) -> tuple[dict[str, Any], dict[tuple[str, int], Any]]:
    """The spec with names in place of the user's problems and learners, and those by their places."""
    table, objects = dict(spec), {}
    for key, given in spec.items():
        if (role := str(key).lower()) not in ("problem", "learner"):
            continue
        labelled = isinstance(given, Mapping) and given and "name" not in given
        if labelled and all(
            isinstance(each, SSP | Changing | Learner) or callable(each) for each in given.values()
        ):
            given = [{"name": each, "label": label} for label, each in given.items()]
        table[key] = list(given) if isinstance(given, list | tuple) else [given]
        for index, entry in enumerate(table[key]):
            entry = entry if isinstance(entry, Mapping) else {"name": entry}
            if not _is_named(name := entry.get("name")):
                objects[role, index] = name
            table[key][index] = {**entry, "name": _name_of(name)} if "name" in entry else entry
    return table, objects


def _searches(spec: Spec) -> bool:
    """Whether some argument of a problem is to be at its worst. Nothing else may be."""
    others = [("", _top(spec)), *((place, x.parameters) for place, x in _numbered("learner", spec.learner))]
    if wrong := [key for place, table in others for key, _, grid in _grids(place, table) if grid.worst]:
        raise StudyError(f"{wrong[0]}: worst is for an argument of a problem. Write grid here.")
    grids = [each for entry in spec.problem for each in _grids("", entry.parameters)]
    if wrong := [key for key, _, grid in grids if grid.show is False and not grid.worst]:
        raise StudyError(f"{wrong[0]}: show = false is for a value that is chosen, by worst or by tune.")
    searches = any(grid.worst for _, _, grid in grids)
    if spec.held_out and not searches:
        raise StudyError("held_out is for a problem with an argument such as gap = { worst = [...] }.")
    return searches


def _as_json(table: Mapping[str, Any]) -> dict[str, Any]:
    """Python's tuples, paths and NumPy values, as the types that TOML would give."""

    def convert(value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, range | np.ndarray | np.generic):
            return np.asarray(value).tolist()
        raise StudyError(
            f"An argument holds numbers, text or lists, not {value!r}. Name code as 'module:name'."
        )

    return json.loads(json.dumps(dict(table), default=convert))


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


def _packaged(name: str) -> Any:
    return resources.files("levis_jax.study.spec") / name


def write_example(path: PathLike) -> Path:
    """Write a commented spec to start from. An existing file is left alone.

    Raises:
        StudyError: `path` exists.
    """
    path = Path(path)
    if path.exists():
        raise StudyError(f"{path} exists already. Give another name.")
    with atomic(path) as file:
        file.write(_packaged("example.toml").read_bytes())
    return path


def points(spec: Spec) -> list[Point]:
    """Every cell of the spec: by problem, then by episodes, then by learner."""
    _check_links(spec)
    found = list(itertools.islice(_points(spec), MAX_CELLS + 1))
    if len(found) > MAX_CELLS:
        raise StudyError(f"The grids give more cells than the limit of {MAX_CELLS:,}. Split the study.")
    return found


def _points(spec: Spec) -> Iterator[Point]:
    for place, problem in _numbered("problem", spec.problem):
        for outer in _positions({}, _axes(place, problem.parameters) | _axes("", _top(spec))):
            top = _values("", _top(spec), outer)
            chosen = dataclasses.replace(_choose(place, problem, outer), episodes=top["episodes"])
            for where, learner in _numbered("learner", spec.learner):
                for inner in _positions(outer, _axes(where, learner.parameters)):
                    yield Point(chosen, _choose(where, learner, inner), **top)


def _top(spec: Spec) -> dict[str, Any]:
    return {"episodes": spec.episodes, "max_steps": spec.max_steps}


def _numbered(role: str, entries: list[Any]) -> list[tuple[str, SpecTable]]:
    return [(f"{role} {i}" if len(entries) > 1 else role, entry) for i, entry in enumerate(entries, 1)]


def _grids(place: str, table: dict[str, Any]) -> Iterator[tuple[str, str, Grid[Any]]]:
    """The key, the axis and the values of each grid. An axis is named by its link, or else by its place."""
    for key, value in table.items():
        if isinstance(value, Grid):
            yield key, value.link.casefold() if value.link else f"{place}, {key}".removeprefix(", "), value


def _axes(place: str, table: dict[str, Any]) -> dict[str, int]:
    return {axis: len(grid.grid) for _, axis, grid in _grids(place, table)}


def _positions(fixed: dict[str, int], axes: dict[str, int]) -> Iterator[dict[str, int]]:
    free = {axis: range(length) for axis, length in axes.items() if axis not in fixed}
    for position in itertools.product(*free.values()):
        yield fixed | dict(zip(free, position, strict=True))


def _values(place: str, table: dict[str, Any], position: dict[str, int]) -> dict[str, Any]:
    return table | {key: grid.grid[position[axis]] for key, axis, grid in _grids(place, table)}


def _choose(place: str, entry: SpecTable, position: dict[str, int]) -> Choice:
    return Choice(place, entry, _values(place, entry.parameters, position))


def _check_links(spec: Spec) -> None:
    entries = _numbered("problem", spec.problem) + _numbered("learner", spec.learner)
    members: dict[str, dict[str, Grid[Any]]] = {}
    for place, table in [("", _top(spec)), *((place, entry.parameters) for place, entry in entries)]:
        for key, axis, grid in _grids(place, table):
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
