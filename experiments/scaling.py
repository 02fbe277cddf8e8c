"""Regret against d, B* and c_min (Theorem 5.2), and against the explicit bound of Theorem 6.1."""

import numpy as np

import levis_jax as lj
from experiments.bounds import regret_bound
from experiments.drawing import THEORY, legend_below, panels, tick_at
from experiments.findings import Findings, slope_text, table, trouble_text
from experiments.measures import at, exponent, finals
from levis_jax import study

SPECS = ("scaling",)

# The problem's label: its parameter, its name, and its powers in the two terms of equation (5.1).
SWEEPS = {
    "dimension": ("d", "d", "1", "2"),
    "value": ("b_star", "B*", "1.5", "2"),
    "cost": ("cost", "c_min", "−0.5", "−1"),
}
AXES = {"d": "Dimension, $d$", "b_star": "Optimal cost, $B_*$", "cost": r"Cost of a step, $c_{\min}$"}


def seed_bounds(cell: study.Cell) -> np.ndarray:
    """Theorem 6.1 for each seed."""
    settings = {name: cell[name] for name in ("d", "value_bound", "ridge", "failure_probability")}
    return regret_bound(cell.runs.steps, b_star=cell.b_star, **settings)


def uniform_regret(cell: study.Cell) -> float:
    """The expected regret of random play on the cell's problem."""
    ssp = lj.instances.hard(**{name: cell[name] for name in ("d", "b_star", "gap", "cost")})
    uniform = np.full((ssp.model.states, ssp.model.actions), 1 / ssp.model.actions)
    return cell.episodes * (lj.evaluate(ssp, uniform).start_value - cell.optimal_value)


def analyse(results: study.Study) -> Findings:
    figure, axes = panels("(a)", "(b)", "(c)", height=3.6, sharey=True)
    rows = []
    for ax, (label, (parameter, name, first, second)) in zip(axes, SWEEPS.items(), strict=True):
        cells = results.select(problem=label)
        x, bounds = [cell[parameter] for cell in cells], np.column_stack([seed_bounds(c) for c in cells])
        used = np.column_stack([at(cell, metric="regret") for cell in cells]) / bounds
        rows.append(
            {
                "Parameter": f"{name} from {min(x):g} to {max(x):g}",
                "Power, all points": slope_text(exponent(x, finals(cells))),
                "Power, last two": slope_text(exponent(x[-2:], finals(cells[-2:]))),
                "In the √K term": first,
                "In the other term": second,
                "Largest regret / bound of any seed": f"{used.max():.4f}",
                "Trouble": trouble_text(cells),
            }
        )
        study.plot_sweep(cells, parameter, ax=ax, metric="gap_regret")
        ax.plot(x, bounds.mean(axis=0), label="Theorem 6.1, mean over the seeds' own $T$", **THEORY)
        ax.plot(
            x, [uniform_regret(cell) for cell in cells], ":", color="#D55E00", label="Uniform random, exact"
        )
        ax.set(xscale="log", yscale="log", xlabel=AXES[parameter], ylabel="")
        tick_at(ax, x)
    axes[0].set_ylabel(f"Gap regret at $K$ = {results.cells[0].episodes:,}")
    return Findings([table(rows)], legend_below(figure))
