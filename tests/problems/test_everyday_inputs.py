"""Masks, dead ends, walls, goals among the starts, printed numbers, and the shapes of costs."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import levis_jax as lj

RING = (np.eye(6)[[1, 2, 3, 4, 5, 5], None], 1.0)


def value(ssp):
    return lj.solve(ssp).start_value


def dense(kernel, cost, **options):
    return lj.from_kernels([kernel], [1.0], cost, **options)


def table(rows, **options):
    return lj.from_transitions(*zip(*rows, strict=True), **options)


@pytest.mark.parametrize(
    "goal", [5, -1, [5], {5}, [0, 0, 0, 0, 0, 1], np.eye(6)[5], np.arange(6) == 5, (0, 0, 0, 0, 0, True)]
)
def test_every_form_of_a_goal_is_read_alike(goal):
    assert value(dense(*RING, start=2, goal=goal)) == pytest.approx(3)
    assert value(table([(s, 0, (s + 1) % 6, 1, 1) for s in range(6)], start=2, goal=goal)) == pytest.approx(3)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ([2], 3),
        ([2, 4], 2),
        ({0, 1}, 4.5),
        ([0, 0, 1, 0, 0, 0], 3),
        ([0, 1, 1, 0, 0, 0], 3.5),
        ([0, 0, 0.25, 0, 0.75, 0], 1.5),
        (np.arange(6) > 2, 1),
        (range(6), 2.5),
        ([Fraction(1, 3)] * 3 + [0] * 3, 4),
        ([0.166667] * 6, 2.5),
    ],
)
def test_every_form_of_a_start_is_read(start, expected):
    assert value(dense(*RING, start=start)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": [0, 0, 0, 1]}, "ambiguous"),
        ({"start": [0, 0, 1]}, "ambiguous"),
        ({"start": [2, 0, 0, 1, 1, 0]}, "ambiguous"),
        ({"start": 5}, "every start is a goal"),
        ({"start": [0.5, 0.49, 0, 0, 0, 0]}, "sum"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        dense(*RING, **options)


def test_lists_of_actions_are_not_taken_for_a_mask():
    with pytest.raises(ValueError, match="ambiguous"):
        dense(np.repeat(RING[0], 2, axis=1), 1.0, available=[[0, 1]] * 6)


# Action 0 exits at cost 3. Action 1 costs 1, and half of the time enters the trap, state 1.
TRAP = [(0, 0, 2, 1, 3), (0, 1, 1, 0.5, 1), (0, 1, 2, 0.5, 1), (1, 0, 1, 1, 1)]


def test_actions_that_risk_a_dead_end_are_removed_and_counted():
    with pytest.warns(lj.LevisWarning, match="Removed 1 action .*tells a learner"):
        ssp = table(TRAP)
    assert value(ssp) == pytest.approx(3)
    assert ssp.dead_ends.tolist() == [1]
    assert ssp.model.available[0].tolist() == [True, False]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("penalty", "expected"), [(0, 1), (2, 2), (100, 3)])
def test_a_penalty_keeps_them(penalty, expected):
    assert value(table(TRAP, dead_end_cost=penalty)) == pytest.approx(expected)


def test_a_start_that_cannot_avoid_a_dead_end_is_refused():
    with pytest.raises(ValueError, match=r"no proper policy.*start 0 cannot avoid.*dead_end_cost"):
        table(TRAP[1:])


@pytest.mark.filterwarnings("ignore:Removed")
@pytest.mark.parametrize("seed", range(30))
def test_dead_ends_leave_the_value_of_the_best_policy_that_is_sure_to_arrive(seed):
    rng = np.random.default_rng(seed)
    kernel = np.eye(6)[rng.integers(6, size=(2, 6, 2))].mean(axis=0)
    kernel[4], kernel[5], cost = np.eye(6)[4], np.eye(6)[5], rng.uniform(0.5, 1, (6, 2))
    best = np.inf
    for policy in itertools.product(range(2), repeat=4):
        chain = kernel[range(6), [*policy, 0, 0]]
        if np.linalg.matrix_power(chain, 2**14)[0, 5] > 1 - 1e-9:
            met = np.flatnonzero(np.linalg.matrix_power(np.eye(6) + chain, 6)[0, :4])
            paid = cost[met, np.array(policy)[met]]
            best = min(best, np.linalg.solve(np.eye(len(met)) - chain[np.ix_(met, met)], paid)[0])
    if np.isinf(best):
        with pytest.raises(ValueError, match="no proper policy"):
            dense(kernel, cost)
    else:
        assert value(dense(kernel, cost)) == pytest.approx(best)


@pytest.mark.filterwarnings("error")
def test_walls_and_numbering_from_one_keep_the_numbers():
    ssp = table([(1, 1, 3, 1, 2), (3, 2, 4, 1, 5)], start=1)
    np.testing.assert_allclose(lj.solve(ssp).value[[1, 3, 4]], [7, 5, 0])
    assert lj.solve(ssp).policy[[1, 3]].tolist() == [1, 2]
    for wall in (np.zeros(4), np.eye(4)[1]):
        kernel = np.array([np.eye(4)[2], wall, np.eye(4)[3], np.eye(4)[3]])[:, None]
        assert value(dense(kernel, 1.0)) == pytest.approx(2)
    with pytest.raises(ValueError, match="numbered from 1"):
        table([(1, 1, 2, 1, 2)])


@pytest.mark.parametrize(
    "row", [[0.333333] * 3, [0.166667] * 6, [0.33333] * 3, [0.14286] * 7, [Fraction(1, 3)] * 3]
)
def test_printed_probabilities_are_accepted(row):
    listed = table([(0, 0, to, p, 1) for to, p in enumerate(row)], goal=range(1, len(row)))
    whole = dense([[row]] + [[[0] * len(row)]] * (len(row) - 1), 1.0, goal=range(1, len(row)))
    assert [value(listed), value(whole)] == pytest.approx([len(row) / (len(row) - 1)] * 2, rel=1e-12)


@pytest.mark.parametrize("row", [[0.33] * 3, [0.5, 0.49], [0.5, 0.4999001], [0.5, 0.499]])
def test_a_sum_that_printing_does_not_explain_is_refused(row):
    with pytest.raises(ValueError, match="sum"):
        table([(0, 0, to, p, 1) for to, p in enumerate(row)], goal=range(1, len(row)))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 12), st.sampled_from([".4f", ".5f", ".6f", ".5g", ".4e"]))
def test_any_distribution_survives_printing(seed, size, form):
    exact = np.random.default_rng(seed).dirichlet(np.ones(size))
    ssp = table([(0, 0, to, float(f"{p:{form}}"), 1) for to, p in enumerate(exact)], goal=range(1, size))
    np.testing.assert_allclose(ssp.kernel()[0, 0], exact, atol=1e-3)


@pytest.mark.filterwarnings("error")
def test_costs_by_state_and_by_transition():
    rng = np.random.default_rng(0)
    kernel, by_state, paid = rng.dirichlet(np.ones(4), (4, 2)), rng.random(4), rng.random((4, 2, 4))
    kernel[3] = np.eye(4)[3]
    state, action, to = np.nonzero(kernel)
    makers = [
        lambda cost: lj.from_kernels([kernel, kernel[:, ::-1]], [1, 0], cost),
        lambda cost: lj.from_features(kernel[..., None], [1.0], cost),
        lambda cost: lj.from_transitions(state, action, to, kernel[kernel > 0], cost),
        dense(kernel, 1.0).with_cost,
    ]
    for make in makers:
        np.testing.assert_allclose(make(by_state).cost[:3], np.tile(by_state[:3, None], 2))
        np.testing.assert_allclose(make(paid).cost[:3], np.sum(kernel * paid, axis=2)[:3])


def test_names_dead_ends_and_returns_are_saved(tmp_path):
    named = table(
        TRAP, dead_end_cost=2, state_names=["in", "pit", "out"], action_names=["a", "b"], goal="out"
    )
    for ssp in (named, lj.instances.chain()):
        lj.save_problem(ssp, tmp_path / "p.npz")
        loaded = lj.load_problem(tmp_path / "p.npz")
        assert loaded.fingerprint() == ssp.fingerprint()
        for field in ("state_names", "action_names", "dead_ends", "discount", "reward_offset"):
            np.testing.assert_equal(getattr(loaded, field), getattr(ssp, field))
