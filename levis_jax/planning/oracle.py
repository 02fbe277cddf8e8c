"""From a model and a confidence set to the inner minima of (4.1), for all live states and actions."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, T, by_dtype, dot, epsilon, matmul, norm, real, take
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.lanes import branch, gather, select, until_done, varying_like
from levis_jax._numerics.triangular import triangularize
from levis_jax._numerics.xla import computed_once, least, total
from levis_jax.limits import require_memory
from levis_jax.planning.ellipsoid import Ellipsoid, dense_factor, misses, vertex_squares
from levis_jax.planning.solvers.arc import ArcSolver
from levis_jax.planning.solvers.geometry import Bounds, RadiusSlack, Solver
from levis_jax.planning.solvers.projected_gradient import GradientSolver
from levis_jax.problems import Model
from levis_jax.problems.affine import Floor
from levis_jax.problems.valid import Simplices

SOLVERS: dict[str, type[Solver]] = {"arc": ArcSolver, "projected_gradient": GradientSolver}


class Solved(NamedTuple):
    """Bounds on some minima."""

    lower: Array  # [A, n], or [J] for some objectives
    upper: Array  # the same shape
    tight: Array  # [], whether those that were wanted meet

    @classmethod
    def of(cls, bounds: Bounds, wanted: Array, scale: Array) -> Self:
        return cls(*bounds, jnp.all(~wanted | (bounds.upper - bounds.lower <= by_dtype(1e-7, 1e-3) * scale)))

    @classmethod
    def exactly(cls, minima: Array) -> Self:
        return cls(minima, minima, jnp.bool(True))

    def shaped(self, like: Array) -> "Solved":
        return Solved(self.lower.reshape(like.shape), self.upper.reshape(like.shape), self.tight.all())


class Oracle(Frozen):
    """Minimises over region ∩ valid set. Where that is empty, it uses the valid θ nearest to the centre.

    This base class serves when the region rules out no kernel: each pair then moves to the best state.
    """

    model: Model
    empty: Array  # []
    converged: Array  # []

    def cold(self) -> Any:
        """A first cache."""
        return None

    def __call__(self, cache: Any, value: Array, wanted: Array) -> tuple[Solved, Any]:
        """Bounds[A, n] on the minima for value[S], tight where wanted[A, n]."""
        return Solved.exactly(jnp.full(wanted.shape, jnp.min(value))), cache


class Block(Frozen):
    """One solver, and the shortcut that a single simplex allows: its best vertex may be in the region."""

    solver: Solver
    room: RadiusSlack
    vertices: Array | None  # [d] bool, those that lie in the region

    def cold(self, count: int) -> Any:
        return varying_like(self, self.solver.cold(count, self.room))

    def minimise(self, cache: Any, objectives: Array, wanted: Array, scale: Array) -> tuple[Solved, Any]:
        if self.vertices is None:
            found, cache = self.solver.minimise(cache, objectives, wanted, self.room, scale)
            return Solved.of(found, wanted, scale), cache
        corner = Bounds(least(objectives), least(jnp.where(self.vertices[:, None], objectives, jnp.inf)))
        needed = wanted & (corner.upper - corner.lower > 4 * epsilon() * scale)

        def solve(state: tuple[Array, Solved, Any]) -> tuple[Array, Solved, Any]:
            needed, (lower, upper, _), cache = state
            # The factor keeps XLA from moving the solver's first steps out of the loop.
            found, cache = self.solver.minimise(cache, needed * objectives, needed, self.room, scale)
            found = select(needed, Bounds(jnp.maximum(found.lower, lower), found.upper), Bounds(lower, upper))
            return jnp.zeros_like(needed), Solved.of(found, needed, scale), cache

        # A loop of at most one pass, because a branch would copy the cache.
        first = needed, Solved(*corner, jnp.bool(True)), cache
        return until_done(lambda state: state[0], solve, first)[1:]

    def rough(self, objectives: Array) -> Array:
        return self.solver.geometry.rough(objectives, self.room.slack)


class Point(Oracle):
    """The valid set is one point."""

    def __call__(self, cache: Any, value: Array, wanted: Array) -> tuple[Solved, Any]:
        level = dot(self.model.valid.polytope().origin[:, None, None], self.model.phi(value))
        return Solved.exactly(level), cache


class Joint(Oracle):
    """A dense precision: one geometry, which all states and actions share.

    `rough` and `some` are the pieces of a lazy backup, whose values must be >= 0.
    """

    block: Block
    floor: Floor | None  # for lazy backups on a polytope

    def cold(self, lazy: bool = False) -> Any:
        """A first cache for `__call__`, or if `lazy` for `some`."""
        return self.block.cold(len(self.model.live) * (1 if lazy else self.model.actions))

    def __call__(self, cache: Any, value: Array, wanted: Array) -> tuple[Solved, Any]:
        bounds, cache = self.block.minimise(cache, self.objectives(value), wanted.ravel(), _scale(value))
        return bounds.shaped(wanted), cache

    def objectives(self, value: Array) -> Array:
        """[d, A·n]."""
        return computed_once(self.model.phi(value).reshape(self.model.dimension, -1))

    def rough(self, objectives: Array, value: Array) -> Array:
        """[A, n]: the larger of the lower bounds from the region alone and from the valid set alone."""
        valid, vertices = self.model.valid, self.block.vertices
        if isinstance(valid, Simplices):
            floor = total(least(objectives.reshape(valid.blocks, valid.size, -1), axis=1))
        else:
            assert self.floor is not None
            floor = self.floor.expected(value).ravel()

        def both() -> Array:
            return computed_once(jnp.maximum(floor, self.block.rough(objectives)))

        lower = both() if vertices is None else branch(~vertices.all(), both, lambda: floor)
        return lower.reshape(self.model.actions, -1)

    def some(
        self, cache: Any, objectives: Array, pairs: Array, wanted: Array, value: Array
    ) -> tuple[Solved, Any]:
        """Bounds[n] for one pair of each state, numbered a·n + s, tight where wanted[n]."""
        own = computed_once(take(objectives, pairs, axis=1))
        return self.block.minimise(cache, own, wanted, _scale(value))


class Segment(Oracle):
    """One free direction: region ∩ valid set is a segment, and every minimum is at one of its ends."""

    ends: Bounds  # [2], on the least z and on the least -z, where θ = origin + z·basis

    def __call__(self, cache: Any, value: Array, wanted: Array) -> tuple[Solved, Any]:
        valid, phi = self.model.valid.polytope(), computed_once(self.model.phi(value))
        level, slope = (dot(x[:, None, None], phi) for x in (valid.origin, valid.basis[:, 0]))
        found = Bounds(*(level + jnp.where(slope > 0, slope * x[0], -slope * x[1]) for x in self.ends))
        return Solved.of(found, wanted, _scale(value)), cache


def for_sweeps(oracle: Oracle) -> Oracle:
    """The oracle with the same minima that is quickest to ask many times."""
    model = oracle.model
    if not isinstance(oracle, Joint) or model.valid.dimension > 1:
        return oracle
    valid, block = model.valid.polytope(), oracle.block
    outwards = valid.basis * real([1, -1])  # [d, 2]
    found, _ = block.minimise(block.cold(2), outwards, jnp.ones(2, bool), valid.extent[0])
    ends = Bounds(*(x - dot(valid.origin[:, None], outwards) for x in found[:2]))
    return Segment(model, oracle.empty, oracle.converged, ends)


def has_floor(model: Model) -> bool:
    """Whether lazy backups use a `Floor`."""
    return model.valid.dimension > 1 and not isinstance(model.valid, Simplices)


class Separate(Oracle):
    """Tabular features and a block-diagonal precision: each pair has its own simplex and geometry."""

    blocks: Block  # stacked as [A·n]

    def cold(self, lazy: bool = False) -> Any:
        return jax.vmap(lambda block: block.cold(1))(self.blocks)

    def __call__(self, cache: Any, value: Array, wanted: Array) -> tuple[Solved, Any]:
        bounds, cache = _in_blocks(self.blocks, cache, value[:, None], wanted.reshape(-1, 1), _scale(value))
        return bounds.shaped(wanted), cache

    def objectives(self, value: Array) -> Array:
        """[S, 1], the same in every block."""
        return value[:, None]

    def rough(self, objectives: Array, value: Array) -> Array:
        lower = jax.vmap(Block.rough, (0, None))(self.blocks, objectives)
        return jnp.maximum(lower, jnp.min(value)).reshape(self.model.actions, -1)

    def some(
        self, cache: Any, objectives: Array, pairs: Array, wanted: Array, value: Array
    ) -> tuple[Solved, Any]:
        blocks, own = gather((self.blocks, cache), pairs)
        bounds, own = _in_blocks(blocks, own, objectives, wanted[:, None], _scale(value))
        cache = jax.tree.map(lambda old, new: old.at[pairs].set(new, unique_indices=True), cache, own)
        return bounds.shaped(wanted), cache


_in_blocks = jax.vmap(Block.minimise, (0, 0, None, 0, None))  # all share the objective and its scale


def _scale(value: Array) -> Array:
    return jnp.max(jnp.abs(value))


def with_oracle(
    model: Model,
    region: Ellipsoid,
    solver: str,
    run: Callable[[Oracle], T],
    *,
    shortcut: bool = True,
    lazy: bool = False,
) -> T:
    """`run` on the cheapest oracle that is exact for this model and region. Only a `shortcut` is the base."""
    if model.tabular and region.factor.shape[:-1] == (model.states * model.actions, model.states):
        return _with_separate(model, region, SOLVERS[solver], run, shortcut)
    pairs, size = model.actions * len(model.live), model.valid.dimension
    faces = 2 * size**2 * (len(model.live) if lazy else pairs) if solver == "arc" else 0
    numbers = 4 * model.dimension**2 + faces + pairs * 8 * model.dimension
    what = f'Planning {pairs:,} state-action pairs in d = {model.dimension:,} with solver="{solver}"'
    require_memory(numbers * region.factor.dtype.itemsize, what)
    return run(_joint(model, region, SOLVERS[solver], lazy))


def pairs_of(model: Model) -> Array:
    """[A·n]: the number s·A + a of each objective."""
    return (model.live * model.actions + jnp.arange(model.actions)[:, None]).ravel()


def _joint(model: Model, region: Ellipsoid, kind: type[Solver], lazy: bool) -> Oracle:
    center, factor, radius = region.center, dense_factor(region.factor), region.radius
    valid, shape = model.valid, model.valid.polytope()
    middle = Ellipsoid.from_factor(center, factor, radius).distance(shape.origin)
    # A region that holds the whole valid set is swapped for a round one, which is well conditioned.
    reach = middle + norm(total(jnp.abs(matmul(factor.T, shape.basis)) * shape.extent, axis=1))
    round_ = (shape.origin, jnp.eye(len(center)), 1 + 2 * norm(shape.extent))
    center, factor, radius = select(reach <= radius, round_, (center, factor, radius))

    if not valid.dimension:
        columns = matmul(factor.T, jnp.column_stack([shape.null, center - shape.origin]))
        distance = triangularize(columns)[-1, -1]
        return Point(model, misses(distance, radius, center, factor, shape.slack), jnp.bool(True))
    solver = kind.prepare(valid, center, factor)
    distance, noise, converged = solver.geometry.distance, solver.geometry.noise, solver.geometry.converged
    empty = misses(distance, radius, center, factor, shape.slack)
    vertices = None
    if isinstance(valid, Simplices) and valid.blocks == 1:
        vertices = vertex_squares(center, factor) <= radius**2
    block = Block(solver, RadiusSlack.of(radius, distance, noise), vertices)
    floor = (getattr(model, "floor", None) or Floor.of(model)) if lazy and has_floor(model) else None
    return Joint(model, empty & converged, converged, block, floor)


def _with_separate(
    model: Model, region: Ellipsoid, kind: type[Solver], run: Callable[[Oracle], T], shortcut: bool
) -> T:
    valid, factor = model.valid, region.factor
    assert isinstance(valid, Simplices)
    center, free = region.center.reshape(valid.blocks, valid.size), valid.vertex < 0
    to_vertex = jax.vmap(vertex_squares)(center, factor)
    to_middle = total(total(factor * (valid.middle() - center)[..., None], axis=1) ** 2, axis=1)
    # The region binds unless each block can reach all its vertices while the others stay in the middle.
    farthest = jnp.max(jnp.where(free, to_vertex.max(axis=1) - to_middle, 0))
    binds = ~(jnp.sum(to_middle) + farthest <= region.radius**2)

    def solve() -> T:
        pairs = pairs_of(model)
        simplex = jax.tree.map(jnp.asarray, Simplices.product(1, valid.size))
        solvers = jax.vmap(kind.prepare, (None, 0, 0))(simplex, take(center, pairs), take(factor, pairs))
        geometry = solvers.geometry
        own = jnp.where(free[pairs], geometry.distance**2, 0)
        distance = jnp.sqrt(jnp.sum(own) + jnp.sum(jnp.where(free, 0, to_middle)))
        room = RadiusSlack.of(region.radius, distance, jnp.sum(jnp.where(free[pairs], geometry.noise, 0)))
        converged = ~binds | jnp.all(geometry.converged | ~free[pairs])
        empty = misses(distance, region.radius, center, factor, jnp.zeros(()))
        vertices = ~binds | (take(to_vertex, pairs) <= own[:, None] + room.slack**2)
        blocks = Block(solvers, jax.tree.map(lambda x: jnp.full(len(pairs), x), room), vertices)
        return run(Separate(model, binds & empty & converged, converged, blocks))

    return branch(binds, solve, lambda: run(Oracle(model, binds, ~binds))) if shortcut else solve()
