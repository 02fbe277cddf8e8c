"""How much work each platform takes at a time. None of it changes a seed's draws."""

from typing import NamedTuple

from levis_jax._numerics.arrays import power_of_two
from levis_jax.simulation.state import RunState


class Tiling(NamedTuple):
    lanes: int  # the most for one worker: more are no faster
    length: int  # the fewest steps in a round of the steps engine
    step_share: float  # of the lanes, the most in a tile of steps
    tile_steps: int  # lanes times steps in such a tile
    stop_share: float  # of that tile, the lanes whose stops are located at once
    plan_lanes: int  # the most in a tile of plans
    plan_bytes: int  # of workspace in such a tile
    leap_lanes: int  # the most in a tile under leaps, where idle slots cost as much as full ones
    leap_cells: int  # lanes times cells in such a tile

    def round_length(self, shapes: RunState) -> int:
        """L. It does not depend on the batch, because it sets the order in which costs are added."""
        arrivals = shapes.trajectory.arrivals
        return min(max(self.length, power_of_two(0 if arrivals is None else arrivals.size) // 2), 4096)

    def plan_width(self, workspace: int) -> int:
        """The most plans to make at once, when each takes `workspace` bytes. It fills whole registers."""
        return min(self.plan_lanes, max(power_of_two(self.plan_bytes // workspace + 1) // 2, 1))


# On a CPU a tile should stay in the cache. On an accelerator it should be large beside the cost of a launch.
CPU = Tiling(
    lanes=1024, length=128, step_share=1 / 2, tile_steps=2**14, stop_share=1 / 4,
    plan_lanes=64, plan_bytes=2**22, leap_lanes=16, leap_cells=256,
)  # fmt: skip
ACCELERATOR = Tiling(
    lanes=2**17, length=256, step_share=1, tile_steps=2**26, stop_share=1 / 2,
    plan_lanes=2**18, plan_bytes=2**33, leap_lanes=2**15, leap_cells=2**20,
)  # fmt: skip


def tiling_for(platform: str) -> Tiling:
    return CPU if platform == "cpu" else ACCELERATOR
