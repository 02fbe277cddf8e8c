"""The leaps engine: the steps engine, with a third kind of round that draws many episodes at once.

Its tiles have widths that depend on the problem alone, and not on the batch. After 10¹² steps the last bit of
a plan decides the step at which an epoch ends, and XLA's rounding can change with an array's shape.
"""

import dataclasses
import functools
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array, Data, pairwise_sum, power_of_two, take
from levis_jax._numerics.lanes import repeat, scatter, select
from levis_jax._numerics.xla import total
from levis_jax.problems import Model
from levis_jax.simulation.core import draws
from levis_jax.simulation.core.answers import is_due
from levis_jax.simulation.core.epochs import replan
from levis_jax.simulation.core.state import Inputs, RunState, Trajectory, accumulate, visits_of
from levis_jax.simulation.engines.interface import Engine
from levis_jax.simulation.engines.leaping.chain import MAX_DEPTH, Chain, Outlook, look_ahead
from levis_jax.simulation.engines.leaping.flows import draw_counts
from levis_jax.simulation.engines.lookahead import step_tile
from levis_jax.simulation.engines.steps import Queue, on_tile, serve, switching, tile_of
from levis_jax.simulation.engines.tiling import Tiling

FEWEST_LANES = 4  # in a tile of steps
LENGTH = 128  # the fewest steps in a round, on every platform: a leap begins where a round ends
# In units of one stepped transition. They follow the seed alone, and decide how a run is drawn, not its law.
FIXED_COST = 500  # of a try, whatever its size
SEARCH_COST = 64  # of finding the number of episodes, for each cell
DRAW_COST = 4  # of drawing, for each cell and each step of the outlook's depth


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
        if inputs.world.timetable and self.plan_lanes:
            queues.append(switching(inputs, self.step_lanes))
        return serve(queues, state, rounds)


def _plan_tile(inputs: Inputs, state: RunState, lanes: Array, wanted: Array) -> RunState:
    """After a long epoch, the next one tries to leap at once. After a short one, it first has to last."""
    here, wait = state.trajectory, patience(cell_count(inputs, state))
    assert here.arrivals is not None
    short = take(here.arrivals, lanes).sum(axis=(1, 2)) < wait
    next_leap = scatter(here.next_leap, lanes, wanted, take(here.steps, lanes) + jnp.where(short, wait, 0))
    return on_tile(replan, inputs, state.replace(trajectory=here.replace(next_leap=next_leap)), lanes, wanted)


def _leap_tile(inputs: Inputs, state: RunState, lanes: Array, wanted: Array) -> RunState:
    tile = jax.vmap(leap, (None, 0))(inputs, tile_of(state, lanes, wanted))
    state = state.replace(audit=scatter(state.audit, lanes, wanted, tile.audit))
    return state.moved(inputs.world, lanes, wanted, tile.trajectory)


def cell_count(inputs: Inputs, state: RunState) -> int:
    """n·O, for one seed or a batch."""
    weights = state.decision.weights
    actions = 1 if weights is None else weights.shape[-1]
    return len(inputs.model.live) * actions * inputs.world.threshold.shape[1]


def patience(cells: int, depth: Data = SEARCH_COST) -> Data:
    """The steps to take after a try in vain, so that such tries add little to the time.

    Depth counts more, because a whole tile waits for its deepest lane.
    """
    return 4 * _try_cost(cells, 4 * depth)


def _try_cost(cells: int, depth: Data) -> Data:
    return FIXED_COST + cells * (SEARCH_COST + depth)


def leap(inputs: Inputs, run: RunState) -> RunState:
    """The seed after the most episodes that its trigger allows, or where it was if steps are quicker."""
    inputs = inputs.of(run)
    (model, world, _), here, cells = inputs, run.trajectory, cell_count(inputs, run)
    chain, left = Chain.of(model, world, run.decision), here.next_stop(world) - here.episodes
    # An epoch is seldom longer than the run so far, so a deeper leap would not pay.
    deepest = jnp.minimum(here.steps // (2 * DRAW_COST * cells), MAX_DEPTH)
    outlook = look_ahead(chain, world, here.live_index, left.astype(float), deepest)
    episodes = _safe_episodes(inputs, run, chain, outlook, jnp.where(outlook.complete, left, 0))

    depth = outlook.depth.astype(here.steps.dtype)
    gain = total(outlook.means(chain, episodes.astype(float)).ravel())
    pays = (episodes > 0) & (gain >= _try_cost(cells, depth) + DRAW_COST * cells * depth)
    key = draws.words(run.seed, draws.LEAP, here.steps)
    counts, ended = draw_counts(
        chain, world, here.live_index, jnp.where(pays, episodes, 0).astype(float), key
    )

    new = _after(inputs, run, counts, total(counts.ravel()), episodes)
    slot = jnp.arange(len(counts), dtype=jnp.int32)[:, None] % world.threshold.shape[1]
    paid = jnp.stack([counts * world.paid(chain.pair, slot), counts * take(world.gap, chain.pair)], axis=-1)
    paid = pairwise_sum(paid.reshape(cells, 2))
    new = new.replace(
        live_index=draws.start_index(world, run.seed, new.steps), sums=accumulate(here.sums, paid)
    )
    if here.visits is not None:
        new = new.replace(visits=here.visits.at[chain.pair].add(counts.astype(here.visits.dtype)))
    # Drawing again would bias the run, so a leap that went too far is kept, and counted.
    overshot = pays & (new.due | (new.steps > world.max_steps) | ~ended)
    if world.empty_chance is not None:  # those that follow the last step belong to it
        episodes += draws.empty_episodes(world, run.seed, new.steps)
        more = _after(inputs, run, counts, total(counts.ravel()), episodes)
        new = new.replace(episodes=more.episodes, due=more.due)
    audit = run.audit.replace(leaps=run.audit.leaps + pays, overshoots=run.audit.overshoots + overshot)
    stayed = here.replace(next_leap=here.steps + patience(cells, depth))
    return run.replace(trajectory=select(pays, new, stayed), audit=audit)


def _safe_episodes(inputs: Inputs, run: RunState, chain: Chain, outlook: Outlook, most: Array) -> Array:
    """The most episodes, up to `most`, on whose envelope neither the trigger nor `max_steps` is met."""

    def pending(bracket: tuple[Array, Array]) -> Array:
        return bracket[1] - bracket[0] > 1

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        safe, unsafe = bracket
        middle = jnp.where(unsafe > most, most, (safe + unsafe) >> 1)
        worst = _after(inputs, run, *outlook.envelope(chain, middle.astype(float)), middle)
        stops = worst.due | (worst.steps > inputs.world.max_steps)
        return select(pending(bracket), select(stops, (safe, middle), (middle, unsafe)), bracket)

    return repeat(pending, halve, (jnp.zeros_like(most), most + 1), 64)[0]


def _after(inputs: Inputs, run: RunState, counts: Array, steps: Array, episodes: Array) -> Trajectory:
    """The counters after counts[O, n] more transitions, and whether the trigger is then due."""
    (model, world, _), here, decision = inputs, run.trajectory, run.decision
    steps = jnp.minimum(steps, 2.0**60).astype(here.steps.dtype)
    here = here.replace(steps=here.steps + steps, episodes=here.episodes + episodes)
    if here.arrivals is None or decision.trigger is None:
        return here
    here = here.replace(arrivals=here.arrivals + _as_arrivals(model, counts, here.arrivals))
    return here.replace(due=is_due(decision.trigger, visits_of(model, world, decision.policy, here)))


def _as_arrivals(model: Model, counts: Array, like: Array) -> Array:
    """From cells [O, n] to the [M, R] of `Visits`."""
    width, rows = like.shape
    by_action = jnp.minimum(counts, 2.0**55).reshape(-1, width, len(model.live))[: rows // len(model.live)]
    return jnp.moveaxis(by_action, 0, -1).reshape(width, rows).astype(like.dtype)
