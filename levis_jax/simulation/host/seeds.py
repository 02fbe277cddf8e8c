"""The host's loop: one seed moves until its learner has to answer, and then the learner answers."""

import contextlib
import math
import random
import time
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from levis_jax._host.errors import blame
from levis_jax._host.machine import one_thread
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.world import World
from levis_jax.simulation.host.account import Account, Task
from levis_jax.simulation.host.players import CompiledPlayer, PlainPlayer, Player
from levis_jax.simulation.host.programs import Programs
from levis_jax.simulation.host.recorder import TraceRecorder
from levis_jax.simulation.host.visits import HostVisits, row_pairs
from levis_jax.simulation.programs.identity import Probe

MOST_MARKS = 2**16


class Seed:
    """Each subclass is one way to move.

    Attributes:
        marks: a checksum of the run after each of its pieces, by which a repetition is compared.
    """

    player: Player

    def __init__(
        self, task: Task, seed: int, programs: Programs, recorder: TraceRecorder | None = None
    ) -> None:
        self.account, self.programs, self.recorder = Account(task, seed), programs, recorder
        self.model, whole, self.learner = task.inputs
        self.timetable = whole.timetable
        self.all_phases = whole if self.timetable else self.world  # what its programs are given
        self.seed, self.marks = seed, list[int]()
        self._checksum = self._unbooked = 0
        self._global_states: tuple[Any, Any] | None = None

    @property
    def world(self) -> World:
        """With only the problem that it is in."""
        return self.account.world

    @property
    def running(self) -> bool:
        return not self.marks or self.account.running

    def run(self, seconds: float = math.inf, *, pieces: float = math.inf) -> None:
        """To its end, or for about `seconds`, or until it has so many `pieces`. It runs one at least."""
        deadline = time.monotonic() + seconds
        with contextlib.nullcontext() if self.learner._compiled else self._as_plain_python():
            while self.running:  # every seed ends by max_steps
                self._piece()
                if len(self.marks) >= pieces or time.monotonic() >= deadline:
                    break

    def _piece(self) -> None:
        """A bounded number of steps, and at most one answer."""
        if first := not self.marks:
            self.player = self._player()
        else:
            answers = self._move()
            if not self.account.stepwise:
                self._switch(judged=not answers and self.account.audit.epochs > 0)
            if answers:
                self._ask()
        if first or answers:
            self.account.answered(answer := self.player.answer, first=first)
            if self.recorder:
                self.recorder.answered(self.account, answer)
            if answer.decision.policy is not None:
                self._checksum = zlib.crc32(answer.decision.policy.tobytes(), self._checksum)
            if not self.account.stepwise:
                self._begin_epoch()
        if self.account.stepwise:  # its summary is of the episode that has ended
            self._switch(judged=False)
        if len(self.marks) < MOST_MARKS:
            self.marks.append(hash((self._checksum, self.account.steps)))

    def _player(self) -> Player:
        if not self.learner._compiled:
            return PlainPlayer(self.model, self.learner, self.seed, self.programs)
        probe = Probe(self.model, self.learner, self.world.no_counts(), None)
        return CompiledPlayer(probe, self.seed, self.programs, len(probe.blank))

    def _move(self) -> bool:
        """Take some steps of one phase, and say whether the learner then has to answer."""
        raise NotImplementedError

    def _ask(self) -> None:
        if self.account.stepwise:
            self.player.review()
        else:
            visits = self._visits(self.arrivals, self.account.steps, self.account.episodes)
            table = self.timetable and self.timetable.last_costs(self.account.episodes)
            self.player.plan(visits if table is None else visits.replace(cost_table=table))

    def _switch(self, *, judged: bool) -> None:
        """To the next phase, if this one is over."""
        account = self.account
        if self.timetable and account.episodes >= account.until and account.checkpoint < np.inf:
            counted = not account.stepwise and self.player.answer.decision.trigger is not None
            arrivals, cost = (self.arrivals, self._visits(self.arrivals, 0, 0).cost) if counted else (None, 0)
            account.switch(self.timetable.entered(account.episodes, arrivals, cost), judged=judged)
            if self.recorder:
                self.recorder.switched(account, judged=judged)

    def _begin_epoch(self) -> None:
        self.pairs = row_pairs(self.model, self.account.policy)
        self.arrivals = np.zeros((self.world.threshold.shape[1], len(self.pairs)), np.int64)
        if self.timetable and self.account.checkpoint < np.inf:
            arrivals = None if self.player.answer.decision.trigger is None else self.arrivals
            self.account.phase = self.timetable.entered(self.account.episodes, arrivals, 0)

    def _book(self, outcomes: np.ndarray, ahead: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        self.account.walked(outcomes, *ahead or self.account.ahead(outcomes))
        self._checksum = zlib.crc32(outcomes.tobytes(), self._checksum)
        if not self.account.stepwise:
            self.arrivals = self._plus(outcomes)
        if self.recorder:
            self.recorder.walked(outcomes)

    def _book_leaps(self, run: Any, overshoots: int) -> None:
        self.account.leapt(run, overshoots)
        if (arrivals := run.trajectory.arrivals) is not None:
            if self.recorder:
                self.recorder.leapt(self.pairs, arrivals - self.arrivals)
            self.arrivals = np.array(arrivals)

    def _at_checkpoint(self) -> bool:
        """Or at `max_steps`. A `StepLearner` then gives its summary."""
        return self.account.episodes >= self.account.checkpoint or self.account.steps >= self.world.max_steps

    def _plus(self, outcomes: np.ndarray) -> np.ndarray:
        """The epoch's arrivals[M, R] after some more steps."""
        (width, rows), (pair, slot) = self.arrivals.shape, np.divmod(outcomes, len(self.arrivals))
        row = pair if self.account.policy.ndim == 2 else pair // self.model.actions
        return self.arrivals + np.bincount(slot * rows + row, minlength=width * rows).reshape(width, rows)

    def _visits(self, arrivals: np.ndarray, steps: int, episodes: int) -> HostVisits:
        world, (live_index, action) = self.world, np.divmod(self.pairs, self.model.actions)
        next_state, cost = (
            np.where(arrivals > 0, x[self.pairs].T, 0) for x in (world.next_state, world.cost)
        )
        cost = self.account.phase.mean_cost(arrivals, cost) if self.account.phase else cost
        fields: Any = self.model.live[live_index], action, next_state, arrivals, steps, episodes, cost
        return HostVisits(*fields)

    @contextlib.contextmanager
    def _as_plain_python(self) -> Iterator[None]:
        """With one thread, and global generators that follow from the seed. An error is told where it was."""
        theirs = _global_states()
        try:
            if self._global_states is None:
                np.random.seed([self.seed, draws.LEARNER])
                random.seed(self.seed)
            else:
                _global_states(self._global_states)
            with one_thread():
                yield
        except Exception as error:
            blame(error, self.learner, self.seed, self.account.steps + self._unbooked)
            raise
        finally:
            self._global_states = _global_states(theirs)


def _global_states(new: tuple[Any, Any] | None = None) -> tuple[Any, Any]:
    """Those of NumPy and Python, before any `new` ones are put in their place."""
    old = np.random.get_state(legacy=False), random.getstate()
    if new is not None:
        np.random.set_state(new[0])
        random.setstate(new[1])
    return old
