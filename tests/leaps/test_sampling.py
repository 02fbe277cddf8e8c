"""The binomial sampler, the flows and the envelope, against SciPy and linear algebra."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import levis_jax as lj
from levis_jax._numerics import binomial
from levis_jax.simulation.core.epochs import first_state
from levis_jax.simulation.engines.leaping import flows
from levis_jax.simulation.engines.leaping.chain import RISK, Chain, look_ahead
from levis_jax.simulation.programs.setup import set_up
from tests.simulation.test_engines import awkward

TRIALS = [1, 7, 20, 21, 300, 10**5, 10**9, 10**13]
CHANCES = [1e-12, 1e-9, 9.9e-5, 0.0334, 0.3, 0.5]
WIDE = [(n, p) for n, p in itertools.product(TRIALS, CHANCES) if n * p >= binomial.SMALL_MEAN]


@pytest.mark.parametrize(("n", "p"), WIDE)
def test_the_rejection_rule_is_exact(n, p):
    law, mode = scipy.stats.binom(n, p), np.floor((n + 1) * p)
    counts = np.unique(np.clip(np.round(mode + law.std() * np.linspace(-8, 8, 200)), 0, n))
    counts = np.resize(counts, 200)
    found = jax.jit(binomial.log_mass_ratio)(float(n), p, counts, mode)
    np.testing.assert_allclose(found, np.log(law.pmf(counts) / law.pmf(mode)), atol=1e-7)
    # The hat lies above the law everywhere, and the accepted mass is that of the whole law.
    candidate, log_ratio = jax.jit(binomial.propose)(float(n), p, (np.arange(10**5) + 0.5) / 10**5)
    accepted = np.where((candidate >= 0) & (candidate <= n), np.exp(log_ratio), 0)
    assert accepted.max() <= 1
    assert accepted.mean() * (2.83 + 5.1 / (1.15 + 2.53 * law.std())) * law.std() * law.pmf(
        mode
    ) == pytest.approx(1, abs=2e-4)


def test_small_means_are_inverted_exactly():
    draws = np.array([2.0**-53, *np.linspace(0.001, 0.999, 97), 1 - 1e-6, 1 - 1e-13])
    for n, p in itertools.product([0, *TRIALS], [0, 9.9e-13, *CHANCES]):
        if n * p < binomial.SMALL_MEAN:
            found, accepted = jax.jit(binomial.attempt)(float(n), p, draws, draws)
            law = scipy.stats.binom(n, p)
            assert accepted.all() and np.all(law.sf(found) <= 1 - draws + 1e-14), (n, p)
            assert np.all(law.cdf(found - 1) <= draws + 1e-14), (n, p)
    assert scipy.stats.poisson(binomial.SMALL_MEAN).sf(binomial.TERMS) < 2**-53


@pytest.mark.device
@pytest.mark.slow
def test_a_split_has_the_binomial_law_at_every_size():
    chances = [*CHANCES, *(1 - p for p in CHANCES[:-1])]
    split, rng, size = jax.jit(flows._flow, static_argnums=2), np.random.default_rng(0), 20_000
    for index, (n, p) in enumerate(itertools.product(TRIALS, chances)):
        probability = np.repeat([[p], [1 - p]], size, axis=1)
        counts, ended = split(probability, np.full(size, float(n)), None, (jnp.uint32(index), jnp.uint32(1)))
        assert ended and np.all(counts.sum(axis=0) == n)
        law, rare = scipy.stats.binom(n, min(p, 1 - p)), np.asarray(counts[int(p > 0.5)])
        levels = law.cdf(rare - 1) + rng.random(size) * law.pmf(rare)  # uniform under the law
        assert scipy.stats.kstest(levels, "uniform").pvalue > 1e-4, (n, p)


def outlook_of(ssp, policy, place, episodes, most=10**5):
    inputs = set_up(ssp, lj.FixedPolicy(policy), 1, None, None, leaps=True).inputs

    def survey(inputs):
        chain = Chain.of(inputs.model, inputs.world, first_state(inputs, jnp.uint32(0), True).decision)
        outlook = look_ahead(chain, inputs.world, place, episodes, most)
        return outlook, outlook.envelope(chain, episodes)

    return jax.jit(survey)(inputs)


def test_the_outlook_is_that_of_greens_matrix():
    ssp = awkward()
    policy, live = ssp.model.available / ssp.model.available.sum(axis=1, keepdims=True), ssp.model.live
    green = np.linalg.inv(np.eye(5) - np.einsum("sa,sat->st", policy, ssp.kernel())[live][:, live])
    outlook, _ = outlook_of(ssp, policy, 3, 1e6)
    assert outlook.complete
    for found, expected in zip(
        outlook[:3], (ssp.start[live] @ green, green[3], green.sum(axis=1)), strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("episodes", [1.0, 100.0, 1e12])
def test_the_envelope_keeps_its_risk_and_is_not_far_too_wide(episodes):
    # Under the best action, the stays of n episodes are negative binomial.
    _, (counts, steps) = outlook_of(lj.instances.hard(), [15, 0], 0, episodes)
    stays = scipy.stats.nbinom(episodes, 1 / 3)
    assert stays.sf(counts[0, 0]) + stays.sf(steps - episodes) <= RISK and counts[1, 0] >= episodes
    assert counts[0, 0] - stays.mean() < 3 * (stays.isf(RISK) - stays.mean())


def test_a_policy_that_never_ends_has_no_outlook():
    outlook, _ = outlook_of(lj.instances.zero_cost_cycles(), [0, 0, 0, 0], 0, 10.0, most=500)
    assert not outlook.complete and outlook.depth == 500
