"""The ways in which the host's loop moves a seed, for each kind of learner."""

import bisect
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from levis_jax._numerics.arrays import power_of_two
from levis_jax.learners import StepLearner, VisitLimit
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.answers import is_built_in
from levis_jax.simulation.core.decisions import Promise
from levis_jax.simulation.core.state import Inputs
from levis_jax.simulation.engines.leaps import patience
from levis_jax.simulation.engines.lookahead import CHECKED_BEYOND, CHECKED_STEPS
from levis_jax.simulation.host import walks
from levis_jax.simulation.host.account import Task
from levis_jax.simulation.host.players import checked_action
from levis_jax.simulation.host.programs import Programs
from levis_jax.simulation.host.recorder import TraceRecorder
from levis_jax.simulation.host.seeds import Seed
from levis_jax.simulation.programs.setup import FEWEST_CHECKPOINTS
from levis_jax.status import Status

DRAWN, STEPPED = 2**13, 2**9  # steps of a `StepLearner`: whose random numbers are drawn at once, in one piece
NO_LIMIT = np.iinfo(np.int32).max
FEWEST_REPEATED, REPEATED_SHARE = 3, 1 / 32  # pieces of a repeated seed, and its share of the time
SPOT_CHECKS = 4  # random steps of each block, at which a trigger that stays due must not be due early


def plain_seed(task: Task, seed: int, programs: Programs, recorder: TraceRecorder | None = None) -> Seed:
    """Of a learner in plain Python."""
    if isinstance(task.inputs.learner, StepLearner):
        return Stepping(task, seed, programs, recorder)
    return (Leaping if task.inputs.world.leaps else Walking)(task, seed, programs, recorder)


class Witness(NamedTuple):
    """How a seed of a learner in plain Python went, to tell whether it would go so again."""

    seed: int
    marks: list[int]

    def require_repeat(self, task: Task, programs: Programs, seconds: float) -> None:
        """Run it again for about `seconds`. No other seed may be under way, since `start` may reset it."""
        again = plain_seed(task, self.seed, programs)
        again.run(pieces=min(len(self.marks), FEWEST_REPEATED))
        if len(again.marks) < len(self.marks):
            again.run(seconds, pieces=len(self.marks))
        if again.marks != self.marks[: len(again.marks)]:
            raise ValueError(
                f"{type(task.inputs.learner).__name__} ran seed {self.seed} otherwise the second time, so "
                "its seeds depend on each other or cannot be repeated. Keep all that it learns in the memory "
                "that `start` makes, and not in a class attribute or a global. Draw from the `rng` that it "
                "is given, and not from another generator. Do not change a file that it reads while it runs."
            )


class Stepping(Seed):
    """A `StepLearner` in plain Python. It compiles nothing, and saves a call wherever it can."""

    _tables: tuple[Any, list[Any]] = None, []  # a world, and its tables

    @property
    def tables(self) -> list[Any]:
        """They give Python's own numbers."""
        world, live = self.world, self.model.live
        if self._tables[0] is not world:
            cost = world.cost if world.cost.ndim == 2 else np.repeat(world.cost, world.threshold.shape[1])
            tables = live, self.model.available[live], world.threshold, world.next_state, world.destination
            self._tables = world, [np.ravel(x).data for x in (*tables, cost)]
        return self._tables[1]

    def _move(self) -> bool:
        player: Any = self.player
        account, model, world, rng, memory = self.account, self.model, self.world, player.rng, player.memory
        act, observe = player.learner.act, player.learner.observe
        live, available, threshold, next_state, destination, cost = self.tables
        here, episodes, stop = account.live_index, account.episodes, min(account.checkpoint, account.until)
        table = self.timetable.last_costs(episodes + 1) if self.timetable else None
        actions, width, at = model.actions, world.threshold.shape[1], account.steps % DRAWN
        if at == 0:
            self.words = draws.host_words(self.seed, draws.STEP, account.steps, DRAWN)[0].tolist()
            self.starts = draws.host_starts(world, self.seed, account.steps + 1, DRAWN)
        taken: list[int] = []
        try:
            for word in self.words[at : at + min(STEPPED, int(world.max_steps) - account.steps)]:
                state = live[here]
                action = act(model, memory, state, rng)
                if isinstance(action, np.integer):
                    action = int(action)
                if not (type(action) is int and 0 <= action < actions and available[here * actions + action]):
                    action = checked_action(model, self.learner, state, action)
                first = (here * actions + action) * width
                outcome = bisect.bisect_right(threshold, word, first, first + width - 1)
                new = observe(model, memory, state, action, next_state[outcome], cost[outcome])
                memory = memory if new is None else new
                taken.append(outcome)
                if (here := destination[outcome]) < 0:
                    here, empty = (x.item(at + len(taken) - 1) for x in self.starts)
                    if table is not None:
                        new = player.learner.observe_costs(model, memory, table.copy())
                        memory = memory if new is None else new
                    if (episodes := episodes + 1 + empty) >= stop:
                        break
        finally:
            self._book(np.array(taken, np.int32))
        player.memory = memory
        return self._at_checkpoint()


class Walking(Seed):
    """Epochs in plain Python. It walks ahead, and then finds the step at which the trigger was due."""

    @functools.cached_property
    def walk(self) -> Any:
        return self.programs.bound(walks.WALK, self.programs.placed(walks.for_walking(self.all_phases)))

    def _begin_epoch(self) -> None:
        super()._begin_epoch()
        self.left = np.full(len(self.world.gap), NO_LIMIT, np.int32)
        if type(trigger := self.player.answer.decision.trigger) is VisitLimit:
            limit = np.asarray(trigger.limit)
            limit = np.ceil(limit[self.model.live].ravel() if limit.ndim else np.full(len(self.left), limit))
            if np.isnan(limit).any():
                raise ValueError("The limit of a VisitLimit holds NaN.")
            self.left = np.minimum(np.maximum(limit, 1), NO_LIMIT).astype(np.int32)

    def _move(self) -> bool:
        account, world = self.account, self.world
        most = min(walks.BLOCK, int(world.max_steps) - account.steps)
        problem = account.phase.problem if account.phase else 0
        numbers = np.array([self.seed, problem, account.live_index, account.steps, most], np.uint32)
        found = self.walk(account.policy, self.left, numbers)
        ahead = account.ahead(outcomes := found[1 : 1 + found[0]])
        count, due = self._stop(outcomes[: ahead[1].searchsorted(account.until) + 1], ahead[1])
        self._book(outcomes[:count], ahead)
        return due

    def _stop(self, outcomes: np.ndarray, episodes: np.ndarray) -> tuple[int, bool]:
        """How many of the steps to keep, and whether the trigger is then due."""
        trigger, count, steps = self.player.answer.decision.trigger, len(outcomes), self.account.steps
        if trigger is None:
            return count, False
        if type(trigger) is VisitLimit:
            pairs = outcomes // len(self.arrivals)
            np.subtract.at(self.left, pairs, 1)
            return count, bool(self.left[pairs[-1]] == 0)

        def due(taken: int) -> bool:
            self._unbooked = taken
            visits = self._visits(self._plus(outcomes[:taken]), steps + taken, int(episodes[taken - 1]))
            found, self._unbooked = self.player.is_due(visits), 0
            return found

        promise, every = Promise.of(self.learner, trigger, leaps=False), range(1, count + 1)
        if promise is Promise.NONE or (promise is Promise.DECLARED and steps < CHECKED_STEPS):
            first = next(filter(due, every), count + 1)
        else:
            first = 1 + bisect.bisect_left(every, True, key=due) if due(count) else count + 1
        if promise is Promise.DECLARED:
            before, after = every[: first - 1], every[first:][:CHECKED_BEYOND]
            spots = draws.host_words(self.seed, draws.CHECK, steps, SPOT_CHECKS)[0].tolist() if before else []
            near = before[-CHECKED_BEYOND:] if first <= count else ()
            if any(map(due, [*near, *(before[x % len(before)] for x in spots)])) or not all(map(due, after)):
                raise ValueError(Status.LAPSED_TRIGGER.message)
        return min(first, count), first <= count


class Leaping(Seed):
    """Epochs in plain Python, under leaps."""

    next_leap = 0

    @functools.cached_property
    def tables(self) -> Any:
        room = max(power_of_two(len(self.world.checkpoints)), FEWEST_CHECKPOINTS)
        return self.programs.placed((self.model, self.all_phases.padded(room), np.uint32(self.seed)))

    def _move(self) -> bool:
        account, decision = self.account, self.player.answer.decision
        if (trigger := decision.trigger) is not None and not is_built_in(trigger):
            raise ValueError(
                f"In plain Python, only the package's own triggers leap, and {type(trigger).__name__} is not "
                'one. Use VisitLimit, Doubling, Leverage or an AnyOf of those, or engine="steps".'
            )
        sums = np.stack([high := account.sums.astype(float), (account.sums - high).astype(float)], axis=1)
        here = account.position() | {"sums": sums, "next_leap": self.next_leap}
        if trigger is not None:
            here["arrivals"] = self.arrivals
        if account.visits is not None:
            here["visits"] = account.visits
        trigger, here = self.programs.typed((trigger, here), np.int64)
        decision = decision.replace(trigger=trigger, memory=None)
        run = jax.tree.map(np.asarray, self.programs(walks.LEAP, *self.tables, decision, here))
        self._book_leaps(run, int(run.audit.overshoots))
        self.next_leap = int(run.trajectory.next_leap)
        if run.trajectory.due:  # after a short epoch, the next first has to last, as in the engine
            wait = patience(self.arrivals.size)
            self.next_leap = account.steps + (wait if self.arrivals.sum() < wait else 0)
        return bool(run.trajectory.due)


class Following(Seed):
    """A compiled learner, whose trigger or whose steps are in the program that moves it."""

    @functools.cached_property
    def tables(self) -> Any:
        return self.programs.placed((Inputs(self.model, self.all_phases, self.learner), np.uint32(self.seed)))

    def _move(self) -> bool:
        account, player, here = self.account, self.player, self.account.position()
        if player.answer.decision.trigger is not None:
            here["arrivals"] = self.arrivals
        here = self.programs.typed(here, np.int32)
        if account.stepwise:
            taken, count, status, player.memory = self.programs(
                walks.LEARN, *self.tables, player.memory, here
            )
            account.audit = account.audit.replace(status=np.maximum(account.audit.status, np.asarray(status)))
        else:
            taken, count, due = self.programs(walks.FOLLOW, *self.tables, player.answer.decision, here)
        self._book(np.asarray(taken)[: int(count)])
        return self._at_checkpoint() if account.stepwise else bool(due)
