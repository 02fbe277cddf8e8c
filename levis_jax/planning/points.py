"""Points of a confidence set: a draw, the nearest valid θ, and the inner minimisers with how they move.

On its optimal face a minimiser is p - ρ·w/‖w‖. Here p is the point of the face's plane that is nearest to the
centre, w is the objective's steepest direction within that plane, and ρ² = radius² - ‖p - center‖². Norms are
the precision's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from levis_jax._compilation.kernels import kept_jit
from levis_jax._numerics.arrays import (
    Array,
    by_dtype,
    dot,
    einsum,
    in_float_type,
    matmul,
    norm,
    numpy_rules,
    real,
    take,
)
from levis_jax._numerics.frozen import Frozen
from levis_jax._numerics.triangular import qr, solve_upper
from levis_jax.planning.ellipsoid import Ellipsoid, check_region, dense_factor, sanitised
from levis_jax.planning.oracle import Block, Joint, Oracle, Separate, pairs_of, with_oracle
from levis_jax.planning.solvers.arc import ArcSolver
from levis_jax.planning.solvers.face import combine, rates
from levis_jax.planning.sweeps import status_of
from levis_jax.problems import Model
from levis_jax.problems.features import Kernel
from levis_jax.problems.valid import Simplices


class Faces(NamedTuple):
    """For J objectives in one block of θ."""

    theta: Array  # [d, J], the minimisers
    foot: Array  # [d, J], p
    direction: Array  # [d, J], w
    speed: Array  # [J], ‖w‖: 0 where the ellipsoid does not bind
    room: Array  # [J], ρ
    anchor: Array  # [d, 1], the valid θ nearest to the centre

    def moved(self, center: Array, factor: Array, radius: Array, elsewhere: Array, empty: Array) -> Array:
        """[J]: a function with the minima's derivatives in the region: the envelope theorem, for p, w and ρ.

        `elsewhere` is the share of radius² that other blocks take.
        """
        radius = jnp.where(radius < jnp.inf, radius, 0)  # it never binds, and 0·∞ is NaN
        offset, along = matmul(factor.T, self.foot - center[:, None]), matmul(factor.T, self.direction)
        square = radius**2 - elsewhere - dot(offset, offset)
        # With no room, an empty set keeps to its anchor, and a single point can only grow.
        room = jnp.where(self.room > 0, square * _inverse(2 * self.room), ~empty * radius)
        speed = -dot(along, along) * _inverse(2 * self.speed)
        return -dot(along, offset) - self.speed * room - self.room * speed


class Minimisers(Frozen):
    """One for each live state and action. They are constants: only the arguments of `minima` vary."""

    faces: Faces  # with J = A·n; or, where each pair has a block of its own, stacked as [A·n] with J = 1
    anchor: Array  # [d, 1], or [S·A, S] for separate blocks: the valid θ nearest to the centre
    empty: Array  # []
    anchored: Array  # [], whether the anchor was found
    converged: Array  # [], whether the minimisers were too
    separate: bool

    def parameters(self, model: Model) -> Array:
        """[S, A, d]. A pair that takes no step gets the valid θ nearest to the centre."""
        pairs, acting = pairs_of(model), model.available[model.live].T.reshape(-1, 1)
        anchor = self.anchor
        if self.separate:
            own = jnp.where(acting, self.faces.theta[..., 0], take(anchor, pairs))
            whole = jnp.broadcast_to(anchor, (model.cost.size, *anchor.shape)).at[pairs, pairs].set(own)
        else:
            own = jnp.where(acting, self.faces.theta.T, anchor.T)
            whole = jnp.broadcast_to(anchor.T, (model.cost.size, model.dimension)).at[pairs].set(own)
        return whole.reshape(model.states, model.actions, model.dimension)

    def kernel(self, model: Model) -> Kernel:
        """Each pair's transitions under its own minimiser."""
        shape = (-1, model.actions, len(model.live))
        if self.separate:
            return Kernel.dense(self.faces.theta[..., 0].T.reshape(shape))
        if model.tabular:
            return model.kernel(self.parameters(model))
        return model.features.kernel(self.faces.theta.reshape(shape))

    def minima(self, model: Model, region: Ellipsoid, value: Array) -> Array:
        """[A, n]: the minima, as a function with the right first derivatives."""
        if self.separate:
            center, pairs = region.center.reshape(-1, model.states), pairs_of(model)
            offsets = einsum("bij,bi->bj", region.factor, self.anchor - center)
            squares = jnp.sum(offsets**2, axis=1)
            own = take(center, pairs), take(region.factor, pairs)
            moved = jax.vmap(Faces.moved, (0, 0, 0, None, 0, None))(
                self.faces, *own, region.radius, squares.sum() - take(squares, pairs), self.empty
            )
        else:
            factor = dense_factor(region.factor)
            moved = self.faces.moved(region.center, factor, region.radius, jnp.zeros(()), self.empty)
        moved = moved.reshape(model.actions, -1)
        return self.kernel(model).expected(value) + (moved - jax.lax.stop_gradient(moved))


def minimisers(model: Model, region: Ellipsoid, value: Array) -> Minimisers:
    """For value[S], by the arc solver. Where the intersection is empty, they are the nearest valid θ."""
    oracle, valid = with_oracle(model, region, "arc", lambda oracle: oracle, shortcut=False), model.valid
    if isinstance(oracle, Separate):
        assert isinstance(valid, Simplices)
        faces, settled = jax.vmap(_faces, (0, None))(oracle.blocks, value[:, None])
        pinned, middle = valid.vertex[:, None] >= 0, valid.middle()
        anchor = jnp.where(pinned, middle, middle.at[pairs_of(model)].set(faces.anchor[..., 0]))
    else:
        faces, settled = _joint(oracle, region, value)
        anchor = faces.anchor
    settled = settled.reshape(model.actions, -1) | ~model.available[model.live].T
    converged, separate = oracle.converged & settled.all(), isinstance(oracle, Separate)
    return Minimisers(faces, anchor, oracle.empty, oracle.converged, converged, separate)


def _joint(oracle: Oracle, region: Ellipsoid, value: Array) -> tuple[Faces, Array]:
    shape, objectives = oracle.model.valid.polytope(), oracle.model.phi(value).reshape(len(region.center), -1)
    if isinstance(oracle, Joint):
        faces, settled = _faces(oracle.block, objectives)
    else:
        point, zero = shape.origin[:, None] + 0 * objectives, 0 * objectives[0]
        faces, settled = Faces(point, point, 0 * point, zero, zero, point[:, :1]), zero == 0
    if not shape.null.shape[1]:
        return faces, settled
    # The solver leaves out the directions that change no probability. Along those, go nearest to the centre.
    root = dense_factor(region.factor).T
    directions, upper = qr(matmul(root, shape.null))

    def nearest(columns: Array, center: Array | float = region.center[:, None]) -> Array:
        steps = solve_upper(upper, matmul(directions, matmul(root, columns - center)))
        return columns - matmul(shape.null, steps)

    points = {name: nearest(getattr(faces, name)) for name in ("theta", "foot", "anchor")}
    return faces._replace(**points, direction=nearest(faces.direction, 0.0)), settled


def _faces(block: Block, objectives: Array) -> tuple[Faces, Array]:
    """For objectives[d, J], and whether each arc came to its end."""
    solver = block.solver
    assert isinstance(solver, ArcSolver)
    geometry, gradient = solver.geometry, matmul(solver.geometry.lift, objectives)
    slack = jnp.minimum(block.room.slack, geometry.reach)
    bounds, support = solver.solve(gradient, jnp.full(gradient.shape[1], slack > 0), slack)
    along = jnp.where(support.free, rates(support.frame, gradient), 0)
    along = jnp.where(norm(along) > by_dtype(1e-13, 1e-6) * norm(gradient), along, 0)
    nearer = dot(geometry.anchor.foot, geometry.anchor.foot) - dot(support.foot, support.foot)

    def lifted(point: Array) -> Array:
        return geometry.base[:, None] + matmul(geometry.lift.T, point)

    faces = Faces(
        theta=lifted(support.point),
        foot=lifted(support.foot),
        direction=matmul(geometry.lift.T, combine(support.frame, along)),
        speed=norm(along),
        room=jnp.where(slack > 0, jnp.sqrt(jnp.maximum(slack**2 + nearer, 0)), 0),
        anchor=lifted(geometry.anchor.point),
    )
    gap = dot(gradient, support.point) - bounds.lower
    return faces, gap <= by_dtype(1e-7, 1e-3) * jnp.max(jnp.abs(objectives))


def _inverse(x: Array) -> Array:
    return jnp.where(x > 0, 1 / x, 0)


class Nearest(NamedTuple):
    theta: Array  # [d], NaN if the status is INVALID
    status: Array  # [] int32: OK, UNCONVERGED or INVALID


@numpy_rules
def sample(region: Ellipsoid, key: Array) -> Array:
    """θ[d] from the normal law with the region's centre, and the covariance radius²·precision⁻¹.

    Args:
        region: with center[d].
        key: a JAX random key.
    """
    size = region.factor.shape[-1]
    blocks = real(region.factor).reshape(-1, size, size)
    noise = jax.random.normal(key, (len(blocks), size, 1), blocks.dtype)
    return real(region.center) + real(region.radius) * jax.vmap(solve_upper)(blocks.mT, noise).ravel()


@numpy_rules
def nearest_valid(model: Model, region: Ellipsoid) -> Nearest:
    """The valid θ nearest to the region's centre, in the norm of its precision. The radius plays no part.

    Args:
        model, region: as in `evi`.

    Returns:
        θ[d], and a status.

    Raises:
        ValueError: the region's shape does not fit the model.
    """
    check_region(model, region)
    return _nearest(*in_float_type((model, region)))


@kept_jit("nearest_valid")
def _nearest(model: Model, region: Ellipsoid) -> Nearest:
    region, sound = sanitised(region.replace(radius=jnp.zeros(())), ())
    found = minimisers(model, region, jnp.zeros(model.states))  # the compiler drops the unused arcs
    theta = jnp.where(sound, found.anchor.ravel(), jnp.nan)
    return Nearest(theta, status_of(sound, found.anchored, jnp.bool(False)))
