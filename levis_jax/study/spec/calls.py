"""From a table of a spec to a function, its arguments, and the record of both."""

import inspect
import json
import math
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

from levis_jax._host.errors import StudyError
from levis_jax.learners import Learner
from levis_jax.problems.files import load_problem
from levis_jax.study.spec.points import Choice
from levis_jax.study.spec.references import Found, find, is_reference
from levis_jax.study.spec.schema import Grid, ProblemEntry, Spec
from levis_jax.study.spelling import match, show
from levis_jax.study.storage.manifest import Part

RESTART = "restart_every"  # a key of any learner's table, unless that has such a parameter itself
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_SCALARS = {kind.__name__: kind for kind in (bool, int, float, str)}


class Call:
    """The problem's or the learner's constructor that a table names, and the arguments that it is given."""

    def __init__(self, choice: Choice, built_in: dict[str, Any], role: str, folder: Path) -> None:
        self.choice, self.source = choice, choice.entry._source
        self.file: Any = choice.entry.file if isinstance(choice.entry, ProblemEntry) else None
        self.name = "file" if self.file else str(choice.entry.name).strip()
        # Whether the source is a problem or a learner already, and not what makes one.
        self.made = isinstance(self.source, Learner) or not (self.source is None or callable(self.source))
        self.function, self.file_hash = self._find(built_in, role, folder)
        parameters = inspect.signature(self.function).parameters.values()
        self.named = {each.name: each for each in parameters if each.kind in _NAMED}
        self.required = [name for name, each in self.named.items() if each.default is each.empty]
        self._open = any(each.kind is each.VAR_KEYWORD for each in parameters)
        added = [inspect.Parameter(RESTART, _NAMED[1], annotation=int)] if role == "learner" else []
        self._keys = {each.name: each for each in added} | self.named
        self.given, self._grids = dict[str, Any](), dict[str, Grid[Any]]()
        for spelling, value in choice.values.items():
            if (key := self._key(spelling)) in self.given:
                raise StudyError(f"{key} is set twice.")
            if isinstance(value, str) and not is_reference(value) and self.name in built_in:
                value = value.lower()
            self.given[key] = _converted(self._keys[key], value) if key in self._keys else value
            if isinstance(grid := choice.entry.parameters.get(spelling), Grid):
                self._grids[key] = grid

    def _find(self, built_in: dict[str, Any], role: str, folder: Path) -> Found:
        if self.file:
            return lambda **options: load_problem(folder / self.file, **options), None
        if self.source is not None:
            return (lambda: self.source) if self.made else self.source, None
        if is_reference(self.name):
            return find(self.name, folder)
        own = " Your own is 'module:name'" + (", or file = 'problem.npz'." if role == "problem" else ".")
        self.name = match(self.name, built_in, role, advice=own)
        return built_in[self.name], None

    def _key(self, spelling: str) -> str:
        """The parameter that it spells. An error suggests the table's own keys too."""
        if self._open and not self.file:
            return spelling
        if spelling in Spec.model_fields and spelling not in self.named:
            raise StudyError(f"the key {spelling!r} belongs above the first table of the spec.")
        if self.file:
            return re.sub("[- ]", "_", spelling.lower())
        return match(spelling, [*self._keys, *type(self.choice.entry).model_fields], "key")

    def __call__(self, arguments: dict[str, Any]) -> Any:
        if missing := [name for name in self.required if name not in arguments]:
            raise StudyError(f"the key {missing[0]!r} is missing.")
        return self.function(**arguments)

    def record(self, label: str, hashes: dict[str, str], implied: dict[str, Any]) -> Part:
        """A title shows what is swept, a scaled radius and, with no label to say them, other settings."""
        entry, own, defaults = self.choice.entry, self.given, defaults_of(self.function)
        swept = {*self._grids} | ({"episodes"} & self.given.keys() - self.choice.values.keys())
        if isinstance(self.source, Learner):
            own, defaults = self.given | implied, defaults_of(type(self.source._unwrapped))
        changed = {key for key, value in own.items() if key not in defaults or value != defaults[key]}
        unlabelled = entry.label is None and entry.math_label is None
        short = {key for key in changed if unlabelled and len(show(own[key])) <= 40}
        parameters = defaults | self.given | implied
        scaled = {key for key in ("radius_scale", "bonus_scale") if parameters.get(key, 1) not in (1, None)}
        shown = {key: f"{key} = {show(x)}" for key, x in parameters.items() if key in swept | short | scaled}
        label = entry.label or entry.math_label or label
        worst = [key for key, grid in self._grids.items() if grid.worst]
        unshown = [key for key, grid in self._grids.items() if grid.show is False]
        rest = [text for key, text in shown.items() if key not in worst + unshown]
        return Part(
            name=self.name,
            label=label,
            title=_title(label, [*shown.values()]),
            chosen_title=_title(label, rest + [f"worst {x}" for x in worst]) if worst or unshown else None,
            worst=worst,
            unshown=unshown,
            parameters=plain(parameters),
            given=[*self.given],
            hashes=hashes,
            math_label=entry.math_label,
        )


def _title(label: str, values: list[str]) -> str:
    return f"{label} ({', '.join(values)})" if values else label


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Those that JSON can hold."""
    named = [each for each in inspect.signature(function).parameters.values() if each.kind in _NAMED]
    return {x.name: x.default for x in named if isinstance(x.default, int | float | str | None)}


def _converted(parameter: inspect.Parameter, value: Any) -> Any:
    """`value` as the type that the parameter declares, or else as the type of its default."""
    name, annotation, default = parameter.name, parameter.annotation, parameter.default
    members = [each for each in typing.get_args(annotation) or [annotation] if each is not type(None)]
    declared = {_SCALARS.get(getattr(each, "__name__", str(each))) for each in members}
    if typing.get_origin(annotation) not in (None, typing.Union, type(int | None)):
        declared = {None}  # a container, whose members say nothing of the value itself
    kinds = declared - {None} or {type(default)}
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if number and float in kinds:
        return float(value)
    if number and int in kinds and math.isfinite(value) and value == int(value):
        return int(value)
    scalar = None not in declared or isinstance(default, int | float)
    if isinstance(value, list) and scalar:
        raise StudyError(f"{name} takes one value. To sweep it, write {name} = {{ grid = {value} }}.")
    if type(value) not in kinds and (None not in declared or (scalar and not number)):
        wanted = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        choices = " or ".join(text for kind, text in wanted.items() if kind in kinds)
        raise StudyError(f"{name} must be {choices}, not {value!r}.")
    return value


def plain(value: Any) -> Any:
    """`value` as strict JSON, which has no infinity or NaN."""
    return json.loads(json.dumps(value), parse_constant=lambda name: str(float(name)))
