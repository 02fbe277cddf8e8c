"""A learner outside the simulator, one step at a time."""

import array
import bisect
import math
import operator
from pathlib import Path
from typing import Any, Self

import numpy as np

from levis_jax._compilation.code import Code, holds_foreign
from levis_jax._host.errors import warn
from levis_jax._host.files import PathLike
from levis_jax._host.scalars import check_count, check_number
from levis_jax._numerics.arrays import power_of_two
from levis_jax.learners import Learner, QLearning, StepLearner
from levis_jax.problems import Model
from levis_jax.problems.coherence import require_model
from levis_jax.simulation import agent_files
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.answers import Answer, policy_of
from levis_jax.simulation.core.decisions import prepared
from levis_jax.simulation.host.players import CompiledPlayer, PlainPlayer, Player
from levis_jax.simulation.host.programs import Programs
from levis_jax.simulation.host.visits import Tally
from levis_jax.simulation.programs.identity import Fingerprint, Probe
from levis_jax.simulation.request import MAX_SEED, MAX_STEPS
from levis_jax.status import Status, explain

WORDS = 4096  # drawn at once, for a random policy


class Agent:
    """Runs a learner against an environment of your own. It computes on the CPU, in JAX's present float type.

    Args:
        model: all that is known of the environment.
        seed: with the same transitions, it takes the actions that this seed takes in `simulate`.
        strict: refuse a transition that no valid θ allows, and a cost that the learner would ignore. Turn it
            off to study a model that does not fit.

    Attributes:
        steps, episodes, epochs: as in `Runs`.
    """

    def __init__(self, model: Model, learner: Learner, *, seed: int = 0, strict: bool = True) -> None:
        require_model(model)
        if not isinstance(learner, Learner):
            raise ValueError(f"learner must be an instance of a Learner, and is {learner!r}.")
        check_count("seed", seed, at_least=0, at_most=MAX_SEED - 1)
        self.model, self.learner, self.seed, self.strict = model, learner, int(seed), strict
        self.steps = self.episodes = self.epochs = 0
        self._live_index: list[int] = np.where(model.goal, -1, np.cumsum(~model.goal) - 1).tolist()
        self._allowed = None if model.tabular else _allowed(model)
        self._warned: set[int] = {Status.OK}
        width = 4 if self._allowed is None else min(int((self._allowed >= 0).sum(axis=2).max()), 32)
        self._probe = Probe(*prepared(model, learner), np.zeros(power_of_two(width), np.int32), "cpu")
        self._stepwise = isinstance(learner, StepLearner)
        own = learner._unwrapped
        learns = own.observe if isinstance(own, StepLearner) else own.update
        # With known costs, the package's learners plan with the model's. A user's may read what was paid.
        self._ignores_cost = learns.__module__.startswith("levis_jax.") and not isinstance(own, QLearning)
        self._chosen: dict[int, int] = {}  # a `StepLearner`'s actions since the last step, by their states
        self._words: tuple[int, list[int]] = (-1, [])  # a block's number, and its random words
        # A memory in plain Python cannot be stored, so each call is, to be made again. A row has the live
        # index, the action, the next state (-1 for `act`) and the cost.
        self._history = None if learner._compiled else array.array("d")
        self._player: Player
        if learner._compiled:
            self._code = self._probe.identified(Code.of(self._probe[:2]))
            programs = Programs(self._code, type(learner).__name__)
            self._player = CompiledPlayer(self._probe, self.seed, programs, None)
        else:
            self._player = PlainPlayer(model, learner, self.seed, Programs())
        self._follow(len(self._probe.blank))

    @property
    def policy(self) -> Any:
        """Of the running epoch, as are `value`, `info` and `status`. A `StepLearner` gives its summary."""
        table = self._answer().decision.policy
        return None if table is None else policy_of(self.model, table[None])[0]

    @property
    def value(self) -> Any:
        """[S], or None."""
        return self._answer().value

    @property
    def info(self) -> dict[str, np.ndarray]:
        """What the learner reports."""
        return self._answer().info

    @property
    def status(self) -> Status:
        """From INVALID on, the agent stops."""
        return Status(int(self._answer().status))

    def act(self, state: int) -> int:
        """The action to take. Until the next `observe`, the same state gives the same action."""
        live_index = self._live(state)
        if self._stepwise:
            if live_index not in self._chosen:
                self._chosen[live_index] = self._player.act(int(state), self.steps)
                self._note(live_index, self._chosen[live_index], -1, 0)
            return self._chosen[live_index]
        if isinstance(row := self._rows[live_index], int):
            return row
        block, at = divmod(self.steps, WORDS)
        if self._words[0] != block:
            words = draws.host_words(self.seed, draws.STEP, block * WORDS, WORDS)[1]
            self._words = block, (words >> 1).tolist()
        return bisect.bisect_right(row, self._words[1][at])

    def observe(self, state: int, action: int, next_state: int, cost: float | None = None) -> None:
        """Learn from one transition, and plan if that is due. A refused one changes nothing.

        Reaching a goal ends an episode. `cost` is needed only if the model hides its costs.
        """
        model, live_index = self.model, self._live(state)
        action = _index("action", action, model.actions)
        next_state = _index("next_state", next_state, model.states)
        if not model.available[state, action]:
            raise ValueError(f"Action {action} is not available in state {state}.")
        if (chosen := self._required(live_index)) not in (None, action):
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
        paid, episodes = self._cost(state, action, cost), self.episodes + (self._live_index[next_state] < 0)
        if self._stepwise:
            self._player.observe(int(state), action, next_state, paid)
            self._chosen.clear()
        elif self._tally:
            row = live_index if chosen is not None else live_index * model.actions + action
            self._tally.add(row, next_state, paid)
        self._note(live_index, action, next_state, paid)
        self.steps, self.episodes = self.steps + 1, episodes
        if self._tally and self._player.is_due(visits := self._tally.visits(self.steps, episodes)):
            self._player.plan(visits)
            self.epochs += 1
            self._follow(len(visits.arrivals))

    def save(self, path: PathLike) -> None:
        """Write the agent's whole state to exactly `path`, as NPZ without pickle.

        For a learner in plain Python, that is every transition so far, which `load` goes through again.
        """
        agent_files.write(Path(path), self._probe[:2], self._state(), self._fingerprint())

    @classmethod
    def load(cls, path: PathLike, model: Model, learner: Learner, *, strict: bool = True) -> Self:
        """The agent that was saved, which goes on as it would have, given its model and its learner.

        Raises:
            ValueError: the file is damaged, or of another model or learner. Your own code is compared too.
        """
        agent = cls(model, learner, strict=strict)
        state = agent_files.read(Path(path), agent._probe[:2], agent._state(), agent._fingerprint())
        seed, *counters = state["counters"].tolist()
        agent = cls(model, learner, seed=seed, strict=False)
        if learner._compiled:
            agent.steps, agent.episodes, agent.epochs = counters
            agent._restore(state)
        else:
            same = all(agent._repeats(*row) for row in state["history"].tolist())
            if not same or [agent.steps, agent.episodes, agent.epochs] != counters:
                name = type(learner).__name__
                raise ValueError(f"{path} was saved with a {name} that computes something else.")
        agent.strict = strict
        return agent

    def _repeats(self, live_index: float, action: float, next_state: float, cost: float) -> bool:
        """Make a stored call again, and say whether it goes as it did."""
        state = int(self.model.live[int(live_index)])
        if next_state < 0:
            return self.act(state) == action
        if self._required(int(live_index)) not in (None, action):
            return False
        self.observe(state, int(action), int(next_state), cost)
        return True

    def _state(self) -> dict[str, Any]:
        """What is stored."""
        state = {"counters": np.array([self.seed, self.steps, self.episodes, self.epochs])}
        answer = self._player.answer
        if self._history is not None:
            return state | {"history": np.array(self._history).reshape(-1, 4)}
        if self._stepwise:
            return state | {"memory": self._player.memory}
        shown = {"status": answer.status, "value": answer.value, "info": answer.info}
        tally = self._tally or Tally(self._probe.model, answer.decision.policy, len(self._probe.blank))
        return state | {"decision": answer.decision, "shown": shown, "tally": tally.tables}

    def _restore(self, state: dict[str, Any]) -> None:
        player: Any = self._player
        if self._stepwise:
            player.memory = player.programs.placed(state["memory"])
        else:
            player.adopt(Answer(player.programs.placed(state["decision"]), **state["shown"]))
            self._follow(len(state["tally"][0]))
        if self._tally:
            self._tally.restore(*state["tally"])

    def _fingerprint(self) -> Fingerprint | None:
        """None for a built-in learner, which its parameters identify, and in plain Python."""
        traced = self.learner._compiled and holds_foreign(self._probe[:2])
        return self._probe.fingerprint(self._code) if traced else None

    def _note(self, *call: float) -> None:
        if self._history is not None:
            self._history.extend(call)

    def _answer(self) -> Answer:
        if self._stepwise:
            self._player.review()
        return self._player.answer

    def _follow(self, width: int) -> None:
        """Take up the learner's answer, with room for `width` outcomes of each pair."""
        decision, status = self._player.answer.decision, Status(int(self._player.answer.status))
        self._rows = [] if self._stepwise else decision.policy.tolist()
        self._tally = None if decision.trigger is None else Tally(self._probe.model, decision.policy, width)
        if status not in self._warned and status < Status.INVALID:
            self._warned.add(status)
            advice = explain(status, self.learner.declare().on_empty)
            warn(f"The plan after {self.steps:,} steps is {status.name}. {advice}")

    def _required(self, live_index: int) -> int | None:
        """The only action that the learner can learn from, if there is only one."""
        return row if self._tally and isinstance(row := self._rows[live_index], int) else None

    def _live(self, state: int) -> int:
        if int(self._player.answer.status) >= Status.INVALID:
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
        if bound is None and self.strict and self._ignores_cost:
            known = float(self.model.cost[state, action])
            if not math.isclose(cost, known, rel_tol=1e-6):
                raise ValueError(
                    f"The model says that action {action} costs {known:g} in state {state}, and "
                    f"{type(self.learner).__name__} would ignore the cost {float(cost):g}. For random costs "
                    "with the model's means, leave out `cost`. To learn them, use `model.with_hidden_cost`."
                )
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
    successor, probability = model.kernel(model.valid.polytope(np).origin)
    return np.ascontiguousarray(np.where(probability > 1e-14, successor, -1).T)
