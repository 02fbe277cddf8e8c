"""Whether two implementations gave the same runs, seed by seed."""

from typing import Any

import numpy as np

from bench.analysis import Row

REGRET_TOLERANCE = 1e-9  # a share of the regret, which allows for another order of summation
STANDARD_ERRORS = 4.0


def relative(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.abs(found - expected) / np.maximum(np.abs(expected), 1)


def same_runs(ours: Any, theirs: Any, oracle: str, *, metric: str = "gap_regret") -> Row:
    """Compares the first seeds of `ours` with all those of `theirs`. A NaN never agrees."""
    count = len(theirs.steps)
    error = relative(getattr(ours, metric)[:count, -1], getattr(theirs, metric)[:, -1])
    same = (ours.steps[:count] == theirs.steps) & (ours.epochs[:count] == theirs.epochs)
    same &= error <= REGRET_TOLERANCE
    return {
        "oracle": oracle,
        "error": error.max(),
        "tolerance": REGRET_TOLERANCE,
        "checked": count,
        "agreeing": same.sum(),
        "parted": np.flatnonzero(~same).tolist(),
    }


def same_mean(ours: Any, theirs: Any, oracle: str) -> Row:
    """For float32, where ties fall differently and seeds part: the mean regret, in standard errors."""
    row = same_runs(ours, theirs, oracle)
    found, expected = ours.gap_regret[: row["checked"], -1], theirs.gap_regret[:, -1]
    noise = np.sqrt((found.var() + expected.var()) / len(found)) + 1e-5 * abs(expected.mean())
    error = abs(found.mean() - expected.mean()) / noise
    return row | {
        "error": error,
        "tolerance": STANDARD_ERRORS,
        "parted": [],
        "oracle": f"the mean of {oracle}",
    }


def with_failures(row: Row, failed: np.ndarray) -> Row:
    """Counts the seeds that failed[seeds] or parted from the oracle."""
    return row | {"failures": len(np.union1d(np.flatnonzero(failed), row.get("parted", [])))}
