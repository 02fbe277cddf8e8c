"""The steps engine: every step is drawn, for tiles of seeds at a time."""

import dataclasses
import functools
import math
from typing import Self

from levis_jax._numerics.arrays import Array
from levis_jax.simulation.core.state import Inputs, RunState
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.lookahead import step_tile
from levis_jax.simulation.engines.scheduler import Queue, plan_tile, serve
from levis_jax.simulation.engines.tiling import Tiling

FEWEST_LANES = 64  # in a tile of steps, however long its rounds


@dataclasses.dataclass(frozen=True)
class StepsEngine(Engine):
    """Its rounds are of two kinds: steps and plans."""

    step_lanes: int
    length: int  # L, the steps in a round
    stop_fraction: float

    @classmethod
    def sized(cls, tiling: Tiling, lanes: int, inputs: Inputs, shapes: RunState, workspace: int) -> Self:
        length, half = tiling.round_length(shapes), -(-lanes // 2)  # half the lanes always want the same work
        stepping = min(
            math.ceil(lanes * tiling.step_fraction), max(FEWEST_LANES, tiling.tile_steps // length)
        )
        return cls(min(half, tiling.plan_width(workspace)), stepping, length, tiling.stop_fraction)

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> tuple[RunState, Array]:
        step = functools.partial(step_tile, inputs, length=self.length, stop_fraction=self.stop_fraction)
        enough = min(self.step_lanes, -(-len(state.seed) // 2))  # an idle lane costs less here than in a plan
        queues = [Queue(lambda state: state.can_step(inputs.world), self.step_lanes, step, enough)]
        if state.decision.trigger is not None:
            plan = functools.partial(plan_tile, inputs)
            queues.append(Queue(lambda state: state.trajectory.due, self.plan_lanes, plan))
        return serve(queues, state, rounds)
