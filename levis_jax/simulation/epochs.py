"""Asking the learner of one lane for an epoch, and auditing what it returns."""

import jax
import jax.numpy as jnp

from levis_jax.arrays import Array, by_dtype, epsilon, real, take
from levis_jax.learners.protocol import Epoch, Learner
from levis_jax.problems.model import Model
from levis_jax.simulation.draws import learner_key
from levis_jax.simulation.pool import Mind, Pool, Walk, put, visits_of
from levis_jax.simulation.stepping import start_place
from levis_jax.simulation.world import World, power_of_two
from levis_jax.status import Status


def first_lane(model: Model, world: World, learner: Learner, seed: Array, used: Array) -> Pool:
    """One lane before its first step."""
    zero, yes = jnp.int32(0), jnp.bool(True)
    epoch = learner.start(model, learner_key(seed, zero))
    policy, status = _accepted(model, epoch)
    rows = len(model.live) * (model.actions if policy.ndim == 2 else 1)
    arrivals = None if epoch.trigger is None else jnp.zeros((world.threshold.shape[1], rows), jnp.int32)
    walk = Walk(start_place(world, seed, zero), zero, zero, zero, jnp.zeros((2, 2)), ~yes, arrivals)
    trigger, memory = jax.tree.map(
        lambda x: jnp.asarray(x, jnp.result_type(x)), (epoch.trigger, epoch.memory)
    )
    mind = Mind(policy, trigger, memory, status, zero, zero, zero, yes, yes)
    return Pool(seed, used, walk, mind, jnp.full((len(world.checkpoints), 2, 2), jnp.nan, float))


def next_epoch(model: Model, world: World, learner: Learner, seed: Array, walk: Walk, mind: Mind) -> Epoch:
    assert walk.arrivals is not None
    visits = visits_of(model, world, mind.policy, walk.arrivals, walk.steps, walk.episodes)
    return learner.update(model, mind.memory, visits, learner_key(seed, walk.steps))


def plan_tile(model: Model, world: World, learner: Learner, pool: Pool, lanes: Array, wanted: Array) -> Pool:
    """Begin a new epoch in lanes[W] where wanted[W]."""

    def replan(seed: Array, walk: Walk, mind: Mind) -> Mind:
        epoch = next_epoch(model, world, learner, seed, walk, mind)
        policy, status = _accepted(model, epoch)
        return Mind(
            policy=policy,
            trigger=epoch.trigger,
            memory=epoch.memory,
            status=jnp.maximum(mind.status, status),
            epochs=mind.epochs + 1,
            empty_epochs=mind.empty_epochs + (status == Status.EMPTY),
            unconverged_epochs=mind.unconverged_epochs + (status == Status.UNCONVERGED),
            covered=mind.covered & _covered(model, world, epoch),
            optimistic=mind.optimistic & _optimistic(world, epoch),
        )

    # An idle slot repeats a real lane, so it adds no iterations.
    sources = jnp.where(wanted, lanes, lanes[jnp.argmax(wanted)])
    minds = jax.vmap(replan)(*jax.tree.map(lambda x: take(x, sources), (pool.seed, pool.walk, pool.mind)))
    _require_same_layout(learner, pool.mind, minds)
    arrivals, waiting = put((pool.walk.arrivals, pool.walk.waiting), lanes, wanted, (0, False))
    walk = pool.walk.replace(arrivals=arrivals, waiting=waiting)
    return pool.replace(mind=put(pool.mind, lanes, wanted, minds), walk=walk)


def _accepted(model: Model, epoch: Epoch) -> tuple[Array, Array]:
    """The policy as the stepper reads it, and the epoch's status, which is INVALID if the policy is."""
    policy, available = jnp.asarray(epoch.policy), take(model.available, model.live)
    if policy.shape == (model.states,) and jnp.issubdtype(policy.dtype, jnp.integer):
        chosen = take(policy, model.live)
        sound = jnp.all(jnp.any(available & (chosen[:, None] == jnp.arange(model.actions)), axis=1))
        table = jnp.clip(chosen, 0, model.actions - 1).astype(jnp.int32)
    elif policy.shape == (model.states, model.actions):
        weights = take(real(policy), model.live)
        mass = weights.sum(axis=1, keepdims=True)
        sound = jnp.all((weights == 0) | (available & (weights > 0))) & jnp.all(jnp.abs(mass - 1) <= 1e-4)
        # Whole shares of 2³¹, with the remainder on the likeliest action: probability 0 stays exactly 0.
        shares = (jnp.where(sound, weights / mass, 0) * 2.0**31).astype(jnp.uint32)
        rest = jnp.uint32(2**31) - shares.sum(axis=1, keepdims=True, dtype=jnp.uint32)
        shares += rest * jax.nn.one_hot(shares.argmax(axis=1), model.actions, dtype=jnp.uint32)
        table = jnp.cumsum(
            jnp.pad(shares, ((0, 0), (0, power_of_two(model.actions) - model.actions))),
            axis=1,
            dtype=jnp.uint32,
        )
    else:
        raise ValueError(
            f"An epoch's policy must be integer actions[{model.states}] or probabilities"
            f"[{model.states}, {model.actions}], and is {policy.dtype}{list(policy.shape)}."
        )
    return table, jnp.where(sound, epoch.status, Status.INVALID).astype(jnp.int32)


def _covered(model: Model, world: World, epoch: Epoch) -> Array | bool:
    if epoch.region is None:
        return True
    return epoch.region.distance(world.theta) <= epoch.region.radius * (1 + 16 * epsilon())


def _optimistic(world: World, epoch: Epoch) -> Array | bool:
    if epoch.value is None:
        return True
    return jnp.all(epoch.value <= world.ceiling + by_dtype(1e-7, 1e-4) * jnp.max(world.ceiling))


def _require_same_layout(learner: Learner, old: Mind, new: Mind) -> None:
    def layout(mind: Mind) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(mind)
        return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape[1:])}" for path, x in leaves}

    before, after = layout(old), layout(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            raise ValueError(
                f"{type(learner).__name__} must keep its epoch's shapes and types, but epoch{name} is "
                f"{before.get(name, 'absent')} from start and {after.get(name, 'absent')} from update."
            )
