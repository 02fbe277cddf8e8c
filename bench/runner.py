"""Running a case's jobs, one child process at a time, and keeping whatever they measured."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from bench.cases import Job
from bench.sizes import Sizes

Row = dict[str, Any]
ROOT = Path(__file__).parent.parent


def run_job(job: Job, sizes: Sizes, scratch: Path, deadline: float) -> list[Row]:
    """The job's rows. If it ends badly, one more row holds the cause under "crash"."""
    limit, output = min(sizes.job_limit, deadline - time.monotonic()), scratch / "rows.jsonl"
    output.write_text("")
    request = {"job": job._asdict(), "sizes": dataclasses.asdict(sizes), "output": str(output)}
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "NUMBA_CACHE_DIR": str(scratch / "numba")}
    crash = "not run: the suite reached --total-limit"
    if limit > 0:
        try:
            child = subprocess.run(
                [sys.executable, "-m", "bench.child", json.dumps(request)],
                cwd=ROOT, env=environment, timeout=limit, capture_output=True, text=True, check=False,
            )  # fmt: skip
            crash = f"exit status {child.returncode}: {child.stderr[-2000:]}" if child.returncode else ""
        except subprocess.TimeoutExpired:
            crash = f"stopped after {limit:.0f} s"
    rows = [json.loads(line) for line in output.read_text().split("\n")[:-1]]
    return [*rows, {"series": f"{job.function} {job.arguments}", "crash": crash}] if crash else rows


def save_case(folder: Path, case: str, sizes: Sizes, rows: list[Row]) -> None:
    """One file for each case, so that separate runs into one folder add up."""
    content = {"case": case, "sizes": dataclasses.asdict(sizes), "rows": rows}
    (folder / f"{case}.json").write_text(json.dumps(content, indent=1))
