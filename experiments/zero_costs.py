"""Zero costs with the floor ρ = K^(-1/3) (Theorem 5.4), beside ρ = 0."""

import numpy as np

from docs.tables import table
from experiments.drawing import THEORY, legend_below, panels
from experiments.findings import Findings, mean_text, slope_text, trouble_text
from experiments.measures import at, exponent, finals
from levis_jax import study

SPECS = ("zero_costs", "zero_costs_fare")


def analyse(ring: study.Study, fares: study.Study) -> Findings:
    floored, bare = ring.select(learner="ρ = K^(-1/3)"), ring.select(learner="ρ = 0")
    on_ring = [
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
    tuned, fixed = fares.select(problem="Fare 3ρ"), fares.select(problem="Fare 0.012")
    episodes = np.array([cell.episodes for cell in tuned])
    with_fare = [
        {
            "K": f"{cell.episodes:,}",
            "ρ": f"{cell['cost_floor']:g}",
            "Fare 3ρ": mean_text(at(cell)),
            "Over K^(2/3)": f"{at(cell).mean() / cell.episodes ** (2 / 3):.3f}",
            "Fare 0.012": mean_text(at(other)),
            "Trouble": trouble_text([cell, other]),
        }
        for cell, other in zip(tuned, fixed, strict=True)
    ]
    slope = {
        "Slope with the fare 3ρ, from 10⁶ to 10¹²": slope_text(exponent(episodes[2:], finals(tuned[2:])))
    }

    figure, (ax,) = panels("LEVIS with the floor $K^{-1/3}$", height=3.9)
    figure.set_figwidth(6.5)
    for cells, label in ((tuned, "Fare 3ρ"), (fixed, "Fare 0.012"), (floored, "The ring")):
        study.plot_sweep(cells, "episodes", ax=ax, metric="gap_regret", label=label, log=True)
    ax.plot(episodes, episodes ** (2 / 3), label="$K^{2/3}$", **THEORY)
    ax.set(xlabel="Episodes, $K$", ylabel="Gap regret", yscale="log")
    ax.autoscale()
    return Findings([table(on_ring), table(with_fare), table([slope])], legend_below(figure))
