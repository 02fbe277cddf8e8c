"""Running each case's jobs, each in a child process, and keeping whatever they measured."""

import collections
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.analysis import Row, fault
from bench.cases import CASES, Job
from bench.sizes import Sizes

ROOT = Path(__file__).parent.parent
TURNS = "BENCH_TURNS"  # names the lock by which jobs that compile at once are timed in turn


def run_cases(cases: Sequence[str], sizes: Sizes, folder: Path) -> bool:
    """Whether every row of every case is sound."""
    deadline = time.monotonic() + sizes.total_limit
    found: dict[str, list[list[Row]]] = {case: [[] for _ in CASES[case](sizes)] for case in cases}
    saving = threading.Lock()

    def run_chain(chain: list[tuple[str, int, Job]]) -> None:
        scratch = Path(temporary, str(threading.get_ident()))  # two workers share no cache
        scratch.mkdir(exist_ok=True)
        for case, index, job in chain:
            began = time.monotonic()
            rows = found[case][index] = run_job(job, sizes, scratch, deadline)
            with saving:
                save_case(folder, case, sizes, [row for rows in found[case] for row in rows])
            outcome = f"{'FAILED' if any(map(fault, rows)) else 'ok'} in {time.monotonic() - began:.0f} s"
            print(f"{case} {job.arguments or ''}: {outcome}", file=sys.stderr)

    chains = collections.defaultdict(list)  # jobs that share compiled programs run in order
    for case in found:
        for index, job in enumerate(CASES[case](sizes)):
            chains[job.cache or (case, index)].append((case, index, job))
    with tempfile.TemporaryDirectory() as temporary:
        if sizes.workers <= 1:  # in this thread, where Ctrl-C stops it
            list(map(run_chain, chains.values()))
        else:
            with ThreadPoolExecutor(sizes.workers) as pool:
                list(pool.map(run_chain, chains.values()))
    return not any(fault(row) for jobs in found.values() for rows in jobs for row in rows)


def run_job(job: Job, sizes: Sizes, scratch: Path, deadline: float) -> list[Row]:
    """The job's rows. If it ends badly, one more row holds the cause under "crash"."""
    limit, output = min(sizes.job_limit, deadline - time.monotonic()), scratch / "rows.jsonl"
    output.write_text("")
    request = {"job": job._asdict(), "sizes": dataclasses.asdict(sizes), "output": str(output)}
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "NUMBA_CACHE_DIR": str(scratch / "numba")}
    environment |= dict(job.environment)
    if sizes.workers > 1:
        environment |= {TURNS: str(scratch.parent / "turns"), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    crash = "not run: the suite reached --total-limit"
    if limit > 0:
        try:
            child = subprocess.run(
                [sys.executable, "-m", "bench.child", json.dumps(request)],
                cwd=ROOT, env=environment, timeout=limit, capture_output=True, text=True, check=False,
            )  # fmt: skip
            crash = f"exit status {child.returncode}: {_ends(child.stderr)}" if child.returncode else ""
        except subprocess.TimeoutExpired:
            crash = f"stopped after {limit:.0f} s"
    rows = [json.loads(line) for line in output.read_text().split("\n")[:-1]]
    return [*rows, {"series": f"{job.function} {job.arguments}", "crash": crash}] if crash else rows


def save_case(folder: Path, case: str, sizes: Sizes, rows: list[Row]) -> None:
    """One file for each case, so that separate runs into one folder add up."""
    content = {"case": case, "sizes": dataclasses.asdict(sizes), "rows": rows}
    (folder / f"{case}.json").write_text(json.dumps(content, indent=1))


def _ends(text: str) -> str:
    """A native crash names its cause first, and a Python traceback last."""
    return text if len(text) <= 2000 else f"{text[:1000]}\n...\n{text[-1000:]}"
