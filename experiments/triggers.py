"""Both triggers of line 9 against the determinant's alone."""

from docs.tables import table
from experiments.drawing import legend_below, panels
from experiments.findings import Findings, mean_text, trouble_text
from experiments.measures import at
from levis_jax import study

SPECS = ("triggers",)


def analyse(results: study.Study) -> Findings:
    both, alone = results.cell(time_trigger=True), results.cell(time_trigger=False)
    row = {
        "": "Determinant alone − both, seed by seed",
        "Gap regret": mean_text(at(alone) - at(both)),
        "Epochs": mean_text(alone.runs.epochs - both.runs.epochs),
        "Trouble": trouble_text(results.cells),
    }

    figure, (regret, difference) = panels("(a) Gap regret", "(b) Seed by seed", height=3.6)
    study.plot_regret([both, alone], ax=regret, metric="gap_regret")
    regret.ticklabel_format(scilimits=(0, 0), useMathText=True)
    study.plot_difference(alone, both, ax=difference, metric="gap_regret", color="black")
    difference.set(xscale="log", xlim=(100, None))
    return Findings([table([row])], legend_below(figure))
