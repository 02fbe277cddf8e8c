"""A problem whose θ* or costs change between episodes, by a schedule that is fixed beforehand."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from levis_jax._host.scalars import check_choice, whole_numbers
from levis_jax.limits import require_memory
from levis_jax.problems.coherence import difference, require_room_for_problems
from levis_jax.problems.model import Model
from levis_jax.problems.schema import joint_fingerprint
from levis_jax.problems.ssp import SSP, require_problem

FOREVER = 2**53  # episodes, more than any run has
MOST_LISTED = 100  # changes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Changing(Sequence[SSP]):
    """What `changing` returns. A *phase* is a stretch of episodes with one problem.

    Indexing gives the problems, with their costs hidden if those change.
    """

    problems: tuple[SSP, ...]
    order: np.ndarray  # [phases], the problem of each
    ends: np.ndarray  # [phases], the episodes up to the end of each. After the last, they repeat.
    only_costs: bool  # whether the costs change, and θ* does not

    def __len__(self) -> int:
        return len(self.problems)

    def __getitem__(self, index: Any) -> Any:
        return self.problems[index]

    def __repr__(self) -> str:
        return f"<Changing: {len(self):,} problems in {len(self.order):,} phases>"

    @property
    def model(self) -> Model:
        """What a learner is told."""
        return self.problems[0].model

    def episodes_of_each(self, episodes: int) -> np.ndarray:
        """[problems]: how many of the first `episodes` each one has."""
        cycles, rest = divmod(int(episodes), int(self.ends[-1]))
        lengths = np.diff(cycles * self.ends + np.minimum(self.ends, rest), prepend=0)
        return np.bincount(self.order, lengths, len(self))

    def changes(self, episodes: int) -> np.ndarray:
        """The episodes of a run after which another problem takes over: the first 100 at most."""
        ends = self.ends[self.order != np.roll(self.order, -1)][:MOST_LISTED]
        repeated = (np.arange(MOST_LISTED)[:, None] * self.ends[-1] + ends).ravel()[:MOST_LISTED]
        return repeated[repeated < episodes]

    def fingerprint(self) -> str:
        """A SHA-256 of the problems and the schedule, in hexadecimal."""
        text = f"{joint_fingerprint(self)} {self.model.feedback}".encode()
        return hashlib.sha256(text + np.array([self.order, self.ends], "<i8").tobytes()).hexdigest()


def changing(problems: Sequence[SSP], episodes: Any, order: Any = None, feedback: str = "full") -> Changing:
    """A problem that changes: problems[order[i]] holds for episodes[i] episodes, and then all repeats.

    Args:
        problems: they share states, actions, start and features, as `with_theta` and `with_cost` keep them.
        episodes: one number for all phases, or one for each.
        order: the default is 0, 1, 2 and so on.
        feedback: if the costs change, a learner is told only a bound on them beforehand. With "full" it
            gets an episode's table when that has ended, and with "bandit" only what it paid.

    Raises:
        ValueError: the problems do not fit together, or the schedule is empty, wrong or too large.
    """
    check_choice("feedback", feedback, ("full", "bandit"))
    if not isinstance(problems, list | tuple) or not problems:
        raise ValueError(f"problems must be a list of one or more problems, and is {problems!r}.")
    require_problem(first := problems[0])
    require_room_for_problems(len(problems), first)
    order, ends = _phases(range(len(problems)) if order is None else order, episodes, len(problems))
    for index, each in enumerate(problems):
        require_problem(each)
        part = difference(first.model, each.model, costs=False)
        if part or not np.array_equal(first.start, each.start):
            raise ValueError(
                f"Only θ* and costs can change, but the problems 0 and {index} have different "
                f"{part or 'starts'}. Build them from one problem, with `with_theta` and `with_cost`."
            )
    if first.start[first.model.goal].any():
        raise ValueError("A problem that changes cannot start at a goal. Start from the other states.")

    def same(name: str) -> bool:
        return all(np.array_equal(getattr(first, name), getattr(each, name)) for each in problems)

    one_cost, one_kernel = same("cost"), same("successor") and same("probability")
    bounds = [each.model.cost_bound for each in problems if each.model.cost_bound is not None]
    if bounds or not one_cost:
        model = first.model.with_hidden_cost(max(bounds + [each.outcomes()[2].max() for each in problems]))
        model = model.replace(feedback=None if one_cost else feedback)
        problems = [dataclasses.replace(each, model=model, hidden_cost=each.cost) for each in problems]
    return Changing(tuple(problems), order, ends, one_kernel and not one_cost)


def _phases(order: Any, episodes: Any, problems: int) -> tuple[np.ndarray, np.ndarray]:
    """`order` and `ends`, with neighbours that have one problem joined."""
    longest = max(len(x) if isinstance(x, Sequence) else np.size(x) for x in (order, episodes))
    require_memory(128 * longest, f"A schedule of {longest:,} phases")
    order = whole_numbers("order", order, 0, problems - 1)
    lengths = whole_numbers(
        "episodes", episodes if np.ndim(episodes) else [episodes] * len(order), 1, FOREVER
    )
    if len(lengths) != len(order):
        raise ValueError(f"There are {len(order):,} phases, and episodes has {len(lengths):,} numbers.")
    ends = np.minimum(np.cumsum(lengths, dtype=float), FOREVER).astype(np.int64)
    last = np.append(order[1:] != order[:-1], True)
    return order[last], ends[last] if last.sum() > 1 else np.array([FOREVER])
