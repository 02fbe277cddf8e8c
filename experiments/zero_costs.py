"""Zero costs with the floor ρ = K^(-1/3) (Theorem 5.4), beside ρ = 0."""

import numpy as np

from experiments.drawing import THEORY, legend_below, panels
from experiments.findings import Findings, mean_text, slope_text, table, trouble_text
from experiments.measures import at, exponent, finals
from levis_jax import study

SPECS = ("zero_costs",)


def analyse(results: study.Study) -> Findings:
    floored, bare = results.select(learner="ρ = K^(-1/3)"), results.select(learner="ρ = 0")
    episodes = np.array([cell.episodes for cell in floored])
    rows = [
        {
            "K": f"{cell.episodes:,}",
            "ρ": f"{cell['cost_floor']:g}",
            "Gap regret": mean_text(at(cell)),
            "Trouble": trouble_text([cell]),
            "Step limit": f"{other['max_steps']:,}",
            "ρ = 0: trouble": trouble_text([other]),
            "ρ = 0: seeds that ended 2 episodes": str(np.isfinite(at(other, 2)).sum()),
        }
        for cell, other in zip(floored, bare, strict=True)
    ]
    slopes = {
        f"Slope from {window[0].episodes:,} to {window[-1].episodes:,}": slope_text(
            exponent([cell.episodes for cell in window], finals(window))
        )
        for window in (floored[:2], floored[1:])
    }

    figure, (ax,) = panels("A ring that is free to walk", height=3.6)
    figure.set_figwidth(6.5)
    study.plot_sweep(floored, "episodes", ax=ax, metric="gap_regret", label="LEVIS with the floor", log=True)
    guide = at(floored[0]).mean() * (episodes / episodes[0]) ** (2 / 3)
    ax.plot(episodes, guide, label="$K^{2/3}$, through the first point", **THEORY)
    ax.set(xlabel="Episodes, $K$", ylabel="Gap regret", yscale="log")
    ax.autoscale()
    return Findings([table(rows), table([slopes])], legend_below(figure))
