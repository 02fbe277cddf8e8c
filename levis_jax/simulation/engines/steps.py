"""The steps engine: every step is drawn, for tiles of seeds at a time."""

import dataclasses
import functools
from typing import Self

from levis_jax._numerics.arrays import Array, power_of_two
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.lookahead import round_length, step_tile
from levis_jax.simulation.engines.scheduler import Queue, plan_tile, serve
from levis_jax.simulation.state import Inputs, RunState

# On CPU a tile should stay in the cache. On an accelerator it should be as large as memory allows.
CPU_TILE, CPU_STEPS, CPU_WORKSPACE = 64, 2**14, 2**22
ACCELERATOR_STEPS, ACCELERATOR_WORKSPACE = 2**25, 2**32


@dataclasses.dataclass(frozen=True)
class StepsEngine(Engine):
    """Its rounds are of two kinds: steps and plans."""

    step_lanes: int
    length: int  # L, the steps in a round

    @classmethod
    def sized(cls, platform: str, lanes: int, inputs: Inputs, shapes: RunState, workspace: int) -> Self:
        length, half = (
            round_length(shapes),
            -(-lanes // 2),
        )  # with tiles of half the lanes, one is always full
        stepping = min(half, max(CPU_TILE, CPU_STEPS // length)) if platform == "cpu" else lanes
        return cls(
            min(half, plan_width(platform, workspace)), min(stepping, ACCELERATOR_STEPS // length), length
        )

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> tuple[RunState, Array]:
        step = functools.partial(step_tile, inputs, length=self.length)
        queues = [Queue(lambda state: state.can_step(inputs.world), self.step_lanes, step)]
        if state.decision.trigger is not None:
            plan = functools.partial(plan_tile, inputs)
            queues.append(Queue(lambda state: state.trajectory.due, self.plan_lanes, plan))
        return serve(queues, state, rounds)


def plan_width(platform: str, workspace: int) -> int:
    """The most plans to make at once, when each takes `workspace` bytes."""
    if platform == "cpu":
        return min(CPU_TILE, max(power_of_two(CPU_WORKSPACE // workspace + 1) // 2, 1))  # whole registers
    return max(ACCELERATOR_WORKSPACE // workspace, 1)
