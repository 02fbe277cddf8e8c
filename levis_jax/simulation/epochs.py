"""Asking one seed's learner for an epoch, and checking what it returns."""

from typing import Any

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, power_of_two, real, take
from levis_jax.learners.protocol import Epoch, Learner, counting_in
from levis_jax.problems.model import Model
from levis_jax.simulation.audit import Audit
from levis_jax.simulation.draws import learner_key, start_place
from levis_jax.simulation.state import Decision, Inputs, RunState, Trajectory, visits_of
from levis_jax.status import Status


def first_state(inputs: Inputs, seed: Array, used: Array) -> RunState:
    """A seed before its first step."""
    model, world, learner = inputs
    zero = jnp.zeros((), world.max_steps.dtype)
    with counting_in(zero.dtype):
        decision, status = _decided(inputs, learner.start(model, learner_key(seed, zero)))
    rows = len(model.live) * (model.actions if decision.policy.ndim == 2 else 1)
    trajectory = Trajectory(
        place=start_place(world, seed, zero),
        steps=zero,
        episodes=zero,
        recorded=jnp.int32(0),
        sums=jnp.zeros((2, 2)),
        due=jnp.bool(False),
        arrivals=None
        if decision.trigger is None
        else jnp.zeros((world.threshold.shape[1], rows), zero.dtype),
        next_leap=zero if world.leaps else None,
    )
    records = jnp.zeros((len(world.checkpoints), 2, 2))
    return RunState(seed, used, trajectory, decision, Audit.start(world, status), records)


def next_epoch(inputs: Inputs, run: RunState) -> Epoch:
    model, world, learner = inputs
    visits = visits_of(model, world, run.decision.policy, run.trajectory)
    with counting_in(world.max_steps.dtype):
        return learner.update(model, run.decision.memory, visits, learner_key(run.seed, visits.steps))


def replan(inputs: Inputs, run: RunState) -> RunState:
    """A seed whose trigger is due, at the start of its next epoch."""
    epoch, here = next_epoch(inputs, run), run.trajectory
    decision, status = _decided(inputs, epoch)
    _require_same_layout(inputs.learner, run.decision, decision)
    here = here.replace(arrivals=jax.tree.map(jnp.zeros_like, here.arrivals), due=jnp.bool(False))
    return run.replace(trajectory=here, decision=decision, audit=run.audit.after(inputs.world, epoch, status))


def _decided(inputs: Inputs, epoch: Epoch) -> tuple[Decision, Array]:
    model, world, _ = inputs

    def kept(x: Any) -> Array:
        """Under leaps, any int32 may be a count, so it is widened before it can overflow."""
        dtype = jnp.result_type(x)
        return jnp.asarray(x, world.max_steps.dtype if dtype == jnp.int32 else dtype)

    policy, weights, status = _accepted(model, epoch)
    trigger, memory = jax.tree.map(kept, (epoch.trigger, epoch.memory))
    return Decision(policy, trigger, memory, weights if world.leaps else None), status


def _accepted(model: Model, epoch: Epoch) -> tuple[Array, Array | None, Array]:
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
        # Whole shares of 2³¹, with the remainder on the likeliest action: probability 0 stays exactly 0.
        shares = (padded * 2.0**31).astype(jnp.uint32)
        rest = jnp.uint32(2**31) - shares.sum(axis=1, keepdims=True, dtype=jnp.uint32)
        shares += rest * jax.nn.one_hot(shares.argmax(axis=1), shares.shape[1], dtype=jnp.uint32)
        table = jnp.cumsum(shares, axis=1, dtype=jnp.uint32)
    else:
        raise ValueError(
            f"An epoch's policy must be integer actions[{model.states}] or probabilities"
            f"[{model.states}, {model.actions}], and is {policy.dtype}{list(policy.shape)}."
        )
    return table, padded, jnp.where(sound, epoch.status, Status.INVALID).astype(jnp.int32)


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
