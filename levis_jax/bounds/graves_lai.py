"""The Graves–Lai constant, by cutting planes. docs/referee.md has the method."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from levis_jax._host.machine import one_thread
from levis_jax._host.scalars import check_number
from levis_jax.bounds.alternatives import Family, Truth, divergences
from levis_jax.bounds.theorems import TIE, Hardness, hardness
from levis_jax.limits import TooLargeError
from levis_jax.problems.ssp import SSP, require_problem

MOST_STATES, MOST_PAIRS, MOST_NUMBERS = 100, 1024, 2**22  # the last for S²·A·k, with features
ROUNDS, ACCURACY = 100, 1e-6
CAVEAT = (
    "C·ln K is a slope in the limit, and no floor at any finite K. A learner with a fixed failure "
    "probability can go under it."
)


@dataclasses.dataclass(frozen=True, eq=False)
class LowerBound:
    """Any learner that is consistent over the problem's valid set has liminf regret / ln K >= `constant`."""

    constant: float  # C, or a certified value under it
    visits: np.ndarray  # [S, A], for each unit of ln K. Optimal play's own pairs have 0 here.
    exact: bool  # whether `constant` is C, to 5 digits or more
    hardness: Hardness  # B*, T*, the diameter, c_min and the smallest gap

    def __str__(self) -> str:
        return f"C {'=' if self.exact else '≥'} {self.constant:.6g}. {CAVEAT}\n{self.hardness}"


class Cut(NamedTuple):
    """A confusing alternative that has been checked."""

    family: Family
    z: np.ndarray  # [k]
    divergence: np.ndarray  # [S·A], each pair's KL from the truth


def lower_bound(ssp: SSP, *, tie_tolerance: float = TIE, rank_tolerance: float = 1e-9) -> LowerBound:
    """The least regret for each unit of ln K that telling the problem from its alternatives must cost.

    It is exact if optimal play reaches every state and costs are known. Otherwise it is a lower value.

    Args:
        ssp: of at most 100 states and 1,024 pairs.
        tie_tolerance: a gap of at most this fraction of B* counts as 0. C jumps at a tie.
        rank_tolerance: a direction of θ that moves optimal play's kernel by less than this is hidden from it.

    Raises:
        ValueError: the problem is too large, its features do not fit, or its costs depend on the next state.
    """
    return searched(ssp, tie_tolerance, rank_tolerance)[0]


def searched(ssp: SSP, tie_tolerance: float, rank_tolerance: float) -> tuple[LowerBound, list[Cut]]:
    """With the alternatives behind the bound."""
    from levis_jax.bounds.detours import detours  # here, since it loads Clarabel

    _require_small_and_plain(ssp)
    check_number("rank_tolerance", rank_tolerance, at_least=0)
    truth, measures = Truth(ssp, tie_tolerance, rank_tolerance), hardness(ssp, tie_tolerance=tie_tolerance)
    cuts: list[Cut] = []
    lower, upper, visits, query = 0.0, 0.0, np.zeros(len(truth.gap)), 1.0 * truth.explored
    with one_thread():
        hidden = ssp.model.tabular or truth.shared.slope.any()
        winning = [each for each in detours(truth) if each.z is not None] if hidden else []
        for done in range(ROUNDS if winning else 0):
            new = list(_cuts(truth, winning, query))
            if done:  # the query is then a mixture of flows
                least = min(cut.divergence @ query for cut in new)
                if least > 0 and (cost := query[truth.explored] @ truth.gap[truth.explored] / least) < upper:
                    upper, visits = cost, query / least
                if upper <= lower * (1 + ACCURACY):
                    break
            cuts += new
            lower, cheapest = _program(truth, cuts)
            if not done:
                upper, visits = np.inf, cheapest
                query = cheapest + 1e-3 * cheapest.sum() * query / query.sum()
            query = 0.9 * cheapest + 0.1 * query
    convex = not hidden or not len(truth.off_path)
    exact = convex and upper <= lower * (1 + 10 * ACCURACY) and ssp.model.cost_bound is None
    return LowerBound(float(lower), visits.reshape(ssp.cost.shape), bool(exact), measures), cuts


def _require_small_and_plain(ssp: SSP) -> None:
    require_problem(ssp)
    model = ssp.model
    numbers = 0 if model.tabular else model.cost.size * model.states * model.valid.dimension
    if model.states > MOST_STATES or model.cost.size > MOST_PAIRS or numbers > MOST_NUMBERS:
        features = "" if model.tabular else f", with d = {model.dimension:,}"
        raise TooLargeError(
            f"The lower bound is offered up to {MOST_STATES} states, {MOST_PAIRS:,} pairs and S²·A·d = "
            f"{MOST_NUMBERS:,}. This problem has {model.states:,} states and {model.cost.size:,} pairs"
            f"{features}. `bounds.hardness` takes any size."
        )
    if ssp.misfit:
        raise ValueError(
            "No θ gives the true kernel, so no learner is consistent here and there is no bound."
        )
    if ssp.transition_cost is not None:
        raise ValueError(
            "Another kernel would change this problem's mean costs, which depend on the next state. Take the "
            "bound before `with_transition_cost`, or of a problem that has only the means."
        )


def _cuts(truth: Truth, winning: list, query: np.ndarray) -> Iterator[Cut]:
    for detour in winning:
        detour.improve(query)
        family, divergence = detour.family, np.zeros(len(query))
        change = family.slope @ detour.z
        # Checked by itself: a probability just under 0, times a large value, would give a false bound.
        sound = (family.truth + change).min() > -1e-8 * np.abs(change).max()
        if not (sound and detour.excess(detour.z)[0] < detour.margin):
            raise RuntimeError("An alternative behind the lower bound is not valid and confusing.")
        divergence[family.pairs] = divergences(family.truth, np.maximum(change, -family.truth))
        yield Cut(family, detour.z, divergence)


def _program(truth: Truth, cuts: list[Cut]) -> tuple[float, np.ndarray]:
    """A lower value from the dual, and the cheapest visits[S·A] that tell the truth from every cut."""
    from scipy.optimize import linprog

    pairs, off = np.flatnonzero(truth.explored), truth.off_path
    divergence, gap = np.array([cut.divergence[pairs] for cut in cuts]), truth.gap[pairs]
    flow = (pairs // truth.actions == off[:, None]) - truth.kernel[pairs][:, off].T
    # HiGHS drops tiny coefficients, so each column's largest becomes 1.
    scale = 1 / np.where(divergence.any(axis=0), divergence.max(axis=0), divergence.max())
    unit, flow = np.exp(np.log((gap * scale)[gap > 0]).mean()), flow * scale
    flow /= np.maximum(np.abs(flow).max(axis=1, keepdims=True), np.finfo(float).tiny)
    rows, cost = divergence * scale, gap * scale / unit
    options = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
    found = linprog(cost, -rows, -np.ones(len(rows)), flow, np.zeros(len(flow)), options=options)
    if found.status:
        raise RuntimeError(f"HiGHS did not solve the lower bound's linear program: {found.message}")
    prices = np.maximum(-found.ineqlin.marginals, 0)
    used = prices @ rows + found.eqlin.marginals @ flow
    visits = np.zeros(len(truth.gap))
    visits[pairs] = np.maximum(found.x, 0) * scale
    return unit * prices.sum() / np.max(used[cost > 0] / cost[cost > 0], initial=1), visits
