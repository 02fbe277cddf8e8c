"""The Graves–Lai constant, by cutting planes. docs/lower_bounds.md has the method."""

import dataclasses

import numpy as np

from levis_jax._host.machine import one_thread
from levis_jax._host.scalars import check_number
from levis_jax.bounds.alternatives import Truth, row_visits
from levis_jax.bounds.theorems import TIE, Hardness, hardness
from levis_jax.limits import TooLargeError
from levis_jax.problems.ssp import SSP, require_problem

MOST_STATES, MOST_PAIRS, MOST_NUMBERS = 100, 1024, 2**22  # the last for S²·A·k, with features
ROUNDS, ACCURACY = 100, 1e-6
CAVEAT = "The bound C·ln K is asymptotic. At a finite K, or with a fixed δ, regret can lie below it."


@dataclasses.dataclass(frozen=True, eq=False)
class LowerBound:
    """Any learner that is consistent over the problem's valid set has liminf regret / ln K >= `constant`."""

    constant: float  # C, or a certified value under it
    visits: np.ndarray  # [S, A], for each unit of ln K. Optimal play's own pairs have 0 here.
    exact: bool  # whether `constant` is C, to 5 digits or more
    hardness: Hardness  # B*, T*, the diameter, c_min and the smallest gap
    reason: str = ""  # why it is not exact

    def __str__(self) -> str:
        value = f"= {self.constant:.6g}" if self.exact else f"≥ {self.constant:.6g}, since {self.reason}"
        return f"C {value}. {CAVEAT}\n{self.hardness}"


def lower_bound(ssp: SSP, *, tie_tolerance: float = TIE, rank_tolerance: float = 1e-9) -> LowerBound:
    """The least regret for each unit of ln K that telling the problem from its alternatives must cost.

    A hidden cost may have any law up to its bound. The result is exact, or a lower value with a `reason`,
    which is most often that optimal play does not reach every state.

    Args:
        ssp: a table of any size, or a problem with features of at most 100 states and 1,024 pairs.
        tie_tolerance: a gap of at most this fraction of B* counts as 0. C jumps at a tie.
        rank_tolerance: a direction of θ that moves optimal play's kernel by less than this is hidden from it.

    Raises:
        ValueError: the problem is too large, its features do not fit, or known costs vary by next state.
    """
    _require_small_and_plain(ssp)
    check_number("rank_tolerance", rank_tolerance, at_least=0)
    truth, measures = Truth(ssp, tie_tolerance, rank_tolerance), hardness(ssp, tie_tolerance=tie_tolerance)
    table, hidden, visits = ssp.model.tabular, ssp.model.cost_bound is not None, row_visits(truth)
    lower, settled = truth.gap[truth.roots] @ visits[truth.roots], True
    with one_thread():
        coupled = not table and truth.shared.slope.any()  # whether an alternative moves several pairs at once
        off_path = len(truth.off_path) > 0 if coupled else (table or hidden) and len(truth.strays) > 0
        if (coupled or (table and off_path)) and _is_small(ssp):  # a table with no strays needs no search
            lower, visits, settled = _cutting_planes(truth, lower, visits)
    reasons = {
        "optimal play does not reach every state": off_path,
        "its alternatives change the hidden costs or θ, and not both": coupled and hidden,
        "a gap is too near to rounding": measures.smallest_gap < 1e-10 * measures.b_star,
        "the search did not settle to 5 digits": not settled,
    }
    reason = next((text for text, holds in reasons.items() if holds), "")
    return LowerBound(float(lower), visits.reshape(ssp.cost.shape), not reason, measures, reason)


def _cutting_planes(truth: Truth, lower: float, visits: np.ndarray) -> tuple[float, np.ndarray, bool]:
    """From the bound of single rows to a better one, with its visits[S·A], and whether it has settled."""
    from levis_jax.bounds.detours import detours  # here, since it loads Clarabel

    rows = list(np.eye(len(visits))[visits > 0] / visits[visits > 0, None])
    ways = [each for each in detours(truth) if each.z is not None or each.missed]
    winning, upper, query = [each for each in ways if each.z is not None], np.inf, 1.0 * truth.explored
    certified = np.inf if ways else lower  # C is at most this, if the search is convex
    for done in range(ROUNDS if winning else 0):
        floor = min(each.improve(query) for each in winning)
        if not (new := [cut for each in winning if (cut := each.cut()) is not None]):
            break
        if done:  # the query is then a mixture of flows
            least = min(row @ query for row in rows + new)
            if least > 0 and (cost := query[truth.explored] @ truth.gap[truth.explored] / least) < upper:
                upper, visits = cost, query / least
                certified = cost * least / floor if floor > 0 else np.inf
            if upper <= lower * (1 + ACCURACY):
                break
        rows += new
        if (found := _program(truth, np.array(rows))) is None:
            break
        lower, cheapest = max(lower, found[0]), found[1]
        if not done:
            visits, query = cheapest, cheapest + 1e-3 * cheapest.sum() * query / query.sum()
        query = 0.9 * cheapest + 0.1 * query
    return lower, visits, len(winning) == len(ways) and certified <= lower * (1 + 10 * ACCURACY)


def _is_small(ssp: SSP) -> bool:
    model = ssp.model
    numbers = 0 if model.tabular else model.cost.size * model.states * model.valid.dimension
    return model.states <= MOST_STATES and model.cost.size <= MOST_PAIRS and numbers <= MOST_NUMBERS


def _require_small_and_plain(ssp: SSP) -> None:
    require_problem(ssp)
    model = ssp.model
    if not (model.tabular or _is_small(ssp)):
        raise TooLargeError(
            f"With features, the lower bound is offered up to {MOST_STATES} states, {MOST_PAIRS:,} pairs and "
            f"S²·A·d = {MOST_NUMBERS:,}. This problem has {model.states:,} states and {model.cost.size:,} "
            f"pairs, with d = {model.dimension:,}. `bounds.hardness` takes any size."
        )
    if ssp.misfit:
        raise ValueError(
            "No θ gives the true kernel, so no learner is consistent here and there is no bound."
        )
    if ssp.transition_cost is not None and not (model.tabular and model.cost_bound is not None):
        raise ValueError(
            "Another kernel would change this problem's mean costs, which depend on the next state. Take the "
            "bound before `with_transition_cost`, or of a problem that has only the means."
        )


def _program(truth: Truth, cuts: np.ndarray) -> tuple[float, np.ndarray] | None:
    """A lower value from the dual, and the cheapest visits[S·A] for cuts[any, S·A]. None if HiGHS fails."""
    from scipy.optimize import linprog

    pairs, off = np.flatnonzero(truth.explored), truth.strays
    divergence, gap = cuts[:, pairs], truth.gap[pairs]
    flow = (pairs // truth.actions == off[:, None]) - truth.kernel[pairs][:, off].T
    # HiGHS drops tiny coefficients, so each column's largest becomes 1, unless that would swamp a flow.
    largest = np.maximum(divergence.max(axis=0), 1e-3 * divergence.max() * flow.any(axis=0))
    scale = 1 / np.where(largest > 1e-22 * largest.max(), largest, largest.max())  # or it is rounding
    unit, flow = np.exp(np.log((gap * scale)[gap > 0]).mean()), flow * scale
    flow /= np.maximum(np.abs(flow).max(axis=1, keepdims=True), np.finfo(float).tiny)
    rows, cost = divergence * scale, gap * scale / unit
    options = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
    found = linprog(cost, -rows, -np.ones(len(rows)), flow, np.zeros(len(flow)), options=options)
    if not found.success:
        return None
    prices = np.maximum(-found.ineqlin.marginals, 0)
    used = prices @ rows + found.eqlin.marginals @ flow
    # A pair with no gap has no room for the solver's errors, so the flows' prices take them up.
    optimal = np.searchsorted(pairs, off * truth.actions + truth.policy[off])
    used -= np.linalg.solve(flow[:, optimal].T, np.maximum(used[optimal], 0)) @ flow
    visits = np.zeros(len(truth.gap))
    visits[pairs] = np.maximum(found.x, 0) * scale
    return unit * prices.sum() / np.max(used[cost > 0] / cost[cost > 0], initial=1), visits
