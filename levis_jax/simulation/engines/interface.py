"""What an engine is."""

import dataclasses
from typing import ClassVar, Self

from levis_jax._numerics.arrays import Array
from levis_jax.simulation.core.state import Inputs, RunState
from levis_jax.simulation.engines.tiling import Tiling


@dataclasses.dataclass(frozen=True)
class Engine:
    """A pure function on the lanes of one worker. Its fields are compiled in.

    An engine knows nothing of devices, clocks or files.
    """

    leaps: ClassVar[bool] = False  # whether it needs 64-bit counts, exact probabilities and their state
    scalar: ClassVar[bool] = False  # whether its inner loop is over single numbers
    plan_lanes: int  # how many seeds it plans for at once

    @classmethod
    def sized(cls, tiling: Tiling, lanes: int, inputs: Inputs, shapes: RunState, workspace: int) -> Self:
        """For about `lanes` seeds, each with these shapes and with `workspace` temporary bytes for a plan."""
        raise NotImplementedError

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> RunState:
        """The lanes after at most `rounds` bounded pieces of work.

        A seed's run must not depend on the other lanes, or on how its rounds are split among calls.
        """
        raise NotImplementedError
