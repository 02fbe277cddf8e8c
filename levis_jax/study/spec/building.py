"""Building the problem and the learner that a table of a spec names."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from levis_jax import instances
from levis_jax.learners import BUILT_IN, FixedPolicy, Learner
from levis_jax.problems import SSP, solve
from levis_jax.problems.files import load_problem
from levis_jax.study.errors import StudyError
from levis_jax.study.spec.grids import Choice
from levis_jax.study.spec.references import explain, find, is_reference
from levis_jax.study.spec.schema import Spec
from levis_jax.study.spec.signatures import Signature, plain
from levis_jax.study.spelling import match
from levis_jax.study.storage.manifest import Part

_LABELS = {
    "levis": "LEVIS",
    "tight_levis": "Tight LEVIS",
    "bernstein_levis": "Bernstein LEVIS",
    "optimal": "Optimal policy",
}


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Report any failure as a fault of this place in the spec."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, StudyError) else explain(error)
        raise StudyError(f"{place}: {cause}") from error


class Problem:
    """A problem, its record, and its exact solutions."""

    def __init__(self, choice: Choice, folder: Path) -> None:
        if file := getattr(choice.entry, "file", None):
            name, label, function = "file", Path(file).stem, lambda: load_problem(folder / file)
        else:
            built_in = {key: getattr(instances, key) for key in instances.__all__}
            functions = {key: value for key, value in built_in.items() if inspect.isfunction(value)}
            name, function, _ = _constructor(choice, functions, "problem", folder)
            label = name.rpartition(":")[2]
        signature = Signature(function)
        arguments = _arguments(choice, signature, name)
        signature.require(arguments)
        self.ssp: SSP = function(**arguments)
        if not isinstance(self.ssp, SSP):
            raise StudyError(
                f"{name} returned {type(self.ssp).__name__}, not a problem such as from_features gives."
            )
        self.record = _record(
            choice, signature, arguments, name, label, {"content": self.ssp.fingerprint()}, {}
        )
        self._solutions: dict[float, Any] = {}

    def solution(self, cost_floor: float = 0.0) -> Any:
        if cost_floor not in self._solutions:
            self._solutions[cost_floor] = solve(self.ssp, cost_floor=cost_floor)
        return self._solutions[cost_floor]


def build_learner(choice: Choice, problem: Problem, folder: Path) -> tuple[Learner, Part]:
    built_in = {**BUILT_IN, "optimal": lambda: FixedPolicy(problem.solution().policy)}
    name, function, source = _constructor(choice, built_in, "learner", folder)
    signature = Signature(function)
    given = _arguments(choice, signature, name)
    arguments, derived, sources = dict(given), {}, {"source code": source}
    for key, value in given.items():
        if is_reference(value) and (key == "radius" or name in built_in):
            arguments[key], sources[f"source code of the {key}"] = find(value, folder)
    if "value_bound" in signature.named and "value_bound" not in given:
        floor = (signature.defaults() | given).get("cost_floor") or 0.0
        derived["value_bound"] = max(1.0, float(problem.solution(floor).b_star))
    signature.require(arguments | derived)
    learner = function(**arguments, **derived)
    if not isinstance(learner, Learner):
        raise StudyError(f"{name} gave {type(learner).__name__}, which is not a levis_jax.Learner.")
    default = name.replace("_", " ").capitalize() if name in built_in else name.rpartition(":")[2]
    hashes = {key: digest for key, digest in sources.items() if digest}
    # A user's function may scale the radius under another name, and the legend must still show it.
    scale = learner.declare().radius_scale
    implied = {"radius_scale": float(scale)} if isinstance(scale, int | float) else {}
    record = _record(choice, signature, given, name, _LABELS.get(name, default), hashes, implied)
    return learner, record.model_copy(
        update={"parameters": record.parameters | derived, "derived": [*derived]}
    )


def _constructor(
    choice: Choice, built_in: dict[str, Any], role: str, folder: Path
) -> tuple[str, Callable[..., Any], str | None]:
    name = str(choice.entry.name).strip()
    if is_reference(name):
        return name, *find(name, folder)
    try:
        name = match(name, built_in, role)
    except StudyError as error:
        own = "Your own is 'module:name'" + (", or file = 'problem.npz'." if role == "problem" else ".")
        raise StudyError(f"{error} {own}") from None
    return name, built_in[name], None


def _arguments(choice: Choice, signature: Signature, name: str) -> dict[str, Any]:
    arguments = {}
    for spelling, value in choice.values.items():
        if spelling in Spec.model_fields and spelling not in signature.named and not signature.open:
            raise StudyError(f"the key {spelling!r} belongs above the first table of the spec.")
        key = signature.key(spelling, also=type(choice.entry).model_fields)
        if key in arguments:
            raise StudyError(f"{key} is set twice.")
        option = isinstance(value, str) and not is_reference(value) and not is_reference(name)
        arguments[key] = signature.convert(key, value.lower() if option else value)
    return arguments


def _record(
    choice: Choice,
    signature: Signature,
    given: dict[str, Any],
    name: str,
    label: str,
    hashes: dict[str, str],
    implied: dict[str, Any],
) -> Part:
    """A title shows what is swept, a scaled radius and, with no label to speak for them, other settings."""
    defaults = signature.defaults()
    swept = {signature.key(key) for key in choice.swept}
    changed = {key for key, value in given.items() if key not in defaults or value != defaults[key]}
    short = {key for key in changed if choice.entry.label is None and len(_show(given[key])) <= 40}
    parameters = defaults | given | implied
    scaled = {"radius_scale"} if parameters.get("radius_scale", 1) not in (1, None) else set()
    shown = [f"{key} = {_show(value)}" for key, value in parameters.items() if key in swept | short | scaled]
    label = choice.entry.label or label
    title = f"{label} ({', '.join(shown)})" if shown else label
    return Part(
        name=name, label=label, title=title, parameters=plain(parameters), given=[*given], hashes=hashes
    )


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_show, value))}]"
    return (
        f"{value:g}"
        if isinstance(value, float)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )
