"""Coverage and optimism (Lemma 6.3), and the number of epochs (Lemma C.1)."""

from docs.tables import table
from experiments.bounds import epoch_bound
from experiments.findings import Findings, mean_text, share_text, trouble_text
from levis_jax import study

SPECS = ("guarantees",)


def analyse(results: study.Study) -> Findings:
    rows = []
    for cell in results.cells:
        runs, found = cell.runs, study.counts(cell)
        bound = epoch_bound(runs.steps, d=cell["d"], b_star=cell.b_star, ridge=cell["ridge"])
        rows.append(
            {
                "K": f"{cell.episodes:,}",
                "Covered": share_text(found.covered, found.seeds),
                "Optimistic": share_text(found.optimistic, found.seeds),
                "Epochs": mean_text(runs.epochs),
                "Lemma C.1, mean": f"{bound.mean():.0f}",
                "Largest epochs / bound": f"{(runs.epochs / bound).max():.2f}",
                "Trouble": trouble_text([cell]),
            }
        )
    return Findings([table(rows)])
