"""Expanding a spec's grids into points."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from levis_jax.study.errors import StudyError
from levis_jax.study.spec.schema import Grid, Spec, SpecTable

MAX_CELLS = 10_000


@dataclasses.dataclass(frozen=True)
class Choice:
    """One table of the spec, with one value taken from each of its grids."""

    place: str  # as in "learner 2"
    entry: SpecTable
    values: dict[str, Any]
    swept: frozenset[str] = frozenset()
    source: Any = None  # the user's object, where the entry's name is not to be looked up

    @classmethod
    def of(cls, source: Any, label: str, **values: Any) -> "Choice":
        """From a name as in a spec, a learner, one or several problems, or a function that makes those."""
        named = isinstance(source, str)
        name = source if named else f"object:{getattr(source, '__name__', type(source).__name__)}"
        entry = SpecTable.model_validate({"name": name, "label": label})
        return cls(label, entry, values, source=None if named else source)


@dataclasses.dataclass(frozen=True)
class Point:
    """One cell, before anything is built."""

    problem: Choice
    learner: Choice
    episodes: int
    max_steps: int | None = None
    time_limit: float | None = None  # in seconds, for each chunk of seeds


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
            chosen, top = _choose(place, problem, outer), _values("", _top(spec), outer)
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
    swept = frozenset(key for key, _, _ in _grids(place, entry.parameters))
    return Choice(place, entry, _values(place, entry.parameters, position), swept)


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
        if any(len(grid.grid) != len(first.grid) for _, grid in others):
            lengths = "; ".join(f"{place} has {len(grid.grid)}" for place, grid in grids.items())
            raise StudyError(f"The grids linked by {axis!r} need equally many values: {lengths}.")
