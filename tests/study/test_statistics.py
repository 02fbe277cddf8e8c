import numpy as np
import pytest
from scipy import stats

from levis_jax.study import Values, loglog_slope, mean_interval, quantile_band
from levis_jax.study.analysis import statistics

X = np.geomspace(10, 1000, 9)


def in_blocks(array, size=7):
    return Values(array.shape, lambda: (array[first : first + size] for first in range(0, len(array), size)))


@pytest.mark.parametrize("seeds", [2, 5, 300])
def test_the_interval_on_the_mean_is_students(seeds):
    values = 1e6 + np.random.default_rng(seeds).gamma(2, size=(seeds, 3))
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    for form in (values, in_blocks(values)):
        found = mean_interval(form, level=0.9)
        np.testing.assert_allclose([found.low, found.high], expected, rtol=0, atol=1e-6)
        assert (found.seeds, found.band) == (seeds, "90% interval on the mean")
    assert mean_interval(values[:, 1], level=0.9).low == pytest.approx(expected.low[1], abs=1e-6)


def test_quantiles_do_not_depend_on_how_much_is_held_at_once(monkeypatch):
    values = np.random.default_rng(0).permuted(np.arange(101.0)[:, None] * np.arange(1, 6), axis=0)
    monkeypatch.setattr(statistics, "_QUANTILE_BYTES", 2 * 8 * 101)
    found = quantile_band(in_blocks(values))
    np.testing.assert_allclose([found.low, found.value, found.high], np.outer([10, 50, 90], np.arange(1, 6)))
    assert found.band == "10–90% of seeds"


@pytest.mark.parametrize("seeds", [2, 12, 50_001])
def test_blocks_of_any_size_give_numpys_means_and_quantiles(seeds):
    values = np.random.default_rng(seeds).gamma(2, size=(seeds, 3))
    band, mean = quantile_band(values, low=0, high=0.77), mean_interval(values)
    np.testing.assert_allclose([band.low, band.value, band.high], np.quantile(values, [0, 0.5, 0.77], axis=0))
    np.testing.assert_allclose([mean.low, mean.high], stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize("statistic", [mean_interval, quantile_band])
def test_a_missing_seed_is_counted_and_never_dropped(statistic):
    found = statistic([[1, 1], [2, np.nan], [3, 3]])
    np.testing.assert_array_equal(found.value, [2, np.nan])
    np.testing.assert_array_equal(np.isnan(found.high), [False, True])
    np.testing.assert_array_equal(found.missing, [0, 1])


@pytest.mark.parametrize("statistic", [mean_interval, quantile_band])
def test_one_seed_has_no_band_and_none_has_no_value(statistic):
    found = statistic([[4.0, 5.0]])
    assert found.value.tolist() == [4, 5]
    assert np.isnan([found.low, found.high]).all()
    assert np.isnan(statistic(np.empty((0, 2))).value).all()


def noisy_power_law(generator, seeds):
    """Mean 3·√x, with errors that a seed carries through all of its checkpoints."""
    return 3 * X**0.5 * (1 + 0.1 * generator.normal(size=(seeds, len(X))).cumsum(1))


def test_the_slope_and_its_interval_match_a_fit_and_a_bootstrap():
    values = noisy_power_law(np.random.default_rng(1), 400)
    found = loglog_slope(X, in_blocks(values), window=(30, 400))

    def fit(rows):
        return stats.linregress(np.log(X[2:7]), np.log(values[rows, 2:7].mean(0))).slope

    assert (found.window, found.points) == ((X[2], X[6]), 5)
    assert found.value == pytest.approx(fit(np.arange(400)))
    rows = np.random.default_rng(2).integers(400, size=(1000, 400))
    assert found.high - found.value == pytest.approx(1.96 * np.std([fit(each) for each in rows]), rel=0.1)


def test_the_interval_of_a_slope_keeps_its_level_with_five_seeds():
    generator = np.random.default_rng(3)
    slopes = [loglog_slope(X, noisy_power_law(generator, 5), window=(10, 200)) for _ in range(1000)]
    assert 0.925 < np.mean([slope.low < 0.5 < slope.high for slope in slopes]) < 0.975


@pytest.mark.parametrize(
    ("last", "note"), [(-1e6, "not positive at 1 of 5"), (np.nan, "1 of 4 seeds are missing")]
)
def test_a_slope_drops_no_point(last, note):
    values = np.tile(X, (4, 1))
    values[0, -1] = last
    found = loglog_slope(X, values)
    assert np.isnan(found.value)
    assert note in found.note
    assert loglog_slope(X, values, window=(10, 999)).value == pytest.approx(1)


def test_slopes_that_have_no_interval():
    assert "fewer than two points" in loglog_slope(X, [X, X], window=(11, 12)).note
    for values, note in (([X], "one seed"), ([3 * X, -X], "within its error of 0")):
        found = loglog_slope(X, values)
        assert found.value == pytest.approx(1)
        assert np.isnan(found.low)
        assert note in found.note
