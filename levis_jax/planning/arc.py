"""The default inner solver: gradient projection with an active set and exact step lengths.

Whitening turns the ellipsoid into a ball about 0 and the valid set into G·u <= h. The minimiser of g·u
then lies where the arc Π(-τg) leaves the ball, or where it comes to rest. Each objective keeps its last
face, and its arc is followed again only when that face no longer certifies the minimum.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax.arrays import Array, by_dtype, dot, epsilon, least, matmul, norm, real, stored, take, total
from levis_jax.planning.face import Arc, Face, combine, follow, rates
from levis_jax.planning.factor import solve_upper, triangularize
from levis_jax.planning.lanes import pick, repeat, select, varying_like
from levis_jax.planning.solver import Bounds, Solver
from levis_jax.problems.valid import Polytope, Simplices


class Support(NamedTuple):
    """A face with all that its certificate needs, for each of J objectives. Free slots hold zeros."""

    frame: Array  # [k, k, J]
    free: Array  # [k, J] bool
    normal: Array  # [k, k, J], the active rows of G
    offset: Array  # [k, J], the active entries of h
    foot: Array  # [k, J], the point of the face's plane that is nearest to 0
    lean: Array  # [k, J], frame·foot
    point: Array  # [k, J], some feasible point


class ArcSolver(Solver):
    base: Array  # [d], the θ at u = 0
    lift: Array  # [k, d], from an objective in θ to one in u
    normals: Array  # [m, k], G, with unit rows
    offsets: Array  # [m], h
    reach: Array  # [], no valid point has a larger ‖u‖
    face: Face  # J = 1: the face of the anchor, which is the valid point nearest to 0
    anchor: Support  # J = 1

    @classmethod
    def prepare(cls, valid: Polytope | Simplices, center: Array, factor: Array) -> Self:
        shape = valid.polytope()
        size, skipped = shape.dimension, shape.null.shape[1]
        # One QR minimises over the directions that change nothing, restricts to the equalities, and
        # whitens: ‖θ - center‖² = ‖upper·z - shift‖² + off_plane².
        columns = jnp.column_stack([shape.null, shape.basis, center - shape.origin])
        whole = triangularize(matmul(factor.T, columns))[skipped:, skipped:]
        upper, shift, off_plane = whole[:size, :size], whole[:size, size:], whole[size, size]
        inverse = solve_upper(upper, jnp.eye(size))
        normals = matmul(shape.normals, inverse)
        lengths = norm(normals, axis=1)
        offsets = (shape.offsets - matmul(normals, shift)[:, 0]) / lengths
        normals = normals / lengths[:, None]
        lift = matmul(shape.basis, inverse).T

        # The straight line from the origin of the valid set to the centre, projected as it goes.
        open_face = Face(jnp.eye(size)[..., None], jnp.full((size, 1), -1, jnp.int32))
        start = Arc(open_face, -shift, jnp.zeros((size, 1)), jnp.zeros(1), jnp.ones(1, bool))
        end = follow(normals, offsets, start, -shift, None)
        anchor = _support(normals, offsets, end)
        converged = ~end.moving[0]
        anchor = anchor._replace(point=jnp.where(converged, anchor.foot, end.point))
        distance = jnp.hypot(off_plane, jnp.where(converged, norm(anchor.foot)[0], 0))
        return cls(
            distance=distance,
            clearance=distance,
            converged=converged,
            base=shape.origin + dot(lift, shift),
            lift=lift,
            normals=normals,
            offsets=offsets,
            reach=norm(total(jnp.abs(upper) * shape.extent, axis=1)) + norm(shift)[0],
            face=end.face,
            anchor=anchor,
        )

    def cold(self, count: int, spare: Array) -> Support:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], count)), self.anchor)

    def minimise(
        self, cache: Support, objectives: Array, wanted: Array, spare: Array, scale: Array
    ) -> tuple[Bounds, Support]:
        gradient = matmul(self.lift, objectives)
        spare = jnp.minimum(spare, self.reach)
        bounds = self._certify(cache, gradient, spare)
        stale = wanted & (bounds.upper - bounds.lower > by_dtype(1e-11, 4e-6) * scale)

        # The arcs of a tile advance together, so stale objectives are gathered into small tiles.
        count = len(stale)
        tile = count if count <= 32 else min(max(16, count // 16), 4096)

        def refresh(state: tuple[tuple[Bounds, Support], Array]) -> tuple[tuple[Bounds, Support], Array]:
            known, stale = state
            if tile == count:
                return select(stale, self._solve(gradient, stale, spare), known), jnp.zeros_like(stale)
            picks, used = pick(jnp.where(stale, 0, -jnp.inf), tile)
            found = self._solve(take(gradient.T, picks).T, used, spare)
            picks = jnp.where(used, picks, count)
            known = jax.tree.map(lambda old, new: old.at[..., picks].set(new, mode="drop"), known, found)
            return known, stale.at[picks].set(False, mode="drop")

        (bounds, cache), _ = repeat(lambda s: s[1], refresh, ((bounds, cache), stale), -(-count // tile))
        level = dot(self.base[:, None], objectives)
        return Bounds(level + bounds.lower, level + bounds.upper), cache

    def _radius(self, spare: Array) -> Array:
        return jnp.hypot(jnp.where(self.converged, norm(self.anchor.foot)[0], 0), spare)

    def _solve(self, gradient: Array, wanted: Array, spare: Array) -> tuple[Bounds, Support]:
        """Follow the arcs of gradient[k, J] from the anchor."""
        start = Arc(self.face, self.anchor.point, jnp.maximum(-self.anchor.lean, 0), real([0]), wanted)
        start = jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], len(wanted))), start)
        end = follow(self.normals, self.offsets, varying_like(gradient, start), gradient, self._radius(spare))
        support = _support(self.normals, self.offsets, end)
        return self._certify(support, gradient, spare), support

    def _certify(self, support: Support, gradient: Array, spare: Array) -> Bounds:
        """Bounds on the minimum of gradient·u. They hold for any face, and meet on the optimal one."""
        radius = self._radius(spare)
        rate = rates(support.frame, gradient)
        along = jnp.where(support.free, rate, 0)
        speed = norm(along)
        room = jnp.sqrt(jnp.maximum(radius**2 - dot(support.foot, support.foot), 0))

        # Weak duality: any multipliers >= 0 give a lower bound. These solve the face's KKT conditions.
        pull = jnp.where(room > 0, speed / room, 0)
        multiplier = stored(jnp.where(support.free, 0, jnp.maximum(-rate - pull * support.lean, 0)))
        dual = -radius * norm(stored(gradient + combine(support.normal, multiplier)))
        dual -= dot(multiplier, support.offset + 2 * epsilon() * radius)
        # Every feasible point is within `spare` of the anchor. This bound serves where that is tiny.
        sliver = dot(gradient, self.anchor.point) - spare * norm(gradient)
        lower = jnp.fmax(dual, jnp.where(self.converged, sliver, -jnp.inf))

        best = stored(support.foot - combine(support.frame, along) * jnp.where(speed > 0, room / speed, 0))
        slack = stored(least(stored(self.offsets[:, None] - matmul(self.normals, best))))
        feasible = slack >= -by_dtype(1e-13, 1e-6) * radius
        upper = jnp.where(feasible, dot(gradient, best), jnp.inf)
        return Bounds(lower, jnp.minimum(upper, dot(gradient, support.point)))


def _support(normals: Array, offsets: Array, arc: Arc) -> Support:
    frame, constraint = arc.face
    free, row = constraint < 0, jnp.maximum(constraint, 0)
    offset = jnp.where(free, 0, take(offsets, row))
    normal = jnp.where(free[:, None], 0, take(normals, row).swapaxes(1, 2))
    foot = combine(frame, offset)
    return Support(frame, free, normal, offset, foot, jnp.where(free, 0, rates(frame, foot)), arc.point)
