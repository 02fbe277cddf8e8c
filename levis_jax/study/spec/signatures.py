"""From the values in a spec to the arguments of a function."""

import copy
import inspect
import math
import typing
from collections.abc import Callable, Collection
from typing import Any, Self

from levis_jax._host.errors import StudyError
from levis_jax.study.spelling import match

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_SCALARS = {kind.__name__: kind for kind in (bool, int, float, str)}


class Signature:
    """The keyword parameters of a problem's or a learner's constructor."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        self.named = {each.name: each for each in parameters if each.kind in _NAMED}
        self.required = {name for name, each in self.named.items() if each.default is each.empty}
        self.open = any(each.kind is each.VAR_KEYWORD for each in parameters)

    def plus(self, name: str, kind: type) -> Self:
        """With one more parameter that may be left out, and has no default to record."""
        wider = copy.copy(self)
        wider.named = {name: inspect.Parameter(name, _NAMED[1], annotation=kind)} | self.named
        return wider

    def key(self, key: str, *, also: Collection[str] = ()) -> str:
        """The parameter that `key` spells. An error suggests the keys in `also` too."""
        return key if self.open else match(key, [*self.named, *also], "key")

    def defaults(self) -> dict[str, Any]:
        """The defaults that JSON can hold."""
        simple = (*_SCALARS.values(), type(None))
        return {name: each.default for name, each in self.named.items() if isinstance(each.default, simple)}

    def require(self, given: Collection[str]) -> None:
        for name in self.named:
            if name in self.required and name not in given:
                raise StudyError(f"the key {name!r} is missing.")

    def convert(self, name: str, value: Any) -> Any:
        """`value` as the type that the parameter declares, or else as the type of its default."""
        if name not in self.named:
            return value
        annotation, default = self.named[name].annotation, self.named[name].default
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
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
