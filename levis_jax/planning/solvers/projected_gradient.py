"""A first-order inner solver for simplices, which keeps O(d) numbers for each objective.

For a weight τ, accelerated projected gradient minimises τ·g·θ + ½‖θ - center‖² over the simplices. A
safeguarded secant search moves τ until that minimiser lies on the ellipsoid. Every iterate gives a lower
and an upper bound, and the solve ends when they meet. An objective whose minimiser is on the anchor's own
face needs no iteration.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, by_dtype, dot, einsum, epsilon, matmul, norm
from levis_jax._numerics.lanes import repeat, select
from levis_jax._numerics.xla import least, total
from levis_jax.planning.solvers.geometry import Bounds, Geometry, RadiusSlack, Solver, whitening_error
from levis_jax.problems.valid import Polytope, Simplices

MAX_ITERATIONS = 50_000
PATIENCE = 1000  # iterations at one τ, after which a gap within the worst case of rounding is accepted

Cache = tuple[Array, Array]  # the last minimisers [d, J], and the last τ·‖g‖ [J]


class Iterate(NamedTuple):
    point: Array  # [d, J]
    ahead: Array  # [d, J], the extrapolated point at which the next gradient is taken
    age: Array  # [J], iterations since the momentum was last restarted


class Search(NamedTuple):
    """The search for τ², in which the squared distance from the centre is piecewise linear."""

    square: Array  # [J], τ²
    last_square: Array  # [J]
    last_excess: Array  # [J], the squared distance at `last_square`, less the anchor's
    below: Array  # [J], a τ² whose minimiser is inside the ellipsoid
    above: Array  # [J], and one whose minimiser is outside
    waited: Array  # [J], iterations at this τ


class State(NamedTuple):
    iterate: Iterate
    search: Search
    bounds: Bounds  # for unit objectives, measured from the anchor
    gap: Array  # [J], between the bounds, less what rounding leaves


class GradientSolver(Solver):
    valid: Simplices
    root: Array  # [d, d], factorᵀ, acting on directions within the simplices only
    step_size: Array  # []
    anchor: Array  # [d, 1], the valid θ nearest to the centre
    residual: Array  # [d, 1], factorᵀ·(anchor - center)
    error: Array  # [d, 1], how far rounding can move factorᵀ·(θ - center)

    @classmethod
    def prepare(cls, valid: Polytope | Simplices, center: Array, factor: Array) -> Self:
        if not isinstance(valid, Simplices):
            raise ValueError(
                'solver="projected_gradient" needs a valid set that is a simplex or a product of simplices, '
                'as from_kernels and tabular features give. This one is another polytope: use solver="arc".'
            )
        root = valid.tangent(factor).T
        gram = einsum("ki,kj->ij", root, root)
        trace = jnp.maximum(jnp.trace(gram), jnp.finfo(gram.dtype).tiny)
        gram /= trace
        for _ in range(3):
            gram = einsum("ik,kj->ij", gram, gram)
        curvature = trace * jnp.maximum(jnp.sum(gram**2) ** (1 / 16), 1 / len(gram))  # a Schatten norm
        geometry = Geometry.of(valid, center, factor)
        anchor = _project(valid, geometry.base[:, None] + matmul(geometry.lift.T, geometry.anchor.point))
        residual = einsum("ji,jk->ik", factor, anchor - center[:, None])
        error = whitening_error(valid.polytope(), center, factor)[:, None]
        return cls(geometry, valid, root, 1 / curvature, anchor, residual, error)

    def cold(self, count: int, room: RadiusSlack) -> Cache:
        guess = jnp.minimum(room.slack, self.geometry.reach) * jax.lax.rsqrt(self.step_size)
        return jnp.tile(self.anchor, (1, count)), jnp.full(count, guess)

    def minimise(
        self, cache: Cache, objectives: Array, wanted: Array, room: RadiusSlack, scale: Array
    ) -> tuple[Bounds, Cache]:
        geometry, tolerance = self.geometry, by_dtype(1e-8, 1e-4) * scale
        slack, whitened = jnp.minimum(room.slack, geometry.reach), matmul(geometry.lift, objectives)
        on_face = geometry.certify(geometry.anchor, whitened, slack)
        wanted &= on_face.upper - on_face.lower > tolerance
        first = geometry.unwhitened(on_face, objectives, whitened, room.rounding)
        found, cache = self._iterate(cache, objectives, wanted, room._replace(slack=slack), tolerance)
        return Bounds(jnp.fmax(first.lower, found.lower), jnp.fmin(first.upper, found.upper)), cache

    def _iterate(
        self, cache: Cache, objectives: Array, wanted: Array, room: RadiusSlack, tolerance: Array
    ) -> tuple[Bounds, Cache]:
        slack = room.slack
        radius = jnp.hypot(norm(self.residual), slack)
        gradient = self.valid.tangent(objectives)
        length = norm(gradient)
        gradient = gradient / jnp.where(length > 0, length, 1)
        level = dot(objectives, self.anchor)

        def pending(state: State) -> Array:
            return wanted & (length * state.gap > tolerance)

        def step(state: State) -> State:
            iterate, search, bounds, _ = state
            weight = jnp.sqrt(search.square)
            iterate = self._descend(iterate, weight * gradient)
            moved, slope = self._slope(iterate.point)
            outward, square = dot(moved, self.residual), dot(moved, moved)
            excess = square + 2 * outward
            miss, distance = slack**2 - excess, norm(moved + self.residual)
            value = total(gradient * (iterate.point - self.anchor))
            gap = self._linear_gap(iterate.point, weight * gradient + slope)
            # The ellipsoid lies in the half-space that touches it in the direction of `slope`.
            lower = value - (gap + distance * miss / (radius + distance)) / weight
            rounding = dot(jnp.abs(moved + self.residual), self.error) + epsilon() * radius * distance
            rounding /= weight
            # Walking back to the anchor reaches the ellipsoid.
            share = jnp.minimum(slack**2 / (outward + jnp.sqrt(outward**2 + square * slack**2)), 1)
            bounds = Bounds(jnp.fmax(bounds.lower, lower - rounding), jnp.fmin(bounds.upper, share * value))
            left = jnp.fmin(state.gap, bounds.upper - jnp.fmax(bounds.lower, lower))
            # The minimiser for this τ is within sqrt(2·gap), so this proves which side of the boundary it is.
            noise = self._rounding(slope) * jnp.minimum(search.waited / PATIENCE, 1) ** 2
            decided = gap <= jnp.maximum((radius - distance) ** 2 / 2, noise)
            waiting = search._replace(waited=search.waited + 1)
            search = select(decided, _next_weight(search, excess, miss), waiting)
            return select(pending(state), State(iterate, search, bounds, left), state)

        point, weight = cache
        zero = jnp.zeros_like(length)
        floor = -self._linear_gap(self.anchor, gradient)
        start = Iterate(point, point, zero), Search(weight**2, zero, zero, zero, zero + jnp.inf, zero)
        first = State(*start, Bounds(floor, zero), -floor)
        iterate, search, bounds, _ = repeat(pending, step, first, MAX_ITERATIONS)
        cache = select(wanted, (iterate.point, jnp.sqrt(search.square)), cache)
        upper = level + length * bounds.upper * (1 - room.rounding)
        return Bounds(level + length * bounds.lower, upper), cache

    def _slope(self, point: Array) -> tuple[Array, Array]:
        """factorᵀ·(point - anchor), and the gradient of ½‖point - center‖² within the simplices."""
        moved = einsum("ik,kj->ij", self.root, point - self.anchor)
        return moved, einsum("ki,kj->ij", self.root, moved + self.residual)

    def _linear_gap(self, point: Array, slope: Array) -> Array:
        """How far slope·θ can fall below slope·point over the simplices."""
        blocks = slope.reshape(self.valid.blocks, self.valid.size, -1)
        return total(point * (blocks - least(blocks, axis=1)[:, None]).reshape(slope.shape))

    def _rounding(self, slope: Array) -> Array:
        """The linear gap that rounding alone can leave."""
        size = 1 / self.step_size + jnp.max(jnp.abs(slope), axis=0)
        return 8 * epsilon() * self.valid.blocks * self.valid.size**0.5 * size

    def _descend(self, iterate: Iterate, pull: Array) -> Iterate:
        """One step on pull·θ + ½‖θ - center‖², with momentum that restarts when it points uphill."""
        import optax  # when it is needed, since the import takes a fifth of a second

        optimiser = optax.sgd(self.step_size)
        updates, _ = optimiser.update(pull + self._slope(iterate.ahead)[1], optimiser.init(iterate.ahead))
        point = _project(self.valid, iterate.ahead + updates)
        move = point - iterate.point
        age = jnp.where(total((iterate.ahead - point) * move) > 0, 0, iterate.age + 1)
        return Iterate(point, point + age / (age + 3) * move, age)


def _project(valid: Simplices, points: Array) -> Array:
    """The nearest valid points[d, J], in the Euclidean norm."""
    import optax

    blocks = jnp.reshape(points, (valid.blocks, valid.size, -1))
    blocks = blocks - blocks.max(axis=1, keepdims=True)  # keeps the digits of the entries that survive
    blocks = jax.vmap(jax.vmap(optax.projections.projection_simplex, 1, 1))(blocks)
    pinned = valid.vertex[:, None, None] >= 0
    return jnp.where(pinned, valid.middle()[..., None], blocks).reshape(points.shape)


def _next_weight(search: Search, excess: Array, miss: Array) -> Search:
    """A secant step in τ², or a bisection where that step leaves the bracket."""
    square = search.square
    below, above = jnp.where(miss > 0, square, search.below), jnp.where(miss > 0, search.above, square)
    # An inexact solve can put an end of the bracket on the wrong side, so a closed bracket opens again.
    closed = above <= below * (1 + 16 * epsilon())
    below, above = jnp.where(closed, below / 2, below), jnp.where(closed, above * 2, above)
    secant = square + miss * (square - search.last_square) / (excess - search.last_excess)
    fallback = jnp.where(above == jnp.inf, jnp.inf, jnp.sqrt(below) * jnp.sqrt(above))
    guess = jnp.where((secant > below) & (secant < above), secant, fallback)
    guess = jnp.clip(guess, square / 100, square * 100)
    return Search(guess, square, excess, below, above, jnp.zeros_like(miss))
