"""The contents of manifest.json."""

import hashlib
import json
from typing import Any, Literal, Self

import pydantic

from levis_jax.learners import BUILT_IN, StepLearner
from levis_jax.study.spelling import printable
from levis_jax.study.storage import ranges

FORMAT = 3  # which this version writes. It reads the older ones too.


class _Record(pydantic.BaseModel):
    """Keys that a later version wrote are kept, and written back."""

    model_config = pydantic.ConfigDict(frozen=True, extra="allow")

    @property
    def unknown(self) -> dict[str, Any]:
        return self.model_extra or {}

    def changed(self, /, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Part(_Record):
    """The problem or the learner of a cell."""

    name: str
    label: str  # the table's label, the same at every point of its grids
    title: str  # the label with the values that tell this point from the others
    parameters: dict[str, Any]  # defaults included
    given: list[str]  # the parameters that the spec sets
    derived: list[str] = []  # the parameters that were computed from the true problem
    hashes: dict[str, str] = {}  # of the problem's content, or of the user's source files
    code: dict[str, str] = {}  # of the user's code and its local imports, in a study from version 0.1
    computes: str | None = None  # for a learner with code of the user's: the parts of its `Fingerprint`
    traced_with: str | None = None
    source: str | None = None  # and the `code_digest` of that code
    patched: bool = False  # whether the package or one of its libraries was patched
    revision: int = 1  # of a built-in learner
    math_label: str | None = None  # in place of `label`, in figures and in LaTeX
    worst: list[str] = []  # of a problem: the parameters whose worst value is chosen for each learner
    unshown: list[str] = []  # the parameters that labels leave out, once their values are chosen
    chosen_title: str | None = None  # the title then, if it is another

    @pydantic.field_validator("label", "title", "math_label", "chosen_title")
    @classmethod
    def _printable(cls, text: str | None) -> str | None:
        return text and printable(text)


class Goal(_Record):
    """What a cell's number of seeds was chosen to reach."""

    within: float  # half of the interval, as a share of the mean
    metric: str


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
    random_regret: float | None = None  # of random play in an episode, for one problem where it is finite
    visits: bool = False
    curves: list[str] = []  # those that it has of "static_regret" and "policy_gap"
    changes: list[int] | None = None  # as in `Runs`. `optimal_value` is then the mean over the episodes.
    time_limit: float | None = None  # the seconds after which a chunk of its seeds is stored as it stands
    stepwise: bool | None = None  # whether the learner is a `StepLearner`. An older cell does not say.
    info: dict[str, list[int]] = {}  # the shape of each number that the learner reports
    dtype: str | None = None  # this and `seeds` are the study's, up to format 2
    seeds: list[tuple[int, int]] = []
    goal: Goal | None = None
    looks: int = 1  # the seed counts at which a goal could have stopped it
    removed: bool = False  # its files are gone, and its folder's number is never used again
    token: str | None = None  # from its content when it was created, and repeated in its files
    # For the slots that fingerprints cannot tell from this cell: whether their seeds came out as stored.
    replayed: dict[int, bool] = pydantic.Field(default={}, exclude=True)

    def with_token(self) -> "CellRecord":
        keys = {"name", "parameters", "computes", "hashes", "source", "revision"}
        learner = self.learner.model_dump(include=keys, exclude={"parameters": {*self.learner.derived}})
        run = self.model_dump(include={"episodes", "checkpoints", "dtype", "engine"})
        run |= self.model_dump(include={"visits", "curves"}, exclude_defaults=True)
        cap = self.max_steps_given and self.max_steps
        return self.changed(token=hashed([self.problem.hashes, learner, run, cap]))

    @property
    def requested(self) -> list[range]:
        return [range(*ends) for ends in self.seeds]

    def asking(self, seeds: list[range]) -> "CellRecord":
        """With these seeds asked for too."""
        return self.changed(seeds=ranges.ends(self.requested + seeds))

    @property
    def leaps(self) -> bool:
        return self.engine == "leaps"

    @property
    def by_steps(self) -> bool:
        """Whether it makes no plans, so that its coverage and optimism were looked at only at checkpoints."""
        if self.stepwise is None:
            return issubclass(BUILT_IN.get(self.learner.name, object), StepLearner)
        return self.stepwise

    @property
    def title(self) -> str:
        return f"{self.learner.title} on {self.problem.title}, {self.episodes:,} episodes"


class Machine(_Record):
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
    format: Literal[1, 2, 3] = 1
    id: str  # repeated in every NPZ file, which ties the file to this study
    spec: dict[str, Any]
    dtype: Literal["float32", "float64"]
    seeds: list[tuple[int, int]]  # the ranges that were asked for, each without its end
    environments: list[Machine]
    cells: list[CellRecord]  # every one that the study has had. A cell's *slot* is its place here.
    shown: list[int] = []  # the slots of the study's cells, in order. The others are retired.
    undecided: bool = False  # whether tuning or a goal may still ask for more seeds

    @property
    def requested(self) -> list[range]:
        return [range(*ends) for ends in self.seeds]

    @property
    def shown_cells(self) -> list[CellRecord]:
        return [self.cells[slot] for slot in self.shown]

    @property
    def retired(self) -> list[int]:
        shown = set(self.shown)
        return [slot for slot, cell in enumerate(self.cells) if slot not in shown and not cell.removed]

    def migrated(self) -> "Manifest":
        """With what formats 1 and 2 imply written out."""
        if self.format > 2:
            return self
        cells = [cell.changed(dtype=self.dtype, seeds=self.seeds) for cell in self.cells]
        return self.changed(cells=cells, shown=list(range(len(cells))), undecided=False)

    def revised(self, **changes: Any) -> "Manifest":
        """With these changes, in the newest format."""
        new = self.changed(**changes)
        seeds = ranges.ends(part for slot in new.shown for part in new.cells[slot].requested)
        return new.changed(seeds=seeds, format=FORMAT)


def hashed(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
