"""What a user waits for: whole Python processes, from Enter to the exit, beside those of another commit."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import levis_jax as lj
from bench.analysis import Row
from bench.measure.clock import once
from bench.measure.packages import packages
from bench.runner import ROOT
from bench.sizes import Sizes

FADING = """
import jax, levis_jax as lj
from fading import Fading
jax.config.update("jax_enable_x64", True)
print(lj.simulate(lj.instances.hard(), Fading(), episodes=5000, seeds=4).gap_regret[:, -1])
"""
HOPEFUL = """
import jax, levis_jax as lj
from hopeful import Hopeful
jax.config.update("jax_enable_x64", True)
print(lj.simulate(lj.instances.gridworld(features="tabular"), Hopeful(), episodes=1000, seeds=8).steps)
"""
# The default study's programs and report, with next to nothing to simulate and nothing to draw.
COMMAND = ("-m", "levis_jax", "run", "--episodes", "30", "--no-figures", "--out", "study")
_CACHES = ("LEVIS_JAX_CACHE", "JAX_COMPILATION_CACHE_DIR")


def processes(sizes: Sizes, job: str) -> Iterator[Row]:
    """The job with an empty cache, and then again: for a learner, after an edit. The commits take turns."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = packages(sizes, Path(scratch))
        samples, said = defaultdict(list), defaultdict(set)
        for _ in range(max(sizes.process_repeats, 1)):
            for commit, package in folders.items():
                with tempfile.TemporaryDirectory() as home:
                    for state in ("cold", "edited" if job in ("fading", "hopeful") else "warm"):
                        seconds, output = _process(job, state, package, Path(home))
                        samples[commit, state].append(seconds)
                        said[commit, state].add(output)
    for (commit, state), times in samples.items():
        row = {"series": ", ".join(filter(None, (job, state, commit))), "job": job, "state": state}
        row |= {"commit": commit, "seconds": statistics.median(times), "samples": times}
        yield row | {"units": 1, "unit": "process", "failures": len(said[commit, state]) - 1}


def _process(job: str, state: str, package: Path, home: Path) -> tuple[float, str]:
    """Its time, and the results that it printed. Each cache is the default one of a new user."""
    environment = {name: text for name, text in os.environ.items() if name not in _CACHES}
    environment |= {"PYTHONPATH": str(package), "HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    learner = example("docs/own_learners.md", "# fading.py")
    (home / "fading.py").write_text(
        learner.replace("1 + 10 /", "1 + 12.0 /") if state == "edited" else learner
    )
    hopeful = example("docs/own_learners.md", "# hopeful.py")
    (home / "hopeful.py").write_text(
        hopeful.replace("(40)", "(41)").replace(" 40,", " 41,") if state == "edited" else hopeful
    )
    shutil.rmtree(home / "study", ignore_errors=True)
    scripts = {"readme": example("README.md", ""), "fading": FADING, "hopeful": HOPEFUL}
    arguments = COMMAND if job == "command" else ("-c", scripts[job])
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=home, env=environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - began
    if done.returncode:
        raise RuntimeError(done.stderr[-1000:])
    if job == "command":
        return seconds, str([cell.runs.steps.sum() for cell in lj.load(home / "study").cells])
    return seconds, done.stdout


def example(page: str, start: str) -> str:
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return next(block for block in blocks if block.startswith(start))


def other_sizes(sizes: Sizes, engine: str) -> Iterator[Row]:
    """After one call, 20 more with other episodes and seeds. Each stops early, which compiles the same."""
    compiled: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if event.endswith("backend_compile_duration") else None
    )
    ssp, learner = lj.instances.hard(), lj.Levis(3.0)
    episodes = np.geomspace(*((10, 10**6) if engine == "steps" else (10**7, 10**12)), 20).round()
    seeds = np.random.default_rng(0).permutation(np.geomspace(1, 10**4, 20).round())

    def calls(points: list[tuple[float, float]]) -> list[lj.Runs]:
        return [lj.simulate(ssp, learner, episodes=k, seeds=n, max_steps=20) for k, n in points]

    calls([(episodes[10], 1024)])
    first = len(compiled)
    runs, seconds = once(lambda: calls(list(zip(episodes, seeds, strict=True))))
    row = {"series": f"other sizes, {engine}", "seconds": seconds, "programs": len(compiled) - first}
    yield row | {"units": len(runs), "unit": "call", "failures": int(first == 0)}


def same_learner(sizes: Sizes) -> Iterator[Row]:
    """Calls after the first, for a compiled learner of the user's, with next to nothing to simulate."""
    guide: dict[str, Any] = {"__name__": "fading"}
    exec(example("docs/own_learners.md", "# fading.py"), guide)
    ssp, calls = lj.instances.hard(), max(sizes.process_repeats, 1)
    timed = [
        once(lambda: lj.simulate(ssp, guide["Fading"](), episodes=10, seeds=4)) for _ in range(1 + calls)
    ]
    row = {"series": "same learner", "seconds": statistics.median(seconds for _, seconds in timed[1:])}
    yield row | {"units": 1, "unit": "call", "failures": len({runs.steps.tobytes() for runs, _ in timed}) - 1}
