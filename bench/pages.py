"""The results as the tables of the docs."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from bench import analysis
from bench.analysis import Results, Row, each
from docs import tables

Lines = Iterator[dict[str, str]]


def publish(results: Results, folder: Path) -> None:
    """Write each table whose cases were all measured, with no fault."""
    sound = {case: rows for case, rows in results.items() if not any(map(analysis.fault, rows))}
    ready = {name: (make, cases) for name, (make, cases) in TABLES.items() if set(cases) <= sound.keys()}
    tables.fill(
        {
            name: tables.table(list(make({case: sound[case] for case in cases})))
            for name, (make, cases) in ready.items()
        }
    )
    if "scaling" in ready:
        shutil.copy(folder / "scaling.png", tables.FOLDER / "figures/bench_scaling.png")


def _two(number: float) -> str:
    """To two digits, which is all that a timing has."""
    rounded = float(f"{number:.2g}")
    return (f"{rounded:,.0f}" if abs(rounded) >= 10 else f"{rounded:#.2g}").replace("-", "−")


def _seconds(row: Row, key: str = "seconds") -> str:
    return f"{_two(row[key])} s" if key in row else ""


def _peak(row: Row) -> str:
    return f"{row['peak_bytes'] / 1e9:.2f} GB" if "peak_bytes" in row else ""


def _series(rows: list[Row], name: str) -> Row:
    return next(row for row in rows if row["series"] == name)


def _peers(results: Results) -> Lines:
    for case, rows in results.items():
        ours = _series(rows, "levis_jax")
        for row in rows:
            cores = 1 if row["series"] == "literal" else row["machine"]["cores"]
            ratio = each(row) * cores / (each(ours) * ours["machine"]["cores"])
            yield {"Case": f"`{case}`", "Code": row["series"], "Seeds": f"{row['units']:,}"} | {
                "Run": _seconds(row),
                "Compile": _seconds(row, "compile_seconds"),
                "Time per seed and core, over ours": _two(ratio),
            }


def _waiting(results: Results) -> Lines:
    own = {(row["job"], row["state"]): row for row in results["waiting"] if row.get("commit") == ""}
    for job, title in {
        "readme": "The README's snippet",
        "command": "`levis-jax run`",
        "fading": "`Fading`",
        "hopeful": "`Hopeful`, in plain Python",
    }.items():
        again = own[job, "edited" if job in ("fading", "hopeful") else "warm"]
        yield {"Process": title, "Empty cache": _seconds(own[job, "cold"]), "Again": _seconds(again)}
    same = next(row for row in results["waiting"] if row["series"] == "same learner")
    yield {"Process": "`Fading` unchanged, in the same process", "Again": _seconds(same)}


def _actions(results: Results) -> Lines:
    for row in results["plan_d"]:
        yield {"d": str(row["d"]), "Actions": f"{row['size']:,}", "A plan": f"{_two(1000 * each(row))} ms"}


def _leaps(results: Results) -> Lines:
    peers = {row["size"]: row for row in results["leaps"] if row["series"] == "numba"}
    for row in (row for row in results["leaps"] if row["series"] not in ("numba", "steps")):
        name = "The hard instance" if row["series"] == "leaps" else row["series"]
        peer = peers.get(row["size"]) if row["series"] == "leaps" else None
        yield {"Problem": name, "Episodes": f"{row['size']:,}", "Seeds": f"{row['units']:,}"} | {
            "Run": _seconds(row),
            "Compile": _seconds(row, "compile_seconds") if row["compile_seconds"] > 0.1 else "as above",
            "Times faster than Numba, per seed": _two(each(peer) / each(row)) if peer else "",
        }


def _inner(results: Results) -> Lines:
    times = {tuple(row["series"].split(", ")): each(row) for row in results["inner"]}
    for solver in dict.fromkeys(solver for _, solver in times):
        yield {"Solver": solver} | {
            problem.capitalize(): f"{_two(1e6 * time)} ({_two(times[problem, 'clarabel'] / time)})"
            for (problem, name), time in times.items()
            if name == solver
        }


def _solvers(results: Results) -> Lines:
    rows = results["mixture_d"]
    for series in dict.fromkeys(row["series"] for row in rows):
        yield {"d": series} | {str(x["size"]): _two(1e6 * each(x)) for x in rows if x["series"] == series}


def _scaling(results: Results) -> Lines:
    for curve in analysis.curves(results):
        last = np.diff(np.log(curve.seconds[-2:])) / np.diff(np.log(curve.size[-2:]))
        worst = analysis.worst_tenfold(curve.size, curve.seconds)
        yield {"Case": f"`{curve.case}`", "Timed": curve.series} | {
            "Against": f"{analysis.CURVES[curve.case][0]}: {curve.size[0]:,.0f} to {curve.size[-1]:,.0f}",
            "Exponent": _two(curve.exponent),
            "Last two sizes": _two(last[0]),
            "Expected": str(curve.expected).replace("-", "−"),
            "Worst tenfold": "" if np.isnan(worst) else _two(worst),
        }


def _states(results: Results) -> Lines:
    for row in results["sparse_states"][-2:]:
        times = {"Build": "build_seconds", "`solve`": "solve_seconds", "`evi`": "seconds"}
        yield (
            {"States": f"{row['size']:,}"}
            | {name: _seconds(row, key) for name, key in times.items()}
            | {"Peak memory": _peak(row)}
        )


def _phases(results: Results) -> Lines:
    rows = results["phases"]
    for fixed, changing in zip(rows[::2], rows[1::2], strict=True):
        yield {"Learner": f"`{fixed['series'].partition(',')[0]}`"} | {
            "A step, fixed": f"{_two(1e9 * each(fixed))} ns",
            "With ten phases": f"{_two(1e9 * each(changing))} ns",
            "Ratio": f"{each(changing) / each(fixed):.2f}",
        }


def _agent(results: Results) -> Lines:
    yield {row["series"].capitalize(): f"{_two(1e6 * each(row))} µs" for row in results["agent"]}


def _sizes(results: Results) -> Lines:
    for row in (row for rows in results.values() for row in rows):
        yield {"Case": row["series"], "Size": f"{row['units']:,} {row['unit']}s", "Time": _seconds(row)} | {
            "Peak memory": _peak(row)
        }


def _steps(results: Results) -> Lines:
    for row in results["steps"]:
        cores = min(row["seeds"], row["machine"]["cores"])
        yield {"Run": row["series"], "Seeds": str(row["seeds"]), "Steps": f"{row['units']:,}"} | {
            "Time": _seconds(row),
            "For a step, on one core": f"{_two(1e9 * each(row) * cores)} ns",
            "Set-up and compilation": _seconds(row, "compile_seconds"),
            "Gap regret": "" if np.isnan(row["regret"]) else f"{row['regret']:,.0f}",
        }


def _plans(results: Results) -> Lines:
    yield {f"`{row['series']}`": f"{_two(1e3 * each(row))} ms" for row in results["plans"]}


def _ways(results: Results) -> Lines:
    for row in results["ways"]:
        yield {"Way": f"`{row['series']}`", "Set-up and compilation": _seconds(row, "compile_seconds")} | {
            "Run": f"{_two(1e3 * row['seconds'])} ms"
        }


TABLES: dict[str, tuple[Callable[[Results], Lines], tuple[str, ...]]] = {
    "peers": (_peers, ("headline", "gridworld")),
    "waiting": (_waiting, ("waiting",)),
    "leaps": (_leaps, ("leaps",)),
    "inner": (_inner, ("inner",)),
    "solvers": (_solvers, ("mixture_d",)),
    "scaling": (_scaling, tuple(analysis.CURVES)),
    "states": (_states, ("sparse_states",)),
    "actions": (_actions, ("plan_d",)),
    "phases": (_phases, ("phases",)),
    "agent": (_agent, ("agent",)),
    "csv": (_sizes, ("csv", "readers")),
    "steps": (_steps, ("steps",)),
    "plans": (_plans, ("plans",)),
    "ways": (_ways, ("ways",)),
}
