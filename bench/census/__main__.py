"""Compile for an H100 with no GPU, and count the launches, waits for the host and bytes of whole runs.

The exit status is 1 if a program does not compile, or if a count passes its limit in limits.toml.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import jax
from joblib import cpu_count

from bench.census.checks import check
from bench.census.programs import PROGRAMS

SHORT = (
    "hard",
    "leaps, UniformRandom in float64",
    "steps, QLearning in float32",
    "evi, projected_gradient in float32",
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.census", description=__doc__)
    parser.add_argument("--short", action="store_true", help="the main job and three more programs, as in CI")
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, metavar="NAME")
    options = parser.parse_args(arguments)
    names = options.only or (SHORT if options.short else PROGRAMS)

    # For the workers: a GPU that is there stays unused, and XLA does not say at each sort that it has none.
    os.environ |= {"JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "2", "LEVIS_JAX_CACHE": "off"}
    print(f"Compiling for an H100 with JAX {jax.__version__}", flush=True)
    failures = 0
    with ProcessPoolExecutor(min(cpu_count(), 8), multiprocessing.get_context("spawn")) as pool:
        for sound, text in pool.map(check, names):
            failures += not sound
            print(text, flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
