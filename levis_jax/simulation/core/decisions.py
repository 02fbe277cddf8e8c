"""Asking one seed's learner for an epoch, and checking what it returns. Nothing here knows θ*."""

import dataclasses
import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.kernels import traced_once
from levis_jax._numerics.arrays import Array, Data, in_float_type, power_of_two, real, same_structure, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.xla import computed_once
from levis_jax.learners.protocol import (
    Epoch,
    Learner,
    Trigger,
    Visits,
    counting_in,
    noting_calls,
    policy_rows,
)
from levis_jax.problems.model import Model
from levis_jax.simulation.core.draws import learner_key
from levis_jax.status import Status


class Decision(Frozen):
    """What is kept of the learner's last `Epoch`. Plans change it."""

    # [n] int32 actions, or [n, A padded] uint32 cumulative probabilities times 2³¹. A summary may give none.
    policy: Data
    trigger: Trigger | None
    memory: Any
    weights: Array | None  # [n, A padded], under leaps: a random policy's probabilities, not rounded


def prepared(model: Model, learner: Learner) -> tuple[Model, Learner]:
    """Both in arrays of the caller's float type, if the learner accepts the model. Plain Python's stay."""
    if model.cost_bound is not None and not learner.declare().hidden_costs:
        name = type(learner).__name__
        raise ValueError(
            f"{name} needs known costs, and this problem hides them. A learner that estimates them from "
            f"`visits.cost` says so with `class {name}(..., hidden_costs=True)`."
        )
    learner.check(model)
    if not learner._compiled:
        return model, learner
    # Numbers get the type that their field declares, so that 3 and 3.0 share a compiled program.
    kinds: dict[Any, Any] = {"int": np.int32, int: np.int32}
    kinds |= dict.fromkeys(("float", float, "float | None", float | None), np.float64)
    declared = {field.name: kinds.get(field.type) for field in dataclasses.fields(learner)}  # type: ignore[arg-type]

    def traced(path: Any, given: Any) -> np.ndarray:
        name = path[0].name
        if np.asarray(given).dtype.kind not in "biufc":
            raise ValueError(
                f"{type(learner).__name__}.{name} is {given!r}, and only numbers can be traced. To compile "
                f"it in, declare it as `{name}: ... = levis_jax.learners.static(default=...)`."
            )
        return np.asarray(given, declared[name])

    return in_float_type((learner._prepared(model), jax.tree.map_with_path(traced, learner)))


def first_epoch(model: Model, learner: Learner, seed: Array, blank: Array) -> tuple[Epoch, Decision, Array]:
    """The epoch, what is kept of it, and its status. blank[M] is zeros, in the type of the run's counts."""
    zero = blank[0]
    with counting_in(zero.dtype):
        epoch = _checked(learner, started(learner, model, learner_key(seed, zero)))
    decision, status = _decided(model, epoch, zero.dtype)
    plain = [is_plain(x) for x in jax.tree.leaves((epoch.trigger, epoch.memory))]
    if decision.trigger is None or not any(plain):
        return epoch, decision, status

    # A plain number, such as 1, stands for whatever type and shape `update` has in its place.
    def updated(memory: Any) -> tuple[Any, Any]:
        later = _update(model, learner, memory, no_visits(model, decision.policy, blank), seed)[0]
        return _kept((later.trigger, later.memory), zero.dtype)

    leaves, structure = jax.tree.flatten((decision.trigger, decision.memory))
    later = jax.eval_shape(updated, decision.memory)
    if same_structure(later, (decision.trigger, decision.memory)):
        leaves = [
            jnp.broadcast_to(x, x.shape or new.shape).astype(jnp.promote_types(x.dtype, new.dtype))
            if free
            else x
            for x, new, free in zip(leaves, jax.tree.leaves(later), plain, strict=True)
        ]
    trigger, memory = jax.tree.unflatten(structure, leaves)
    return epoch, decision.replace(trigger=trigger, memory=memory), status


def next_epoch(
    model: Model, learner: Learner, seed: Array, old: Decision, visits: Visits
) -> tuple[Epoch, Decision, Array]:
    """The same after an epoch's visits."""
    epoch, single_step = _update(model, learner, old.memory, visits, seed)
    new, kept = (epoch.trigger, epoch.memory), (old.trigger, old.memory)
    if same_structure(new, kept):
        new = jax.tree.map(conformed, new, kept)
    decision, status = _decided(model, epoch.replace(trigger=new[0], memory=new[1]), visits.steps.dtype)
    _require_same_layout(learner, old, decision)
    if epoch.value is not None and not is_built_in(learner):  # a failed plan, whose status was not passed on
        status = jnp.where(jnp.isnan(real(epoch.value)).any(), Status.INVALID, status).astype(jnp.int32)
    if single_step:
        status = jnp.where(visits.arrivals.sum() > 1, Status.LOST_STEPS, status).astype(jnp.int32)
    return epoch, decision, status


def is_built_in(thing: Any) -> bool:
    return type(thing).__module__.startswith("levis_jax.")


class Promise(enum.Enum):
    """What is known of whether a trigger stays due."""

    PROVED = enum.auto()
    DECLARED = enum.auto()
    NONE = enum.auto()

    @classmethod
    def of(cls, learner: Learner, trigger: Trigger | None, *, leaps: bool) -> "Promise":
        """Leaping needs even more of a trigger, so whoever asks for it declares this too."""
        if trigger is None or is_built_in(trigger):
            return cls.PROVED
        declared = getattr(trigger, "_stays_due", False) or learner._declares_leaps or leaps
        return cls.DECLARED if declared else cls.NONE


def is_due(trigger: Trigger, visits: Visits) -> Array:
    """[] bool."""
    due = jnp.asarray(trigger.due(visits))
    if due.size != 1:
        raise ValueError(
            f"{type(trigger).__name__}.due must give one flag, and gives the shape {due.shape}. Use jnp.any."
        )
    return due.reshape(()).astype(bool)


def no_visits(model: Model, policy: Array, blank: Array) -> Visits:
    """At the start of a run, for a `Decision`'s policy and blank[M]."""
    live_index, action = policy_rows(model, model.spread(policy))
    zeros = jnp.zeros((len(blank), len(live_index)), jnp.int32)
    counts = zeros.astype(blank.dtype), blank[0], blank[0]
    return Visits(take(model.live, live_index), action, zeros, *counts, real(zeros))


def _update(model: Model, learner: Learner, memory: Any, visits: Visits, seed: Array) -> tuple[Epoch, bool]:
    """Also whether the learner takes the epoch for a single step."""
    with counting_in(visits.steps.dtype):
        epoch, single_step = _updated(learner, model, memory, visits, learner_key(seed, visits.steps))
    return _checked(learner, epoch), single_step


@traced_once
def started(learner: Learner, model: Model, key: Array) -> Any:
    return learner.start(model, key)


@traced_once
def _updated(learner: Learner, model: Model, memory: Any, visits: Visits, key: Array) -> Any:
    with noting_calls() as called:
        return learner.update(model, memory, visits, key), "transition" in called


def _checked(learner: Learner, epoch: Any) -> Epoch:
    if not isinstance(epoch, Epoch):
        raise ValueError(f"{type(learner).__name__} must return an Epoch, and gave {type(epoch).__name__}.")
    return epoch


def is_plain(x: Any) -> bool:
    return isinstance(x, int | float) or getattr(x, "weak_type", False)


def conformed(new: Any, old: Array) -> Any:
    """`new` like `old`, if it is a plain number or a narrower integer."""
    kinds = jnp.result_type(new), old.dtype
    if is_plain(new) and jnp.result_type(new, old) == old.dtype:
        return jnp.broadcast_to(jnp.asarray(new, old.dtype), jnp.shape(new) or old.shape)
    widens = all(jnp.issubdtype(kind, jnp.signedinteger) for kind in kinds) and np.can_cast(*kinds)
    return jnp.asarray(new, old.dtype) if widens else new


def _kept(tree: Any, count: np.dtype) -> Any:
    """Under leaps, any int32 may be a count, so it is widened before it can overflow."""
    return jax.tree.map(
        lambda x: jnp.asarray(x, count if jnp.result_type(x) == jnp.int32 else jnp.result_type(x)), tree
    )


def _decided(model: Model, epoch: Epoch, count: np.dtype) -> tuple[Decision, Array]:
    policy, weights, status = accepted(model, epoch)
    if isinstance(epoch.trigger, Trigger):
        epoch.trigger._check(model)
    trigger, memory = _kept((epoch.trigger, epoch.memory), count)
    return Decision(policy, trigger, memory, weights if count == np.int64 else None), status


def accepted(model: Model, epoch: Epoch) -> tuple[Array, Array | None, Array]:
    """The policy and its weights as `Decision` has them, and the epoch's status: INVALID if the policy is."""
    policy, available = jnp.asarray(epoch.policy), take(model.available, model.live)
    if policy.shape == (model.states,) and jnp.issubdtype(policy.dtype, jnp.integer):
        chosen = take(policy, model.live)
        sound = jnp.all(jnp.any(available & (chosen[:, None] == jnp.arange(model.actions)), axis=1))
        table, padded = jnp.clip(chosen, 0, model.actions - 1).astype(jnp.int32), None
    elif policy.shape == (model.states, model.actions):
        weights = take(real(policy), model.live)
        mass = weights.sum(axis=1, keepdims=True)
        sound = jnp.all((weights == 0) | (available & (weights > 0))) & jnp.all(jnp.abs(mass - 1) <= 1e-4)
        padded = jnp.pad(
            jnp.where(sound, weights / mass, 0), ((0, 0), (0, power_of_two(model.actions) - model.actions))
        )
        # Whole parts of 2³¹, with the remainder on the likeliest action: probability 0 stays exactly 0.
        shares = (padded * 2.0**31).astype(jnp.uint32)
        rest = jnp.uint32(2**31) - shares.sum(axis=1, keepdims=True, dtype=jnp.uint32)
        shares += rest * jax.nn.one_hot(shares.argmax(axis=1), shares.shape[1], dtype=jnp.uint32)
        table = jnp.cumsum(shares, axis=1, dtype=jnp.uint32)
    else:
        raise ValueError(
            f"An epoch's policy must be integer actions[{model.states}] or probabilities"
            f"[{model.states}, {model.actions}], and is {policy.dtype}{list(policy.shape)}."
        )
    value: Any = epoch.value
    if np.shape(epoch.status) or np.shape(value) not in ((), (model.states,)):
        raise ValueError(
            f"An epoch's status must be one number, and its value [{model.states}]. Their shapes are "
            f"{np.shape(epoch.status)} and {np.shape(value)}."
        )
    sound &= (epoch.status >= Status.OK) & (epoch.status <= Status.INVALID)
    return table, padded, computed_once(jnp.where(sound, epoch.status, Status.INVALID).astype(jnp.int32))


def policy_of(model: Model, table: np.ndarray) -> np.ndarray:
    """From each row's `Decision.policy` to actions[rows, S] or probabilities[rows, S, A], 0 at the goals."""
    if table.ndim == 3:
        table = np.diff(table[..., : model.actions], axis=2, prepend=np.uint32(0)) / 2.0**31
    policy = np.zeros((len(table), model.states, *table.shape[2:]), table.dtype)
    policy[:, model.live] = table
    return policy


def _require_same_layout(learner: Learner, old: Decision, new: Decision) -> None:
    def layout(decision: Decision) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(decision)
        return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}

    before, after = layout(old), layout(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            raise ValueError(
                f"{type(learner).__name__} must keep its epoch's shapes and types, but epoch{name} is "
                f"{before.get(name, 'absent')} from start and {after.get(name, 'absent')} from update."
            )
