"""Exact values, on the host and in float64: the optimum by policy iteration, and any policy's value."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse as sp

from levis_jax.problems import graph, inputs
from levis_jax.problems.exact.chains import IllConditionedError, cost_and_time
from levis_jax.problems.model import Model
from levis_jax.problems.ssp import SSP, require_problem

TIE = 2e-15  # an action replaces another when it gains more than this share of the value
SETTLED = 1e-10  # the share of the value that near-ties may still hold
LOOKAHEAD_SWEEPS = 20
LOOKAHEAD_TIE = 1e-9  # wider, because rounding builds up over the sweeps
LEAK = 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class Solution:
    """The optimum over proper policies."""

    value: np.ndarray  # [S], V*
    q: np.ndarray  # [S, A], Q*, and +inf for unavailable actions
    policy: np.ndarray  # [S] int32, optimal and proper
    start_value: float  # V* averaged over the start distribution
    b_star: float  # the largest V*
    t_star: float  # the longest expected time that `policy` takes to the goal


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """A policy's expected total cost."""

    value: np.ndarray  # [S], +inf where the policy may pay for ever
    start_value: float
    proper: bool  # whether it reaches the goal from every state


def solve(ssp: SSP, *, cost_floor: float = 0.0) -> Solution:
    """V*, Q*, B* and T* under the costs max(cost, cost_floor), by policy iteration from a proper policy.

    A policy that loops for ever at no cost never ends an episode, and so does not count as optimal.

    Args:
        ssp: the problem.
        cost_floor: ρ, at least 0.

    Raises:
        ValueError: `ssp` is no problem, or a chain is too slow for its values to be certified.
        RuntimeError: policy iteration did not settle.
    """
    require_problem(ssp)
    model, floor = ssp.model, inputs.number("cost_floor", cost_floor)
    kernel = graph.pair_matrix(ssp.successor, ssp.probability)
    steps = np.where(model.goal[:, None], 0.0, np.where(model.available, 1.0, np.inf))
    cost = np.where(steps == 1, np.maximum(ssp.cost, floor), steps)
    policy = _proper_policy(ssp, kernel)
    try:
        policy, value, time = _policy_iteration(kernel, cost, model.goal, policy)
    except IllConditionedError:
        # A proper policy can still take astronomically long. Start again from a quick one.
        quick = _policy_iteration(_leaking(kernel, model.goal), steps, model.goal, policy)[0]
        policy = _repaired(kernel, model.goal, quick, policy)
        policy, value, time = _policy_iteration(kernel, cost, model.goal, policy)
    q = cost + (kernel @ value).reshape(cost.shape)
    # Rounding must not give the optimal action a gap, or any action a negative one.
    q = np.maximum(q, value[:, None])
    q[np.arange(model.states), policy] = value
    b_star, t_star = float(value.max()), float(time.max())
    return Solution(value, q, policy.astype(np.int32), _from_start(ssp, value), b_star, t_star)


def evaluate(ssp: SSP, policy: Any) -> Evaluation:
    """The value of policy[S] of actions, or of policy[S, A] of probabilities. Goals' entries are ignored.

    Raises:
        ValueError: the policy has another shape, is no distribution, or takes an unavailable action.
    """
    require_problem(ssp)
    weight = policy_probabilities(ssp.model, policy)
    chain = graph.policy_chain(graph.pair_matrix(ssp.successor, ssp.probability), weight)
    cost = (weight * ssp.cost).sum(axis=1)
    paying = graph.reaches(chain, cost > 0)
    endless = graph.reaches(chain, ~graph.reaches(chain, ~paying))
    value = np.where(endless, np.inf, cost_and_time(chain, cost, paying & ~endless)[0])
    return Evaluation(value, _from_start(ssp, value), bool(graph.reaches(chain, ssp.model.goal).all()))


def expected_steps(ssp: SSP, policy: Any) -> float:
    """In one episode. It is infinite if the policy may never arrive, or takes too long for float64."""
    try:
        return evaluate(ssp._timed(), policy).start_value
    except IllConditionedError:
        return np.inf


def policy_probabilities(model: Model, policy: Any) -> np.ndarray:
    """A checked policy[S] or policy[S, A], as probabilities [S, A]. Goals take action 0.

    Raises:
        ValueError: as in `evaluate`.
    """
    given = inputs.floats("policy", policy)
    if given.ndim == 2:
        inputs.shaped("policy", given, state=model.states, action=model.actions)
        given = np.where(model.goal[:, None], np.arange(model.actions) == 0, given)
        weight = inputs.distributions("policy", given, state=model.states, action=model.actions)
    else:
        inputs.shaped("policy", given, state=model.states)
        action = inputs.integers("policy", np.where(model.goal, 0, given))
        weight = (action[:, None] == np.arange(model.actions)).astype(float)
        if not weight.any(axis=1).all():
            state = weight.any(axis=1).argmin()
            raise ValueError(
                f"policy takes action {action[state]} in state {state}, but there are {model.actions} actions"
            )
    if weight[~model.available].any():
        state, action = np.argwhere((weight > 0) & ~model.available)[0]
        raise ValueError(f"policy takes an unavailable action: state {state}, action {action}")
    return weight


def _from_start(ssp: SSP, value: np.ndarray) -> float:
    return float(ssp.start[ssp.start > 0] @ value[ssp.start > 0])


def _chain(kernel: sp.csr_array, policy: np.ndarray) -> sp.csr_array:
    return kernel[np.arange(0, kernel.shape[0], kernel.shape[0] // len(policy)) + policy]


def _proper_policy(ssp: SSP, kernel: sp.csr_array) -> np.ndarray:
    """[S], the action that is likeliest to move one hop nearer to a goal."""
    distance = graph.hops(graph.policy_chain(kernel, ssp.model.available), ssp.model.goal)
    nearer = distance[ssp.successor] < distance[:, None, None]
    return np.sum(ssp.probability, axis=2, where=nearer).argmax(axis=1)


def _leaking(kernel: sp.csr_array, goal: np.ndarray) -> sp.csr_array:
    """The kernel with a small chance of jumping to a goal, which bounds every policy's time."""
    pairs = np.arange(kernel.shape[0])
    jump = (np.full(len(pairs), LEAK), (pairs, np.full(len(pairs), goal.argmax())))
    return (1 - LEAK) * kernel + sp.csr_array(jump, shape=kernel.shape)


def _repaired(kernel: sp.csr_array, goal: np.ndarray, policy: np.ndarray, proper: np.ndarray) -> np.ndarray:
    """`policy`, with the actions of `proper` wherever it cannot reach a goal. The result is proper."""
    return np.where(graph.reaches(_chain(kernel, policy), goal), policy, proper)


def _settled(previous: np.ndarray, value: np.ndarray, time: np.ndarray) -> bool:
    """Whether a round that took previous[S] to value[S] left only near-ties to resolve.

    No action gains more in one step than the round did, so that gain times the steps to the goal is all
    that is left. In exact arithmetic no value rises, so a rise on balance is rounding.
    """
    gain = (previous - value) / (previous + value + np.finfo(float).tiny)
    return bool(gain.sum() <= 0 or gain.max() * max(time.max(), 100.0) <= SETTLED)


def _policy_iteration(
    kernel: sp.csr_array, cost: np.ndarray, goal: np.ndarray, policy: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The optimal policy, its value and its expected time, all [S], from a proper policy.

    Actions change only for a strict gain, which keeps the policy proper even among free cycles.
    """
    states = np.arange(len(policy))

    def improved(policy: np.ndarray, value: np.ndarray, tie: float) -> tuple[np.ndarray, np.ndarray]:
        q = cost + (kernel @ value).reshape(cost.shape)
        best = q.argmin(axis=1)
        policy = np.where(q[states, best] < (1 - tie) * q[states, policy], best, policy)
        return policy, q[states, policy]

    previous = None
    for _ in range(1000 + cost.size):
        chain, paid = _chain(kernel, policy), cost[states, policy]
        paying = graph.reaches(chain, paid > 0)
        value, time = cost_and_time(chain, paid, paying)
        better, estimate = improved(policy, value, TIE)
        if np.array_equal(better, policy) or (previous is not None and _settled(previous, value, time)):
            return policy, value, time if paying[~goal].all() else cost_and_time(chain, paid, ~goal)[1]
        # Sweeps of value iteration cost far less than a solve, and carry each gain further.
        for _ in range(LOOKAHEAD_SWEEPS):
            better, estimate = improved(better, estimate, LOOKAHEAD_TIE)
        policy, previous = _repaired(kernel, goal, better, policy), value
    raise RuntimeError(f"policy iteration did not settle in {1000 + cost.size:,} rounds")
