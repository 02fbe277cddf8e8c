"""Asking one seed's compiled learner, whose trigger and memory must keep their shapes and types."""

import contextlib
import dataclasses
import enum
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.kernels import traced_once
from levis_jax._numerics.arrays import Array, in_float_type, real, same_structure, take
from levis_jax.learners import Epoch, Learner, StepLearner, Trigger, Visits
from levis_jax.learners.protocol import counting_in, noting_calls, policy_rows
from levis_jax.problems import Model
from levis_jax.simulation.core.answers import Answer, Decision, checked, is_built_in, require_epoch
from levis_jax.simulation.core.draws import learner_key
from levis_jax.status import Status


def prepared(model: Model, learner: Learner) -> tuple[Model, Learner]:
    """Both in arrays of the caller's float type, if the learner accepts the model. Plain Python's stay."""
    if model.cost_bound is not None and not learner.declare().hidden_costs:
        name = type(learner._unwrapped).__name__
        raise ValueError(
            f"{name} needs known costs, and this problem hides them, as one whose costs change does. One "
            f"that estimates them from `visits.cost` says so with `class {name}(..., hidden_costs=True)`."
        )
    learner.check(model)
    if not learner._compiled:
        return model, learner
    return in_float_type((learner._unwrapped._prepared(model), _in_arrays(learner)))


def _in_arrays(learner: Learner) -> Learner:
    """Numbers get the type that their field declares, so that 3 and 3.0 share a compiled program."""
    kinds: dict[Any, Any] = {"int": np.int32, int: np.int32}
    kinds |= dict.fromkeys(("float", float, "float | None", float | None), np.float64)
    declared = {field.name: kinds.get(field.type) for field in dataclasses.fields(learner)}  # type: ignore[arg-type]

    def traced(path: Any, given: Any) -> Any:
        if isinstance(given, Learner):
            return _in_arrays(given)
        name = path[0].name
        if np.asarray(given).dtype.kind not in "biufc":
            raise ValueError(
                f"{type(learner).__name__}.{name} is {given!r}, and only numbers can be traced. To compile "
                f"it in, declare it as `{name}: ... = levis_jax.learners.static(default=...)`."
            )
        wide = declared[name] is np.int32 and np.max(given) >= 2**31 and jnp.result_type(int) == np.int64
        return np.asarray(given, np.int64 if wide else declared[name])

    return jax.tree.map_with_path(
        traced, learner, is_leaf=lambda x: isinstance(x, Learner) and x is not learner
    )


@contextlib.contextmanager
def advising_static(learner: Learner) -> Iterator[None]:
    """Around a trace. Where JAX needs a parameter's value, as for a shape, it advises `static_argnums`."""
    try:
        yield
    except (TypeError, IndexError) as error:
        advice = "declare it as `{}: ... = levis_jax.learners.static(default=...)`, which compiles it in."
        if named := re.search(r"values? of the arguments? learner\.(\w+)", str(error)):
            raise ValueError(
                f"{type(learner).__name__}.{named[1]} is traced, so it cannot be a shape, a length or the "
                f"condition of an `if`. For that, {advice.format(named[1])}"
            ) from error
        whole = [
            name for name, x in vars(learner).items() if isinstance(x, np.ndarray) and x.dtype.kind == "i"
        ]
        if whole and "Trace" in str(error):  # JAX does not say where this tracer came from
            error.add_note(f"If a size here comes from {' or '.join(whole)}, {advice.format(whole[0])}")
        raise


def first_epoch(model: Model, learner: Learner, seed: Array, blank: Array) -> Answer:
    """blank[M] is zeros, in the type of the run's counts."""
    zero = blank[0]
    with counting_in(zero.dtype):
        epoch = started(learner, model, learner_key(seed, zero))
    answer = _in_counts(checked(model, learner, epoch, planned=False), zero.dtype)
    decision = answer.decision
    given, kept = (epoch.trigger, epoch.memory), (decision.trigger, decision.memory)
    if decision.trigger is None or not any(map(is_plain, jax.tree.leaves(given))):
        return answer

    def updated(memory: Any) -> tuple[Any, Any]:
        later = _update(model, learner, memory, no_visits(model, decision.policy, blank), seed)[0]
        return _kept((later.trigger, later.memory), zero.dtype)

    def typed(original: Any, x: Array, new: Any) -> Array:
        """A plain number, such as 1, stands for whatever type and shape `update` has in its place."""
        kind = jnp.promote_types(x.dtype, new.dtype)
        return jnp.broadcast_to(x, x.shape or new.shape).astype(kind) if is_plain(original) else x

    if same_structure(later := jax.eval_shape(updated, decision.memory), kept):
        kept = jax.tree.map(typed, given, kept, later)
    return answer.replace(decision=decision.replace(trigger=kept[0], memory=kept[1]))


def next_epoch(model: Model, learner: Learner, seed: Array, old: Decision, visits: Visits) -> Answer:
    """The same after an epoch's visits."""
    epoch, single_step = _update(model, learner, old.memory, visits, seed)
    new, kept = (epoch.trigger, epoch.memory), (old.trigger, old.memory)
    if same_structure(new, kept):
        new = jax.tree.map(conformed, new, kept)
    answer = checked(model, learner, epoch.replace(trigger=new[0], memory=new[1]))
    answer = _in_counts(answer, visits.steps.dtype)
    require_same_layout(learner, "epoch", "update", old, answer.decision)
    if single_step:
        lost = visits.arrivals.sum() > 1
        answer = answer.replace(status=jnp.where(lost, Status.LOST_STEPS, answer.status).astype(jnp.int32))
    return answer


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
        declared = all(each._stays_due for each in trigger._parts()) or learner._declares_leaps or leaps
        return cls.DECLARED if declared else cls.NONE


def no_visits(model: Model, policy: Array, blank: Array) -> Visits:
    """At the start of a run, for a `Decision`'s policy and blank[M]."""
    live_index, action = policy_rows(model, model.spread(policy))
    zeros = jnp.zeros((len(blank), len(live_index)), jnp.int32)
    counts = zeros.astype(blank.dtype), blank[0], blank[0]
    table = real(model.cost) if model.feedback == "full" else None
    return Visits(take(model.live, live_index), action, zeros, *counts, real(zeros), table)


def _update(model: Model, learner: Learner, memory: Any, visits: Visits, seed: Array) -> tuple[Epoch, bool]:
    """Also whether the learner takes the epoch for a single step."""
    with counting_in(visits.steps.dtype):
        epoch, single_step = _updated(learner, model, memory, visits, learner_key(seed, visits.steps))
    return require_epoch(learner, epoch), single_step


@traced_once
def started(learner: Learner, model: Model, key: Array) -> Any:
    return learner.start(model, key)


@traced_once
def _updated(learner: Learner, model: Model, memory: Any, visits: Visits, key: Array) -> Any:
    with noting_calls() as called:
        return learner.update(model, memory, visits, key), "transition" in called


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


def _in_counts(answer: Answer, count: np.dtype) -> Answer:
    """Only leaps, which count in 64 bits, need a policy's weights."""
    decision = answer.decision
    trigger, memory = _kept((decision.trigger, decision.memory), count)
    weights = decision.weights if count == np.int64 else None
    return answer.replace(decision=Decision(decision.policy, trigger, memory, weights))


def require_same_layout(learner: Learner, what: str, method: str, old: Any, new: Any) -> None:
    """`old` is from the learner's `start`, and `new` from another `method`."""

    def layout(tree: Any) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(tree)
        return {jax.tree_util.keystr(path): f"{jnp.result_type(x)}{list(np.shape(x))}" for path, x in leaves}

    before, after = layout(old), layout(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            raise ValueError(
                f"{type(learner).__name__} must keep its {what}'s shapes and types, but {what}{name} is "
                f"{before.get(name, 'absent')} from start and {after.get(name, 'absent')} from {method}."
            )


def first_memory(model: Model, learner: StepLearner, seed: Array) -> Any:
    """A plain number in it, such as 0, stands for whatever type `observe` has in its place."""
    given = started(learner, model, learner_key(seed, jnp.int32(0)))
    try:
        memory = jax.tree.map(jnp.asarray, given)
    except TypeError as error:
        name = type(learner).__name__
        raise ValueError(
            f"The memory of {name} must be a pytree of arrays, or declare `class {name}(..., jit=False)`. "
            f"{error}"
        ) from error
    index = jnp.int32(0)
    later = jax.eval_shape(learner.observe, model, memory, index, index, index, real(0))
    if not same_structure(later, memory):
        later = memory

    def typed(x: Array, new: Any) -> Array:
        return x.astype(jnp.promote_types(x.dtype, new.dtype)) if is_plain(x) else x

    return jax.tree.map(typed, memory, later)


def action_of(model: Model, learner: StepLearner, memory: Any, state: Array, key: Array) -> Array:
    """[] int32, or -1 if it is out of range."""
    given = learner.act(model, memory, state, key)
    action = jnp.asarray(np.nan if given is None else given)
    if action.shape or not jnp.issubdtype(action.dtype, jnp.integer):
        found = "None" if given is None else f"{action.dtype}{list(action.shape)}"
        raise ValueError(f"{type(learner).__name__}.act must give one integer, and gives {found}.")
    return jnp.where((action >= 0) & (action < model.actions), action.astype(jnp.int32), -1)


def observed(model: Model, learner: StepLearner, memory: Any, *seen: Array, method: str = "observe") -> Any:
    """The memory after the state, action, next state and cost of a step, or after a table of costs."""
    # A fresh tree, since the learner may assign to a dict or a list in it.
    new = getattr(learner, method)(model, jax.tree.map(lambda x: x, memory), *seen)
    if same_structure(new, memory):
        new = jax.tree.map(conformed, new, memory)
    require_same_layout(learner, "memory", method, memory, new)
    return new


def summarised(model: Model, learner: StepLearner, memory: Any) -> Answer:
    answer = checked(model, learner, learner.summary(model, memory))
    return answer.replace(decision=answer.decision.replace(weights=None))
