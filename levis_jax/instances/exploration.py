"""Two discounted chains on which exploration is commonly tested."""

import numpy as np

from levis_jax._host.scalars import check_choice
from levis_jax.limits import require_memory
from levis_jax.problems import SSP, from_discounted, inputs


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
