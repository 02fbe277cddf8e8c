"""Problems with many actions, where backups are lazy, and whole runs beside those of another commit."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import levis_jax as lj
from bench.analysis import Row
from bench.measure.agreement import STANDARD_ERRORS, with_failures
from bench.measure.clock import memory, once
from bench.measure.packages import packages
from bench.measure.runs import failed
from bench.sizes import Sizes

SAMPLE = 64  # seeds, at least, for the mean and the spread that another commit's regret is held against
SCRIPT = """
import json, statistics, time, warnings, jax, numpy as np, levis_jax as lj
jax.config.update("jax_enable_x64", True)
warnings.simplefilter("ignore")
ssp = lj.instances.{problem}
learner = lj.{learner}
marks = np.unique(np.geomspace(10, {episodes}, 10).round().astype(int))

def timed(seeds={seeds}, **options):
    began = time.perf_counter()
    runs = lj.simulate(ssp, learner, episodes={episodes}, seeds=seeds, checkpoints=marks, **options)
    return time.perf_counter() - began, runs

compiling, samples = timed(max_steps=1)[0] - timed(max_steps=1)[0], []
while len(samples) < {repeats} and sum(samples) < {patience}:
    seconds, runs = timed()
    samples.append(seconds)
runs = timed({sample})[1] if {sample} > {seeds} else runs
print(json.dumps(dict(
    seconds=statistics.median(samples), samples=samples, compile_seconds=compiling,
    failures=int(np.sum((runs.status != 0) | (runs.covered & ~runs.optimistic))),
    regrets=runs.gap_regret[:, -1].tolist(),
)))
"""
_PAPER = "Levis(round(lj.solve(ssp).b_star, 9))"


def beside(sizes: Sizes, job: str) -> Iterator[Row]:
    """Each commit in a process of its own. Their runs part at ties, so their mean regrets are compared."""
    problem, learner, seeds, episodes = {
        "headline": ("hard()", _PAPER, sizes.seeds, sizes.episodes),
        "gridworld": (
            f"gridworld(rows={sizes.grid_side}, columns={sizes.grid_side})",
            _PAPER, sizes.grid_seeds, sizes.grid_episodes,
        ),
        "mixture": (f"random_mixture(actions={sizes.actions})", "TightLevis()", SAMPLE, sizes.grid_episodes),
        "hard": (f"hard(d={sizes.beside_d})", "TightLevis()", 2, sizes.grid_episodes),
    }[job]  # fmt: skip
    given = {"problem": problem, "learner": learner, "seeds": seeds, "episodes": episodes}
    with tempfile.TemporaryDirectory() as scratch:
        for commit, package in packages(sizes, Path(scratch)).items():
            script = SCRIPT.format(**vars(sizes) | given, sample=0 if commit else SAMPLE)
            environment = os.environ | {"PYTHONPATH": str(package)}
            row = json.loads(
                subprocess.check_output([sys.executable, "-c", script], cwd=scratch, env=environment)
            )
            regrets = np.array(row.pop("regrets"))
            if not commit:
                ours = regrets
            else:
                noise = ours.std(ddof=1) * np.sqrt(1 / len(ours) + 1 / len(regrets))
                error = abs(regrets.mean() - ours.mean()) / noise
                row |= {"oracle": "our mean", "error": error, "tolerance": STANDARD_ERRORS}
            row |= {"series": ", ".join(filter(None, (job, commit))), "job": job, "commit": commit} | given
            yield row | {"units": seeds, "unit": "seed", "regret": regrets.mean()}


def plans(sizes: Sizes, d: int) -> Iterator[Row]:
    """One seed of `TightLevis` on the hard instance, whose time is nearly all in its plans."""
    ssp = lj.instances.hard(d=d)

    def run() -> lj.Runs:
        return lj.simulate(ssp, lj.TightLevis(), episodes=sizes.grid_episodes)

    run()
    runs, seconds = min((once(run) for _ in range(max(sizes.repeats, 1))), key=lambda each: each[1])
    row = {"series": "plan", "size": ssp.model.actions, "d": d, "seconds": seconds} | memory()
    yield with_failures(row | {"units": runs.epochs[0], "unit": "plan"}, failed(runs))


def long_run(sizes: Sizes, learner: str) -> Iterator[Row]:
    """From building the problem to the result, with the compilation."""
    chosen = lj.Levis(3.0) if learner == "Levis" else getattr(lj, learner)()
    size = {"episodes": sizes.leap_grid_episodes, "seeds": sizes.curve_seeds}
    runs, seconds = once(lambda: lj.simulate(lj.instances.hard(d=sizes.largest_d), chosen, **size))
    row = {"series": learner, "seconds": seconds, "units": len(runs.seeds), "unit": "seed"} | memory()
    row |= {"mean_epochs": runs.epochs.mean(), "regret": runs.gap_regret[:, -1].mean()}
    yield with_failures(row, failed(runs))
