"""Finding an experiment by name, and running it."""

import importlib
from pathlib import Path

from experiments.findings import Findings
from levis_jax import study

NAMES = (
    "figure1",
    "guarantees",
    "zero_costs",
    "lower_bound",
    "triggers",
    "radius_scale",
    "learners",
    "baselines",
    "likelihood",
    "anytime",
    "tabular",
    "posterior",
    "tabular_baselines",
    "misfit",
    "changing",
)
FOLDER = Path(__file__).parent
CHUNK = 250  # studies of 250, 1,000 and 2,000 seeds then share compiled programs


def specs(name: str) -> list[Path]:
    return [FOLDER / f"{stem}.toml" for stem in importlib.import_module(f"experiments.{name}").SPECS]


def run(name: str, out: Path) -> Findings:
    """Run the seeds that `out` does not have yet, and analyse all of them."""
    studies = [study.run(spec, out=out / spec.stem, chunk_size=CHUNK, progress=True) for spec in specs(name)]
    with study.figure_style():
        return importlib.import_module(f"experiments.{name}").analyse(*studies)
