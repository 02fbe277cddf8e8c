"""The keys of a spec, and the values that each may take."""

import decimal
import difflib
import json
import math
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, JsonValue, Tag

from levis_jax.learners import BUILT_IN, Learner
from levis_jax.problems import SSP, Changing
from levis_jax.simulation.engines import ENGINES
from levis_jax.simulation.request import MAX_LEAPT_EPISODES, MAX_LEAPT_STEPS, MAX_SEED
from levis_jax.study.spelling import match
from levis_jax.study.storage.store import CURVES

MAX_TRUTHS = 10**6
HELD_OUT = 32  # seeds at most, that choose the worst values unless the spec says how many
FIRST_LOOK = 32  # seeds, before a goal is first judged
T = TypeVar("T")
_RANGE_KEYS = ("from", "to", "points", "step", "scale")
MOST_POINTS = 10_000
_FORMS = 'Write { from = 0, to = 1, step = 0.25 }, or { from = 0.01, to = 1, points = 5, scale = "log" }.'


def _count(limit: int, least: int = 1) -> BeforeValidator:
    def check(value: Any) -> int:
        if isinstance(value, list):
            raise ValueError(f"takes one number, not a list. A sweep is written {{ grid = {value} }}.")
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError(f"must be a number, not {value!r}.")
        if value > limit:
            raise ValueError(f"{value:,.0f} is above the limit of {limit:,}.")
        if not value >= least or value != int(value):
            raise ValueError(f"must be a whole number from {least} to {limit:,}, not {value}.")
        return int(value)

    return BeforeValidator(check)


def _as_toml(value: Any) -> Any:
    """For `json.dumps`: Python's paths and NumPy values, as the types that TOML would give."""
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, range | np.ndarray | np.generic):
        return np.asarray(value).tolist()
    raise ValueError(f"an argument holds numbers, text or lists, not {value!r}. Name code as 'module:name'.")


def _tables(given: Any) -> list[Mapping[str, Any]]:
    """One problem or learner, a list of them, or objects by their labels. A name may stand for a table."""
    labelled = isinstance(given, Mapping) and given and "name" not in given
    if labelled and all(isinstance(x, SSP | Changing | Learner) or callable(x) for x in given.values()):
        return [{"name": each, "label": label} for label, each in given.items()]
    listed = given if isinstance(given, list | tuple) else [given]
    return [each if isinstance(each, Mapping) else {"name": each} for each in listed]


def _one_of(choices: Collection[str], what: str) -> BeforeValidator:
    return BeforeValidator(lambda value: match(value, choices, what) if isinstance(value, str) else value)


def _share(value: Any) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        value = float(value.strip().removesuffix("%")) / 100
    if type(value) not in (int, float) or not 0 < value < 1:
        raise ValueError(f'must be a share between 0 and 1, such as 0.02 or "2%", not {value!r}.')
    return value


def _mathematics(text: str) -> str:
    from matplotlib.mathtext import MathTextParser

    if not text.isprintable():
        raise ValueError(
            f"{text!r} has a control character. Put it in single quotes, which keep a backslash."
        )
    if text.replace(r"\$", "").count("$") % 2:
        raise ValueError(f"{text!r} has a $ that is not closed.")
    try:
        MathTextParser("path").parse(text)
    except ValueError as error:
        raise ValueError(f"Matplotlib cannot typeset it: {' '.join(str(error).split())}") from None
    return text


class _Table(pydantic.BaseModel):
    """A TOML table whose keys may be in any letter case."""

    model_config = pydantic.ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _spell(cls, table: dict[str, Any]) -> dict[str, Any]:
        return cls._spelled(table, cls.model_fields)

    @classmethod
    def _spelled(cls, table: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
        spelled = {}
        for key, value in table.items():
            own = cls.model_config.get("extra") != "allow" or str(key).lower().replace("-", "_") in keys
            name = match(str(key), keys, "key") if own else str(key)
            if name in spelled:
                raise ValueError(f"{name} is set twice.")
            nested = own and name in ("problem", "learner")  # which may hold objects
            spelled[name] = value if nested else json.loads(json.dumps(value, default=_as_toml))
        return spelled


class Grid(_Table, Generic[T]):
    """Values to sweep. Grids with the same `link` move together, and all others are crossed."""

    grid: Annotated[list[T], Field(min_length=1)]
    link: str | None = None
    worst: bool | None = None  # whether each learner is reported at the value with its most regret
    show: bool | None = None  # False keeps the value that was chosen out of labels
    _whole: ClassVar[bool] = False

    @classmethod
    def _spelled(cls, table: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
        """A range becomes its values. It may stand in the table itself, or under `grid` or `worst`."""
        table = super()._spelled(table, [*keys, *_RANGE_KEYS])
        if not isinstance(table.get("worst"), bool | None):
            if "grid" in table:
                raise ValueError("give either grid or worst, not both.")
            table |= {"grid": table["worst"], "worst": True}
        span = {key: table.pop(key) for key in _RANGE_KEYS if key in table}
        if span and "grid" in table:
            raise ValueError("give either grid or a range, not both.")
        if isinstance(table.get("grid"), dict):
            span = super()._spelled(table["grid"], _RANGE_KEYS)
        if span:
            values = _range_values(span)
            table["grid"] = list(dict.fromkeys(map(round, values))) if cls._whole else values
        return table


class CountGrid(Grid[T], Generic[T]):
    _whole = True  # a range of episodes or steps is rounded


class SeedGoal(_Table):
    """Seeds are added until half of the interval on the last mean is `within` this share of the mean."""

    within: Annotated[float, BeforeValidator(_share)]
    most: Annotated[int, _count(MAX_SEED // 2, least=2)]
    metric: Annotated[str, _one_of(CURVES, "metric")] = "gap_regret"

    @property
    def looks(self) -> list[int]:
        """The counts at which the goal is judged."""
        doubled = (FIRST_LOOK << power for power in range(self.most.bit_length()))
        return [*(count for count in doubled if count < self.most), self.most]


def _one_or_table(kind: Any, table: Any) -> Any:
    return Annotated[
        Annotated[kind, Tag("")] | Annotated[table, Tag(" ")],
        Discriminator(lambda value: " " if isinstance(value, dict | _Table) else ""),
    ]


_Episodes = Annotated[int, _count(MAX_LEAPT_EPISODES)]
_Steps = Annotated[int, _count(MAX_LEAPT_STEPS)]
_Parameter = _one_or_table(JsonValue, Grid[JsonValue])


class SpecTable(_Table):
    """A `[[learner]]` table. The keys that are not named here go to the constructor."""

    model_config = pydantic.ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _Parameter]  # type: ignore[valid-type]

    name: str | None = None
    label: Annotated[str, Field(min_length=1)] | None = None
    math_label: Annotated[str, Field(min_length=1), AfterValidator(_mathematics)] | None = None
    _source: Any = None  # the user's object, where the name is not to be looked up

    @property
    def parameters(self) -> dict[str, Any]:
        return self.__pydantic_extra__

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _with_source(cls, table: Mapping[str, Any], validate: Callable[[Any], Self]) -> Self:
        source = table.get("name")
        name = next((name for name, each in BUILT_IN.items() if source is each), source)
        if isinstance(name, str | int | float | None):
            return validate({**table, "name": name} if name else dict(table))
        own = getattr(source, "__name__", type(source).__name__).strip("<>")
        entry = validate({**table, "name": f"object:{own}"})
        entry._source = source
        return entry

    @pydantic.model_validator(mode="after")
    def _named(self) -> Self:
        file = self.file if isinstance(self, ProblemEntry) else None
        if self.name is None and file is None:
            for key in self.parameters:
                if close := difflib.get_close_matches(key.lower(), type(self).model_fields, n=1):
                    raise ValueError(f"there is no name, but there is {key!r}. Did you mean {close[0]!r}?")
            raise ValueError("the key 'name' is missing.")
        if self.name is not None and file is not None:
            raise ValueError("give either name or file, not both.")
        return self


class ProblemEntry(SpecTable):
    """A `[problem]` table."""

    file: str | None = None
    truths: Annotated[int, _count(MAX_TRUTHS)] | None = None

    @classmethod
    def _spelled(cls, table: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
        """The two tables that a file's reader takes are not grids, and pass as lists of pairs."""
        table = super()._spelled(table, keys)
        for key, value in table.items() if "file" in table else ():
            plain = isinstance(value, dict) and not {"grid", "worst"} & value.keys()
            if plain and key.lower() in ("headers", "constants"):
                table[key] = [list(pair) for pair in value.items()]
        return table


class Settings(_Table):
    """The keys above a spec's first table."""

    episodes: _one_or_table(_Episodes, CountGrid[_Episodes])  # type: ignore[valid-type]
    seeds: _one_or_table(Annotated[int, _count(MAX_SEED)], SeedGoal)  # type: ignore[valid-type]
    tune: Annotated[int, _count(MAX_SEED // 2)] | None = None
    held_out: Annotated[int, _count(MAX_SEED // 2)] | None = None
    dtype: Annotated[Literal["float32", "float64"] | None, _one_of(("float32", "float64"), "dtype")] = None
    engine: Annotated[str | None, _one_of(("auto", *ENGINES), "engine")] = None
    checkpoints: list[_Episodes] | None = None
    visits: bool | None = None
    policy_gap: bool | None = None
    max_steps: _one_or_table(_Steps, CountGrid[_Steps]) | None = None  # type: ignore[valid-type]

    @pydantic.model_validator(mode="after")
    def _reachable(self) -> Self:
        longest = max(self.episodes.grid) if isinstance(self.episodes, Grid) else self.episodes
        if self.checkpoints and max(self.checkpoints) > longest:
            raise ValueError(f"checkpoints: {max(self.checkpoints):,} is beyond the {longest:,} episodes.")
        if self.tune and self.held_out:
            raise ValueError("give either tune or held_out: the seeds of tune also choose the worst values.")
        if self.choosing + self.most_seeds > MAX_SEED:
            key = "tune" if self.tune else "held_out"
            raise ValueError(f"{key} and seeds together are above the limit of {MAX_SEED:,}.")
        return self

    @property
    def goal(self) -> SeedGoal | None:
        return self.seeds if isinstance(self.seeds, SeedGoal) else None

    @property
    def choosing(self) -> int:
        """The seeds that choose among cells, and are not reported."""
        return self.tune or self.held_out or 0

    def holding_out(self) -> Self:
        """With the default number of seeds to choose the worst values, unless some are set aside already."""
        return self if self.choosing else self.model_copy(update={"held_out": min(self.most_seeds, HELD_OUT)})

    @property
    def most_seeds(self) -> int:
        """Of those that are reported."""
        return self.goal.most if self.goal else self.seeds


class Spec(Settings):
    """A whole spec."""

    problem: Annotated[list[ProblemEntry], BeforeValidator(_tables), Field(min_length=1)]
    learner: Annotated[list[SpecTable], BeforeValidator(_tables), Field(min_length=1)]

    @property
    def parameters(self) -> dict[str, Any]:
        """The keys that may be grids, as those of a table may."""
        return {"episodes": self.episodes, "max_steps": self.max_steps}


def _range_values(span: dict[str, Any]) -> list[int | float]:
    """With both ends. They have 12 digits, so that a 0.3 among them is the 0.3 that one types."""
    if "from" not in span or "to" not in span or ("points" in span) == ("step" in span):
        raise ValueError(f"a range needs from and to, and either points or step. {_FORMS}")
    for key, value in span.items():
        if key != "scale" and not (type(value) in (int, float) and math.isfinite(value)):
            raise ValueError(f"{key} must be a finite number, not {value!r}.")
    first, last = span["from"], span["to"]
    scale = match(str(span.get("scale", "linear")), ("linear", "log", "logarithmic"), "scale")
    if scale != "linear" and ("step" in span or min(first, last) <= 0):
        raise ValueError(f"a log range needs points, and ends above 0. {_FORMS}")
    start, stop = decimal.Decimal(str(first)), decimal.Decimal(str(last))
    if "step" in span:
        if span["step"] == 0 or (steps := (stop - start) / decimal.Decimal(str(span["step"]))) < 0:
            raise ValueError(f"steps of {span['step']} never lead from {first} to {last}.")
        count, stride = int(steps) + 1, decimal.Decimal(str(span["step"]))
    else:
        if (count := span["points"]) != int(count) or count < 2:
            raise ValueError(f"points must be a whole number of at least 2, not {count}.")
        stride = (stop - start) / (int(count) - 1)
    if count > MOST_POINTS:
        raise ValueError(f"the range has {count:,.0f} values, and the limit is {MOST_POINTS:,}.")
    if scale == "linear":
        exact = [round(float(start + stride * place), 15 - stride.adjusted()) for place in range(int(count))]
    else:
        exact = np.geomspace(first, last, int(count)).tolist()
    values = [x if x.is_integer() else float(f"{x:.12g}") for x in exact]
    whole = isinstance(first, int) and isinstance(last, int) and all(x.is_integer() for x in values)
    return [int(x) if whole else x for x in values]
