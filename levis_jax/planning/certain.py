"""Planning for one given θ."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from levis_jax._compilation.kernels import kept_jit
from levis_jax._host.scalars import is_traced
from levis_jax._numerics.arrays import Array, as_argument, by_dtype, dot, in_float_type, numpy_rules, take
from levis_jax._numerics.lanes import varying_like
from levis_jax._numerics.xla import least, total
from levis_jax.planning.derivatives import fixed_point_tangent, with_tangent
from levis_jax.planning.evi import Plan, Settings, iterate
from levis_jax.planning.oracle import Oracle
from levis_jax.planning.solvers.geometry import Bounds
from levis_jax.problems.coherence import require_model
from levis_jax.problems.features import Kernel
from levis_jax.problems.model import Model
from levis_jax.status import Status


@numpy_rules
def plan(
    model: Model,
    theta: Any,
    *,
    tolerance: Any = None,
    shrink: Any = 0.0,
    cost_floor: Any = 0.0,
    max_sweeps: Any = 10_000,
) -> Plan:
    """Value iteration from 0 for theta[d], or for theta[S, A, d] with one θ for each state and action.

    The options are those of `evi`, but nothing is shrunk by default, and the default tolerance is 1e-10 units
    of cost. The plan is INVALID if θ gives no kernel. It can be differentiated once, in θ and in the costs.

    Args:
        theta: [d] or [S, A, d].
        model, tolerance, shrink, cost_floor, max_sweeps: as in `evi`.

    Raises:
        ValueError: theta has another shape or is not finite, or as in `evi`.
    """
    require_model(model)
    if np.shape(theta) not in ((model.dimension,), (*model.cost.shape, model.dimension)):
        raise ValueError(
            f"theta must have the shape ({model.dimension},) or {(*model.cost.shape, model.dimension)}, and "
            f"has {np.shape(theta)}. For a batch, use jax.vmap."
        )
    if not is_traced(theta) and not np.isfinite(theta).all():
        raise ValueError("theta holds NaN or infinity.")
    settings = Settings.checked(model, tolerance, shrink, cost_floor, max_sweeps)
    return _plan(in_float_type(model), as_argument(theta), settings)


class _Certain(Oracle):
    kernel: Kernel

    def __call__(self, cache: Any, value: Array, wanted: Array) -> tuple[Bounds, Any]:
        mean = dot(self.kernel.probability, take(value, self.kernel.successor))
        return Bounds(mean, mean), cache


def _planned(model: Model, theta: Array, settings: Settings) -> Plan:
    settings, kernel = settings.or_tolerance(model, 1e-10), model.kernel(varying_like(settings, theta))
    error = jnp.maximum(jnp.abs(total(kernel.probability) - 1), -least(kernel.probability))
    sound = jnp.all((error <= by_dtype(1e-6, 1e-4)) | ~model.available[model.live].T) & settings.sound(model)
    return iterate(_Certain(model, jnp.bool(False), jnp.bool(True), kernel), settings, sound)


def _tangent(plan: Plan, change: Any, model: Model, theta: Array, settings: Settings) -> tuple[Array, Array]:
    def backup(model: Model, theta: Array, settings: Settings) -> Array:
        return settings.backed_up(model, model.kernel(theta).expected(plan.value))

    kernel = model.kernel(theta)
    kernel = kernel._replace(probability=(1 - settings.shrink) * kernel.probability)
    return fixed_point_tangent(model, plan.q, kernel, change(backup), plan.status == Status.OK)


@kept_jit("plan")
def _plan(model: Model, theta: Array, settings: Settings) -> Plan:
    return with_tangent(_planned, _tangent)(model, theta, settings)
