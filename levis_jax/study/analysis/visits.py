"""Where regret comes from: the pairs that cost most."""

from collections.abc import Iterator

import numpy as np

from levis_jax._host.errors import StudyError
from levis_jax._host.scalars import check_count
from levis_jax.bounds import LowerBound
from levis_jax.problems import SSP, solve
from levis_jax.study.analysis.cells import Cell, Source, as_cell
from levis_jax.study.analysis.markup import markdown_table, plus_minus, written
from levis_jax.study.analysis.notes import seed_count, trouble


def visits_and_regret(ssp: SSP, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's mean visits and mean gap regret, as two arrays [S, A]."""
    best, total = solve(ssp), np.zeros(ssp.cost.shape)
    gap = np.where(ssp.model.available, best.q - best.value[:, None], 0)
    if not cell.count:
        raise StudyError(f"{cell!r} has no finished seeds yet.")
    for runs in cell.chunks():
        if runs.visits is None:
            raise StudyError(
                "These runs have no visits. Pass visits=True to simulate, or set visits = true in the spec."
            )
        regret, fits = runs.gap_regret[:, -1], runs.visits.shape[1:] == gap.shape
        if not fits or np.any(np.abs(np.tensordot(runs.visits, gap) - regret) > 1e-4 * regret + 1e-6):
            raise StudyError(
                "These runs are not all of this problem: their visits times its gaps are not their regret."
            )
        total += runs.visits.sum(axis=0)
    return total / cell.count, gap * total / cell.count


def names_of(ssp: SSP) -> Iterator[list[str]]:
    """Those of its states, and then those of its actions. Without names, they go by their numbers."""
    for names, count in zip((ssp.state_names, ssp.action_names), ssp.cost.shape, strict=True):
        yield [str(name) for name in (range(count) if names is None else names)]


def visit_table(ssp: SSP, source: Source, *, bound: LowerBound | None = None, rows: int = 10) -> str:
    """The pairs with the most gap regret, in Markdown, by their names if the problem has any.

    Args:
        ssp: the problem that was run.
        source: a result of `simulate`, or a cell, with visits.
        bound: from `lower_bound`, to show the visits that it asks for by the last episode.
        rows: the most pairs to name. The others share one row.

    Raises:
        StudyError: there are no visits, or they are of another problem.
    """
    check_count("rows", rows)
    cell = as_cell(source)
    visits, regret = visits_and_regret(ssp, cell)
    episodes, order = cell.episodes, np.argsort(-regret, axis=None, kind="stable")
    columns = {"Visits": visits, "Gap regret": regret}
    if bound is not None:
        columns["Visits that the bound asks for"] = bound.visits * np.log(episodes)
    order = order[regret.flat[order] > 0]
    lines = [["State", "Action", "Gap", *columns, "Share of the regret"]]
    states, actions = names_of(ssp)
    for pairs in filter(len, [*order[:rows, None], order[rows:]]):
        pair = state, action = np.divmod(pairs[0], ssp.model.actions)
        front = [written(name, "markdown") for name in (states[state], actions[action])]
        front.append(plus_minus(regret[pair] / visits[pair]))
        sums = [plus_minus(x.flat[pairs].sum()) for x in columns.values()]
        share = f"{regret.flat[pairs].sum() / regret.sum():.1%}"
        lines.append([*(front if len(pairs) == 1 else [f"{len(pairs):,} others", "", ""]), *sums, share])
    said = f"Means of {seed_count([cell.count])}, after {episodes:,} episodes."
    said += "".join(f" Seeds: {each}. None is left out." for each in trouble([cell]))
    if bound is not None:
        said += f" The bound's visits are those of C·ln K, with {str(bound).splitlines()[0]}"
    return f"{markdown_table(lines, text_columns=2)}\n\n{said}\n"
