"""The leaps engine: the steps engine, with a third kind of round that draws many episodes at once.

Its tiles have widths that depend on the problem alone, and not on the batch. After 10¹² steps the last bit of
a plan decides the step at which an epoch ends, and XLA's rounding can change with an array's shape.
"""

import dataclasses
import functools
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, power_of_two, take
from levis_jax._numerics.lanes import scatter
from levis_jax.simulation.core.state import Inputs, RunState
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.leaping.leap import cell_count, leap, patience
from levis_jax.simulation.engines.lookahead import step_tile
from levis_jax.simulation.engines.steps import Queue, plan_tile, serve, switching, tile_of
from levis_jax.simulation.engines.tiling import Tiling

FEWEST_LANES = 4  # in a tile of steps
LENGTH = 128  # the fewest steps in a round, on every platform: a leap begins where a round ends


@dataclasses.dataclass(frozen=True)
class LeapsEngine(Engine):
    """With no `plan_lanes`, the caller plans and switches."""

    leaps: ClassVar[bool] = True
    step_lanes: int
    leap_lanes: int
    length: int  # L, the steps in a round
    stop_fraction: float

    @classmethod
    def sized(cls, tiling: Tiling, lanes: int, inputs: Inputs, shapes: RunState, workspace: int) -> Self:
        width = min(max(tiling.leap_cells // power_of_two(cell_count(inputs, shapes)), 1), tiling.leap_lanes)
        planning, stepping = min(width, tiling.plan_width(workspace)), max(width, FEWEST_LANES)
        length = tiling._replace(length=LENGTH).round_length(shapes)
        return cls(planning, stepping, width, length, tiling.stop_fraction)

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> RunState:
        def moving(state: RunState, leaping: bool) -> Array:
            here = state.trajectory
            return state.can_step(inputs.world) & ((here.steps >= here.next_leap) == leaping)

        step = functools.partial(step_tile, inputs, length=self.length, stop_fraction=self.stop_fraction)
        queues = [Queue(functools.partial(moving, leaping=False), self.step_lanes, step)]
        if state.decision.trigger is not None and self.plan_lanes:
            plan = functools.partial(_plan_tile, inputs)
            queues.append(Queue(lambda state: state.must_plan(inputs.world), self.plan_lanes, plan))
        leaping = functools.partial(_leap_tile, inputs)
        queues.append(Queue(functools.partial(moving, leaping=True), self.leap_lanes, leaping))
        return serve(
            queues + switching(inputs, self.step_lanes) if self.plan_lanes else queues, state, rounds
        )


def _plan_tile(inputs: Inputs, state: RunState, lanes: Array, wanted: Array) -> RunState:
    """After a long epoch, the next one tries to leap at once. After a short one, it first has to last."""
    here, wait = state.trajectory, patience(cell_count(inputs, state))
    assert here.arrivals is not None
    short = take(here.arrivals, lanes).sum(axis=(1, 2)) < wait
    next_leap = scatter(here.next_leap, lanes, wanted, take(here.steps, lanes) + jnp.where(short, wait, 0))
    return plan_tile(inputs, state.replace(trajectory=here.replace(next_leap=next_leap)), lanes, wanted)


def _leap_tile(inputs: Inputs, state: RunState, lanes: Array, wanted: Array) -> RunState:
    tile = jax.vmap(leap, (None, 0))(inputs, tile_of(state, lanes, wanted))
    state = state.replace(audit=scatter(state.audit, lanes, wanted, tile.audit))
    return state.moved(inputs.world, lanes, wanted, tile.trajectory)
