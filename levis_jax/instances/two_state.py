"""The paper's hard instance (Appendix B) and the family behind its lower bound (Appendix E.1)."""

import math
from collections.abc import Sequence

import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems import SSP, from_features, inputs
from levis_jax.problems.entries import FEATURE_BYTES


def hard(
    *,
    d: int = 5,
    b_star: float = 3.0,
    gap: float = 1 / 12,
    signs: Sequence[int] | None = None,
    cost: float = 1.0,
) -> SSP:
    """From state 0, the action a in {-1, 1}^(d-1) reaches the goal, state 1, with probability δ + <a, θ>.

    Actions are in lexicographic order, from all -1 to all 1. θ* is (signs·Δ/(d - 1), 1), so the best
    action is `signs`. The base exit probability is δ = cost/b_star - Δ, and must exceed Δ.

    Args:
        b_star: the optimal value B*, whatever the cost.
        gap: the paper's Δ.
        signs: d - 1 numbers, each -1 or 1. All 1 by default.
        cost: the cost of a step, and so c_min.

    Raises:
        ValueError: a number is out of range, or the problem is past the memory limit.
    """
    d = inputs.count("d", d, 2)
    b_star, gap = inputs.number("b_star", b_star), inputs.number("gap", gap)
    cost = inputs.number("cost", cost)
    if not 0 < cost <= b_star:
        raise ValueError(f"the hard instance needs 0 < cost <= b_star, not cost={cost:g}, b_star={b_star:g}")
    base = cost / b_star - gap
    if not 0 < gap < base:
        raise ValueError(
            f"gap must be above 0 and below cost / (2·b_star) = {cost / b_star / 2:.6g}, so that the base "
            f"exit probability exceeds it, not {gap:.6g}"
        )
    what = f"The hard instance with d = {d} (2^{d - 1} actions)"
    require_memory(FEATURE_BYTES * 4 * d * 2 ** min(d - 1, 1000), what)
    best = np.ones(d - 1) if signs is None else inputs.finite("signs", signs, coordinate=d - 1)
    if np.any(np.abs(best) != 1):
        raise ValueError(f"signs must each be -1 or 1, not {best.tolist()}")

    actions = 2.0 * (np.arange(2 ** (d - 1))[:, None] >> np.arange(d - 1)[::-1] & 1) - 1
    phi = np.zeros((2, len(actions), 2, d))
    phi[0, :, 0, :-1], phi[0, :, 0, -1] = -actions, 1 - base
    phi[0, :, 1, :-1], phi[0, :, 1, -1] = actions, base
    phi[1, :, 1, -1] = 1.0
    return from_features(phi, np.append(best * gap / (d - 1), 1.0), cost)


def lower_bound(
    *, d: int = 5, b_star: float = 3.0, episodes: int = 10_000, signs: Sequence[int] | None = None
) -> SSP:
    """The hard instance with the Δ of (E.6), which is tuned against K = `episodes`.

    Theorem 5.5: averaged over `signs`, any learner's expected regret is at least d·B*·√K/1024.

    Args:
        d, b_star, signs: as in `hard`.

    Raises:
        ValueError: too few episodes for this d, or as in `hard`.
    """
    d, episodes = inputs.count("d", d, 2), inputs.count("episodes", episodes, 1)
    b_star = inputs.number("b_star", b_star, least=2.0)
    # Δ = slope·√δ and δ + Δ = 1/B* make a quadratic in √δ, and Δ < δ when its root exceeds the slope.
    slope = (d - 1) / (64 * math.sqrt(episodes * b_star))
    root = (math.sqrt(slope**2 + 4 / b_star) - slope) / 2
    if root <= slope:
        raise ValueError(f"episodes must be above (d - 1)²/2¹¹ = {(d - 1) ** 2 / 2**11:g}, not {episodes}")
    return hard(d=d, b_star=b_star, gap=slope * root, signs=signs)
