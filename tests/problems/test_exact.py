import numpy as np
import pytest
import threadpoolctl

from levis_jax import instances
from levis_jax.problems import evaluate, from_transitions, solve, zero_cost_cycle
from levis_jax.problems.exact import chains
from levis_jax.problems.files import load_problem
from tests.problems.oracles import optimal_values, published, seeded, table

FREE_LOOP = [(0, 0, 0, 1.0, 0.0), (0, 1, 1, 1.0, 1.0)]


def tangle(seed, states=7, actions=3):
    """Two goals, uneven action sets, many free steps, and costs above 1. Action 0 can always move on."""
    rng = np.random.default_rng(seed)
    rows = []
    for state, action in np.ndindex(states - 2, actions):
        if action == 0 or rng.random() < 0.7:
            targets = [*rng.integers(states - 1, size=rng.integers(1, 3)), *[state + 2] * (action == 0)]
            cost = rng.choice([0.0, 0.0, 1.0, 7.5])
            shares = rng.dirichlet(np.ones(len(targets)))
            rows += [(state, action, *outcome, cost) for outcome in zip(targets, shares, strict=True)]
    return table(rows, goal=[-2, -1])


def ladder(length, *, crawl=False):
    """Action 0 climbs with probability 1/2, or falls to the bottom. Action 1 climbs with 1/4, or stays."""
    moves = [(0, 1, 0.5), (0, None, 0.5)] + [(1, 1, 0.25), (1, 0, 0.75)] * crawl
    return table([(s, a, 0 if up is None else s + up, p, 1.0) for s in range(length) for a, up, p in moves])


@pytest.mark.parametrize(
    ("name", "value"),
    [("consensus", 48), ("firewire", 135.25), ("haddad_monmege", 1572862), ("racetrack", 13.2660562)],
)
def test_published_values(name, value):
    assert solve(load_problem(published(name))).start_value == pytest.approx(value, rel=1e-8)


@pytest.mark.parametrize("exit", [1e-4, 1e-14])
def test_a_rare_exit(exit):
    best = solve(table([(0, 0, 1, exit, 1.0), (0, 0, 0, 1 - exit, 1.0)]))
    assert (best.start_value, best.b_star, best.t_star) == pytest.approx([1 / exit] * 3, rel=1e-14)


def test_a_free_loop_is_not_a_solution():
    ssp = table(FREE_LOOP)
    best = solve(ssp)
    assert (best.start_value, best.policy[0], best.t_star) == (1, 1, 1)
    looping = evaluate(ssp, [0, 0])
    assert (looping.start_value, looping.proper) == (0, False)


@seeded(25)
def test_the_optimum_matches_a_linear_program(seed):
    ssp = tangle(seed)
    best, model = solve(ssp), ssp.model
    np.testing.assert_allclose(best.value, optimal_values(ssp), rtol=1e-7, atol=1e-9)
    q = np.where(model.available, model.cost + ssp.kernel() @ best.value, np.inf)
    np.testing.assert_allclose(best.q, q, rtol=1e-12)
    followed = evaluate(ssp, best.policy)
    assert followed.proper
    np.testing.assert_allclose(followed.value, best.value, rtol=1e-12)
    assert best.t_star == pytest.approx(evaluate(ssp.with_cost(1.0), best.policy).value.max())
    floored = optimal_values(ssp.with_cost(np.maximum(model.cost, 2.0)))
    np.testing.assert_allclose(solve(ssp, cost_floor=2.0).value, floored, rtol=1e-7)


@seeded(25)
def test_free_cycles_are_where_value_iteration_stays_at_zero(seed):
    ssp = tangle(seed)
    model = ssp.model
    value = model.goal.astype(float)
    for _ in range(model.states):
        q = np.where(model.available, model.cost + ssp.kernel() @ value, np.inf)
        value = q.min(axis=1)
    np.testing.assert_array_equal(zero_cost_cycle(ssp), np.flatnonzero(value == 0))


def test_an_improper_policy_is_infinite_only_where_it_may_pay_for_ever():
    # State 1 loops at a cost and state 3 for free. State 0 may fall into the first, and 2 into the second.
    rows = [(0, 0, 1, 0.1, 1), (0, 0, 5, 0.9, 1), (1, 0, 1, 1, 1), (2, 0, 3, 1, 4), (3, 0, 3, 1, 0)]
    rows += [(4, 0, 5, 1, 2), (1, 1, 5, 1, 1), (3, 1, 5, 1, 1)]
    result = evaluate(table(rows, start=[0, 0, 0.5, 0, 0.5, 0]), np.zeros(6, int))
    np.testing.assert_array_equal(result.value, [np.inf, np.inf, 4, 0, 2, 0])
    assert result.start_value == 3


def test_a_chain_too_slow_for_any_factorisation():
    assert solve(ladder(100)).start_value == pytest.approx(2.0**101 - 2, rel=1e-12)


@pytest.mark.parametrize("elimination", [chains.ELIMINATION_STATES, 0])
def test_a_first_policy_that_takes_astronomically_long(elimination, monkeypatch):
    monkeypatch.setattr(chains, "ELIMINATION_STATES", elimination)
    ssp = ladder(150, crawl=True)
    np.testing.assert_allclose(solve(ssp).value, optimal_values(ssp), rtol=1e-9)


def test_a_value_that_cannot_be_certified_is_refused(monkeypatch):
    monkeypatch.setattr(chains, "ELIMINATION_STATES", 0)
    with pytest.raises(ValueError, match="cannot be certified"):
        solve(ladder(100))


def test_a_long_random_walk_defeats_krylov_but_is_still_exact():
    length = 3000
    state = np.tile(np.arange(length), 2)
    target = np.abs(state + np.repeat([-1, 1], length))
    best = solve(from_transitions(state, 0 * state, target, np.full(2 * length, 0.5), 1.0))
    np.testing.assert_allclose(best.value, length**2 - np.arange(length + 1) ** 2, rtol=1e-11)


def test_a_large_random_graph_is_solved_without_factorising(monkeypatch):
    monkeypatch.delattr(chains, "splu")
    ssp = instances.sparse_mixture(states=20_000)
    best = solve(ssp)
    backup = (ssp.model.cost + (ssp.probability * best.value[ssp.successor]).sum(axis=2)).min(axis=1)
    assert np.abs(backup - best.value).max() * best.t_star < 1e-12


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 0], r"shape \[state=3\]"),
        ([2, 0, 0], "action 2 in state 0"),
        ([0.5, 0, 0], "whole numbers"),
        ([0, 1, 0], "unavailable action: state 1, action 1"),
        ([[0.5, 0.4], [1, 0], [0, 0]], "sums to 0.9 at state 0"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(ValueError, match=message):
        evaluate(table([*FREE_LOOP, (1, 0, 2, 1.0, 1.0)]), policy)


def test_solving_uses_one_thread_of_blas_and_gives_the_others_back(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    seen, refined = [], chains._refined
    monkeypatch.setattr(chains, "_refined", lambda *arguments: seen.append(threads()) or refined(*arguments))
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        solve(instances.gridworld())
        assert set().union(*seen) == {1} and threads() == {2}
