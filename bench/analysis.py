"""From rows to verdicts: what failed, how each curve grows, and where the targets stand."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.cases import CASES

Row = dict[str, Any]  # `bench.measure` lists the keys
Results = dict[str, list[Row]]

# For each curve: what its size counts, and the expected exponent of each series, by its first word.
CURVES = {
    "hard_d": ("actions, 2^(d - 1)", {"run": 1}),
    "plan_d": ("actions, 2^(d - 1)", {"plan": 1}),
    "mixture_d": ("d", {"arc": 3, "projected_gradient": 2}),  # up to d steps of d², against steps of d²
    "sparse_states": ("states", {"sweep": 1}),
    "dense_states": ("states", {"sweep": 2}),
    "seeds": ("seeds", {"run": 1}),
    "episodes": ("episodes", {"run": 1}),
    "devices": ("devices", {"run": -1}),
}
RELEASED, GAINS = "3b8595b", {"headline": 1.5, "gridworld": 1.25, "mixture": 5, "hard": 100}  # at least
# The most that one series of a case may take for each unit, over another.
RATIOS = {
    ("steps", "QLearning, racetrack"): ("QLearning, racetrack, Numba", 3),
    ("steps", "QLearning, 100×100 grid"): ("QLearning, 30×30 grid", 2),
    ("steps", "A user's Q-learning, 100×100 grid"): ("A user's Q-learning, 30×30 grid", 2),
    ("steps", "RealTimeBetting, Taxi"): ("Betting, Taxi", 1 / 30),
    ("steps", "RealTimeBetting, racetrack"): ("RealTimeBetting, racetrack, Numba", 10),
    ("plans", "LikelihoodLevis"): ("Levis", 2),
    ("plans", "AnytimeLevis"): ("LikelihoodLevis", 1),
    ("plans", "LinearPosteriorSampling"): ("Levis", 2),
    ("python", "a StepLearner"): ("a loop by hand", 1.5),
}


class Curve(NamedTuple):
    case: str
    series: str
    size: np.ndarray  # [points], ascending
    seconds: np.ndarray  # [points]: of a whole run, or else of one solve or sweep
    peak_bytes: np.ndarray  # [points]
    unit: str

    @property
    def expected(self) -> int:
        return CURVES[self.case][1][self.series.split(",")[0]]

    @property
    def exponent(self) -> float:
        return np.polyfit(np.log(self.size), np.log(self.seconds), 1)[0]


class Target(NamedTuple):
    name: str
    measured: float
    bound: str  # "at least" or "at most"
    limit: float
    verdict: str


def load(folder: Path) -> Results:
    paths = {case: folder / f"{case}.json" for case in CASES}
    return {case: json.loads(path.read_text())["rows"] for case, path in paths.items() if path.exists()}


def fault(row: Row) -> str | None:
    """Why the row fails, if it does."""
    if "crash" in row:
        return row["crash"]
    if "error" in row and not row["error"] <= row["tolerance"]:
        return f"the error against {row['oracle']} is {row['error']:.3g}, over {row['tolerance']:.3g}"
    return f"{row['failures']} failed or disagreed" if row["failures"] else None


def each(row: Row) -> float:
    """Seconds for one seed, solve or sweep."""
    return row["seconds"] / max(row["units"], 1)


def curves(results: Results) -> Iterator[Curve]:
    """Those with at least two sizes."""
    for case in CURVES:
        rows = sorted(
            (row for row in results.get(case, []) if "crash" not in row), key=lambda row: row["size"]
        )
        for series in sorted({row["series"] for row in rows}):
            own = [row for row in rows if row["series"] == series]
            unit = "run" if own[0]["unit"] == "seed" else own[0]["unit"]
            points = [(r["size"], r["seconds"] if unit == "run" else each(r), r["peak_bytes"]) for r in own]
            if own[0]["size"] < own[-1]["size"]:
                yield Curve(case, series, *np.transpose(points), unit)


def worst_tenfold(size: np.ndarray, cost: np.ndarray) -> float:
    """The largest cost(10·x) / cost(x), with the curve straight between points on log axes, or else NaN."""
    x, y = np.log10(size), np.log10(cost)
    starts = np.union1d(x, x - 1)
    starts = starts[(starts >= x[0] - 1e-9) & (starts + 1 <= x[-1] + 1e-9)]
    return 10 ** np.max(np.interp(starts + 1, x, y) - np.interp(starts, x, y)) if len(starts) else math.nan


def targets(results: Results) -> Iterator[Target]:
    """Those that the results speak to. Each ratio is within one case, and so from one run."""
    rows = {(case, row["series"]): row for case in results for row in results[case] if "crash" not in row}

    def judge(name: str, case: str, measured: float, bound: str, limit: float) -> Target:
        met = measured >= limit if bound == "at least" else measured <= limit
        verdict = "case failed" if any(map(fault, results[case])) else "met" if met else "missed"
        return Target(name, measured, bound, limit, verdict)

    for (case, series), row in rows.items():
        ours = rows.get((case, "levis_jax"))
        against, most = RATIOS.get((case, series), ("", 0))
        if other := rows.get((case, against)):
            yield judge(
                f"{series}: time over that of {against}", case, each(row) / each(other), "at most", most
            )
        if (case, series) == ("steps", "RealTimeBetting, racetrack"):
            yield judge(f"{series}: peak GB", case, row["peak_bytes"] / 1e9, "at most", 1)
        if "own_seconds" in row:
            outside = 1 - row["own_seconds"] / row["seconds"]
            yield judge(f"{series}: share outside the learner", case, outside, "at most", 1 / 3)
        if ours and series == "literal":
            ratio = each(row) / (each(ours) * ours["machine"]["cores"])
            yield judge(f"{case}: times faster than literal, per core", case, ratio, "at least", 1000)
        if (case, series) == ("readme", "pasted") and (tuned := rows.get((case, "tuned"))):
            yield judge("readme: time over the tuned call's", case, each(row) / each(tuned), "at most", 1.3)
        if case == "workarounds" and series != "all" and (whole := rows.get((case, "all"))):
            gain = max(row[key] / whole[key] for key in ("seconds", "compile_seconds"))
            yield judge(f"{series}: run or compilation over that with it", case, gain, "at least", 1.05)
        if (case, series) == ("leaps", "leaps") and (steps := rows.get((case, "steps"))):
            name = f"leaps: time of {row['size']:.0e} episodes over that of {steps['size']:.0e} by steps"
            yield judge(name, case, each(row) / each(steps), "at most", 10)
        if (case, series) == ("leaps", "3×4 grid"):
            yield judge(
                "leaps, 3×4 grid: CPU seconds a seed", case, each(row) * row["busy_cores"], "at most", 0.3
            )
        if ours and series == "numba":
            yield judge(f"{case}: time over Numba's", case, each(ours) / each(row), "at most", 2)
        if case == "inner" and "levis_jax" in series:
            problem = series.split(",")[0]
            others = {s: r for (c, s), r in rows.items() if c == case and "levis_jax" not in s}
            if best := min((r for s, r in others.items() if s.startswith(problem)), key=each, default=None):
                name = f"inner, {series}: times faster than {best['series'].split(', ')[1]}"
                yield judge(name, case, each(best) / each(row), "at least", 200)
        if case == "compile":
            limit = 10 if series == "cold" else 2
            yield judge(f"compile, {series}: seconds", case, row["compile_seconds"], "at most", limit)
        if case == "waiting" and "programs" in row:
            yield judge(f"{series}: pairs of programs compiled", case, row["programs"] / 2, "at most", 3)
        elif (case, series) == ("waiting", "same learner"):
            yield judge("a user's learner, called again: seconds", case, row["seconds"], "at most", 0.5)
        elif case == "waiting" and row["commit"] and row["job"] == "readme":
            own = rows[case, f"readme, {row['state']}"]
            yield judge(f"{series}: our time over its", case, each(own) / each(row), "at most", 1.15)
        if case == "command":
            yield judge(f"command, {series}: seconds", case, row["seconds"], "at most", 30)
        if case in ("command", "tabular", "cliff", "problem"):
            limit = 1 if case in ("tabular", "cliff") else 2
            yield judge(f"{case}, {series}: peak GB", case, row["peak_bytes"] / 1e9, "at most", limit)
        if case == "throughput" and series == "float64" and row["machine"]["platform"] == "gpu":
            name = f"{row['units']:,} seeds of {row['episodes']:,} episodes: seconds"
            yield judge(name, case, row["seconds"], "at most", 15)
            if other := rows.get((case, "baseline")):
                yield judge(
                    "throughput: time over the baseline's", case, each(row) / each(other), "at most", 3
                )
        if case == "beside" and row["commit"] == RELEASED:
            own, job = rows[case, row["job"]], row["job"]
            yield judge(f"{series}: its time over ours", case, each(row) / each(own), "at least", GAINS[job])
        if case == "largest_d":
            yield judge(f"largest_d, {series}: minutes", case, row["seconds"] / 60, "at most", 10)
            yield judge(f"largest_d, {series}: peak GB", case, row["peak_bytes"] / 1e9, "at most", 4)
        if case == "host":
            yield judge(f"host, {series}: seconds", case, row["seconds"], "at most", 6)
            yield judge(f"host, {series}: peak GB", case, row["peak_bytes"] / 1e9, "at most", 2)
        if (case, series) == ("truths", "many") and (one := rows.get((case, "one"))):
            yield judge("truths: time over that of one", case, each(row) / each(one), "at most", 3)
        if case == "phases" and (fixed := rows[case, series.replace("ten phases", "fixed")]) is not row:
            yield judge(
                f"{series}: a step, over a fixed problem's", case, each(row) / each(fixed), "at most", 1.2
            )
        if case == "agent":
            yield judge(f"agent, {series}: µs a step", case, 1e6 * each(row), "at most", 100)
    for case, _, size, seconds, peak, _ in curves(results):
        if case == "plan_d":
            yield judge(
                "plan_d: steepest slope",
                case,
                max(np.diff(np.log(seconds)) / np.diff(np.log(size))),
                "at most",
                1.2,
            )
        if case in ("seeds", "episodes", "sparse_states") and size[-1] >= 10 * size[0]:
            yield judge(f"{case}: worst tenfold time", case, worst_tenfold(size, seconds), "at most", 12)
            if case == "sparse_states":
                yield judge(f"{case}: worst tenfold memory", case, worst_tenfold(size, peak), "at most", 15)
                yield judge(f"{case}: peak GB", case, peak.max() / 1e9, "at most", 4)
