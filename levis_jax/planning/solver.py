"""The interface of an inner solver: minimise linear objectives over an ellipsoid cut by the valid set."""

from typing import Any, NamedTuple, Self

from levis_jax.arrays import Array
from levis_jax.frozen import Frozen
from levis_jax.problems.valid import Polytope, Simplices


class Bounds(NamedTuple):
    """The minimum of each objective lies between these."""

    lower: Array  # [J]
    upper: Array  # [J]


class Solver(Frozen):
    """What a solver knows of one ellipsoid, whatever its radius.

    The radius enters as `spare`, with radius² = distance² + spare². The blocks of a block-diagonal
    ellipsoid then all share one `spare`, and `spare = 0` is the valid θ nearest to the centre.
    """

    distance: Array  # [], from the centre to the valid set, in the precision's norm
    clearance: Array  # [], a proven lower bound on `distance`, which decides whether the region is empty
    converged: Array  # [], whether `distance` can be trusted

    @classmethod
    def prepare(cls, valid: Polytope | Simplices, center: Array, factor: Array) -> Self:
        """Project center[d] onto the valid set, in the norm of factor[d, d]·factorᵀ."""
        raise NotImplementedError

    def cold(self, count: int, spare: Array) -> Any:
        """A first cache for `count` objectives."""
        raise NotImplementedError

    def minimise(
        self, cache: Any, objectives: Array, wanted: Array, spare: Array, scale: Array
    ) -> tuple[Bounds, Any]:
        """Bound objectives[d, J], tightly where wanted[J]. Tolerances are shares of `scale`.

        The cache of an objective that is not wanted is returned unchanged.
        """
        raise NotImplementedError
