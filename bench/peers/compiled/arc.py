"""The arc solver for one objective: minimise w.gradient·u over ‖u‖ <= w.radius and w.normalsᵀ·u <= w.offsets.

`w` is a workspace record and `face` a face record (see `tables`). A face's frame[k, k] has an orthonormal
basis of its directions in the free slots, and the pseudo-inverse of its normals in the active ones.
"""

import math

from numpy import inf

from bench.peers.compiled.basics import EPSILON, combine, dot, inlined, kernel


@inlined
def certify(w, face, anchor, tolerance):
    """Lower and upper bounds on the minimum. They hold for any face, and meet on the optimal one."""
    size, square = len(w.gradient), 0.0
    for i in range(size):
        w.rate[i] = dot(face.frame[i], w.gradient)
        w.along[i] = w.rate[i] if face.constraint[i] < 0 else 0.0
        square += w.along[i] ** 2
    speed = math.sqrt(square)
    pull = speed / face.depth if face.depth > 0 else 0.0
    lower = 0.0
    for i in range(size):
        w.multiplier[i] = 0.0 if face.constraint[i] < 0 else max(-w.rate[i] - pull * face.lean[i], 0.0)
        lower -= w.multiplier[i] * (face.offset[i] + 2 * EPSILON * w.radius)
    combine(face.normal, w.multiplier, w.direction)
    square = 0.0
    for j in range(size):
        square += (w.gradient[j] + w.direction[j]) ** 2
    lower -= w.radius * math.sqrt(square)
    upper = dot(w.gradient, face.point)
    if upper - lower <= tolerance:
        return lower, upper

    if w.anchored:  # every feasible point is within `spare` of the anchor
        lower = max(lower, dot(w.gradient, anchor.point) - w.spare * math.sqrt(dot(w.gradient, w.gradient)))
    combine(face.frame, w.along, w.direction)
    stride = face.depth / speed if speed > 0 else 0.0
    for j in range(size):
        w.direction[j] = face.foot[j] - stride * w.direction[j]
    violated = 0
    for c in range(len(w.offsets)):
        violated += _height(w, c, w.direction) - w.offsets[c] > 1e-13 * w.radius
    return lower, upper if violated else min(upper, dot(w.gradient, w.direction))


@kernel
def solve(w, face, anchor):
    """Put the optimal face in `face`, by following the arc from the anchor."""
    for i in range(len(w.gradient)):
        for j in range(len(w.gradient)):
            face.frame[i, j] = anchor.frame[i, j]
        face.constraint[i], face.point[i] = anchor.constraint[i], anchor.point[i]
        w.multiplier[i] = max(-anchor.lean[i], 0.0)
    follow(w, face, w.radius)


@kernel
def follow(w, face, radius):
    """Follow Π(-τ·gradient) to the ball or to rest, or with radius +inf to τ = 1. Whether it got there."""
    size, count = len(w.gradient), len(w.offsets)
    tiny, time, arrived = 1e-13 * math.sqrt(dot(w.gradient, w.gradient)), 0.0, False
    for _ in range(64 + 16 * size + min(count, 4096)):
        to_drop, dropped = inf, 0
        for i in range(size):
            w.rate[i] = dot(face.frame[i], w.gradient)
            w.along[i] = -w.rate[i] if face.constraint[i] < 0 else 0.0
            if face.constraint[i] >= 0 and w.rate[i] > tiny and w.multiplier[i] < to_drop * w.rate[i]:
                to_drop, dropped = w.multiplier[i] / w.rate[i], i
        speed = math.sqrt(dot(w.along, w.along))
        to_block, blocker, to_end = inf, 0, 1 - time if radius == inf else inf
        if speed > tiny:
            combine(face.frame, w.along, w.direction)
            for c in range(count):
                slack, approach = w.offsets[c] - _height(w, c, face.point), _height(w, c, w.direction)
                w.meeting[c] = max(slack, 0.0) / approach if approach > 1e-12 * speed else inf
            for c in range(count):
                if w.meeting[c] < to_block:
                    to_block, blocker = w.meeting[c], c
            if radius < inf:
                to_end = _to_ball(face.point, w.direction, radius)
        length = min(to_block, to_drop, to_end)
        if length < inf:
            time += length
            for i in range(size):
                face.point[i] += length * w.direction[i] if speed > tiny else 0.0
                if face.constraint[i] >= 0:
                    w.multiplier[i] = max(w.multiplier[i] - length * w.rate[i], 0.0)
        if not min(to_block, to_drop) < to_end:
            arrived = True
            break
        if to_block <= to_drop:
            _add(w, face, blocker)
        else:
            _drop(w, face, dropped)
    _describe(w, face)
    return arrived


@inlined
def _height(w, c, vector):  # normal c · vector[k]
    result = 0.0
    for j in range(len(vector)):
        result += w.normals[j, c] * vector[j]
    return result


@inlined
def _to_ball(point, direction, radius):
    outward, square = dot(point, direction), dot(direction, direction)
    room = max(radius**2 - dot(point, point), 0.0)
    root = math.sqrt(outward**2 + square * room)
    return room / (outward + root) if outward > 0 else (root - outward) / square


@inlined
def _add(w, face, blocker):
    """A rank-one update, in which a Householder reflection turns the other free rows from the new normal."""
    size, slot = len(w.axis), 0
    for i in range(size - 1, -1, -1):
        w.overlap[i] = _height(w, blocker, face.frame[i])
        w.along[i] = w.overlap[i] if face.constraint[i] < 0 else 0.0
        slot = i if face.constraint[i] < 0 else slot
    combine(face.frame, w.along, w.axis)
    square, lead = dot(w.axis, w.axis), w.along[slot]
    length = math.sqrt(square)
    for j in range(size):
        signed = (-length if lead < 0 else length) * face.frame[slot, j]
        w.direction[j] = (w.axis[j] + signed) / (square + abs(lead) * length)
        w.axis[j] /= square
    for i in range(size):
        for j in range(size):
            face.frame[i, j] -= w.overlap[i] * (w.direction[j] if face.constraint[i] < 0 else w.axis[j])
    for j in range(size):
        face.frame[slot, j] = w.axis[j]
    face.constraint[slot], w.multiplier[slot] = blocker, 0.0


@inlined
def _drop(w, face, slot):
    size = len(w.axis)
    length = math.sqrt(dot(face.frame[slot], face.frame[slot]))
    for j in range(size):
        w.axis[j] = face.frame[slot, j] / length
    for i in range(size):
        overlap = dot(face.frame[i], w.axis) if face.constraint[i] >= 0 else 0.0
        for j in range(size):
            face.frame[i, j] -= overlap * w.axis[j]
    for j in range(size):
        face.frame[slot, j] = w.axis[j]
    face.constraint[slot], w.multiplier[slot] = -1, 0.0


@inlined
def _describe(w, face):
    """Store what the face's certificate needs and no objective changes."""
    size = len(w.axis)
    for i in range(size):
        c = face.constraint[i]
        face.offset[i] = w.offsets[c] if c >= 0 else 0.0
        for j in range(size):
            face.normal[i, j] = w.normals[j, c] if c >= 0 else 0.0
    combine(face.frame, face.offset, face.foot)
    for i in range(size):
        face.lean[i] = dot(face.frame[i], face.foot) if face.constraint[i] >= 0 else 0.0
    face.depth = math.sqrt(max(w.radius**2 - dot(face.foot, face.foot), 0.0))
