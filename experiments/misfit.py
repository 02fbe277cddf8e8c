"""Regret against the size of the features' misfit."""

import numpy as np

from docs.tables import table
from experiments.drawing import legend_below, panels
from experiments.findings import Findings, mean_text, trouble_text
from experiments.measures import at
from levis_jax import study

SPECS = ("misfit",)


def analyse(results: study.Study) -> Findings:
    labels = dict.fromkeys(cell.learner for cell in results.cells)
    sweeps = {label: results.select(learner=label) for label in labels}
    rows = [
        {"Misfit": f"{cells[0].misfit:.3g}"}
        | {cell.learner: mean_text(at(cell)) for cell in cells}
        | {f"Trouble, {cell.learner}": trouble_text([cell]) for cell in cells[:2]}
        for cells in zip(*sweeps.values(), strict=True)
    ]
    episodes = results.cells[0].episodes
    figure, (whole, late) = panels(f"(a) All {episodes:,} episodes", "(b) Their second half", height=3.6)
    for label, cells in sweeps.items():
        sizes, end = [cell.misfit for cell in cells], np.column_stack([at(cell) for cell in cells])
        rate = (end - np.column_stack([at(cell, episodes // 2) for cell in cells])) / (episodes // 2)
        for ax, values in ((whole, end), (late, rate)):
            name = f"{label}: mean of {cells[0].count:,} truths"
            study.plot_estimate(sizes, study.mean_interval(values), ax=ax, label=name, marker="o")
    whole.set(xlabel="Misfit", ylabel="Gap regret", yscale="log")
    late.set(xlabel="Misfit", ylabel="Gap regret per episode")
    return Findings([table(rows)], legend_below(figure))
