"""A learner that forgets, for problems that change."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax._host.scalars import check_count
from levis_jax._numerics.arrays import Array, Data
from levis_jax._numerics.lanes import repeat, select
from levis_jax.learners.protocol import Declaration, Epoch, Learner, Trigger, Visits
from levis_jax.learners.stepwise import StepLearner
from levis_jax.problems import Model


class Clock(NamedTuple):
    steps: Data  # [] count, at the last restart
    episodes: Data  # likewise
    until: Data  # the episodes at the next

    def own(self, visits: Visits) -> Visits:
        """As the learner counts them."""
        return visits.replace(steps=visits.steps - self.steps, episodes=visits.episodes - self.episodes)


class Restart(Trigger, stays_due=True):
    """Due at the next restart, or when the learner's own trigger is."""

    clock: Clock
    own: Trigger | None

    def due(self, visits: Visits) -> Array:
        over = visits.episodes >= self.clock.until
        return over if self.own is None else over | self.own.due(self.clock.own(visits))

    def _parts(self) -> list[Trigger]:
        return [self] if self.own is None else [self, *self.own._parts()]

    def _check(self, model: Model) -> None:
        if self.own is not None:
            self.own._check(model)


class Restarted(Learner):
    """Any learner, which begins afresh after every so many episodes. It leaps if that learner does.

    Args:
        learner: it counts steps and episodes from its last restart, and its first epoch is never judged.
        every: the episodes between restarts.
    """

    learner: Any
    _: KW_ONLY
    every: int

    def __new__(cls, learner: Any = None, **_: Any) -> Any:
        return object.__new__(RestartedSteps if isinstance(learner, StepLearner) else cls)

    def __post_init__(self) -> None:
        if not isinstance(self.learner, Learner):
            raise ValueError(f"Restarted needs an instance of a Learner, and got {self.learner!r}.")
        check_count("every", self.every, at_most=2**53)

    def start(self, model: Model, key: Any) -> Any:
        return _timed(self.learner.start(model, key), Clock(0 * self.every, 0 * self.every, self.every))

    def update(self, model: Model, memory: Any, visits: Visits, key: Any) -> Epoch:
        (own, clock, learns), now = memory, visits.episodes
        restarts, reset = now >= clock.until, Clock(visits.steps, now, now - now % self.every + self.every)
        if learns is None or (not self._compiled and restarts):
            return _timed(self.learner.start(model, key), reset).replace(value=None, region=None)
        later = _timed(self.learner.update(model, own, clock.own(visits), key), clock)
        if not self._compiled:
            return later
        # Both must have one layout. The fresh one claims V = 0 and an infinite radius, which always hold.
        fresh = _timed(self.learner.start(model, key), reset).replace(
            value=None if later.value is None else jnp.zeros_like(later.value),
            region=later.region and later.region.replace(radius=jnp.inf),
        )
        blank = dict.fromkeys([*(fresh.info or ()), *(later.info or ())], jnp.nan)
        return select(restarts, *(each.replace(info=blank | (each.info or {})) for each in (fresh, later)))

    def check(self, model: Model) -> None:
        self.learner.check(model)

    def declare(self) -> Declaration:
        return self.learner.declare()

    @property
    def _compiled(self) -> bool:  # type: ignore[override]
        return self.learner._compiled

    @property
    def _unwrapped(self) -> Learner:
        return self.learner._unwrapped

    def _informed(self, problems: Any, episodes: int) -> Self:
        learner = self.learner._informed(problems, min(int(self.every), episodes))
        return self.replace(learner=learner, every=min(int(self.every), episodes + 1))


def _timed(epoch: Epoch, clock: Clock) -> Epoch:
    """The memory's last part is None for a learner that has no trigger, and so no `update`."""
    if not isinstance(epoch, Epoch):
        raise ValueError(f"A learner must return an Epoch, and gave {type(epoch).__name__}.")
    learns = None if epoch.trigger is None else ()
    return epoch.replace(trigger=Restart(clock, epoch.trigger), memory=(epoch.memory, clock, learns))


class Life(NamedTuple):
    memory: Any  # the learner's
    episodes: Data  # [] int32, since the last restart
    key: Any  # [2] uint32 for later restarts, or in plain Python the generator


class RestartedSteps(Restarted, StepLearner):
    """What `Restarted` gives for a `StepLearner`."""

    def start(self, model: Model, key: Any) -> Life:
        if not self._compiled:
            return Life(self.learner.start(model, key), 0, key)
        own, rest = jax.random.split(key)
        return Life(self.learner.start(model, own), jnp.int32(0), jax.random.key_data(rest))

    def act(self, model: Model, memory: Life, state: Any, key: Any) -> Any:
        return self.learner.act(model, memory.memory, state, key)

    def observe(self, model: Model, memory: Life, *step: Any) -> Life:  # type: ignore[override]
        return self.renewed(model, self.counted(model, memory, *step))

    def counted(self, model: Model, life: Life, state: Any, action: Any, next_state: Any, cost: Any) -> Life:
        """`observe` without the restart, which writes whole tables and so stays out of a CPU's inner loop."""
        life = self._with(life, self.learner.observe(model, life.memory, state, action, next_state, cost))
        return life._replace(episodes=life.episodes + model.goal[next_state])

    def is_over(self, life: Life) -> Data:
        return life.episodes >= self.every

    def renewed(self, model: Model, life: Life) -> Life:
        if not self._compiled:
            return self.start(model, life.key) if self.is_over(life) else life

        def fresh(old: Life) -> Life:
            new = self.start(model, jax.random.wrap_key_data(old.key, impl="threefry2x32"))
            return select(self.is_over(old), jax.tree.map(jnp.full_like, old, new), old)

        return repeat(self.is_over, fresh, life, 1)

    def observe_costs(self, model: Model, memory: Life, table: Any) -> Life:
        def told() -> Life:
            return self._with(memory, self.learner.observe_costs(model, memory.memory, table))

        if not self._compiled:
            return told() if memory.episodes else memory
        return select(memory.episodes > 0, told(), memory)  # else the table is of its last life

    def summary(self, model: Model, memory: Life) -> Epoch:
        return self.learner.summary(model, memory.memory)

    def _with(self, life: Life, new: Any) -> Life:
        """In plain Python, None means that the memory was changed in place."""
        return life if new is None and not self._compiled else life._replace(memory=new)
