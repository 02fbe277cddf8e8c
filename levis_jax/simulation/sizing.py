"""How much memory a seed needs, and how many lanes to work on at once."""

import math
from typing import Any

import jax

from levis_jax.problems.model import Model
from levis_jax.simulation.scheduler import Tiling
from levis_jax.simulation.world import power_of_two

# On CPU a tile should stay in the cache. On an accelerator it should be as large as memory allows.
CPU_POOL, CPU_TILE, CPU_WORKSPACE = 1024, 64, 2**22
ACCELERATOR_POOL, ACCELERATOR_WORKSPACE = 2**17, 2**32


def tree_bytes(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def plan_bytes(model: Model, memory_bytes: int, plans: bool) -> int:
    """An estimate of the temporary memory of one lane's plan."""
    if model.tabular or not plans:
        return 16 * memory_bytes + 1
    pairs = model.actions * len(model.live)
    return 16 * memory_bytes + 8 * pairs * (6 * model.valid.dimension**2 + 12 * model.dimension)


def round_length(cells: int) -> int:
    """L. It depends on the problem alone, because it sets the order in which costs are added."""
    return min(max(128, power_of_two(cells) // 2), 4096)


def choose_tiling(platform: str, lanes: int, length: int, workspace: int) -> Tiling:
    """For a pool of `lanes` on one device. With tiles of half the pool, one of the two is always full."""
    half = -(-lanes // 2)
    if platform == "cpu":
        fitting = power_of_two(CPU_WORKSPACE // workspace + 1) // 2  # whole vector registers
        return Tiling(length, min(half, CPU_TILE), min(half, CPU_TILE, max(fitting, 1)))
    return Tiling(length, min(lanes, 2**25 // length), min(half, max(ACCELERATOR_WORKSPACE // workspace, 1)))
