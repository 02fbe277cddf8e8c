"""The steps engine: every step is drawn, for tiles of seeds at a time.

Seeds reach their triggers at different times. In lockstep, most lanes would wait most of the time. So each
round gathers a tile of lanes that all need the same kind of work, and works on that.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array
from levis_jax._numerics.lanes import gather, pick, scatter
from levis_jax._numerics.xla import first_least
from levis_jax.simulation.core.epochs import replan, switched
from levis_jax.simulation.core.state import Inputs, RunState
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.lookahead import step_tile
from levis_jax.simulation.engines.tiling import Tiling

FEWEST_LANES = 64  # in a tile of steps, however long its rounds
Carry = tuple[RunState, Array]  # the lanes, and the rounds so far


class Queue(NamedTuple):
    waiting: Callable[[RunState], Array]  # [lanes] bool
    width: int  # W, the lanes of a tile
    work: Callable[[RunState, Array, Array], RunState]  # on lanes[W], where wanted[W]
    enough: int = 0  # the lanes that count as a full tile, if not W


def serve(queues: Sequence[Queue], state: RunState, rounds: Array) -> RunState:
    """Work for at most `rounds` rounds."""

    def turn(carry: Carry) -> Array:
        """The queue whose tile would be fullest, and of those the last. -1 if there is nothing to do."""
        waiting = jnp.stack([queue.waiting(carry[0]) for queue in queues]).sum(axis=1, dtype=jnp.int32)
        fill = jnp.minimum(waiting / jnp.array([queue.enough or queue.width for queue in queues]), 1)
        chosen = len(queues) - 1 - first_least(-fill[::-1])
        return jnp.where((carry[1] < rounds) & (fill[chosen] > 0), chosen, -1)

    def has_turn(index: int, carry: Carry) -> Array:
        return turn(carry) == index

    def work(index: int, carry: Carry) -> Carry:
        (state, done), queue = carry, queues[index]
        return queue.work(state, *_laggards(state, queue.waiting(state), queue.width)), done + 1

    def cycle(carry: Carry) -> Carry:  # loops, because a branch would copy the lanes
        for index in range(len(queues)):
            carry = jax.lax.while_loop(
                functools.partial(has_turn, index), functools.partial(work, index), carry
            )
        return carry

    return jax.lax.while_loop(lambda carry: turn(carry) >= 0, cycle, (state, jnp.int32(0)))[0]


def _laggards(state: RunState, eligible: Array, count: int) -> tuple[Array, Array]:
    """The `count` eligible lanes with the fewest steps, and which of the slots found one.

    Lanes then advance evenly, so that those in a tile need similar work, and they all finish together.
    """
    rank = jnp.where(eligible, -state.trajectory.steps.astype(jnp.float32), -jnp.inf)
    if count <= len(rank):
        return pick(rank, count)
    lanes, found = pick(jnp.pad(rank, (0, count - len(rank)), constant_values=-jnp.inf), count)
    return jnp.where(found, lanes, 0), found


def tile_of(state: RunState, lanes: Array, wanted: Array) -> RunState:
    """lanes[W] without their records. An idle slot repeats a real lane, so it adds no iterations."""
    return gather(
        state.replace(records=None, reports=None), jnp.where(wanted, lanes, lanes[jnp.argmax(wanted)])
    )


def on_tile(
    work: Callable[[Inputs, RunState], RunState], inputs: Inputs, state: RunState, lanes: Array, wanted: Array
) -> RunState:
    """The batch after `work` on each of lanes[W] where wanted[W]. Only what that changes is written back."""

    def written(old: Array, new: Array, whole: Array) -> Array:
        return whole if new is old else scatter(whole, lanes, wanted, new)

    tile, rest = tile_of(state, lanes, wanted), state.replace(records=None, reports=None)
    rest = jax.tree.map(written, tile, jax.vmap(work, (None, 0))(inputs, tile), rest)
    return rest.replace(records=state.records, reports=state.reports)


def switching(inputs: Inputs, width: int) -> Queue:
    """Of the lanes whose phase is over. None of them waits for others."""
    work = functools.partial(on_tile, switched, inputs)
    return Queue(lambda state: state.must_switch(inputs.world), width, work, 1)


@dataclasses.dataclass(frozen=True)
class StepsEngine(Engine):
    """Its rounds are of steps or of plans, or switch to a problem's next phase."""

    step_lanes: int
    length: int  # L, the steps in a round
    stop_fraction: float

    @classmethod
    def sized(cls, tiling: Tiling, lanes: int, inputs: Inputs, shapes: RunState, workspace: int) -> Self:
        length, half = tiling.round_length(shapes), -(-lanes // 2)  # half the lanes always want the same work
        stepping = min(
            math.ceil(lanes * tiling.step_fraction), max(FEWEST_LANES, tiling.tile_steps // length)
        )
        # A small batch seldom fills a tile, so its large plans are made in narrower ones.
        planning = min(half, tiling.plan_width(workspace * (4 if lanes < FEWEST_LANES else 1)))
        return cls(planning, stepping, length, tiling.stop_fraction)

    def advance(self, inputs: Inputs, state: RunState, rounds: Array) -> RunState:
        step = functools.partial(step_tile, inputs, length=self.length, stop_fraction=self.stop_fraction)
        enough = min(self.step_lanes, -(-len(state.seed) // 2))  # an idle lane costs less here than in a plan
        queues = [Queue(lambda state: state.can_step(inputs.world), self.step_lanes, step, enough)]
        if state.decision.trigger is not None:
            plan = functools.partial(on_tile, replan, inputs)
            queues.append(Queue(lambda state: state.must_plan(inputs.world), self.plan_lanes, plan))
        if inputs.world.timetable:
            queues.append(switching(inputs, self.step_lanes))
        return serve(queues, state, rounds)
