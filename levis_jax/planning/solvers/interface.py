"""The interface of an inner solver: minimise linear objectives over an ellipsoid cut by the valid set."""

from typing import Any, Self

from levis_jax._numerics.arrays import Array
from levis_jax._numerics.frozen import Frozen
from levis_jax.planning.solvers.geometry import Bounds, Geometry, RadiusSlack
from levis_jax.problems.valid import Polytope, Simplices


class Solver(Frozen):
    """What a solver knows of one ellipsoid, whatever its radius."""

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
