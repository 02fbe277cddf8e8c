"""Small problems that are common in the literature: grids, chains and a ring."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from levis_jax._host.scalars import check_choice
from levis_jax.limits import require_memory
from levis_jax.problems import SSP, from_discounted, from_kernels, from_transitions, inputs
from levis_jax.problems.entries import KERNEL_BYTES
from levis_jax.problems.readers.racetracks import USUAL_SLIP, from_track_text

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # up, right, down, left
CORNER = """
######fff
######...
######...
s........
s........
"""
# For `taxi`:
SIDE, ABOARD, GOAL = 5, 4, 500
STANDS = np.array([(0, 0), (0, 4), (4, 0), (4, 3)])  # row and column
WALLS = ((0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2))  # the cells with a wall to their east
SOUTH, NORTH, EAST, WEST, PICK_UP, DROP_OFF = range(6)


def gridworld(*, rows: int = 3, columns: int = 4, success: float = 0.85, features: str = "mixture") -> SSP:
    """From the top left to the bottom right of a grid, at cost 1 a step. State r·columns + c is cell (r, c).

    The actions are up, right, down and left. The chosen move happens with probability `success`, the
    other three share the rest, and a wall leaves the agent in place.

    Args:
        rows, columns: its size.
        features: "mixture" (d = 4: the chosen move and its three clockwise rotations) or "tabular".

    Raises:
        ValueError: a number is out of range, or the problem is past the memory limit.
    """
    rows, columns = inputs.count("rows", rows, 1), inputs.count("columns", columns, 1)
    success = inputs.number("success", success, most=1.0)
    check_choice("features", features, ("mixture", "tabular"))
    states = inputs.count("rows · columns", rows * columns, 2)
    require_memory(KERNEL_BYTES * 4**3 * states, f"A grid of {states:,} cells")

    turn, state, action = np.indices((4, states - 1, 4)).reshape(3, -1)
    down, right = MOVES[(action + turn) % 4].T
    row, column = np.divmod(state, columns)
    target = np.clip(row + down, 0, rows - 1) * columns + np.clip(column + right, 0, columns - 1)
    weights = np.array([success, *[(1 - success) / 3] * 3])
    cells = np.column_stack(np.divmod(np.arange(states), columns))
    if features == "tabular":
        ssp = from_transitions(state, action, target, weights[turn], 1.0)
        return dataclasses.replace(ssp, grid_cells=cells)
    pair = np.arange(4 * (states - 1))
    kernels = [
        sp.coo_array((np.ones(len(pair)), (pair, ends)), shape=(4 * states, states))
        for ends in target.reshape(4, -1)
    ]
    return dataclasses.replace(from_kernels(kernels, weights, 1.0), grid_cells=cells)


def zero_cost_cycles(*, states: int = 4, weight: float = 0.8) -> SSP:
    """A ring that is free to walk and costs 1 to try to leave, as a mixture with θ* = (weight, 1 - weight).

    Action 0 moves to the next state of the ring. Actions 1 and 2 try to leave, and each works eight times
    as often under its own kernel as under the other. Exits are likelier further round, so the optimal
    policy takes free steps too. Without a cost floor, walking for ever looks best to LEVIS.

    Args:
        states: S, with the goal.

    Raises:
        ValueError: a number is out of range, or the problem is past the memory limit.
    """
    states, weight = inputs.count("states", states, 2), inputs.number("weight", weight, most=1.0)
    ring = states - 1
    require_memory(KERNEL_BYTES * 6 * states**2, f"A ring of {ring:,} states")
    here = np.arange(ring)
    kernels = np.zeros((2, states, 3, states))
    kernels[:, here, 0, (here + 1) % ring] = 1.0
    for kernel, action in np.ndindex(2, 2):
        leaves = (0.4 if kernel == action else 0.05) * (1 + (here + 1) / ring)
        kernels[kernel, here, action + 1, ring] = leaves
        kernels[kernel, here, action + 1, here] = 1 - leaves
    return from_kernels(kernels, [weight, 1 - weight], np.tile([0.0, 1.0, 1.0], (states, 1)))


def racetrack(*, track: str | None = None, slip: float = USUAL_SLIP) -> SSP:
    """Drive from the start line to the finish, at cost 1 a move (Barto, Bradtke and Singh, 1995).

    Action 3·(x + 1) + (y + 1) changes the velocity by x to the right and y down, unless it fails: a mixture
    with d = 2. The car then moves in a straight line between the centres of cells. Crossing a wall puts it on
    a random start cell, at rest. The states are those that can be reached: start cells first, the goal last.

    Args:
        track: lines of `#`, `@` or `x` for a wall, `.` or a space for road, `o` for road on which the car
            errs, `s` for the start, and `f` or `g` for the finish. Beyond the map is wall. It may begin with
            its size or its settings, as published maps do. The default is a small corner.
        slip: the chance that an acceleration fails. θ* is (1 - slip, slip). The default yields to a
            map's own setting.

    Raises:
        ValueError: the map has another sign, lacks a start or a finish, or is too large.
    """
    if not isinstance(track, str | None):
        raise ValueError(f"track must be the text of a map, not {type(track).__name__}")
    return from_track_text(CORNER if track is None else track, None if slip is USUAL_SLIP else slip)


def taxi() -> SSP:
    """The Taxi domain (Dietterich, JAIR 2000), with tabular features.

    Fetch a passenger from one of four stands on a 5×5 grid, and deliver them to another. A step costs 1, the
    delivery too, and a pick-up or a drop-off that is not possible costs 10. States and actions are numbered
    as in Gymnasium, and state 500 is the goal.
    """
    shape = (SIDE, SIDE, len(STANDS) + 1, len(STANDS))
    row, column, passenger, destination, action = np.indices((*shape, 6)).reshape(5, -1)
    state = np.ravel_multi_index((row, column, passenger, destination), shape)
    start = np.bincount(state, (passenger != ABOARD) & (passenger != destination), GOAL + 1)

    open_east = np.ones((SIDE, SIDE), int)
    open_east[:, -1] = open_east[*zip(*WALLS, strict=True)] = 0
    stand_at = np.full((SIDE, SIDE), -1)
    stand_at[*STANDS.T] = range(len(STANDS))
    stand = stand_at[row, column]
    boards = (action == PICK_UP) & (stand == passenger)
    alights = (action == DROP_OFF) & (passenger == ABOARD) & (stand >= 0)
    moved = (
        np.clip(row + (action == SOUTH) - (action == NORTH), 0, SIDE - 1),
        column + (action == EAST) * open_east[row, column] - (action == WEST) * open_east[row, column - 1],
        np.select([boards, alights], [ABOARD, stand], passenger),
        destination,
    )
    target = np.where(alights & (stand == destination), GOAL, np.ravel_multi_index(moved, shape))
    cost = np.where((action >= PICK_UP) & ~boards & ~alights, 10.0, 1.0)
    start = start / start.sum()
    return from_transitions(state, action, target, np.ones(len(state)), cost, start=start, goal=GOAL)


def riverswim(*, states: int = 6, discount: float = 0.95) -> SSP:
    """RiverSwim (Strehl and Littman, 2008), with tabular features. It starts at the left bank, state 0.

    Action 0 drifts left, and earns 5 at the bank. Action 1 swims: right with probability 0.3, and left with
    0.1. At the right end it stays and earns 10,000 with probability 0.3, and is otherwise carried left.

    Args:
        states: at least 2. The exit is one more.
        discount: as in `from_discounted`.

    Raises:
        ValueError: a number is out of range.
    """
    stay, left, right = _moves(states)
    swim = 0.1 * left + 0.6 * stay + 0.3 * right
    swim[-1] = 0.7 * left[-1] + 0.3 * stay[-1]
    reward = np.zeros((len(stay), 2))
    reward[0, 0], reward[-1, 1] = 5, 0.3 * 10_000
    return from_discounted([left, swim], reward, discount, axes="ass")


def chain(*, states: int = 5, slip: float = 0.2, discount: float = 0.95, features: str = "mixture") -> SSP:
    """The chain with a reset (Strens, 2000). It starts at state 0.

    Action 0 advances, and earns 10 only at the far end, where it stays. Action 1 returns to state 0, and
    earns 2.

    Args:
        states: at least 2. The exit is one more.
        slip: the chance that the other action happens.
        discount: as in `from_discounted`.
        features: "mixture" (d = 2: the chosen action happens, or the other one) or "tabular". The mean
            rewards are known in both.

    Raises:
        ValueError: a number is out of range, or the features are unknown.
    """
    check_choice("features", features, ("mixture", "tabular"))
    (_, _, advance), slip = _moves(states), inputs.number("slip", slip, most=1.0)
    reset, earned = np.zeros_like(advance), np.tile([0.0, 2.0], (len(advance), 1))
    reset[:, 0], earned[-1, 0] = 1, 10
    chosen, reward = np.stack([advance, reset]), (1 - slip) * earned + slip * earned[:, ::-1]
    if features == "tabular":
        return from_discounted((1 - slip) * chosen + slip * chosen[::-1], reward, discount, axes="ass")
    return from_discounted([chosen, chosen[::-1]], reward, discount, axes="ass", weights=[1 - slip, slip])


def _moves(states: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[S, S'] three times: staying, and a step left or right that stops at the ends."""
    states = inputs.count("states", states, 2)
    require_memory(96 * states**2, f"A chain of {states:,} states")
    here, to = np.arange(states), np.eye(states)
    return to, to[np.maximum(here - 1, 0)], to[np.minimum(here + 1, states - 1)]
