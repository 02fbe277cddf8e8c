"""A learner outside the simulator, one step at a time."""

import bisect
import operator
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.code import Code, holds_foreign
from levis_jax._compilation.executables import Executable, Request, abstract, executable
from levis_jax._host.errors import warn
from levis_jax._host.files import PathLike
from levis_jax._host.scalars import check_count, check_number
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import Array, power_of_two, real
from levis_jax.learners.protocol import Learner
from levis_jax.problems.coherence import require_model
from levis_jax.problems.model import Model
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.audit import reported
from levis_jax.simulation.core.decisions import Decision, first_epoch, is_due, next_epoch, policy_of, prepared
from levis_jax.simulation.inspection import agent_files
from levis_jax.simulation.inspection.tally import Tally, unpack
from levis_jax.simulation.programs.identity import Fingerprint, fingerprint
from levis_jax.simulation.request import MAX_SEED, MAX_STEPS
from levis_jax.status import Status, explain

WORDS = 4096  # drawn at once, for a random policy


class Agent:
    """Runs a learner against an environment of your own. It computes on the CPU, in JAX's present float type.

    Args:
        model: all that is known of the environment.
        seed: with the same transitions, it takes the actions that this seed takes in `simulate`.
        strict: refuse a transition that no valid θ allows. Turn it off to study features that do not fit.

    Attributes:
        steps, episodes, epochs: as in `Runs`.
        policy, value, info, status: of the running epoch.
    """

    def __init__(self, model: Model, learner: Learner, *, seed: int = 0, strict: bool = True) -> None:
        require_model(model)
        if not isinstance(learner, Learner):
            raise ValueError(f"learner must be an instance of a Learner, and is {learner!r}.")
        check_count("seed", seed, at_least=0, at_most=MAX_SEED - 1)
        self.model, self.learner, self.seed, self.strict = model, learner, int(seed), strict
        self.steps = self.episodes = self.epochs = 0
        self._x64 = jax.dtypes.canonicalize_dtype(float) == np.float64
        self._cpu = jax.local_devices(backend="cpu")[0]
        self._inputs = jax.device_put((*prepared(model, learner), np.uint32(seed)), self._cpu)
        self._live_index: list[int] = np.where(model.goal, -1, np.cumsum(~model.goal) - 1).tolist()
        self._allowed = None if model.tabular else _allowed(model)
        self._warned: set[Status] = {Status.OK}
        self._words: tuple[int, list[int]] = (-1, [])
        self._code = Code.of(self._inputs)
        self._programs: dict[tuple[Any, int], Executable] = {}
        width = 4 if self._allowed is None else min(int((self._allowed >= 0).sum(axis=2).max()), 32)
        self._blank = np.zeros(power_of_two(width), np.int32)
        decision, shown = self._call(_first, 0, *self._inputs, self._blank)
        self._adopt(decision, shown, power_of_two(width))

    def act(self, state: int) -> int:
        """The action to take. Until the next `observe`, the same state gives the same action."""
        chosen = self._table[self._live(state)]
        if isinstance(chosen, int):
            return chosen
        block, at = divmod(self.steps, WORDS)
        if self._words[0] != block:
            self._words = (
                block,
                self._call(_action_words, 0, self._inputs[2], np.int32(block * WORDS)).tolist(),
            )
        return bisect.bisect_right(chosen, self._words[1][at])

    def observe(self, state: int, action: int, next_state: int, cost: float | None = None) -> None:
        """Learn from one transition, and plan if that is due. A refused one changes nothing.

        Reaching a goal ends an episode. `cost` is needed only if the model hides its costs.
        """
        model, live_index = self.model, self._live(state)
        action = _index("action", action, model.actions)
        next_state = _index("next_state", next_state, model.states)
        chosen = self._table[live_index]
        if not model.available[state, action]:
            raise ValueError(f"Action {action} is not available in state {state}.")
        if isinstance(chosen, int) and action != chosen and self._decision.trigger is not None:
            raise ValueError(
                f"In state {state} the policy takes action {chosen}, not {action}. A learner sees only the "
                "actions of its own policy."
            )
        if self.strict and self._allowed is not None and next_state not in self._allowed[live_index, action]:
            raise ValueError(
                f"The model rules out the transition from state {state} by action {action} to state "
                f"{next_state}: no valid θ makes it possible. Check the features, or pass strict=False."
            )
        if self.steps >= MAX_STEPS:
            raise ValueError(f"An agent takes at most {MAX_STEPS:,} steps.")
        paid = self._cost(state, action, cost)
        if self._decision.trigger is not None:
            self._tally.add(
                live_index if isinstance(chosen, int) else live_index * model.actions + action,
                next_state,
                paid,
            )
        self.steps, self.episodes = self.steps + 1, self.episodes + (self._live_index[next_state] < 0)
        if self._decision.trigger is not None:
            self._plan_if_due()

    def save(self, path: PathLike) -> None:
        """Write the agent's whole state to exactly `path`, as NPZ without pickle."""
        agent_files.write(Path(path), self._inputs[:2], self._state(), self._fingerprint())

    @classmethod
    def load(cls, path: PathLike, model: Model, learner: Learner, *, strict: bool = True) -> Self:
        """The agent that was saved, which goes on as it would have, given its model and its learner.

        Raises:
            ValueError: the file is damaged, or of another model or learner. Your own code is compared too.
        """
        blank = cls(model, learner, strict=strict)
        state = agent_files.read(Path(path), blank._inputs[:2], blank._state(), blank._fingerprint())
        seed, steps, episodes, epochs = state["counters"].tolist()
        blank.seed, blank.steps, blank.episodes, blank.epochs = seed, steps, episodes, epochs
        blank._inputs = (*blank._inputs[:2], jax.device_put(np.uint32(seed), blank._cpu))
        blank._adopt(jax.device_put(state["decision"], blank._cpu), state["shown"], len(state["tally"][0]))
        blank._tally.restore(*state["tally"])
        return blank

    def _fingerprint(self) -> Fingerprint | None:
        """None for a built-in learner, which its parameters identify."""
        if not holds_foreign(self._inputs):
            return None
        with jax.enable_x64(self._x64), xla.compiling_for("cpu"):
            return fingerprint(self._inputs[0], self._inputs[1], self._blank, self._code)

    def _state(self) -> dict[str, Any]:
        counters = np.array([self.seed, self.steps, self.episodes, self.epochs], np.int64)
        shown = {"status": np.int32(self.status), "value": self.value, "info": self.info}
        return {"counters": counters, "decision": self._decision, "shown": shown, "tally": self._tally.tables}

    def _plan_if_due(self) -> None:
        tally = self._tally
        counts = tally.arguments(self.steps, self.episodes)
        if self._is_due(*counts):
            decision, shown = self._call(_next, tally.width, *self._inputs, self._decision, *counts)
            self.epochs += 1
            self._adopt(decision, shown, tally.width)

    def _is_due(self, packed: np.ndarray, cost: np.ndarray) -> bool:
        """At every step, so it goes straight to the compiled program where it can."""
        program = self._programs.get((_is_due, self._tally.width))
        if program is None or jax.config.jax_enable_x64 != self._x64:  # type: ignore[attr-defined]
            due = self._call(_is_due, self._tally.width, self._decision.trigger, packed, cost)
        else:
            (due,) = program.compiled()(*self._trigger_leaves, packed, cost)
        return bool(np.asarray(due))  # quicker than bool alone

    def _adopt(self, decision: Decision, shown: dict[str, Any], width: int) -> None:
        table, shown = jax.device_get((decision.policy, shown))
        self.status, self.value, self.info = Status(int(shown["status"])), shown["value"], shown["info"]
        self.policy = policy_of(self.model, table[None])[0]
        self._decision, self._table = decision, table.tolist()
        self._trigger_leaves = jax.tree.leaves(decision.trigger)
        self._tally = Tally(self.model, table, width, np.float64 if self._x64 else np.float32)
        if self.status not in self._warned and self.status < Status.INVALID:
            self._warned.add(self.status)
            advice = explain(self.status, self.learner.declare().on_empty)
            warn(f"The plan after {self.steps:,} steps is {self.status.name}. {advice}")

    def _call(self, function: Any, width: int, *arguments: Any) -> Any:
        """The shapes of `arguments` follow from the `width` of the tally."""
        if (program := self._programs.get((function, width))) is None:
            shapes = abstract(arguments, jax.sharding.make_single_device_sharding(self._cpu))
            with jax.enable_x64(self._x64), xla.compiling_for("cpu"):
                request = Request(function, (), shapes, type(self.learner).__name__, (self._cpu,))
                program = self._programs[function, width] = executable(request, self._code)
        with jax.enable_x64(self._x64):
            return program(*arguments)

    def _live(self, state: int) -> int:
        if self.status >= Status.INVALID:
            raise ValueError(
                f"The plan after {self.steps:,} steps is {self.status.name}. {self.status.message}"
            )
        if (live_index := self._live_index[_index("state", state, self.model.states)]) < 0:
            raise ValueError(f"State {state} is a goal, from which no step is taken. Begin a new episode.")
        return live_index

    def _cost(self, state: int, action: int, cost: float | None) -> float:
        bound = self.model.cost_bound
        if cost is None:
            if bound is not None:
                raise ValueError("The model hides its costs, so observe needs `cost`.")
            return float(self.model.cost[state, action])
        most = np.inf if bound is None else float(bound)
        if not (isinstance(cost, float) and 0 <= cost <= most and cost < np.inf):
            check_number("cost", cost, at_least=0, at_most=most)
        return float(cost)


def _index(name: str, given: Any, count: int) -> int:
    try:
        if 0 <= (index := operator.index(given)) < count:
            return index
    except TypeError:
        pass
    raise ValueError(f"{name} must be a whole number from 0 to {count - 1}, and is {given!r}.")


def _allowed(model: Model) -> np.ndarray:
    """[n, A, M]: the successors that some valid θ allows, or -1. An inner point allows them all."""
    successor, probability = model.kernel(model.valid.on_host().origin)
    return np.ascontiguousarray(np.where(probability > 1e-14, successor, -1).T)


def _shown(epoch: Any, decision: Decision, status: Array) -> tuple[Decision, dict[str, Any]]:
    value = None if epoch.value is None else real(epoch.value)
    return decision, {"status": status, "value": value, "info": reported(epoch, {})}


def _first(model: Model, learner: Learner, seed: Array, blank: Array) -> tuple[Decision, dict[str, Any]]:
    return _shown(*first_epoch(model, learner, seed, blank))


def _next(
    model: Model, learner: Learner, seed: Array, old: Decision, packed: Array, cost: Array
) -> tuple[Decision, dict[str, Any]]:
    return _shown(*next_epoch(model, learner, seed, old, unpack(packed, cost)))


def _is_due(trigger: Any, packed: Array, cost: Array) -> Array:
    return is_due(trigger, unpack(packed, cost))


def _action_words(seed: Array, first: Array) -> Array:
    return draws.words(seed, draws.STEP, first + jnp.arange(WORDS, dtype=jnp.int32))[1] >> 1
