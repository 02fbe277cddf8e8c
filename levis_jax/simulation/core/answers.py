"""Checking an `Epoch`, whoever asked for it. Nothing here knows θ*.

A wrong shape or type raises ValueError. So does a wrong number in plain Python, where a compiled learner's
answer becomes INVALID.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Data, power_of_two, real, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.xla import computed_once
from levis_jax.learners import Epoch, Learner, StepLearner, Trigger, Visits
from levis_jax.planning import Ellipsoid
from levis_jax.problems import Model
from levis_jax.status import Status


class Decision(Frozen):
    """What is kept of the learner's last `Epoch`. Plans change it."""

    # [n] int32 actions, or [n, A padded] uint32 cumulative probabilities times 2³¹. A summary may give none.
    policy: Data
    trigger: Trigger | None
    memory: Any
    weights: Data  # [n, A padded], under leaps: a random policy's probabilities, not rounded


class Answer(Frozen):
    """A checked `Epoch`. In plain Python its arrays are copies, as the learner may change its own."""

    decision: Decision
    status: Data  # [] int32
    info: dict[str, Data]
    value: Data = None  # [S]
    region: Ellipsoid | None = None


def is_built_in(thing: Any) -> bool:
    parts = thing._parts() if isinstance(thing, Trigger) else [thing]
    return all(type(each).__module__.startswith("levis_jax.") for each in parts)


def require_epoch(learner: Learner, given: Any) -> Epoch:
    name = type(learner).__name__
    if not isinstance(given, Epoch):
        raise ValueError(f"{name} must return an Epoch, and gave {type(given).__name__}.")
    if isinstance(learner, StepLearner) and (given.trigger is not None or given.memory is not None):
        raise ValueError(f"{name}.summary must return an Epoch with no trigger or memory.")
    if not isinstance(given.trigger, Trigger | None):
        raise ValueError(f"An epoch's trigger must be a Trigger or None, and is {given.trigger!r}.")
    return given


def checked(model: Model, learner: Learner, given: Any, *, planned: bool = True) -> Answer:
    """The value of a first epoch is not `planned`, and may hold NaN."""
    epoch, xp = require_epoch(learner, given), jnp if learner._compiled else np
    if epoch.trigger is not None:
        epoch.trigger._check(model)
    value: Any = None if epoch.value is None else _floats(xp, epoch.value)
    status = xp.asarray(epoch.status)
    if status.shape or np.shape(value) not in ((), (model.states,)):
        raise ValueError(
            f"An epoch's status must be one number, and its value [{model.states}]. Their shapes are "
            f"{status.shape} and {np.shape(value)}."
        )
    known = (status >= Status.OK) & (status <= Status.INVALID)
    sound = _holds(xp, known, lambda _: f"An epoch's status must be one Status, and is {status}.")
    policy = weights = None
    if epoch.policy is not None or not isinstance(learner, StepLearner):
        policy, weights, valid = _policy_table(xp, model, xp.asarray(epoch.policy))
        sound &= valid
    if value is not None and planned and not (is_built_in(learner._unwrapped) and epoch.trigger is not None):
        sound &= _holds(xp, ~xp.isnan(value), lambda _: f"An epoch's value must hold no NaN, and is {value}.")
    status, region = xp.where(sound, status, Status.INVALID).astype(np.int32), epoch.region
    if xp is jnp:
        status, region = computed_once(status), jax.tree.map(real, region)
    decision = Decision(policy, epoch.trigger, epoch.memory, weights)
    return Answer(decision, status, _reported(xp, epoch.info), value, region)


def is_due(trigger: Trigger, visits: Visits, xp: Any = jnp) -> Data:
    """[] bool."""
    due = xp.asarray(trigger.due(visits))
    if due.size != 1:
        raise ValueError(
            f"{type(trigger).__name__}.due must give one flag, and gives the shape {due.shape}. Use any()."
        )
    return due.reshape(()).astype(bool)


def policy_of(model: Model, table: np.ndarray) -> np.ndarray:
    """From each row's `Decision.policy` to actions[rows, S] or probabilities[rows, S, A], 0 at the goals."""
    if table.ndim == 3:
        table = np.diff(table[..., : model.actions], axis=2, prepend=np.uint32(0)) / 2.0**31
    policy = np.zeros((len(table), model.states, *table.shape[2:]), table.dtype)
    policy[:, model.live] = table
    return policy


def _floats(xp: Any, x: Any) -> Data:
    return np.array(x, float) if xp is np else real(x)


def _holds(xp: Any, flags: Data, fault: Callable[[int], str]) -> Data:
    """[] bool: whether all do. In NumPy, the first that does not raises its `fault`."""
    if xp is np and not flags.all():
        raise ValueError(fault(flags.argmin()))
    return flags.all()


def _policy_table(xp: Any, model: Model, policy: Data) -> tuple[Data, Data, Data]:
    """The policy and its weights as `Decision` has them, and whether it takes only available actions."""
    live, rows = model.live, np.ndarray.__getitem__ if xp is np else take
    available = rows(model.available, live)
    if policy.shape == (model.states,) and xp.issubdtype(policy.dtype, np.integer):
        chosen = rows(policy, live)
        sound = _holds(
            xp,
            (available & (chosen[:, None] == xp.arange(model.actions))).any(axis=1),
            lambda i: f"The policy takes action {chosen[i]} in state {live[i]}: it is not available.",
        )
        return chosen.clip(0, model.actions - 1).astype(np.int32), None, sound
    if policy.shape != model.cost.shape:
        raise ValueError(
            f"An epoch's policy must be integer actions[{model.states}] or probabilities"
            f"{list(model.cost.shape)}, and is {policy.dtype}{list(policy.shape)}."
        )
    given = rows(_floats(xp, policy), live)
    mass = given.sum(axis=1, keepdims=True)
    sound = _holds(
        xp,
        (((given == 0) | (available & (given > 0))) & (abs(mass - 1) <= 1e-4)).all(axis=1),
        lambda i: f"In state {live[i]}, {given[i]} is no distribution over the available actions.",
    )
    width = power_of_two(model.actions)
    weights = xp.pad(xp.where(sound, given / mass, 0), ((0, 0), (0, width - model.actions)))
    # Whole parts of 2³¹, with the remainder on the likeliest action: probability 0 stays exactly 0.
    shares = (weights * 2.0**31).astype(np.uint32)
    rest = np.uint32(2**31) - shares.sum(axis=1, keepdims=True, dtype=np.uint32)
    shares += rest * (shares.argmax(axis=1)[:, None] == xp.arange(width))
    return shares.cumsum(axis=1, dtype=np.uint32), weights, sound


def _reported(xp: Any, info: Any) -> dict[str, Data]:
    if not isinstance(info, dict | None):
        raise ValueError(f"An epoch's info must be a dict of numbers, and is a {type(info).__name__}.")
    found = {}
    for name, given in (info or {}).items():
        if not (isinstance(name, str) and name.isprintable() and name) or "\\" in name:
            raise ValueError(f"The names in an epoch's info must be plain text, and one is {name!r}.")
        try:
            found[name] = _floats(xp, given)
        except (TypeError, ValueError) as error:
            raise ValueError(f"info[{name!r}] must be a number or an array: {error}") from error
    return found
