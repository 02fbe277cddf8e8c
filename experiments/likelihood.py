"""What the options of `LikelihoodLevis` can gain."""

from docs.tables import table
from experiments.findings import Findings, mean_text, trouble_text
from experiments.learners import comparison
from experiments.measures import at
from levis_jax import study

SPECS = ("likelihood_limits", "likelihood_priors")


def analyse(hard: study.Study, others: study.Study) -> Findings:
    rows = [
        {"Problem": cells[0].problem}
        | {f"n₀ = {cell['prior_count']:g}": mean_text(at(cell)) for cell in cells}
        | {"Trouble": trouble_text(cells)}
        for name in dict.fromkeys(cell.problem for cell in others.cells)
        if (cells := others.select(problem=name))
    ]
    return Findings([comparison(hard.cells, [10**5, 10**9]), table(rows)])
