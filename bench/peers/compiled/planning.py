"""Extended value iteration for one seed. `w` is a workspace record (see `tables`)."""

import math

from numpy import inf

from bench.peers.compiled.arc import certify, follow, solve
from bench.peers.compiled.basics import EPSILON, add_row, dot, inlined, kernel
from levis_jax import Status

OK, EMPTY, UNCONVERGED = int(Status.OK), int(Status.EMPTY), int(Status.UNCONVERGED)


@inlined
def expect(features, value, out):  # out[d] = φ_V of one pair, for value[n + 1]
    for j in range(features.weight.shape[1]):
        result = 0.0
        for i in range(len(features.place)):
            result += features.weight[i, j] * value[features.place[i]]
        out[j] = result


@kernel
def evi(w, features, cost, faces, owner, q, value, scratch, radius, tolerance, max_sweeps):
    """Algorithm 2 with ε = q = `tolerance`, into q[n, A] and value[n + 1]. Returns the status.

    faces[n·A + 1] ends with the anchor's. owner[n·A] is the face that each pair last used.
    `scratch` is the next values [n], the last that were solved for [n + 1], bounds on their minima [n, A],
    which of those are exact [n, A], and the order [n, A] in which ties are broken.
    """
    (places, actions), (fresh, solved, inner, known, order) = cost.shape, scratch
    anchor = faces[places * actions]
    for place in range(places):
        value[place] = solved[place] = 0.0
        for action in range(actions):
            q[place, action] = 0.0 if cost[place, action] < inf else inf
            owner[place * actions + action], inner[place, action] = places * actions, 0.0
            known[place, action] = True
    if _prepare(w, anchor, radius):
        return EMPTY
    exact, scale = w.anchored > 0, 0.0
    for sweep in range(max_sweeps):
        ratio = _least_ratio(value, solved)
        renewed = sweep > 0 and (places > 1 or ratio == 0)  # with one live state, the minima scale with V
        for place in range(places + 1 if renewed else 0):
            solved[place] = value[place]
        for place in range(places):
            factor, pending = (1 - tolerance) * (1.0 if renewed else ratio), 0
            for action in range(actions):
                if cost[place, action] < inf:
                    if renewed:
                        lower, known[place, action] = _rough(
                            w, features[place * actions + action], solved, scale
                        )
                        inner[place, action] = max(lower, ratio * inner[place, action])
                    q[place, action] = max(
                        q[place, action], cost[place, action] + factor * inner[place, action]
                    )
                    pending += not known[place, action]
            for _ in range(pending):
                action = _next(q[place], known[place], order[place])
                if action < 0:
                    break
                expect(features[place * actions + action], solved, w.objective)
                lower, upper = _minimise(w, faces, owner, place * actions + action, anchor, scale)
                exact &= upper - lower <= 1e-7 * scale
                inner[place, action], known[place, action] = max(inner[place, action], lower), True
                q[place, action] = max(q[place, action], cost[place, action] + factor * lower)
            fresh[place] = inf
            for action in range(actions):
                fresh[place] = min(fresh[place], q[place, action])
        change = 0.0
        for place in range(places):
            change, scale = max(change, fresh[place] - value[place]), max(scale, fresh[place])
            value[place] = fresh[place]
        if change < max((1 - 1e-4) * tolerance, 2 * EPSILON * scale):
            return OK if exact else UNCONVERGED
    return UNCONVERGED


@inlined
def _least_ratio(value, solved):
    """The largest a with value >= a·solved, or 0 if `solved` is."""
    low = inf
    for place in range(len(solved)):
        if solved[place] > 0:
            low = min(low, value[place] / solved[place])
    return low * (1 - EPSILON) if low < inf else 0.0


@inlined
def _rough(w, features, value, scale):
    """A lower bound from the valid set alone or the ellipsoid alone, and whether a vertex attains it."""
    expect(features, value, w.objective)
    floor = 0.0
    if w.simplex:
        floor, held = w.objective[0], w.objective[0] + w.barred[0]
        for j in range(1, len(w.objective)):
            floor, held = min(floor, w.objective[j]), min(held, w.objective[j] + w.barred[j])
        if held - floor <= 4 * EPSILON * scale:
            return floor, True
    else:
        for i in range(len(features.place)):
            floor += features.floor[i] * value[features.place[i]]
    square = 0.0
    for i in range(len(w.gradient)):
        square += dot(w.lift[i], w.objective) ** 2
    return max(floor, dot(w.base, w.objective) - w.radius * math.sqrt(square)), False


@inlined
def _next(q, known, order):
    """The action to solve next: one that may be greedy and be drawn, or have the least Q. Or -1."""
    lowest = best = inf
    for a in range(len(q)):
        lowest, best = min(lowest, q[a]), min(best, q[a] if known[a] else inf)
    level, lead, first, chosen = tie_level(lowest), 2**30, 2**30, -1
    for a in range(len(q)):
        lead = min(lead, order[a] if known[a] and q[a] <= level else lead)
    for a in range(len(q)):
        if (
            not known[a]
            and q[a] <= level
            and order[a] < first
            and (order[a] <= lead or q[a] < best * (1 - 1e-11))
        ):
            first, chosen = order[a], a
    return chosen


@inlined
def tie_level(best):
    return best + max(1e-7, 1e-13 * best)


@inlined
def _minimise(w, faces, owner, pair, anchor, scale):
    """Bounds on the minimum of w.objective: from the pair's last face, or else its arc."""
    for i in range(len(w.gradient)):
        w.gradient[i] = dot(w.lift[i], w.objective)
    lower, upper = certify(w, faces[owner[pair]], anchor, 1e-11 * scale)
    if upper - lower > 1e-11 * scale:
        owner[pair] = pair
        solve(w, faces[pair], anchor)
        lower, upper = certify(w, faces[pair], anchor, 1e-11 * scale)
    level = dot(w.base, w.objective)
    return level + lower, level + upper


@kernel
def _prepare(w, anchor, radius):
    """Whiten the confidence set, and project its centre onto the valid set. Whether the two miss."""
    radius = _region(w, radius)
    off_plane, reach = _whiten(w)
    size = len(w.gradient)
    for i in range(size):
        for j in range(size):
            anchor.frame[i, j] = i == j
        anchor.constraint[i], anchor.point[i], w.multiplier[i] = -1, w.gradient[i], 0.0
    w.anchored = follow(w, anchor, inf)
    inside = 0.0
    if w.anchored:
        inside = dot(anchor.foot, anchor.foot)
        for i in range(size):
            anchor.point[i] = anchor.foot[i]
    distance = math.sqrt(off_plane**2 + inside)
    w.spare = anchor.depth = min(math.sqrt(max(radius - distance, 0.0) * (radius + distance)), reach)
    w.radius = math.sqrt(inside + w.spare**2)

    largest, square = 0.0, 0.0
    for j in range(len(w.center)):
        largest, square = max(largest, abs(w.center[j])), square + dot(w.factor[j], w.factor[j])
        w.barred[j] = 0.0
    if w.simplex:
        for i in range(len(w.center)):
            middle = dot(w.factor[i], w.center)
            for j in range(len(w.center)):
                w.barred[j] += (w.factor[i, j] - middle) ** 2
        for j in range(len(w.center)):
            w.barred[j] = 0.0 if w.barred[j] <= radius**2 else inf
    rounding = (w.rounding + 8 * EPSILON * (1 + largest)) * math.sqrt(square)
    return w.anchored > 0 and distance > radius + rounding


@inlined
def _region(w, radius):
    """Set w.center and w.factor, and return the radius. One that holds every valid θ becomes round."""
    d, size = w.basis.shape
    for i in range(d - 1, -1, -1):
        rest = w.triangle[i, d]
        for j in range(i + 1, d):
            rest -= w.triangle[i, j] * w.center[j]
        w.center[i] = rest / w.triangle[i, i]
    middle, spread = 0.0, 0.0
    for i in range(d):
        middle += (dot(w.origin, w.triangle[i]) - w.triangle[i, d]) ** 2
        span = 0.0
        for c in range(size):
            entry = 0.0
            for j in range(d):
                entry += w.triangle[i, j] * w.basis[j, c]
            span += abs(entry) * w.extent[c]
        spread += span**2
    swap = math.sqrt(middle) + math.sqrt(spread) <= radius
    for i in range(d):
        w.center[i] = w.origin[i] if swap else w.center[i]
        for j in range(d):
            w.factor[i, j] = (1.0 if i == j else 0.0) if swap else w.triangle[i, j]
    return 1 + 2 * math.sqrt(dot(w.extent, w.extent)) if swap else radius


@inlined
def _whiten(w):
    """Set the whitened problem, with w.gradient at the valid set's origin.

    Returns the distance from the centre to the plane of the equalities, and a bound on any valid ‖u‖.
    """
    d, size = w.basis.shape
    last = len(w.line) - 1
    skip = last - size  # the directions that change no probability
    for i in range(last + 1):
        for c in range(last + 1):
            w.whole[i, c] = 0.0
    for i in range(d):
        for c in range(last):
            w.line[c] = 0.0
            for j in range(d):
                w.line[c] += w.factor[i, j] * w.columns[j, c]
        w.line[last] = dot(w.factor[i], w.center) - dot(w.factor[i], w.origin)
        add_row(w.whole, w.line)
    spread = 0.0
    for i in range(size - 1, -1, -1):
        w.gradient[i], span = -w.whole[skip + i, last], 0.0
        for c in range(size):
            rest = 1.0 if i == c else 0.0
            for j in range(i + 1, size):
                rest -= w.whole[skip + i, skip + j] * w.inverse[c, j]
            w.inverse[c, i] = rest / w.whole[skip + i, skip + i]  # stored transposed
            span += abs(w.whole[skip + i, skip + c]) * w.extent[c]
        spread += span**2
    for c in range(len(w.offsets)):
        for j in range(size):
            w.axis[j] = dot(w.inverse[j], w.valid_normals[c])
        length = math.sqrt(dot(w.axis, w.axis))
        w.offsets[c] = (w.valid_offsets[c] + dot(w.axis, w.gradient)) / length
        for j in range(size):
            w.normals[j, c] = w.axis[j] / length
    for j in range(d):
        w.base[j] = w.origin[j]
        for i in range(size):
            w.lift[i, j] = dot(w.inverse[i], w.basis[j])
            w.base[j] -= w.lift[i, j] * w.gradient[i]
    return w.whole[last, last], math.sqrt(spread) + math.sqrt(dot(w.gradient, w.gradient))
