"""Posterior sampling on the 3×4 grid, against its published curve."""

import numpy as np

from docs.tables import table
from experiments.drawing import legend_below, panels
from experiments.findings import Findings, mean_text, trouble_text
from experiments.measures import at, standard_error
from levis_jax import study

SPECS = ("posterior",)

# Jafarnia-Jahromi, Chen, Jain and Luo, "Posterior sampling-based online learning for the stochastic shortest
# path model" (UAI 2023), read from Figure 1. Episodes: the mean regret, and half of its 95% interval.
PUBLISHED = {100: (178, 22), 1000: (345, 32), 2000: (406, 42), 5000: (458, 88), 10_000: (548, 131)}
PUBLISHED_RUNS = 10


def distance(ours: np.ndarray, published: float) -> float:
    """Our mean minus theirs, in standard errors of a mean of as many runs as theirs, with our spread."""
    return float((ours.mean() - published) / standard_error(ours, runs=PUBLISHED_RUNS))


def analyse(results: study.Study) -> Findings:
    (cell,), rows = results.cells, []
    for episode, (mean, half) in PUBLISHED.items():
        ours = at(cell, episode, "regret")
        rows.append(
            {
                "K": f"{episode:,}",
                "Published, with its 95% interval": f"{mean} ± {half}",
                "Our regret": mean_text(ours),
                "Standard error of 10 runs": f"{standard_error(ours, runs=PUBLISHED_RUNS):.1f}",
                "Difference, in those errors": f"{distance(ours, mean):+.2f}".replace("-", "−"),
                "Trouble": trouble_text([cell]),
            }
        )

    figure, (ax,) = panels("Posterior sampling on the 3×4 grid", height=3.8)
    figure.set_figwidth(6.5)
    study.plot_regret(cell, ax=ax)
    means, halves = np.array(list(PUBLISHED.values())).T
    label = f"Published: mean of {PUBLISHED_RUNS} runs, with its 95% interval"
    ax.errorbar(list(PUBLISHED), means, halves, fmt="none", color="black", capsize=3)
    ax.plot(list(PUBLISHED), means, "o", color="black", label=label)
    ax.set_xscale("log")
    return Findings([table(rows)], legend_below(figure))
