"""Loops and branches that stay loops and branches under `vmap`.

`vmap` turns a `cond` into both of its branches, and makes a `while_loop` select over its whole carry at
every iteration. A predicate that the lanes share avoids both. The price is a rule for the caller: work
that a lane did not ask for must leave that lane's results unchanged.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, T, take
from levis_jax._numerics.xla import needed

BURST = 4


@jax.custom_batching.custom_vmap
def any_lane(flags: Array) -> Array:
    """Whether any flag is set, here or in another lane of an enclosing `vmap`."""
    return jnp.any(flags)


@any_lane.def_vmap
def _any_lane_batched(size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_lane(flags), False


def varying_like(source: Any, tree: T) -> T:
    """`tree`, typed as differing between the devices of a `shard_map` wherever `source` does."""

    def axes(x: Any) -> frozenset[Any]:
        return jax.typeof(x).manual_axis_type.varying

    wanted = frozenset().union(*map(axes, jax.tree.leaves(source)))
    if not wanted:
        return tree
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(wanted - axes(x)), to="varying"), tree)


def repeat(pending: Callable[[T], Array], step: Callable[[T], T], state: T, limit: int) -> T:
    """Apply `step` while anything is pending in any lane, and at most `limit` times."""
    return jax.lax.while_loop(
        lambda carry: (carry[0] < limit) & any_lane(pending(carry[1])),
        lambda carry: (carry[0] + 1, varying_like(state, step(carry[1]))),
        (jnp.int32(0), varying_like(state, state)),
    )[1]


def until_done(pending: Callable[[T], Array], step: Callable[[T], T], state: T, *, small: bool = False) -> T:
    """`repeat`, where `pending` has its own bound. A `small` step may be taken several times a test."""

    def steps(last: T) -> T:
        for _ in range(BURST if small and needed("unrolled_loops") else 1):
            last = step(last)
        return varying_like(state, last)

    return jax.lax.while_loop(lambda last: any_lane(pending(last)), steps, varying_like(state, state))


def branch(wanted: Array, work: Callable[[], T], otherwise: Callable[[], T]) -> T:
    """`work()` if any lane needs it, and `otherwise()` if none does."""
    return jax.lax.cond(
        any_lane(wanted), lambda: varying_like(wanted, work()), lambda: varying_like(wanted, otherwise())
    )


def pick(rank: Array, count: int) -> tuple[Array, Array]:
    """The indices of the `count` highest ranks, and which of those are above -inf. All come in order."""
    if count == len(rank):
        return jnp.arange(count, dtype=jnp.int32), rank > -jnp.inf
    best, indices = jax.lax.top_k(rank.astype(jnp.float32), count)
    return indices, best > -jnp.inf


def select(flags: Array, new: T, old: T) -> T:
    """`new` where flagged and `old` elsewhere, leaf by leaf. Flags align with the last axes."""
    return jax.tree.map(lambda a, b: jnp.where(flags, a, b), new, old)


def gather(tree: T, lanes: Array) -> T:
    """The lanes[W] of a tree whose leaves have a leading axis of lanes."""
    return jax.tree.map(lambda x: take(x, lanes), tree)


def scatter(tree: T, lanes: Array, wanted: Array, new: Any) -> T:
    """`tree` with new[W] written to its lanes[W] where wanted[W]. The lanes are as `pick` gives them."""
    if all(len(x) == len(lanes) for x in jax.tree.leaves(tree)):
        return jax.vmap(select)(wanted, new, tree)
    targets = jnp.where(wanted, lanes, jnp.iinfo(jnp.int32).max)
    return jax.tree.map(lambda old, x: old.at[targets].set(x, mode="drop"), tree, new)
