"""The benchmark suite's bookkeeping. `python -m bench --quick` checks its measurements."""

import math
import time
from types import SimpleNamespace

import numpy as np
import pytest

from bench import analysis
from bench.__main__ import parse
from bench.cases import CASES, Job
from bench.measure.agreement import same_mean, same_runs, with_failures
from bench.runner import run_job, save_case
from bench.sizes import GPU_CASES, QUICK_CASES, Sizes


def row(series, seconds, **more):
    return {"series": series, "seconds": seconds, "units": 1, "unit": "seed", "failures": 0} | more


def runs(regret, steps=(5, 6, 7), epochs=(2, 2, 3)):
    return SimpleNamespace(
        gap_regret=np.array(regret)[:, None], steps=np.array(steps), epochs=np.array(epochs)
    )


def test_flags_override_presets():
    _, cases, sizes = parse(["--quick", "--seeds", "1e3", "--hard-d", "2", "12"])
    assert (cases, sizes.seeds, sizes.hard_d, sizes.repeats) == (QUICK_CASES, 1000, [2, 12], 1)
    assert parse(["--gpu", "--only", "seeds"])[1] == ["seeds"]
    assert {*GPU_CASES, *QUICK_CASES, *analysis.CURVES} <= set(CASES)


@pytest.mark.parametrize("arguments", [["--seeds", "1.5"], ["--seeds", "-1"], ["--only", "unknown"]])
def test_bad_flags_are_refused(arguments):
    with pytest.raises(SystemExit):
        parse(arguments)


def test_a_power_law_gives_its_exponent():
    rows = [row("run", 3 * size**1.5, size=size, peak_bytes=1) for size in (400, 2, 30)]
    (curve,) = analysis.curves({"seeds": rows})
    assert (curve.exponent, curve.expected) == (pytest.approx(1.5), 1)
    assert analysis.worst_tenfold(curve.size, curve.seconds) == pytest.approx(10**1.5)


def test_the_worst_tenfold_ratio_is_the_worst_one():
    assert analysis.worst_tenfold([1, 10, 100, 1000], [1, 2, 60, 600]) == pytest.approx(30)
    assert math.isnan(analysis.worst_tenfold([1, 2], [1, 2]))


def test_seeds_agree_only_in_steps_epochs_and_regret_together():
    ours = runs([1.0, 2.0, 3.0])
    assert same_runs(ours, ours, "peer")["agreeing"] == 3
    assert same_runs(ours, runs([1.0, np.nan, 3.001]), "peer")["parted"] == [1, 2]
    found = same_runs(ours, runs([1.0, 2.0, 3.0], steps=(4, 6, 7), epochs=(2, 3, 3)), "peer")
    assert found["parted"] == [0, 1]
    assert with_failures(found, np.array([False, True, True]))["failures"] == 3


def test_a_shifted_mean_is_over_tolerance():
    ours = runs([1.0, 2.0, 3.0])
    assert not analysis.fault(row("float32", 1, **same_mean(ours, runs([3.0, 1.5, 2.0]), "peer")))
    assert analysis.fault(row("float32", 1, **same_mean(ours, runs([11.0, 12.0, 13.0]), "peer")))


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "met"),
        ({"seconds": 0.4}, "missed"),
        ({"failures": 1}, "case failed"),
        ({"error": math.nan, "tolerance": 1, "oracle": "peer"}, "case failed"),
    ],
)
def test_a_target_is_met_only_at_equal_accuracy(change, verdict):
    (target,) = analysis.targets({"headline": [row("levis_jax", 10, units=10), row("numba", 0.6) | change]})
    assert target.verdict == verdict


def test_cases_add_up_and_a_job_that_did_not_run_is_a_failure(tmp_path):
    skipped = run_job(Job("runs.headline", {}), Sizes(), tmp_path, time.monotonic() - 1)
    save_case(tmp_path, "headline", Sizes(), skipped)
    save_case(tmp_path, "dtype", Sizes(), [row("float64", 1)])
    faults = {case: list(map(analysis.fault, rows)) for case, rows in analysis.load(tmp_path).items()}
    assert faults == {"headline": ["not run: the suite reached --total-limit"], "dtype": [None]}
