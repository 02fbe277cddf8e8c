"""Planning for one θ that is drawn around the estimate."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array
from levis_jax.learners.parts.planners import GreedyPlanner
from levis_jax.planning import certain
from levis_jax.planning.ellipsoid import Ellipsoid
from levis_jax.planning.evi import Plan
from levis_jax.planning.points import nearest_valid, sample
from levis_jax.problems.model import Model


class SamplingPlanner(GreedyPlanner):
    """Draws θ from a set's `estimate`, moves it to the nearest valid θ, and plans for that.

    Args:
        cost_floor, max_sweeps, absolute: as in `EviPlanner`.
    """

    samples: ClassVar[bool] = True

    def decide(
        self, model: Model, plan_for: Callable[[Ellipsoid], Plan], region: Ellipsoid, key: Array
    ) -> tuple[Plan, Array]:
        draw_key, tie_key = jax.random.split(key)
        return super().decide(model, plan_for, region.replace(center=sample(region, draw_key)), tie_key)

    def plan(self, model: Model, region: Ellipsoid, steps: Array) -> Plan:
        """For the valid θ nearest to the centre."""
        theta, status = nearest_valid(model, region)
        plan = certain.plan(model, theta, **self._settings(model, steps))
        return plan._replace(status=jnp.maximum(plan.status, status))
