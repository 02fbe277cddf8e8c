"""One confidence set and the valid set, whitened, the bounds that a face certifies, and a `Solver`.

Whitening turns the ellipsoid into a ball about 0 and the valid set into G·u <= h. Rounding, of the inputs and
of the whitening, moves the ball by at most `blur` along each axis. So the polytope is widened by that much,
and each lower bound gives up that much: rounding can enlarge the problem, and never shrinks it.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, by_dtype, dot, epsilon, matmul, norm, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.triangular import qr, solve_upper
from levis_jax._numerics.xla import computed_once, least
from levis_jax.planning.solvers.face import Arc, Face, combine, follow, rates
from levis_jax.problems.valid import Polytope, Simplices


class Bounds(NamedTuple):
    """The minimum of each objective lies between these."""

    lower: Array  # [J]
    upper: Array  # [J]


class Certificate(NamedTuple):
    """Bounds for the widened problem in u, which meet on the optimal face."""

    lower: Array  # [J]
    upper: Array  # [J]
    widened: Array  # [J], how far widening the face's own rows has lowered them


class RadiusSlack(NamedTuple):
    """The radius, as radius² = distance² + spare².

    The blocks of a block-diagonal ellipsoid all share one `slack`, and 0 leaves the valid θ nearest to the
    centre. Where the sets nearly touch, rounding makes up much of it.
    """

    slack: Array  # [], rounded up
    rounding: Array  # [], the share of spare² that may be rounding

    @classmethod
    def of(cls, radius: Array, distance: Array, noise: Array) -> Self:
        """The true distance² is from distance² to distance² + noise."""
        radius = radius * (1 + 2 * epsilon())
        slack = jnp.sqrt(jnp.maximum(radius - distance, 0)) * jnp.sqrt(radius + distance)
        noise += 8 * epsilon() * distance**2
        return cls(slack, jnp.where(slack > 0, jnp.fmin(noise / slack / slack, 1), 0))


class Support(NamedTuple):
    """A face with all that its certificate needs, for each of J objectives. Free slots hold zeros."""

    frame: Array  # [k, k, J]
    free: Array  # [k, J] bool
    normal: Array  # [k, k, J], the active rows of G
    offset: Array  # [k, J], the active entries of h
    widening: Array  # [k, J], how much of those allows for rounding
    foot: Array  # [k, J], the point of the face's plane that is nearest to 0
    lean: Array  # [k, J], frame·foot
    point: Array  # [k, J], some feasible point


class Geometry(Frozen):
    """What is known of one ellipsoid, whatever its radius."""

    distance: Array  # [], from the centre to the valid set in the precision's norm, rounded down
    noise: Array  # [], how much larger the true distance² can be
    converged: Array  # [], whether the anchor was found
    base: Array  # [d], the θ at u = 0
    lift: Array  # [k, d], from an objective in θ to one in u
    normals: Array  # [k, m], Gᵀ, with unit columns
    offsets: Array  # [m], h
    blur: Array  # [k]
    reach: Array  # [], no valid point has a larger ‖u‖
    face: Face  # J = 1: the face of the anchor, which is the valid point nearest to 0
    anchor: Support  # J = 1

    @classmethod
    def of(cls, valid: Polytope | Simplices, center: Array, factor: Array) -> Self:
        """For center[d], and the precision factor[d, d]·factorᵀ."""
        shape = valid.polytope()
        size, skipped = shape.dimension, shape.null.shape[1]
        # One QR minimises over the directions that change nothing, restricts to the equalities, and
        # whitens: ‖θ - center‖² = ‖upper·z - shift‖² + off_plane².
        columns = jnp.column_stack([shape.null, shape.basis, center - shape.origin])
        directions, whole = qr(matmul(factor.T, columns))
        directions, whole = directions[skipped:], whole[skipped:, skipped:]
        upper, shift, off_plane = whole[:size, :size], whole[:size, size:], whole[size, size]
        span = dot(jnp.abs(whole), jnp.append(shape.extent, 1), axis=1)
        blur = dot(jnp.abs(directions), whitening_error(shape, center, factor), axis=1) + 4 * epsilon() * span
        blur, off_blur = blur[:size], blur[size]

        inverse = solve_upper(upper, jnp.eye(size))
        normals = matmul(inverse.T, shape.normals.T)
        lengths = norm(normals)
        offsets = (shape.offsets - dot(normals, shift)) / lengths
        normals = computed_once(normals / lengths)
        offsets += dot(jnp.abs(normals), blur[:, None])
        lift = matmul(shape.basis, inverse).T

        # The straight line from the origin of the valid set to the centre, projected as it goes.
        open_face = Face(jnp.eye(size)[..., None], jnp.full((size, 1), -1, jnp.int32))
        start = Arc(open_face, -shift, jnp.zeros((size, 1)), jnp.zeros(1), jnp.ones(1, bool))
        end = follow(normals, offsets, start, -shift, None)
        anchor = support_of(normals, offsets, blur, end)
        converged = ~end.moving[0]
        anchor = anchor._replace(point=jnp.where(converged, anchor.foot, end.point))
        # Weak duality bounds the distance from below, however poorly the face is conditioned.
        multiplier = jnp.where(converged, jnp.maximum(-anchor.lean, 0), 0)
        foot = jnp.where(converged, norm(anchor.foot), 0)[0]
        dual = -dot(multiplier, anchor.offset) / norm(combine(anchor.normal, multiplier))
        clearance = jnp.clip(jnp.nan_to_num(dual[0]), 0, foot)
        widened = dot(multiplier, anchor.widening)[0]
        return cls(
            distance=computed_once(jnp.hypot(jnp.maximum(off_plane - off_blur, 0), clearance)),
            noise=4 * (off_plane * off_blur + widened) + (foot - clearance) * (foot + clearance),
            converged=converged,
            base=shape.origin + dot(lift, shift),
            lift=lift,
            normals=normals,
            offsets=offsets,
            blur=blur,
            reach=2 * norm(span[:size]),
            face=end.face,
            anchor=anchor,
        )

    def radius(self, slack: Array) -> Array:
        """Of the ball in u."""
        return computed_once(jnp.hypot(jnp.where(self.converged, norm(self.anchor.foot)[0], 0), slack))

    def certify(self, support: Support, gradient: Array, slack: Array) -> Certificate:
        """Bounds on the minimum of gradient·u. They hold for any face, and meet on the optimal one."""
        radius = self.radius(slack)
        rate = rates(support.frame, gradient)
        along = jnp.where(support.free, rate, 0)
        speed = norm(along)
        room = jnp.sqrt(jnp.maximum(radius**2 - dot(support.foot, support.foot), 0))

        # Weak duality: any multipliers >= 0 give a lower bound. These solve the face's KKT conditions.
        pull = jnp.where(room > 0, speed / room, 0)
        multiplier = computed_once(jnp.where(support.free, 0, jnp.maximum(-rate - pull * support.lean, 0)))
        dual = -radius * norm(computed_once(gradient + combine(support.normal, multiplier)))
        dual -= dot(multiplier, support.offset + 4 * epsilon() * radius)
        # Every feasible point is within `slack` of the anchor. This bound serves where that is tiny.
        sliver = dot(gradient, self.anchor.point) - slack * norm(gradient)
        lower = jnp.fmax(dual, jnp.where(self.converged, sliver, -jnp.inf))

        length = jnp.where(speed > 0, room / speed, 0)
        best = computed_once(support.foot - combine(support.frame, along) * length)
        margin = computed_once(least(computed_once(self.offsets[:, None] - matmul(self.normals.T, best))))
        feasible = margin >= -by_dtype(1e-13, 1e-6) * radius
        upper = jnp.where(feasible, dot(gradient, best), jnp.inf)
        upper = jnp.minimum(upper, dot(gradient, support.point))
        return Certificate(lower, upper, dot(multiplier, support.widening))

    def rough(self, objectives: Array, slack: Array) -> Array:
        """[J]: lower bounds for objectives[d, J] in θ, as `certify` gives them with no active constraint."""
        gradient, slack = computed_once(matmul(self.lift, objectives)), jnp.minimum(slack, self.reach)
        length = norm(gradient)
        sliver = jnp.where(self.converged, dot(gradient, self.anchor.point) - slack * length, -jnp.inf)
        lower = jnp.maximum(-self.radius(slack) * length, sliver) - dot(jnp.abs(gradient), self.blur[:, None])
        return dot(self.base[:, None], objectives) + lower

    def unwhitened(self, found: Certificate, objectives: Array, gradient: Array, rounding: Array) -> Bounds:
        """Bounds for objectives[d, J] in θ that allow for rounding, from those for gradient[k, J] in u."""
        level, moved = dot(self.base[:, None], objectives), dot(jnp.abs(gradient), self.blur[:, None])
        # Going a share `rounding` of the way back to the anchor reaches the smallest set that could be meant.
        at_anchor = dot(gradient, self.anchor.point)
        upper = jnp.fmin(found.upper + 2 * found.widened + rounding * (at_anchor - found.upper), at_anchor)
        return Bounds(level + (found.lower - moved), level + (upper + moved))


def whitening_error(shape: Polytope, center: Array, factor: Array) -> Array:
    """[d]: a bound on the rounding in each entry of factorᵀ·(θ - center), for any valid θ."""
    size = jnp.abs(center) + jnp.abs(shape.origin) + dot(jnp.abs(shape.basis), shape.extent, axis=1)
    return epsilon() * dot(jnp.abs(factor), size[:, None])


def support_of(normals: Array, offsets: Array, blur: Array, arc: Arc) -> Support:
    frame, constraint = arc.face
    free, row = constraint < 0, jnp.maximum(constraint, 0)
    offset = jnp.where(free, 0, take(offsets, row))
    normal = jnp.where(free[:, None], 0, take(normals, row, axis=1).swapaxes(0, 1))
    foot, widening = combine(frame, offset), rates(jnp.abs(normal), blur[:, None])
    lean = jnp.where(free, 0, rates(frame, foot))
    return Support(frame, free, normal, offset, widening, foot, lean, arc.point)


class Solver(Frozen):
    """Minimises linear objectives over one ellipsoid, whatever its radius, cut by the valid set."""

    geometry: Geometry

    @classmethod
    def prepare(cls, valid: Polytope | Simplices, center: Array, factor: Array) -> Self:
        """For center[d], and the precision factor[d, d]·factorᵀ."""
        return cls(Geometry.of(valid, center, factor))

    def cold(self, count: int, room: RadiusSlack) -> Any:
        """A first cache for `count` objectives."""
        raise NotImplementedError

    def minimise(
        self, cache: Any, objectives: Array, wanted: Array, room: RadiusSlack, scale: Array
    ) -> tuple[Bounds, Any]:
        """Bound objectives[d, J], tightly where wanted[J]. Tolerances are shares of `scale`.

        The cache of an objective that is not wanted is returned unchanged.
        """
        raise NotImplementedError
