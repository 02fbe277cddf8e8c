"""Building the problem and the learner that a table of a spec names."""

import contextlib
import functools
import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from levis_jax import instances
from levis_jax._host.errors import StudyError, is_blamed
from levis_jax._host.user_code import code_digest, sources_of
from levis_jax.learners import BUILT_IN, FixedPolicy, Learner, Restarted, UniformRandom
from levis_jax.problems import SSP, Changing, Solution, evaluate
from levis_jax.problems.coherence import require_one_model, require_room_for_problems
from levis_jax.problems.exact.batches import solve_all
from levis_jax.problems.exact.chains import IllConditionedError
from levis_jax.problems.files import load_problem
from levis_jax.problems.schema import joint_fingerprint
from levis_jax.study.spec.points import Choice, Point
from levis_jax.study.spec.references import Found, explain, find, is_reference
from levis_jax.study.spec.schema import Spec
from levis_jax.study.spec.signatures import Signature, plain
from levis_jax.study.spelling import match, show
from levis_jax.study.storage.manifest import Part

RESTART = "restart_every"  # a key of any learner's table, unless that has such a parameter itself
_LABELS = {
    "levis": "LEVIS",
    "tight_levis": "Tight LEVIS",
    "bernstein_levis": "Bernstein LEVIS",
    "likelihood_levis": "Likelihood LEVIS",
    "home_levis": "HOME LEVIS",
    "anytime_levis": "Anytime LEVIS",
    "q_learning": "Q-learning",
    "real_time_betting": "Real-time betting",
    "eb_ssp": "EB-SSP",
    "bernstein_ssp": "Bernstein-SSP",
    "uc_ssp": "UC-SSP",
    "vi_ssp": "VI-SSP",
    "o_reps": "O-REPS",
    "optimal": "Optimal policy",
}


@contextlib.contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Hold warnings back. The list has their texts once the block has ended."""
    said: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield said
    said += [str(each.message) for each in caught if issubclass(each.category, UserWarning)]


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Report any failure as a fault of this place in the spec."""
    try:
        yield
    except Exception as error:
        if is_blamed(error):
            raise
        cause = str(error) if isinstance(error, StudyError) else explain(error)
        raise StudyError(f"{place}: {cause}") from error


class Builder:
    """Builds what choices name, and each problem only once. Files and modules are looked for in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._problems = folder, dict[str, Problem]()

    def problem(self, choice: Choice) -> "Problem":
        key = repr((choice.place, choice.values))
        if key not in self._problems or self._problems[key].episodes not in (None, choice.episodes):
            with blaming(choice.place), noting_warnings() as said:
                problem = Problem(choice, self._folder)
                problem.solutions()
            self._problems[key], problem.warnings = problem, said
        return self._problems[key]

    def learner(self, point: Point) -> tuple[Learner, Part]:
        problem = self.problem(point.problem)
        with blaming(point.learner.place):
            return _learner(point.learner, problem, self._folder)


class Problem:
    """A problem or several truths, their record, and their exact solutions."""

    def __init__(self, choice: Choice, folder: Path) -> None:
        if file := getattr(choice.entry, "file", None):
            name, label = "file", Path(file).stem
            found = Found(lambda **options: load_problem(folder / file, **options))
        else:
            built_in = {key: getattr(instances, key) for key in instances.__all__}
            functions = {key: value for key, value in built_in.items() if inspect.isfunction(value)}
            name, found = _constructor(choice, functions, "problem", folder)
            label = choice.place.capitalize() if _is_made(choice.source) else name.rpartition(":")[2]
        signature = Signature(found.function)
        arguments = _arguments(choice, signature, name)
        # A default of the user's own stays. It need not mean a study's K.
        follows = "episodes" in (signature.named if name in instances.__all__ else signature.required)
        self.episodes = choice.episodes if follows and "episodes" not in arguments else None
        if self.episodes:
            arguments["episodes"] = self.episodes
        self.truths = _truths(name, found.function, arguments, getattr(choice.entry, "truths", None))
        self.changing = self.truths if isinstance(self.truths, Changing) else None
        self.count = 1 if self.changing else len(self.truths)  # of the problems that seeds are dealt to
        self.first: Any = self.changing or self.truths[0]
        content = self.first.fingerprint() if self.count == 1 else joint_fingerprint(self.truths)
        self.record = _record(choice, signature, arguments, name, label, {"content": content}, {})
        self.warnings: list[str] = []
        self._solutions: dict[float, list[Solution]] = {}

    def solutions(self, cost_floor: float = 0.0) -> list[Solution]:
        if cost_floor not in self._solutions:
            self._solutions[cost_floor] = solve_all(self.truths, cost_floor)
        return self._solutions[cost_floor]

    def optimal_value(self, episodes: int) -> float:
        """V* of the start, as a mean over the truths or the episodes."""
        weights = self.changing.episodes_of_each(episodes) if self.changing else None
        return float(np.average([each.start_value for each in self.solutions()], weights=weights))

    def b_star(self, cost_floor: float = 0.0) -> float:
        return max(each.b_star for each in self.solutions(cost_floor))

    @functools.cached_property
    def random_regret(self) -> float | None:
        """Random play's in an episode. None for several truths, or if it is too large to compute."""
        ssp, value = self.truths[0], math.inf
        if len(self.truths) == 1:
            with contextlib.suppress(IllConditionedError):
                value = evaluate(ssp, UniformRandom()._fixed_policy(ssp.model)).start_value
        return value - self.solutions()[0].start_value if math.isfinite(value) else None

    def optimal(self) -> Learner:
        if len(self.truths) > 1:
            raise StudyError("no one policy is optimal for several problems. Its gap regret would be 0.")
        return FixedPolicy(self.solutions()[0].policy)


def _truths(
    name: str, function: Callable[..., Any], arguments: dict[str, Any], count: int | None
) -> Sequence[SSP]:
    """What the function returns: a problem, a list of them, or with `count` one for each `seed`."""
    signature = Signature(function)
    if count is not None and "truths" in signature.named:
        raise StudyError(
            f"truths is the spec's own key, so it cannot set the parameter of {name} that has this name. "
            "Rename the parameter, in the function and in the spec."
        )
    if count is not None and ("seed" in arguments or "seed" not in signature.named):
        raise StudyError(f"truths needs {name} to have a parameter `seed`, and the spec not to set it.")
    signature.require(arguments if count is None else [*arguments, "seed"])
    if count is None:
        returned = function(**arguments)
        if isinstance(returned, Changing):
            return returned
        truths = list(returned) if isinstance(returned, list | tuple) and returned else [returned]
    else:
        truths = [function(**arguments, seed=0)]
        if isinstance(truths[0], SSP):
            require_room_for_problems(count, truths[0])
            truths += [function(**arguments, seed=seed) for seed in range(1, count)]
    if wrong := [each for each in truths if not isinstance(each, SSP)]:
        if isinstance(wrong[0], Changing):
            raise StudyError("a cell takes only one problem that changes. Sweep several with a grid.")
        raise StudyError(
            f"{name} returned {type(wrong[0]).__name__}, not a problem such as from_features gives."
        )
    require_one_model(truths)
    return truths


def _learner(choice: Choice, problem: Problem, folder: Path) -> tuple[Learner, Part]:
    built_in = {**BUILT_IN, "optimal": problem.optimal}
    name, found = _constructor(choice, built_in, "learner", folder)
    signature = Signature(found.function)
    given = _arguments(choice, keys := signature.plus(RESTART, int), name)
    arguments, derived, sources = dict(given), dict[str, Any](), {"source code": found}
    every = None if RESTART in signature.named else arguments.pop(RESTART, None)
    for key, value in given.items():
        if is_reference(value) and (key == "radius" or name in built_in):
            sources[f"source code of the {key}"] = part = find(value, folder)
            arguments[key] = part.function
    if "value_bound" in signature.named and "value_bound" not in given:
        floor = (signature.defaults() | given).get("cost_floor") or 0.0
        derived["value_bound"] = max(1.0, problem.b_star(floor))
    told = {key: problem.first for key in ("ssp", "problem") if key in signature.required - given.keys()}
    if told and problem.count > 1:
        raise StudyError(f"{name} takes the true problem, and there are {len(problem.truths):,}.")
    signature.require(arguments | derived | told)
    learner = found.function(**arguments, **derived, **told)
    derived |= dict.fromkeys(told)
    if not isinstance(learner, Learner):
        raise StudyError(f"{name} gave {type(learner).__name__}, which is not a levis_jax.Learner.")
    default = name.replace("_", " ").capitalize() if name in built_in else name.rpartition(":")[2]
    hashes = {key: each.text for key, each in sources.items() if each.text}
    # A user's function may scale the radius under another name, and the legend must still show it.
    scale = learner.declare().radius_scale
    implied: dict[str, Any] = {"radius_scale": float(scale)} if isinstance(scale, int | float) else {}
    own = learner._unwrapped
    if learner is choice.source:
        fields = vars(own) if own is learner else vars(own) | vars(learner) | {"learner": type(own).__name__}
        implied |= {key: x for key, x in fields.items() if isinstance(x, int | float | str)}
    record = _record(choice, keys, given, name, _LABELS.get(name, default), hashes, implied)
    more = {"parameters": record.parameters | derived, "derived": [*derived], "revision": own._revision}
    if name not in built_in or len(sources) > 1:
        named = [own, *(each.function for each in sources.values())]
        more["source"] = code_digest(sources_of(named, vars(own).values()))
    return learner if every is None else Restarted(learner, every=every), record.model_copy(update=more)


def _is_made(source: Any) -> bool:
    """Whether it is a problem or a learner already, and not what makes one."""
    return isinstance(source, Learner) or not (source is None or callable(source))


def _constructor(choice: Choice, built_in: dict[str, Any], role: str, folder: Path) -> tuple[str, Found]:
    name = str(choice.entry.name).strip()
    if choice.source is not None:
        return name, Found((lambda: choice.source) if _is_made(choice.source) else choice.source)
    if is_reference(name):
        return name, find(name, folder)
    try:
        name = match(name, built_in, role)
    except StudyError as error:
        own = "Your own is 'module:name'" + (", or file = 'problem.npz'." if role == "problem" else ".")
        raise StudyError(f"{error} {own}") from None
    return name, Found(built_in[name])


def _arguments(choice: Choice, signature: Signature, name: str) -> dict[str, Any]:
    arguments = {}
    for spelling, value in choice.values.items():
        taken = spelling in signature.named or (signature.open and name != "file")
        if spelling in Spec.model_fields and not taken:
            raise StudyError(f"the key {spelling!r} belongs above the first table of the spec.")
        if (key := _key(spelling, choice, signature, name)) in arguments:
            raise StudyError(f"{key} is set twice.")
        option = isinstance(value, str) and not is_reference(value) and ":" not in name and name != "file"
        arguments[key] = signature.convert(key, value.lower() if option else value)
    return arguments


def _key(spelling: str, choice: Choice, signature: Signature, name: str) -> str:
    key = signature.key(spelling, also=type(choice.entry).model_fields)
    return re.sub("[- ]", "_", key.lower()) if name == "file" else key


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
    grids = {_key(key, choice, signature, name): grid for key, grid in choice.grids.items()}
    swept = {*grids} | ({"episodes"} & given.keys() - choice.values.keys())
    if isinstance(choice.source, Learner):
        defaults = Signature(type(choice.source._unwrapped)).defaults()
    own = given | implied if isinstance(choice.source, Learner) else given
    changed = {key for key, value in own.items() if key not in defaults or value != defaults[key]}
    unlabelled = choice.entry.label is None and choice.entry.math_label is None
    short = {key for key in changed if unlabelled and len(show(own[key])) <= 40}
    parameters = defaults | given | implied
    scaled = {key for key in ("radius_scale", "bonus_scale") if parameters.get(key, 1) not in (1, None)}
    shown = {key: f"{key} = {show(x)}" for key, x in parameters.items() if key in swept | short | scaled}
    label = choice.entry.label or choice.entry.math_label or label
    worst = [key for key, grid in grids.items() if grid.worst]
    unshown = [key for key, grid in grids.items() if grid.show is False]
    rest = [text for key, text in shown.items() if key not in worst + unshown]
    return Part(
        name=name,
        label=label,
        title=_title(label, [*shown.values()]),
        chosen_title=_title(label, rest + [f"worst {key}" for key in worst]) if worst or unshown else None,
        worst=worst,
        unshown=unshown,
        parameters=plain(parameters),
        given=[*given],
        hashes=hashes,
        math_label=choice.entry.math_label,
    )


def _title(label: str, values: list[str]) -> str:
    return f"{label} ({', '.join(values)})" if values else label
