"""One seed's learner, as the host calls it: in plain Python, or through compiled programs."""

import contextlib
import copy
import gc
import operator
import random
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from levis_jax._numerics.arrays import Array
from levis_jax.learners import StepLearner, VisitLimit
from levis_jax.learners.protocol import Learner, Trigger, Visits, most_outcomes
from levis_jax.problems import Model
from levis_jax.simulation.core import decisions, draws
from levis_jax.simulation.core.answers import Answer, Decision, checked, is_built_in, is_due
from levis_jax.simulation.host.programs import Call, Programs
from levis_jax.simulation.host.visits import HostVisits
from levis_jax.simulation.programs.identity import Probe


class Player:
    """A learner with epochs gets `is_due` and `plan`, and a `StepLearner` the other three methods."""

    answer: Answer  # the last, in NumPy arrays but for a compiled learner's trigger and memory
    memory: Any  # of a `StepLearner`
    count: Any = np.int32  # the type of a compiled trigger's counts

    def __init__(self, model: Model, learner: Any, programs: Programs) -> None:
        self.model, self.learner, self.programs = model, learner, programs
        self._asked: tuple[Any, Callable[..., np.ndarray]] | None = None  # a trigger, and its program

    def is_due(self, visits: HostVisits) -> bool:
        trigger: Any = self.answer.decision.trigger
        if not self.learner._compiled and (not is_built_in(trigger) or type(trigger) is VisitLimit):
            return bool(is_due(trigger, visits, np))
        if self._asked is None or self._asked[0] is not trigger:
            given = trigger if self.learner._compiled else self.programs.typed(trigger, self.count)
            self._asked = trigger, self.programs.bound(Call(_is_due, brief=True), given)
        return bool(self._asked[1](*self._packed(visits)))

    def plan(self, visits: HostVisits) -> None:
        raise NotImplementedError

    def act(self, state: int, steps: int) -> int:
        raise NotImplementedError

    def observe(self, state: int, action: int, next_state: int, cost: float) -> None:
        raise NotImplementedError

    def review(self) -> None:
        """Take the summary as the answer."""
        raise NotImplementedError

    def _packed(self, visits: Any) -> tuple[np.ndarray, np.ndarray]:
        """One array holds all the integers, since each argument of a compiled call costs microseconds."""
        counts = visits.state, visits.action, visits.arrivals, visits.next_state
        packed = np.concatenate((*counts, (visits.steps, visits.episodes)), axis=None, dtype=self.count)
        return packed, visits.cost.astype(self.programs.float_type)


class PlainPlayer(Player):
    def __init__(self, model: Model, learner: Learner, seed: int, programs: Programs) -> None:
        super().__init__(model, _own_copy(learner, seed), programs)
        self.rng = np.random.default_rng([seed, draws.LEARNER])
        if isinstance(learner, StepLearner):
            self.memory = self.learner.start(model, self.rng)
            self.review()
        else:
            self.answer = checked(model, learner, self.learner.start(model, self.rng), planned=False)

    def plan(self, visits: HostVisits) -> None:
        visits = visits.replace(arrivals=visits.arrivals.astype(np.int64, copy=False))
        epoch = self.learner.update(self.model, self.answer.decision.memory, visits, self.rng)
        self.answer, self._asked = checked(self.model, self.learner, epoch), None

    def act(self, state: int, steps: int) -> int:
        given = self.learner.act(self.model, self.memory, state, self.rng)
        return checked_action(self.model, self.learner, state, given)

    def observe(self, state: int, action: int, next_state: int, cost: float) -> None:
        new = self.learner.observe(self.model, self.memory, state, action, next_state, cost)
        self.memory = self.memory if new is None else new

    def review(self) -> None:
        self.answer = checked(self.model, self.learner, self.learner.summary(self.model, self.memory))


class CompiledPlayer(Player):
    def __init__(self, probe: Probe, seed: int, programs: Programs, most: int | None) -> None:
        """`most` sets `most_outcomes`."""
        model, learner, blank, _ = probe
        super().__init__(model, learner, programs)
        self.count, self._most = blank.dtype, (most,)
        self._inputs = programs.placed((model, learner, np.uint32(seed)))
        if isinstance(learner, StepLearner):
            self.memory = programs(Call(decisions.first_memory, brief=True), *self._inputs)
            self.review()
        else:
            self.adopt(programs(Call(_first, self._most, brief=True), *self._inputs, blank))

    def adopt(self, answer: Answer) -> None:
        decision = answer.decision.replace(policy=jax.device_get(answer.decision.policy))
        self.answer = jax.device_get(answer.replace(decision=None)).replace(decision=decision)

    def plan(self, visits: HostVisits) -> None:
        given = self.answer.decision, visits.cost_table, *self._packed(visits)
        self.adopt(self.programs(Call(_next, self._most), *self._inputs, *given))

    def act(self, state: int, steps: int) -> int:
        action = self.programs(Call(_action), *self._inputs, self.memory, np.array([state, steps], np.int32))
        return checked_action(self.model, self.learner, state, int(np.asarray(action)))

    def observe(self, state: int, action: int, next_state: int, cost: float) -> None:
        step = np.array([state, action, next_state], np.int32), np.array(cost, self.programs.float_type)
        call = Call(_observed, scalar=True, donated=0)
        self.memory = self.programs(call, self.memory, *self._inputs[:2], *step)

    def review(self) -> None:
        self.adopt(self.programs(Call(decisions.summarised, brief=True), *self._inputs[:2], self.memory))


def checked_action(model: Model, learner: Learner, state: int, given: Any) -> int:
    try:
        if 0 <= (action := operator.index(given)) < model.actions and model.available[state, action]:
            return action
    except TypeError:
        pass
    raise ValueError(
        f"{type(learner).__name__}.act gave {given!r} in state {state}, whose actions are the integers "
        f"{np.flatnonzero(model.available[state]).tolist()}."
    )


def _own_copy(learner: Learner, seed: int) -> Learner:
    """With parameters that no other seed has changed, and with any generator among them seeded anew.

    A parameter that cannot be copied whole stays shared. If seeds then differ for it, their batch says so.
    """
    own, copies = copy.copy(learner), dict[int, Any]()
    with contextlib.suppress(TypeError, copy.Error):
        parameters = copy.deepcopy(vars(learner), copies)
        made = list(copies.values())
        if not any(id(x) in copies for each in gc.get_referents(*made) for x in _held_by(each)):
            vars(own).update(parameters)
    kinds = np.random.Generator, np.random.RandomState, random.Random
    for number, each in enumerate(x for x in copies.values() if type(x) in kinds):
        words = np.random.SeedSequence([seed, draws.LEARNER, number + 1])
        if type(each) is np.random.Generator:
            each.bit_generator.state = type(each.bit_generator)(words).state
        else:
            each.seed(int(words.generate_state(1)[0]))
    return own


def _held_by(function: Any) -> list[Any]:
    """Functions are not copied, so they go on working on the originals of these."""
    if isinstance(function, types.FunctionType):
        return gc.get_referents(*function.__closure__ or ())
    return [function.__self__] if isinstance(function, types.BuiltinMethodType) else []


def _unpacked(packed: Array, cost: Array) -> Visits:
    """From packed[(2 + 2M)·R + 2] and cost[M, R]."""
    rows, width = packed[:-2].reshape(-1, cost.shape[1]), len(cost)
    state, action, next_state = (x.astype(np.int32) for x in (rows[0], rows[1], rows[2 + width :]))
    return Visits(state, action, next_state, rows[2 : 2 + width], packed[-2], packed[-1], cost)


def _first(most: int | None, model: Model, learner: Learner, seed: Array, blank: Array) -> Answer:
    with most_outcomes(most):
        return decisions.first_epoch(model, learner, seed, blank)


def _next(
    most: int | None, model: Model, learner: Learner, seed: Array, old: Decision, table: Any, *packed: Array
) -> Answer:
    with most_outcomes(most):
        return decisions.next_epoch(model, learner, seed, old, _unpacked(*packed).replace(cost_table=table))


def _is_due(trigger: Trigger, packed: Array, cost: Array) -> Array:
    return is_due(trigger, _unpacked(packed, cost))


def _action(model: Model, learner: StepLearner, seed: Array, memory: Any, numbers: Array) -> Array:
    return decisions.action_of(model, learner, memory, numbers[0], draws.action_key(seed, numbers[1]))


def _observed(memory: Any, model: Model, learner: StepLearner, numbers: Array, cost: Array) -> Any:
    return decisions.observed(model, learner, memory, *numbers, cost)
