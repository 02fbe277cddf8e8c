"""Checking, before a run, what a learner assumes of the problem, and what the simulator assumes of both."""

from collections.abc import Sequence

import jax
import numpy as np

from levis_jax._host.errors import warn
from levis_jax.learners import Declaration, Learner
from levis_jax.problems import SSP, Changing, Solution, solve
from levis_jax.problems.exact.values import expected_steps
from levis_jax.problems.ssp import cycle_within

SWEEPS = 10_000  # the default limit of `evi`


def warn_of_assumptions(problems: Sequence[SSP], declared: Declaration, floored: Sequence[Solution]) -> None:
    """`floored` has their optima under the learner's cost floor."""
    if declared.value_bound is not None:
        longest = max(problems, key=lambda ssp: 0 if ssp.model.tabular else np.linalg.norm(ssp.theta))
        _check_radius(longest, declared.value_bound, max(each.b_star for each in floored))
    if declared.cost_floor is not None:
        # Cycles depend only on which transitions are possible, so the dearest problem stands for its kind.
        ranked = sorted(zip(problems, floored, strict=True), key=lambda pair: pair[1].b_star)
        for ssp, best in {ssp.successor.tobytes(): (ssp, best) for ssp, best in ranked}.values():
            if _check_cycles(ssp, declared.cost_floor, best.value, max(declared.max_sweeps or 0, SWEEPS)):
                break


def warn_of_truncation(
    problems: Sequence[SSP], best: Sequence[Solution], learner: Learner, episodes: int, max_steps: int
) -> None:
    """If the learner's fixed policy, or else even the quickest policy, needs more steps on average."""
    if isinstance(problems, Changing):  # its slowest problem may have few of the episodes
        return
    slowest = max(range(len(best)), key=lambda index: best[index].t_star)
    ssp = problems[slowest]
    if (policy := learner._fixed_policy(ssp.model)) is not None:
        who, length = type(learner).__name__, expected_steps(ssp, policy)
    elif episodes * best[slowest].t_star > max_steps:
        who, length = "even the quickest policy", solve(ssp._timed()).start_value
    else:
        return
    if episodes * length > max_steps:
        warn(
            f"Expect this run to be TRUNCATED: {who} takes {length:.3g} steps an episode, so max_steps = "
            f"{max_steps:,} allows about {max_steps / length:,.0f} of the {episodes:,} episodes. Ask for "
            'fewer, or raise max_steps, which past 2³¹ needs engine="leaps".'
        )


def require_float_range(problems: Sequence[SSP], best: Sequence[Solution], max_steps: int) -> None:
    """Sums of costs must not overflow, and their last digits must not fall under the smallest float."""
    kind = np.finfo(jax.dtypes.canonicalize_dtype(float))
    largest = max(
        float(ssp.outcomes()[2].max()) + each.b_star for ssp, each in zip(problems, best, strict=True)
    )
    least = min((x for x in (largest, *(each.start_value for each in best)) if x > 0), default=1)
    large = largest * max_steps > float(kind.max) / 4
    if large or least < float(kind.tiny) / float(kind.eps):
        raise ValueError(
            f"Costs or values of about {largest if large else least:.3g} are too "
            f"{'large' if large else 'small'} to be added up in {kind.dtype}. Scale them towards 1 with "
            "`with_cost`" + ", or use float64" * (kind.bits == 32) + "."
        )


def _check_radius(ssp: SSP, bound: float, b_star: float) -> None:
    if bound < b_star * (1 - 1e-6):
        warn(f"value_bound = {bound:g} is under the true B* = {b_star:.7g}, so the radius has no guarantee.")
    root = np.sqrt(ssp.model.dimension)
    if not ssp.model.tabular and np.linalg.norm(ssp.theta) > root * (1 + 1e-6):
        warn(
            f"‖θ*‖ = {np.linalg.norm(ssp.theta):.4g} is above √d = {root:.4g}, so the radius has no "
            "guarantee. Scale the features up and theta down."
        )


def _check_cycles(ssp: SSP, floor: float, value: np.ndarray, sweeps: int) -> bool:
    """A sweep raises a cycle's value by its cost, and it looks best until that has passed V*."""
    cost = np.maximum(ssp.cost, floor)
    if len(cycle := cycle_within(ssp, cost == 0)):
        warn(
            f"The problem has a cycle of zero cost (states {ssp._names.listing(cycle)}), in which a learner "
            "with cost_floor=0 can stay for ever. Theorem 5.4 sets cost_floor = episodes ** (-1/3)."
        )
    elif len(cycle := cycle_within(ssp, cost * sweeps < value[:, None])):
        warn(
            f"The problem has a cycle whose steps cost under 1/{sweeps:,} of V* (states "
            f"{ssp._names.listing(cycle)}), in which a learner can stay until max_steps. Raise cost_floor, "
            "or else max_sweeps and max_steps."
        )
    return len(cycle) > 0
