"""LEVIS with tabular features against random play, on the gridworld."""

from experiments.findings import Findings
from experiments.learners import comparison
from levis_jax import study

SPECS = ("tabular",)


def analyse(results: study.Study) -> Findings:
    return Findings([comparison(results.cells, [100, 1000])])
