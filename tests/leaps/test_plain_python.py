"""Algorithm 1 in NumPy and Clarabel, as a learner in plain Python that leaps."""

import numpy as np
import pytest

import levis_jax as lj
from bench.reference import inner, problems
from bench.reference.levis import Ridge
from levis_jax.learners import Doubling, Epoch
from tests.learners.four_ways import Epochs, PlainEpochs


class LiteralLevis(lj.Learner, jit=False, leaps=True):
    phi: np.ndarray  # [S, A, S', d]
    value_bound: float

    def start(self, model, rng):
        value = 1.0 * ~model.goal
        return self.epoch(model, Ridge(self.phi, self.value_bound), value[:, None] + 0 * model.cost, 0, rng)

    def update(self, model, memory, visits, rng):
        (ridge, x, value), t, goals = memory, visits.steps, list(np.flatnonzero(model.goal))
        ridge.sigma = ridge.sigma + (x.T * visits.count) @ x
        ridge.b = ridge.b + visits.total(value) @ x
        center, radius = np.linalg.solve(ridge.sigma, ridge.b), ridge.radius(float(t))
        least = inner.Inner(inner.paper_set(self.phi, goals), center, ridge.sigma, radius, 1e-9)
        q = inner.evi(self.phi, model.cost, goals, least, max(1 / t, 1e-8), 1 / t, 0.0)[0]
        return self.epoch(model, ridge, q, t, rng).replace(region=lj.Ellipsoid(center, ridge.sigma, radius))

    def epoch(self, model, ridge, q, t, rng):
        value = q.min(axis=1)
        policy = np.array([rng.choice(np.flatnonzero(row <= row.min() + 1e-7)) for row in q])
        x = value @ self.phi[model.live, policy[model.live]]
        trigger = Doubling(np.linalg.solve(np.linalg.cholesky(ridge.sigma), x.T), 2 * t)
        return Epoch(policy, trigger, (ridge, x, value), value=value)


def assert_same_means(ours, theirs):
    for name in ("gap_regret", "epochs", "steps"):
        x, y = (getattr(runs, name).reshape(len(runs.seeds), -1)[:, -1] for runs in (ours, theirs))
        assert abs(x.mean() - y.mean()) < 4 * y.std(ddof=1) * np.sqrt(1 / len(x) + 1 / len(y)), name


@pytest.mark.optimised
def test_the_literal_levis_agrees_in_law_with_the_compiled_one():
    ssp, phi = lj.instances.hard(d=2), problems.hard(d=2)[0]
    ours = lj.simulate(ssp, LiteralLevis(phi, 3.0), episodes=10**9, seeds=12)
    assert ours.covered.all() and not ours.status.any() and not ours.overshoots.any()
    assert_same_means(ours, lj.simulate(ssp, lj.Levis(3.0), episodes=10**9, seeds=512))


@pytest.mark.slow
def test_a_leapt_run_has_its_visits_its_trace_and_the_compiled_twins_law():
    ssp = lj.instances.hard(d=2)
    ours, theirs = (
        lj.simulate(ssp, way(), episodes=10**8, seeds=16, visits=True) for way in (PlainEpochs, Epochs)
    )
    best = lj.solve(ssp)
    for runs in (ours, theirs):
        np.testing.assert_array_equal(runs.visits.sum(axis=(1, 2)), runs.steps)
        gaps = (runs.visits * (best.q - best.value[:, None])).sum(axis=(1, 2))
        np.testing.assert_allclose(gaps, runs.gap_regret[:, -1], rtol=1e-12)
    assert abs(np.median(ours.epochs) - np.median(theirs.epochs)) <= 3
    trace = lj.trace(ssp, PlainEpochs(), episodes=10**8, seed=3)
    assert trace.counts.count.sum() == ours.steps[3] and len(trace.epochs) == ours.epochs[3] + 1
