"""Seeds that follow from results: fresh ones for each learner's best cell, and more until a goal is met."""

from collections.abc import Callable, Sequence

from levis_jax._host.errors import warn
from levis_jax.study.analysis.cells import Cell, stored_cell
from levis_jax.study.analysis.comparisons import relative_error
from levis_jax.study.analysis.results import Study
from levis_jax.study.analysis.tuning import best_cells
from levis_jax.study.running.schedules import Stages
from levis_jax.study.storage.store import Store

Run = Callable[[Sequence[int], range], None]  # runs some seeds of the cells at these places


def follow(stages: Stages, store: Store, run: Run) -> None:
    """Go on from the seeds that every cell has. The files decide each step, so resuming changes none."""
    going, goal, slots = list(Study(store).cells), stages.goal, store.manifest.shown
    if stages.tune:
        going = best_cells(going, stages.tune, "gap_regret")
    for count in goal.looks if goal else [stages.most]:
        seeds = range(stages.tune, stages.tune + count)
        # A goal is judged on all that a cell has, so a look that would leave some out is passed over.
        due = [cell for cell in going if count == stages.most or _reach(cell) <= seeds.stop]
        if not due:
            continue
        records = list(store.manifest.cells)
        for cell in due:
            records[slots[cell.index]] = records[slots[cell.index]].asking([seeds])
        store.update(store.manifest.changed(cells=records))
        run([cell.index for cell in due], seeds)
        for cell in due if goal else ():
            assert goal is not None
            grown = stored_cell(store, cell.index, slots[cell.index])
            error = relative_error(grown._from(stages.tune), goal.metric)
            if not error > goal.within:  # met, or NaN because a seed did not finish, which no more can mend
                going.remove(cell)
            elif count == stages.most:
                warn(
                    f"{cell._record.title}: at the cap of {count:,} seeds, the mean is only within "
                    f"{error:.1%}."
                )
    store.update(store.manifest.changed(undecided=False))


def _reach(cell: Cell) -> int:
    return max(part.stop for part in cell._record.requested)
