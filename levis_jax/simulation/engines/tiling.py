"""How much work each platform takes at a time. None of it changes a seed's draws."""

from typing import NamedTuple

from levis_jax._numerics.arrays import power_of_two
from levis_jax.simulation.core.state import RunState


class Lanes(NamedTuple):
    """The size of one worker's batch, as it is compiled in."""

    capacity: int  # the most seeds
    typical: int  # the seeds that its tiles suit


class Tiling(NamedTuple):
    lanes: int  # the most for one worker: more are no faster
    sizes: tuple[Lanes, ...]  # the few that programs are compiled for, where the padding takes little memory
    # Likewise under leaps. On a CPU each is wider than any tile, or XLA would fuse and round otherwise.
    leap_sizes: tuple[Lanes, ...]
    length: int  # the fewest steps in a round of the steps engine
    step_fraction: float  # of the lanes, the most in a tile of steps
    tile_steps: int  # lanes times steps in such a tile
    stop_fraction: float  # of that tile, the lanes whose stops are located at once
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
    sizes=(Lanes(1, 1), Lanes(16, 8), Lanes(128, 64), Lanes(1024, 1024)),
    leap_sizes=(Lanes(32, 32), Lanes(1024, 1024)),
    lanes=1024, length=128, step_fraction=1 / 2, tile_steps=2**14, stop_fraction=1 / 4,
    plan_lanes=64, plan_bytes=2**22, leap_lanes=16, leap_cells=256,
)  # fmt: skip
ACCELERATOR = Tiling(
    sizes=(Lanes(256, 256),), leap_sizes=(Lanes(256, 256),),
    lanes=2**17, length=256, step_fraction=1, tile_steps=2**26, stop_fraction=5 / 8,
    plan_lanes=2**18, plan_bytes=2**33, leap_lanes=2**15, leap_cells=2**20,
)  # fmt: skip


def tiling_for(platform: str) -> Tiling:
    return CPU if platform == "cpu" else ACCELERATOR
