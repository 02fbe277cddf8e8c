"""The default inner solver: gradient projection with an active set and exact step lengths.

In the whitened problem, the minimiser of g·u lies where the arc Π(-τg) leaves the ball, or where it comes to
rest. Each objective keeps its last face, and its arc is followed again only when that face no longer
certifies the minimum.
"""

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, by_dtype, matmul, real, take
from levis_jax._numerics.lanes import pick, select, until_done, varying_like
from levis_jax._numerics.xla import target
from levis_jax.planning.solvers.face import Arc, follow
from levis_jax.planning.solvers.geometry import Bounds, Certificate, RadiusSlack, Solver, Support, support_of

Known = tuple[Certificate, Support]


class ArcSolver(Solver):
    def cold(self, count: int, room: RadiusSlack) -> Support:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], count)), self.geometry.anchor)

    def minimise(
        self, cache: Support, objectives: Array, wanted: Array, room: RadiusSlack, scale: Array
    ) -> tuple[Bounds, Support]:
        geometry = self.geometry
        gradient = matmul(geometry.lift, objectives)
        slack = jnp.minimum(room.slack, geometry.reach)
        bounds = geometry.certify(cache, gradient, slack)
        stale = wanted & (bounds.upper - bounds.lower > by_dtype(1e-11, 4e-6) * scale)

        # The arcs of a tile advance together, so stale objectives are gathered into small tiles.
        count = len(stale)
        tile = count if count <= 32 else min(max(16, count // 16), 4096 if target() == "cpu" else 2**16)

        def refresh(state: tuple[Known, Array]) -> tuple[Known, Array]:
            known, stale = state
            if tile == count:
                return select(stale, self.solve(gradient, stale, slack), known), jnp.zeros_like(stale)
            picks, used = pick(jnp.where(stale, 0, -jnp.inf), tile)
            found = self.solve(take(gradient, picks, axis=1), used, slack)
            picks = jnp.where(used, picks, count)
            known = jax.tree.map(lambda old, new: old.at[..., picks].set(new, mode="drop"), known, found)
            return known, stale.at[picks].set(False, mode="drop")

        # Each pass clears a tile of the stale ones.
        (bounds, cache), _ = until_done(lambda s: s[1], refresh, ((bounds, cache), stale))
        return geometry.unwhitened(bounds, objectives, gradient, room.rounding), cache

    def solve(self, gradient: Array, wanted: Array, slack: Array) -> Known:
        """Follow the arcs of gradient[k, J] from the anchor."""
        geometry, anchor = self.geometry, self.geometry.anchor
        start = Arc(geometry.face, anchor.point, jnp.maximum(-anchor.lean, 0), real([0]), wanted)
        start = jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], len(wanted))), start)
        start, radius = varying_like(gradient, start), geometry.radius(slack)
        end = follow(geometry.normals, geometry.offsets, start, gradient, radius)
        support = support_of(geometry.normals, geometry.offsets, geometry.blur, end)
        return geometry.certify(support, gradient, slack), support
