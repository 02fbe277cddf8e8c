"""What a learner is. The simulator follows its policy until its trigger is due, and then asks for another.

A learner is written for one seed, in JAX. The simulator jits it and maps it over seeds and devices.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, real, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.xla import total
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.problems.model import Model


class Visits(Frozen):
    """The transitions of the current epoch, as counts.

    There is one row for each pair that the policy can take (see `policy_rows`): R = n rows for a
    deterministic policy, and n·A for a random one.
    """

    state: Array  # [R]
    action: Array  # [R]
    next_state: Array  # [M, R]; meaningless where there were no arrivals
    arrivals: Array  # [M, R] int32, how often each row led to each `next_state`
    steps: Array  # [] int32, t, counted from the start of the run
    episodes: Array  # [] int32, those finished since the start of the run

    @property
    def count(self) -> Array:
        """[R] int32: how often each row was taken."""
        return total(self.arrivals)

    def total(self, value: Array) -> Array:
        """[R]: the sum of value[s'] over each row's transitions."""
        return total(real(self.arrivals) * take(value, self.next_state))


class Trigger(Frozen):
    """Decides when an epoch ends. Keep it small: it is consulted far more often than the learner."""

    def due(self, visits: Visits) -> Array:
        """Whether the epoch is over. Once this is true, further steps must not make it false.

        The simulator runs ahead and then bisects, so that the epoch ends at the first step that is due.
        """
        raise NotImplementedError


class Epoch(Frozen):
    """A learner's decision. `policy`, `trigger` and `memory` must keep their shapes and types."""

    policy: Array  # [S] actions, or [S, A] probabilities
    trigger: Trigger | None = None  # None follows the policy for ever
    memory: Any = None  # a pytree, which the next `update` receives
    status: Data = 0  # [], the `Status` of the plan
    value: Array | None = None  # [S], the planned values, which the simulator compares with V*
    region: Ellipsoid | None = None  # the confidence set, in which the simulator looks for θ*


class Declaration(NamedTuple):
    """What a learner assumes. The simulator checks it against the true problem, and warns."""

    value_bound: float | None = None  # B, which must be at least B*
    cost_floor: float | None = None  # ρ: plans are compared with V* under it. None if it does not plan.
    max_sweeps: int | None = None  # of value iteration, which a very cheap cycle can use up
    radius_scale: float | None = None  # shown in legends, unless it is 1
    on_empty: str | None = None  # what it plans when a confidence set is empty


class Learner(Frozen):
    """The base class. Annotated class attributes are its parameters, and numbers among them are traced."""

    def start(self, model: Model, key: Array) -> Epoch:
        """The first epoch."""
        raise NotImplementedError(f"{type(self).__name__} must define start(model, key).")

    def update(self, model: Model, memory: Any, visits: Visits, key: Array) -> Epoch:
        """The next epoch, given what the last one saw. `key` is new at each call."""
        raise NotImplementedError(f"{type(self).__name__} has a trigger, so it must define update.")

    def check(self, model: Model) -> None:
        """Raise ValueError if the learner does not fit the model. It runs on the host, before a run."""

    def declare(self) -> Declaration:
        """By default, the learner's attributes that are named like the fields of `Declaration`."""
        return Declaration(*(getattr(self, name, None) for name in Declaration._fields))


def policy_rows(model: Model, policy: Array) -> tuple[Array, Array]:
    """For each row of `Visits`, the index of its state in `model.live`, and its action. Both are [R]."""
    places = jnp.arange(len(model.live), dtype=jnp.int32)
    if policy.ndim == 1:
        return places, take(policy, model.live).astype(jnp.int32)
    return jnp.repeat(places, model.actions), jnp.tile(
        jnp.arange(model.actions, dtype=jnp.int32), len(places)
    )
