"""What a learner is. The simulator follows its policy until its trigger is due, and then asks for another.

A learner is written for one seed, in JAX. The simulator jits it and maps it over seeds and devices.
"""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, real, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.xla import total
from levis_jax.planning import Ellipsoid
from levis_jax.problems import SSP, Model

counting_in = jax.make_user_context(np.dtype(np.int32))
# The M of `Visits`, where it is known before a run. It sizes tables, and tells nothing of what goes in them.
most_outcomes = jax.make_user_context(None)
_asked: contextvars.ContextVar[set[str]] = contextvars.ContextVar("asked")


@contextlib.contextmanager
def noting_calls() -> Iterator[set[str]]:
    """The methods of `Visits` that are called meanwhile, of those that assume something about an epoch."""
    token = _asked.set(names := set[str]())
    try:
        yield names
    finally:
        _asked.reset(token)


def count_type() -> np.dtype:
    """The type of the counts in `Visits` for the run that is being traced: int32, or int64 under leaps."""
    return counting_in.value


class Visits(Frozen):
    """The transitions of the current epoch, as counts.

    There is one row for each pair that the policy can take (see `policy_rows`): R = n rows for a
    deterministic policy, and n·A for a random one. Each row has M outcomes. With random costs, several can
    share a next state. Counts have the type `count_type()`.
    """

    state: Array  # [R]
    action: Array  # [R]
    next_state: Array  # [M, R]; meaningless where there were no arrivals
    arrivals: Array  # [M, R], how often each row led to each `next_state`
    steps: Array  # [], t, counted from the start of the run
    episodes: Array  # [], those finished since the start of the run
    cost: Array = None  # type: ignore[assignment]  # [M, R], the mean cost of those arrivals
    # [S, A], in `update` under full feedback: the costs of the last episode that ended, or NaN before one has
    cost_table: Data = None

    @property
    def count(self) -> Array:
        """[R]: how often each row was taken."""
        return total(self.arrivals)

    def total(self, value: Array) -> Array:
        """[R]: the sum of value[s'] over each row's transitions."""
        return total(real(self.arrivals) * take(value, self.next_state))

    @property
    def total_cost(self) -> Array:
        """[R]: what each row's transitions cost in all."""
        return total(real(self.arrivals) * self.cost)

    def add_to(self, counts: Array) -> Array:
        """counts[S, A] plus each pair's visits, or counts[S, A, S'] plus each transition's, in their type."""
        counts = jnp.asarray(counts)
        if counts.ndim == 2:
            return counts.at[self.state, self.action].add(self.count.astype(counts.dtype))
        if counts.ndim == 3:
            return counts.at[self.state, self.action, self.next_state].add(self.arrivals.astype(counts.dtype))
        raise ValueError(f"counts must be [S, A] or [S, A, S'], and has the shape {counts.shape}.")

    def transition(self) -> tuple[Array, Array, Array, Array]:
        """The state, action, next state and cost of an epoch of one step.

        If `update` calls it and an epoch has more, the seed stops with the status LOST_STEPS.
        """
        _asked.get(set()).add("transition")
        slot, row = jnp.unravel_index(jnp.argmax(self.arrivals), self.arrivals.shape)
        return self.state[row], self.action[row], self.next_state[slot, row], self.cost[slot, row]


class Trigger(Frozen):
    """Decides when an epoch ends. Keep it small: it is asked after every step.

    `class Mine(Trigger, stays_due=True)` declares that once it is due, further steps leave it due. The
    simulator then runs ahead and bisects, which is faster on long epochs. It checks the declaration on some
    stretches of each run, and stops a seed that breaks it. A subclass has to declare it again.
    """

    _stays_due = False

    def __init_subclass__(cls, *, stays_due: bool = False) -> None:
        super().__init_subclass__()
        cls._stays_due = stays_due

    def due(self, visits: Visits) -> Array:
        """Whether the epoch is over. It ends at the first step that is due.

        Leaps ask about counts that no run need produce: under them, raising any of `arrivals`, `steps` or
        `episodes` by itself must not make it false.
        """
        raise NotImplementedError

    def _parts(self) -> list["Trigger"]:
        """Itself, and any triggers that it asks."""
        return [self]

    def _check(self, model: Model) -> None:
        """Raise ValueError if its shapes do not fit the model."""


class Epoch(Frozen):
    """A learner's decision. `policy`, `trigger` and `memory` must keep their shapes and types."""

    policy: Data  # [S] actions, or [S, A] probabilities
    trigger: Trigger | None = None  # None follows the policy for ever
    memory: Any = None  # a pytree, which the next `update` receives
    status: Data = 0  # [], the `Status` of the plan
    value: Array | None = None  # [S], the planned values, which the simulator compares with V*
    region: Ellipsoid | None = None  # the confidence set, in which the simulator looks for θ*
    info: dict[str, Any] | None = None  # numbers of your own, for traces, results, tables and plots


class Declaration(NamedTuple):
    """What a learner assumes. The simulator checks it against the true problem, and warns."""

    value_bound: float | None = None  # B, which must be at least B*
    cost_floor: float | None = None  # ρ: plans are compared with V* under it. None if it does not plan.
    max_sweeps: int | None = None  # of value iteration, which a very cheap cycle can use up
    radius_scale: float | None = None  # shown in legends, unless it is 1
    on_empty: str | None = None  # what it plans when a confidence set is empty
    leaps: bool = False  # whether "auto" may leap with it
    hidden_costs: bool = False  # whether it can do without `model.cost`


class Learner(Frozen):
    """The base class. Annotated class attributes are its parameters, and numbers among them are traced.

    `class Mine(Learner, leaps=True)` declares that it can leap: its triggers meet the rule of `Trigger.due`,
    and it works with 64-bit counts. `hidden_costs=True` declares that it does not need `model.cost`.
    A subclass has to declare these again.

    With `jit=False`, which subclasses inherit, it is plain Python: it gets NumPy arrays, and a
    `numpy.random.Generator` in place of `key`, and its memory can be any object.
    """

    _declares_leaps = _declares_hidden_costs = False
    _compiled = True
    _revision = 1  # of a built-in learner. It rises when the law of its runs changes, and parts stored cells.
    _uses_features = True  # so that its memory is estimated as that of `evi`

    def __init_subclass__(
        cls, *, leaps: bool = False, hidden_costs: bool = False, jit: bool | None = None
    ) -> None:
        super().__init_subclass__()
        cls._compiled = cls._compiled if jit is None else jit
        cls._declares_leaps, cls._declares_hidden_costs = leaps, hidden_costs

    def start(self, model: Model, key: Array) -> Any:
        """The first `Epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define start(model, key).")

    def update(self, model: Model, memory: Any, visits: Visits, key: Array) -> Epoch:
        """The next epoch, given what the last one saw. `key` is new at each call."""
        raise NotImplementedError(f"{type(self).__name__} has a trigger, so it must define update.")

    def check(self, model: Model) -> None:
        """Raise ValueError if the learner does not fit the model. It runs on the host, before a run."""

    @property
    def _unwrapped(self) -> "Learner":
        """The learner that does the learning."""
        return self

    def _informed(self, problems: Sequence[SSP], episodes: int) -> Self:
        """With what a built-in learner takes from the true problems, which its docstring has to say."""
        return self

    def _prepared(self, model: Model) -> Model:
        """With what is best derived from it once, on the host."""
        return model

    def _fixed_policy(self, model: Model) -> np.ndarray | None:
        """On the host, the policy of a learner that is known never to change it."""
        return None

    def _workspace(self, model: Model) -> int:
        """The temporary bytes of one `update` that follow neither the learner's memory nor `evi`."""
        return 0

    def declare(self) -> Declaration:
        """By default, the learner's attributes that are named like the fields of `Declaration`."""
        named: dict[str, Any] = {name: getattr(self, name, None) for name in Declaration._fields}
        return Declaration(**named)._replace(
            leaps=self._declares_leaps, hidden_costs=self._declares_hidden_costs
        )


def policy_rows(model: Model, policy: Array) -> tuple[Array, Array]:
    """For each row of `Visits`, the index of its state in `model.live`, and its action. Both are [R]."""
    indices = jnp.arange(len(model.live), dtype=jnp.int32)
    if policy.ndim == 1:
        return indices, take(policy, model.live).astype(jnp.int32)
    actions = jnp.arange(model.actions, dtype=jnp.int32)
    return jnp.repeat(indices, model.actions), jnp.tile(actions, len(indices))
