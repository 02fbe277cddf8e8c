"""Fields that declare the values they can take, for the package's learners and their parts."""

import dataclasses
from collections.abc import Collection
from functools import partial
from typing import Any, ClassVar, dataclass_transform, get_args

from levis_jax._host.scalars import check_choice, check_count, check_number
from levis_jax._numerics.frozen import Frozen, static


def number(*, default: Any = dataclasses.MISSING, **limits: Any) -> Any:
    """With the limits of `check_number`."""
    return dataclasses.field(default=default, metadata={"check": partial(check_number, **limits)})


def whole_number(*, default: int | None, static: bool = False, **limits: Any) -> Any:
    """With the limits of `check_count`. A `static` one is compiled in."""
    metadata = {"check": partial(check_count, **limits), "static": static}
    return dataclasses.field(default=default, metadata=metadata)


def choice(choices: Collection[str], *, default: str) -> Any:
    return dataclasses.field(default=default, metadata={"check": partial(check_choice, choices=choices)})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static, number))
class Checked(Frozen):
    """Raises ValueError if such a field has another value. It may be None if its annotation says so."""

    _checked: ClassVar[dict[str, Any]] = {}  # inherited, so that a field with a new default keeps its check

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._checked = cls._checked | {x.name: x for x in dataclasses.fields(cls) if "check" in x.metadata}

    def __post_init__(self) -> None:
        for name, field in self._checked.items():
            if getattr(self, name) is not None or type(None) not in get_args(field.type):
                field.metadata["check"](name, getattr(self, name))
