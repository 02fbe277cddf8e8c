"""The contents of manifest.json, and what makes two studies the same."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, Literal

import pydantic

from levis_jax.study.storage import ranges

FORMAT = 2  # the newest that this version reads


class _Record(pydantic.BaseModel):
    """Keys that a later version wrote are kept, and written back."""

    model_config = pydantic.ConfigDict(frozen=True, extra="allow")


class Part(_Record):
    """The problem or the learner of a cell."""

    name: str
    label: str  # the table's label, the same at every point of its grids
    title: str  # the label with the values that tell this point from the others
    parameters: dict[str, Any]  # defaults included
    given: list[str]  # the parameters that the spec sets
    derived: list[str] = []  # the parameters that were computed from the true problem
    hashes: dict[str, str] = {}  # of the problem's content, or of the user's source files


class CellRecord(_Record):
    """One learner on one problem for one number of episodes."""

    problem: Part
    learner: Part
    episodes: int
    checkpoints: list[int]
    max_steps: int
    max_steps_given: bool
    optimal_value: float  # V* of the start
    b_star: float
    warnings: list[str]
    engine: str = "steps"
    truths: int = 1  # with several, `optimal_value` is their mean, and `b_star` and `misfit` their largest
    misfit: float = 0.0
    info: dict[str, list[int]] = {}  # the shape of each number that the learner reports

    @property
    def leaps(self) -> bool:
        return self.engine == "leaps"

    @property
    def title(self) -> str:
        return f"{self.learner.title} on {self.problem.title}, {self.episodes:,} episodes"


class Environment(_Record):
    """What some of the seeds ran on."""

    versions: dict[str, str]
    platform: str
    device: str
    devices: int  # in each process
    processes: int

    def describe(self, dtype: str) -> str:
        hosts = f" in each of {self.processes} processes" if self.processes > 1 else ""
        return f"Device: {self.devices} × {self.device}{hosts}, {dtype}, jax {self.versions['jax']}"


class Manifest(_Record):
    format: Literal[1, 2] = 1
    id: str  # repeated in every NPZ file, which ties the file to this study
    spec: dict[str, Any]
    dtype: Literal["float32", "float64"]
    seeds: list[tuple[int, int]]  # the ranges that were asked for, each without its end
    environments: list[Environment]
    cells: list[CellRecord]

    @property
    def requested(self) -> list[range]:
        return [range(*ends) for ends in self.seeds]

    def joined(self, other: "Manifest") -> "Manifest":
        """This study, with the seeds and environments of an equal one."""
        new = [each for each in other.environments if each not in self.environments]
        seeds = [(part.start, part.stop) for part in ranges.union(self.requested + other.requested)]
        spec = self.spec | {"seeds": max(self.spec["seeds"], other.spec["seeds"])}
        unknown = (other.model_extra or {}) | (self.model_extra or {})
        changed = {"spec": spec, "seeds": seeds, "environments": self.environments + new}
        return self.model_copy(update=unknown | changed)

    def differences(self, other: "Manifest") -> Iterator[str]:
        """Why the seeds of `other` cannot be pooled with these."""
        if self.dtype != other.dtype:
            yield f"dtype is {other.dtype}, not {self.dtype}"
        if len(self.cells) != len(other.cells):
            yield f"the number of cells is {len(other.cells)}, not {len(self.cells)}"
            return
        for old, new in zip(self.cells, other.cells, strict=True):
            yield from part_differences("problem", old.problem, new.problem)
            yield from part_differences("learner", old.learner, new.learner)
            if old.episodes != new.episodes:
                yield f"episodes is {new.episodes}, not {old.episodes}"
            elif old.checkpoints != new.checkpoints:
                yield "the checkpoints differ"
            if old.info != new.info:
                yield f"the info of the learner {old.learner.label!r} is {new.info}, not {old.info}"
            if old.leaps != new.leaps:
                yield f"the engine is {new.engine}, not {old.engine}"
            if (old.max_steps_given or new.max_steps_given) and old.max_steps != new.max_steps:
                yield f"max_steps is {new.max_steps}, not {old.max_steps}"


def part_differences(role: str, old: Part, new: Part) -> Iterator[str]:
    if (old.name, old.label) != (new.name, new.label):
        yield f"the {role} is {new.label!r} ({new.name}), not {old.label!r} ({old.name})"
        return
    # A parameter that a later version adds does not count until it is set. A derived value can differ
    # between machines in its last bit, and the problem's hash already settles it.
    compared = (old.parameters.keys() & new.parameters.keys()) | {*old.given, *new.given}
    for key in sorted(compared - (set(old.derived) & set(new.derived))):
        before, after = old.parameters.get(key), new.parameters.get(key)
        if before != after:
            yield f"{key} of the {role} {old.label!r} is {after!r}, not {before!r}"
    for key in sorted(old.hashes.keys() | new.hashes.keys()):
        if old.hashes.get(key) != new.hashes.get(key):
            yield f"the {key} of the {role} {old.label!r} has changed"


def format_of(cells: list[CellRecord]) -> Literal[1, 2]:
    """2 if a cell leaps. A version that knows only format 1 would add stepped seeds, and must refuse."""
    return 2 if any(cell.leaps for cell in cells) else 1


def identify(dtype: str, cells: list[CellRecord]) -> str:
    """The id of a new study."""
    content = json.dumps([dtype, [cell.model_dump(exclude={"warnings"}) for cell in cells]], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:32]
