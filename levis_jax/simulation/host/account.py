"""One seed's totals, checkpoints and diagnostics, kept on the host."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from levis_jax.learners import Learner, StepLearner
from levis_jax.simulation.core.answers import Answer, Decision
from levis_jax.simulation.core.audit import Audit
from levis_jax.simulation.core.decisions import prepared
from levis_jax.simulation.core.draws import host_starts
from levis_jax.simulation.core.results import Optima, runs_of, totals
from levis_jax.simulation.core.state import Inputs, RunState, Trajectory
from levis_jax.simulation.core.world import Phase, identified_theta
from levis_jax.simulation.programs.setup import checked_world
from levis_jax.simulation.request import CountOrList, Problems, checkpoints_of, problems_of
from levis_jax.simulation.runs import NEVER, Runs
from levis_jax.status import Status

MOST_COORDINATES = 2**20  # of a θ* that confidence sets are checked against


class Task(NamedTuple):
    """All that a process needs to run any seed."""

    inputs: Inputs
    optima: Optima


def plain_task(
    ssp: Problems,
    learner: Learner,
    episodes: int,
    checkpoints: CountOrList | None,
    max_steps: int | None,
    **options: bool,
) -> Task:
    """For a learner in plain Python, in float64. The arguments are those of `simulate`."""
    recorded, problems = checkpoints_of(episodes, checkpoints), problems_of(ssp, learner)
    model, learner = prepared(problems[0].model, learner._informed(problems, int(episodes)))
    with jax.enable_x64(True):
        world, optima = checked_world(problems, learner, recorded, max_steps, **options)
    if model.dimension * len(problems) <= MOST_COORDINATES and not any(each.misfit for each in problems):
        world = world.replace(theta=np.concatenate([identified_theta(each) for each in problems]))
    return Task(Inputs(model, world, learner), optima)


class Account:
    """The host's `RunState`. An outcome is pair·M + slot."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed, timetable = task, seed, task.inputs.world.timetable
        self.phase = timetable.phase(0) if timetable else None
        self.world = task.inputs.world.of(self.phase.problem if self.phase else np.uint32(seed))
        self._episodes = int(self.world.checkpoints[self.world.checkpoint_count - 1])
        self.stepwise = isinstance(task.inputs.learner, StepLearner)
        self.live_index, self.episodes = (int(x[0]) for x in host_starts(self.world, seed, 0, 1))
        self.steps, self.sums = 0, np.zeros(2, np.longdouble)
        self.visits = np.zeros(len(self.world.gap), np.int64) if self.world.counts_visits else None
        self.records: list[tuple[np.ndarray, dict[str, np.ndarray]]] = []  # the sums and the info
        self.policy: Any = None
        self.audit = Audit.start(self.world.replace(records_policy=False), Answer(None, np.int32(0), {}))  # type: ignore[arg-type]
        self.judged: set[str] = set()

    @property
    def checkpoint(self) -> float:
        """The next one."""
        done = len(self.records)
        return int(self.world.checkpoints[done]) if done < self.world.checkpoint_count else np.inf

    @property
    def until(self) -> float:
        """The episodes at the end of its phase, or of its run."""
        return min(int(self.phase.until) if self.phase else np.inf, self._episodes)

    @property
    def running(self) -> bool:
        unfinished = self.checkpoint < np.inf and self.steps < self.world.max_steps
        return bool(unfinished and self.audit.status < Status.INVALID)

    def answered(self, answer: Answer, *, first: bool = False) -> None:
        """The `first` is not judged."""
        world, self.policy = self.world, answer.decision.policy
        if first:
            self.audit = Audit.start(world, answer)
        else:
            self.audit = self.audit.after(world, answer, self.steps, planned=not self.stepwise)
            if answer.value is not None:
                self.judged.add("optimistic")
            if answer.region is not None and world.theta is not None:
                self.judged.add("covered")
        self._record()

    def switch(self, phase: Phase, *, judged: bool) -> None:
        """To the next problem, against which a plan that stays in use is `judged`."""
        self.phase, self.world = phase, self.task.inputs.world.of(phase.problem)
        self.audit = self.audit.judging(self.world, self.audit.claim, self.steps, judged)

    def ahead(self, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The live index and the episodes after each of some further steps."""
        arrived = self.world.destination.ravel()[outcomes]
        start, empty = host_starts(self.world, self.seed, self.steps + 1, len(outcomes))
        ended = arrived < 0
        return np.where(ended, start, arrived), self.episodes + (ended * (1 + empty)).cumsum()

    def walked(self, outcomes: np.ndarray, live_index: np.ndarray, episodes: np.ndarray) -> None:
        """Take steps that were `ahead`. The checkpoint of a `StepLearner` waits for its summary."""
        world, done = self.world, 0
        while done < len(outcomes):  # from one checkpoint to the next
            until = min(int(episodes.searchsorted(self.checkpoint)) + 1, len(outcomes))
            pairs = outcomes[done:until] // world.threshold.shape[1]
            cost = world.cost[pairs] if world.cost.ndim == 1 else world.cost.ravel()[outcomes[done:until]]
            self.sums += cost.sum(dtype=float), world.gap[pairs].sum(dtype=float)
            if self.visits is not None:
                np.add.at(self.visits, pairs, 1)
            self.steps, done = self.steps + len(pairs), until
            self.live_index, self.episodes = int(live_index[until - 1]), int(episodes[until - 1])
            if not self.stepwise:
                self._record()

    def leapt(self, run: Any, overshoots: int) -> None:
        """Go to where an engine's `RunState` is."""
        here = run.trajectory
        self.live_index, self.steps, self.episodes = map(int, (here.live_index, here.steps, here.episodes))
        self.sums, self.visits = here.sums.astype(np.longdouble).sum(axis=1), here.visits
        passed = run.records[len(self.records) : here.recorded]
        self.records += [(sums.sum(axis=1), self.audit.info) for sums in passed]
        status = np.maximum(self.audit.status, run.audit.status)
        self.audit = self.audit.replace(status=status, overshoots=self.audit.overshoots + overshoots)

    def position(self) -> dict[str, Any]:
        """As the fields of a `Trajectory`."""
        counts = {"live_index": self.live_index, "steps": self.steps, "episodes": self.episodes}
        return counts | {"recorded": len(self.records), "phase": self.phase}

    def runs(self) -> Runs:
        room = int(self.world.checkpoint_count)
        shapes = info_shapes([self.audit.info, *(info for _, info in self.records)])
        records = np.zeros((room, 2, 2))
        reports = {name: np.full((room, *shape), np.nan) for name, shape in shapes.items()}
        for place, (sums, info) in enumerate(self.records):
            records[place, :, 0] = sums
            for name, x in info.items():
                reports[name][place] = x
        unused: Any = None
        here = Trajectory(
            **self.position(), visits=self.visits, sums=unused, due=unused, arrivals=None, next_leap=None
        )
        decision = Decision(self.policy, None, None, None)
        fields: Any = np.uint32(self.seed), None, here, decision, self.audit.replace(claim=None)
        run = RunState(*fields, records, reports)  # type: ignore[arg-type,call-arg]
        lanes = jax.tree.map(lambda x: np.asarray(x)[None], run)
        curves = totals(np.moveaxis(lanes.records, -2, 0))
        return runs_of(self.task.inputs, lanes, curves, self.task.optima, self.judged)

    def _record(self) -> None:
        while self.episodes >= self.checkpoint:
            self.records.append((self.sums.astype(float), self.audit.info))


def info_shapes(infos: Iterable[dict[str, np.ndarray]]) -> dict[str, tuple[int, ...]]:
    """A plain number can stand for an array."""
    shapes: dict[str, tuple[int, ...]] = {}
    for name, x in (item for info in infos for item in info.items()):
        if x.shape and shapes.get(name, ()) not in ((), x.shape):
            raise ValueError(
                f"info[{name!r}] must keep its shape, and has both {shapes[name]} and {x.shape}."
            )
        shapes[name] = x.shape or shapes.get(name, ())
    return shapes


def joined(parts: Sequence[Runs], like: Sequence[Runs] = ()) -> Runs:
    """`Runs.concatenate`, where some seeds never gave what others, or those of `like`, did."""
    every = [*parts, *like]
    shapes = info_shapes({name: x[0, 0] for name, x in runs.info.items()} for runs in every)
    unfailed = {"covered": True, "optimistic": True, "uncovered_step": NEVER, "unoptimistic_step": NEVER}
    blank: dict[str, Any] = {
        name: np.array([x])
        for name, x in unfailed.items()
        if any(getattr(y, name) is not None for y in every)
    }
    policies = {x.policy.shape[1:]: x.policy[:1] for x in parts if x.policy is not None}
    if len(policies) == 1:
        blank["policy"] = 0 * next(iter(policies.values()))

    def filled(runs: Runs) -> Runs:
        size, missing = runs.regret.shape, np.full(runs.regret.shape, np.nan)
        changes = {
            name: x.repeat(size[0], axis=0) for name, x in blank.items() if getattr(runs, name) is None
        }
        changes["info"] = {
            name: np.broadcast_to(runs.info.get(name, missing).T, (*size, *shape)[::-1]).T
            for name, shape in shapes.items()
        }
        changes["policy"] = changes.get("policy", runs.policy) if "policy" in blank else None
        return dataclasses.replace(runs, **changes)

    return Runs.concatenate(list(map(filled, parts)))
