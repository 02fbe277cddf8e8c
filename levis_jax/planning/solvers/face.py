"""Following the projected-gradient arc u(τ) = Π(start - τ·g) across the faces of a polytope G·u <= h.

The arc is piecewise linear. On each piece the point moves along the gradient projected onto the active
face, until a constraint blocks it (add that one) or a multiplier reaches zero (drop that one).
"""

from typing import NamedTuple

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, by_dtype, dot, matmul, norm, take
from levis_jax._numerics.lanes import repeat
from levis_jax._numerics.xla import computed_once, first_least, least, total

MANY_ROWS = 64  # above which it is quicker to write k rows than to compare all m with them


class Face(NamedTuple):
    """An active set in k slots, for each of J objectives.

    The rows of the free slots are an orthonormal basis of the face's directions. The rows of the active
    slots are the pseudo-inverse of the active normals. So one product, frame·g, gives both the projected
    gradient and the rates of the multipliers, and a change of face is a rank-one update.
    """

    frame: Array  # [k, k, J]
    constraint: Array  # [k, J] int32, the row of G in each slot, or -1 where the slot is free


class Arc(NamedTuple):
    face: Face
    point: Array  # [k, J]
    multiplier: Array  # [k, J], 0 in free slots
    time: Array  # [J], τ
    moving: Array  # [J] bool


def rates(frame: Array, vector: Array) -> Array:
    """frame·vector, for each objective."""
    return dot(frame, vector[None], axis=1)


def combine(frame: Array, weights: Array) -> Array:
    """frameᵀ·weights, for each objective."""
    return dot(frame, weights[:, None])


def follow(normals: Array, offsets: Array, arc: Arc, gradient: Array, radius: Array | None) -> Arc:
    """Follow each arc until it leaves the ball of `radius` or rests for good; with None, until τ = 1.

    normals[k, m] is Gᵀ, with unit columns. An arc that runs out of steps is returned still `moving`.
    """
    size, count = normals.shape
    tiny = by_dtype(1e-13, 1e-6) * norm(gradient)  # below this, a rate is rounding
    grazing = by_dtype(1e-12, 4e-6)  # a constraint met at a smaller angle depends on the active ones

    def step(arc: Arc) -> Arc:
        face, point, multiplier, time, moving = arc
        active = face.constraint >= 0
        rate = rates(face.frame, gradient)
        along = jnp.where(active, 0, rate)
        speed = norm(along)
        still = speed <= tiny
        direction = computed_once(jnp.where(still, 0, -combine(face.frame, along)))

        def meeting(slack: Array, approach: Array) -> Array:
            return jnp.where(approach > grazing * speed, jnp.maximum(slack, 0) / approach, jnp.inf)

        # The frame drifts after a poorly conditioned face, and an active row would then seem to block.
        meetings = meeting(offsets[:, None] - matmul(normals.T, point), matmul(normals.T, direction))
        blocker = first_least(_without_active(meetings, face))
        normal = take(normals, blocker, axis=1)
        to_block = meeting(take(offsets, blocker) - dot(normal, point), dot(normal, direction))
        to_block = jnp.where(jnp.any(face.constraint == blocker, axis=0), jnp.inf, to_block)
        to_zero = jnp.where(active & (rate > tiny), multiplier / rate, jnp.inf)
        to_drop = least(to_zero)
        to_end = 1 - time if radius is None else jnp.where(still, jnp.inf, _to_ball(point, direction, radius))

        to_event = jnp.minimum(to_block, to_drop)
        changes = moving & (to_event < to_end)
        length = jnp.minimum(to_event, to_end)
        length = computed_once(jnp.where(moving & (length < jnp.inf), length, 0))
        adds = to_block <= to_drop
        slot = jnp.where(adds, first_least(active.astype(jnp.int32)), first_least(to_zero))
        chosen = computed_once(changes & (jnp.arange(size)[:, None] == slot))
        frame = jnp.where(changes, _pivot(face, chosen, adds, normal), face.frame)
        return Arc(
            face=Face(frame, jnp.where(chosen, jnp.where(adds, blocker, -1), face.constraint)),
            point=point + length * direction,
            multiplier=jnp.where(active & ~chosen, jnp.maximum(multiplier - length * rate, 0), 0),
            time=time + length,
            moving=changes,
        )

    return repeat(lambda arc: arc.moving, step, arc, 64 + 16 * size + min(count, 4096))


def _without_active(meetings: Array, face: Face) -> Array:
    """meetings[m, J], with +inf for the face's own rows."""
    count, objectives = meetings.shape
    if count > MANY_ROWS:
        rows = jnp.where(face.constraint < 0, count, face.constraint)
        return meetings.at[rows, jnp.arange(objectives)].set(jnp.inf, mode="drop")
    rows = jnp.arange(count, dtype=jnp.int32)[:, None]
    return jnp.where(total((face.constraint[:, None] == rows).astype(jnp.int32)) > 0, jnp.inf, meetings)


def _to_ball(point: Array, direction: Array, radius: Array) -> Array:
    """The t >= 0 at which ‖point + t·direction‖ = radius."""
    outward, square = dot(point, direction), dot(direction, direction)
    room = jnp.maximum(radius**2 - dot(point, point), 0)
    root = jnp.sqrt(outward**2 + square * room)
    return jnp.where(outward > 0, room / (outward + root), (root - outward) / square)


def _pivot(face: Face, chosen: Array, adds: Array, normal: Array) -> Array:
    """The frame after `normal` enters the chosen[k, J] slot where `adds`, or after that slot is freed."""
    frame, free = face.frame, face.constraint < 0
    own = combine(frame, chosen.astype(frame.dtype))
    overlap = rates(frame, jnp.where(adds, normal, own))
    inside = jnp.where(free, overlap, 0)
    axis = jnp.where(adds, combine(frame, inside), own)  # the direction that the face loses or gains
    square = dot(axis, axis)
    length = jnp.sqrt(square)
    # On adding, a Householder reflection turns the other free rows away from the new normal.
    lead = total(jnp.where(chosen, inside, 0))
    mirror = (axis + jnp.where(lead < 0, -length, length) * own) / (square + jnp.abs(lead) * length)
    turn, shift, row = computed_once(
        (jnp.where(adds, mirror, 0), axis / square, axis / jnp.where(adds, square, length))
    )
    return jnp.where(chosen[:, None], row, frame - overlap[:, None] * jnp.where(free[:, None], turn, shift))
