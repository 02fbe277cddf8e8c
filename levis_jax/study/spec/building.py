"""Building the problem and the learner that a table of a spec names."""

import contextlib
import functools
import inspect
import math
import warnings
from collections.abc import Iterator, Sequence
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
from levis_jax.problems.schema import joint_fingerprint
from levis_jax.study.spec.calls import RESTART, Call, defaults_of
from levis_jax.study.spec.points import Choice, Point
from levis_jax.study.spec.references import explain, find, is_reference, start_afresh
from levis_jax.study.storage.manifest import Part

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
        start_afresh()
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
        built_in = {key: x for key in instances.__all__ if inspect.isfunction(x := getattr(instances, key))}
        call = Call(choice, built_in, "problem", folder)
        # A default of the user's own stays. It need not mean a study's K.
        follows = "episodes" in (call.named if call.name in built_in else call.required)
        self.episodes = choice.episodes if follows and "episodes" not in call.given else None
        if self.episodes:
            call.given["episodes"] = self.episodes
        self.truths = _truths(call, getattr(choice.entry, "truths", None))
        self.changing = self.truths if isinstance(self.truths, Changing) else None
        self.count = 1 if self.changing else len(self.truths)  # of the problems that seeds are dealt to
        self.first: Any = self.changing or self.truths[0]
        content = self.first.fingerprint() if self.count == 1 else joint_fingerprint(self.truths)
        label = choice.place.capitalize() if call.made else call.name.rpartition(":")[2]
        self.record = call.record(Path(call.file).stem if call.file else label, {"content": content}, {})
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


def _truths(call: Call, count: int | None) -> Sequence[SSP]:
    """What the function returns: a problem, a list of them, or with `count` one for each `seed`."""
    name, arguments = call.name, call.given
    if count is not None and "truths" in call.named:
        raise StudyError(
            f"truths is the spec's own key, so it cannot set the parameter of {name} that has this name. "
            "Rename the parameter, in the function and in the spec."
        )
    if count is not None and ("seed" in arguments or "seed" not in call.named):
        raise StudyError(f"truths needs {name} to have a parameter `seed`, and the spec not to set it.")
    if count is None:
        returned = call(arguments)
        if isinstance(returned, Changing):
            return returned
        truths = list(returned) if isinstance(returned, list | tuple) and returned else [returned]
    else:
        truths = [call(arguments | {"seed": 0})]
        if isinstance(truths[0], SSP):
            require_room_for_problems(count, truths[0])
            truths += [call(arguments | {"seed": seed}) for seed in range(1, count)]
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
    call = Call(choice, built_in, "learner", folder)
    name, arguments, derived = call.name, dict(call.given), dict[str, Any]()
    every = None if RESTART in call.named else arguments.pop(RESTART, None)
    functions, hashes = [call.function], {"source code": call.file_hash}
    for key, value in call.given.items():
        if is_reference(value) and (key == "radius" or name in built_in):
            arguments[key], hashes[f"source code of the {key}"] = find(value, folder)
            functions.append(arguments[key])
    if "value_bound" in call.named and "value_bound" not in arguments:
        floor = (defaults_of(call.function) | arguments).get("cost_floor") or 0.0
        derived["value_bound"] = max(1.0, problem.b_star(floor))
    told = {key: problem.first for key in ("ssp", "problem") if key in call.required and key not in arguments}
    if told and problem.count > 1:
        raise StudyError(f"{name} takes the true problem, and there are {len(problem.truths):,}.")
    learner = call(arguments | derived | told)
    derived |= dict.fromkeys(told)
    if not isinstance(learner, Learner):
        raise StudyError(f"{name} gave {type(learner).__name__}, which is not a levis_jax.Learner.")
    default = name.replace("_", " ").capitalize() if name in built_in else name.rpartition(":")[2]
    # A user's function may scale the radius under another name, and the legend must still show it.
    scale = learner.declare().radius_scale
    implied: dict[str, Any] = {"radius_scale": float(scale)} if isinstance(scale, int | float) else {}
    own = learner._unwrapped
    if learner is call.source:
        fields = vars(own) if own is learner else vars(own) | vars(learner) | {"learner": type(own).__name__}
        implied |= {key: x for key, x in fields.items() if isinstance(x, int | float | str)}
    record = call.record(_LABELS.get(name, default), {key: x for key, x in hashes.items() if x}, implied)
    more = {"parameters": record.parameters | derived, "derived": [*derived], "revision": own._revision}
    if name not in built_in or len(functions) > 1:
        more["source"] = code_digest(sources_of([own, *functions], vars(own).values()))
    return learner if every is None else Restarted(learner, every=every), record.changed(**more)
