"""A learner knows the price of a dead end, and not the risk of one."""

import numpy as np
import pytest

import levis_jax as lj


def kernel(first, second):
    """From state 0, two actions with these risks of the pit, state 1. State 2 is a wall, and 3 the goal."""
    table = np.repeat(np.eye(4)[:, None], 2, axis=1)
    table[0] = [[0, first, 0, 1 - first], [0, second, 0, 1 - second]]
    return table


TRUE, BASES = kernel(0.1, 0.3), np.array([kernel(0.0, 0.4), kernel(0.4, 0.0)])
BUILDERS = {
    "tabular": lambda **more: lj.from_transitions(*np.nonzero(TRUE), TRUE[TRUE > 0], 1.0, **more),
    "features": lambda **more: lj.from_features(np.moveaxis(BASES, 0, -1), [0.75, 0.25], 1.0, **more),
    "kernels": lambda **more: lj.from_kernels(BASES, [0.75, 0.25], 1.0, **more),
    "psi": lambda **more: lj.from_kernels(
        BASES, [[0.75] * 2, [0.25] * 2], 1.0, psi=np.full((4, 2, 2), 0.5), **more
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BUILDERS)
def test_the_known_costs_hold_no_risk_and_the_values_are_the_same(name, tmp_path):
    ssp = BUILDERS[name](dead_end_cost=100)
    assert ssp.model.cost[0].tolist() == [1, 1] and ssp.model.cost[1, 0] == 100
    assert ssp.dead_ends.tolist() == [1, 2] and ssp.model.goal.tolist() == [False, False, True, True]
    np.testing.assert_allclose(lj.solve(ssp).q[0], [11, 31])
    np.testing.assert_allclose(lj.plan(ssp.model, ssp.theta).q[0], [11, 31])
    lj.save_problem(ssp, tmp_path / "again")
    assert lj.load_problem(tmp_path / "again").fingerprint() == ssp.fingerprint()


def test_another_theta_changes_the_risk_and_a_learner_has_to_learn_it():
    ssp = BUILDERS["kernels"](dead_end_cost=100)
    np.testing.assert_allclose(lj.solve(ssp.with_theta([0.25, 0.75])).q[0], [31, 11])
    runs = lj.simulate(ssp, lj.Betting(), episodes=2000, seeds=4)
    assert not runs.status.any() and np.all(
        (runs.gap_regret[:, -1] > 100) & (runs.gap_regret[:, -1] < 10_000)
    )


def test_factored_features_say_that_they_show_the_risk():
    with pytest.warns(lj.LevisWarning, match="tells a learner the risks"):
        ssp = lj.from_factors(TRUE, np.eye(4), np.eye(4), 1.0, dead_end_cost=100)
    np.testing.assert_allclose(lj.solve(ssp).q[0], [11, 31])
