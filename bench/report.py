"""The results as text tables."""

from typing import Any

import pandas as pd

from bench import analysis
from bench.analysis import Row


def report(results: analysis.Results, *, verdicts: bool) -> str:
    """With `verdicts`, also the exponents and the targets."""
    rows = [(case, row) for case in results for row in results[case]]
    measured = [(case, row) for case, row in rows if "crash" not in row]
    tables = {"Measurements (times in seconds)": [_line(case, row) for case, row in measured]}
    tables["Before planning (seconds)"] = [
        {
            "case": case,
            "size": _text(row.get("size")),
            "build": row["build_seconds"],
            "solve": row.get("solve_seconds", float("nan")),
        }
        for case, row in measured
        if "build_seconds" in row
    ]
    if verdicts:
        tables["Scaling"] = [
            {"case": curve.case, "series": curve.series, "time of one": curve.unit}
            | {"exponent": curve.exponent, "expected": curve.expected}
            | {"worst tenfold": analysis.worst_tenfold(curve.size, curve.seconds)}
            for curve in analysis.curves(results)
        ]
        tables["Targets (set for the default sizes, in float64 on 2 CPU cores, or for an H100)"] = [
            target._asdict() for target in analysis.targets(results)
        ]
    parts = sorted({_machine(row["machine"]) for _, row in measured})
    for title, lines in tables.items():
        if lines:
            text = pd.DataFrame(lines).to_string(index=False, na_rep="", float_format="{:.4g}".format)
            parts.append(f"\n{title}\n{text}")
    faults = [(case, row, why) for case, row in rows if (why := analysis.fault(row))]
    parts += [
        f"\nFAILED {case}, {row['series']} {_text(row.get('size'))}: {why}" for case, row, why in faults
    ]
    return "\n".join(parts)


def _line(case: str, row: Row) -> dict[str, Any]:
    return {
        "case": case,
        "series": row["series"],
        "size": _text(row.get("size")),
        "compile": row.get("compile_seconds", float("nan")),
        "median": row["seconds"],
        "each": analysis.each(row),
        "of": f"{row['units']:,} {row['unit']}",
        "busy cores": round(row.get("busy_cores", float("nan")), 1),
        "peak GB": row.get("peak_bytes", float("nan")) / 1e9,
        "error": f"{row['error']:.1e}" if "error" in row else "",
        "agree": f"{row['agreeing']}/{row['checked']}" if "agreeing" in row else "",
        "failures": row["failures"],
    }


def _text(size: int | None) -> str:
    return "" if size is None else f"{size:,}"


def _machine(machine: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['device']} ({machine['platform']}), {versions}"
