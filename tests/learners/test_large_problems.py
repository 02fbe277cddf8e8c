"""The shortcuts for large problems, and what users are told of a run's cost."""

from typing import Literal

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import levis_jax as lj
from bench.reference import problems
from levis_jax import study
from levis_jax._numerics.arrays import in_float_type
from levis_jax.cli import app
from levis_jax.learners import Epoch, SamplingPlanner, static
from levis_jax.learners.linear.counted import MANY, Entries, entry_shape, with_pools
from levis_jax.learners.linear.likelihood import BLOCK, LikelihoodSet
from levis_jax.learners.protocol import most_outcomes
from levis_jax.learners.tabular.posterior import SparsePosterior
from levis_jax.simulation.core.decisions import prepared
from levis_jax.study.running import progress
from tests.study.support import spec

TRACK = lj.instances.racetrack()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [lj.LikelihoodLevis, lj.LinearPosteriorSampling])
def test_pooling_keeps_the_runs(kind):
    pooled, whole = (lj.simulate(TRACK, kind(pooled=x), episodes=30) for x in (None, False))
    assert (pooled.steps, pooled.epochs, pooled.covered) == (whole.steps, whole.epochs, whole.covered)
    np.testing.assert_array_equal(pooled.regret, whole.regret)


@pytest.mark.parametrize("x64", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_likelihood_over_many_entries_is_that_over_their_pools(x64):
    """Pools take the QR of all their rows. The entries take matrix products, and three blocks."""
    rng, confidence = np.random.default_rng(0), LikelihoodSet()
    phi, theta, _ = problems.mixture(4, 3, 4, seed=1)
    model = lj.from_features(np.tile(phi * [1, 3000, 1, 1], (1, 128, 1, 1)), theta / [1, 3000, 1, 1], 1).model
    counts = rng.poisson(0.8, entry_shape(model)).astype(np.int32)
    assert counts.size > MANY and np.count_nonzero(counts) > 2 * BLOCK

    @jax.jit
    def region(model):
        fitted = confidence._fitted(Entries.of(model), confidence.prior(model)._replace(counts=counts))
        return fitted.estimate, fitted.root, confidence.region(model, fitted, counts.sum())

    with jax.enable_x64(x64):
        found = [region(in_float_type(with_pools(model, pooled=pooled))) for pooled in (True, False)]
    for expected, x in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(x, expected, atol=(1e-9 if x64 else 2e-3) * np.abs(expected).max())


def test_transitions_are_pooled_unless_that_is_turned_off_or_gains_nothing():
    def pools(**options):
        return prepared(TRACK.model, lj.LikelihoodLevis(**options))[0].pools.pool is not None

    assert pools() and pools(guard=3) and not pools(pooled=False)
    with jax.enable_x64(False):
        assert pools()
    distinct = lj.instances.random_mixture(states=40, actions=4, d=2).model
    assert with_pools(distinct).pools.pool is None


@pytest.mark.slow
def test_a_sparse_draw_has_the_posteriors_mean():
    """One state, whose action has stayed 3 times and left once. So 1/V is a draw's chance of leaving."""
    model = in_float_type(lj.Model.tabular(2, 1, [[1.0], [0.0]]))
    with most_outcomes(2):
        blank = SparsePosterior.start(model)
    seen = blank.outcomes._replace(next_state=np.array([[[0]], [[1]]]), counts=np.array([[[3]], [[1]]]))
    draw = jax.vmap(lambda key: blank._replace(outcomes=seen).planned(model, np.ones((1, 1)), 2.0, key)[0])
    leaving = 1 / np.ravel(jax.jit(draw)(jax.random.split(jax.random.key(0), 20_000)))
    unbroken = (2 / 3) ** 2  # the mean of what two sticks leave, at a concentration of 2
    assert leaving.mean() == pytest.approx((1 + 2 * (unbroken + (1 - unbroken) / 2)) / 6, abs=0.006)


def test_a_run_that_cannot_finish_says_so_before_it_starts():
    rare = lj.Model.tabular(2, 1, [[1.0], [0.0]])
    ssp = lj.SSP(
        rare, np.array([[[0, 1]], [[1, 1]]]), np.array([[[1 - 1e-9, 1e-9]], [[1, 0]]]), np.eye(2)[0], None
    )
    with pytest.warns(
        lj.LevisWarning, match="quickest policy takes 1e.09 steps .* about 2 of the 100 episodes"
    ):
        lj.simulation.Simulation(ssp, lj.QLearning(), episodes=100)
    with pytest.warns(lj.LevisWarning, match="UniformRandom takes"):
        lj.simulation.Simulation(lj.instances.taxi(), lj.UniformRandom(), episodes=10**4)


def test_a_study_has_seconds_and_plans_for_tables_and_sweeps(tmp_path):
    results = study.run(spec(episodes={"grid": [30, 60]}), out=tmp_path)
    assert np.all(np.asarray(results.cells[0].values("seconds")) > 0)
    assert study.table(results, metrics=["seconds", "plans"], format="csv").count("seconds") == 2
    assert study.plot_sweep(results.cells, "episodes", metric="seconds").get_ylabel() == "Mean seconds a seed"
    old = study.load("tests/study/version_1").cells[0]
    assert np.isnan(old.values("seconds")).all()


def test_piped_progress_gives_the_time_elapsed_and_left(monkeypatch):
    now, lines = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    report = progress._lines(lines.append)
    for now[0], fraction in ((0, 0.5), (10, 0.5), (70, 0.6), (71, 0.6), (110, 0.6)):
        report("cell", fraction)
    assert lines[1] == " 60.0%  cell  (0:01:10 elapsed, about 0:04:00 left)" and len(lines) == 3


def test_solve_names_the_learners_that_suit_the_size(tmp_path):
    lj.save_problem(lj.instances.gridworld(rows=40, columns=40, features="tabular"), tmp_path / "p.npz")
    last = CliRunner().invoke(app, ["solve", str(tmp_path / "p.npz")]).output.splitlines()[-1]
    assert last == "Learners that are quick at this size: RealTimeBetting, QLearning, ViSsp"


def test_options_are_compiled_in_and_anything_else_is_named():
    class Options(lj.Learner):
        kind: Literal["a", "b"] = "a"
        note: str | None = "x"
        late: "Literal[1, 2] | None" = 1
        depth: int = static(default=3)
        other: object = 1.0

        def start(self, model, key):
            assert (self.kind, self.note, self.late, self.depth) == ("a", "x", 1, 3)
            return Epoch(np.zeros(2, int))

    assert jax.tree.leaves(Options()) == [1.0]
    lj.simulation.Simulation(lj.instances.hard(), Options(), episodes=1)
    with pytest.raises(ValueError, match=r"Options.other is 'text'.*static"):
        lj.simulate(lj.instances.hard(), Options(other="text"), episodes=1)


def test_a_sampler_takes_no_options_of_the_inner_problem():
    for option in ({"on_empty": "zero"}, {"solver": "arc"}):
        with pytest.raises(TypeError, match=next(iter(option))):
            SamplingPlanner(**option)
