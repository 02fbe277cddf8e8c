"""The Taxi domain (Dietterich, JAIR 2000)."""

import numpy as np

from levis_jax.problems import SSP, from_transitions

SIDE, ABOARD, GOAL = 5, 4, 500
STANDS = np.array([(0, 0), (0, 4), (4, 0), (4, 3)])  # row and column
WALLS = ((0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2))  # the cells with a wall to their east
SOUTH, NORTH, EAST, WEST, PICK_UP, DROP_OFF = range(6)


def taxi() -> SSP:
    """Fetch a passenger from one of four stands on a 5×5 grid, and deliver them to another. It is tabular.

    A step costs 1, the delivery too, and a pick-up or a drop-off that is not possible costs 10. States and
    actions are numbered as in Gymnasium, and state 500 is the goal.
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
    return from_transitions(
        state, action, target, np.ones(len(state)), cost, start=start / start.sum(), goal=GOAL
    )
