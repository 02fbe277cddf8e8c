"""How a study's manifest takes in a changed spec, or another study. No file moves, and no slot is reused."""

import collections
import warnings
from typing import Any

from levis_jax._host.errors import StudyError
from levis_jax.study.storage import ranges
from levis_jax.study.storage.identity import Catalogue, differences, problem_differences, summary
from levis_jax.study.storage.manifest import CellRecord, Manifest, Part


def grown(stored: Manifest, new: Manifest) -> Manifest:
    """The study that shows the cells of `new`, under their labels. Stored cells that it lacks are retired."""
    cells, shown = list(stored.cells), []
    for slot, cell in zip(Catalogue(stored).slots(new.cells), new.cells, strict=True):
        shown.append(len(cells) if slot is None else slot)
        if slot is None:
            cells.append(cell.model_copy(update={"replayed": {}}))
        else:
            cells[slot] = _renewed(cells[slot], cell)
    if min(shown) < len(stored.cells):
        _warn_of_versions(stored, new)
    return _pooled(new, stored).changed(id=stored.id, cells=cells, shown=shown)


def joined(stored: Manifest, other: Manifest) -> Manifest:
    """The study that shows the cells of both. Where they share a cell or a problem, its first label stays."""
    cells, shown = list(stored.cells), list(stored.shown)
    theirs = [other.cells[slot] for slot in other.shown]
    problems = {cells[slot].problem.title: cells[slot].problem for slot in shown}
    by_content = {part.hashes.get("content"): part for part in reversed(problems.values())}
    for slot, cell in zip(Catalogue(stored).slots(theirs), theirs, strict=True):
        if slot is None:
            unknown = cell.problem.title not in problems
            problem = (
                by_content.get(cell.problem.hashes.get("content"), cell.problem) if unknown else cell.problem
            )
            shown.append(len(cells))
            cells.append(cell.model_copy(update={"problem": problem}))
        else:
            looks = {"looks": max(cells[slot].looks, cell.looks), "goal": cells[slot].goal or cell.goal}
            cells[slot] = cells[slot].asking(cell.requested).model_copy(update=looks)
            if slot not in stored.shown:
                shown.append(slot)
    _require_clear_titles([cells[slot] for slot in shown])
    _warn_of_versions(stored, other)
    groups: dict[str, dict[int, list[int]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for slot in shown:
        groups[cells[slot].problem.title][cells[slot].episodes].append(slot)
    shown = [slot for horizons in groups.values() for slots in horizons.values() for slot in slots]
    return _pooled(stored, other).changed(cells=cells, shown=shown)


def alone(manifest: Manifest) -> Manifest:
    """Without its retired cells, for a new folder."""
    cells = [manifest.cells[slot] for slot in manifest.shown]
    return manifest.changed(cells=cells, shown=list(range(len(cells))))


def _renewed(old: CellRecord, new: CellRecord) -> CellRecord:
    """`new`, with the seeds of `old`, and with whatever a later version wrote there."""

    def unknown(record: Part | CellRecord) -> dict[str, Any]:
        return record.model_extra or {}

    parts = {
        role: getattr(new, role).model_copy(update=unknown(getattr(old, role)))
        for role in ("problem", "learner")
    }
    cell = new.asking(old.requested).model_copy(
        update=unknown(old) | parts | {"token": old.token, "replayed": {}}
    )
    # A count that a goal chose stays chosen by the data, until a fixed count covers it.
    if old.goal and (new.goal or ranges.size(cell.requested) > ranges.size(new.requested)):
        return cell.model_copy(update={"looks": max(old.looks, new.looks), "goal": new.goal or old.goal})
    return cell


def _pooled(main: Manifest, other: Manifest) -> Manifest:
    """`main`, with the environments and the unknown keys of both."""
    counts = [each.spec["seeds"] for each in (main, other)]
    spec = main.spec | ({"seeds": max(counts)} if all(isinstance(each, int) for each in counts) else {})
    extra = [each for each in main.environments if each not in other.environments]
    unknown = (other.model_extra or {}) | (main.model_extra or {})
    return main.model_copy(update=unknown | {"spec": spec, "environments": other.environments + extra})


def _require_clear_titles(cells: list[CellRecord]) -> None:
    titled: dict[str, CellRecord] = {}
    problems: dict[str, Part] = {}
    for cell in cells:
        twin, problem = (
            titled.setdefault(cell.title, cell),
            problems.setdefault(cell.problem.title, cell.problem),
        )
        if twin is not cell or problem.hashes != cell.problem.hashes:
            name = cell.problem.title if twin is cell else cell.title
            reasons = summary([*problem_differences(problem, cell.problem), *differences(twin, cell)])
            raise StudyError(f"both have {name}, but in the second {reasons or 'it is another cell'}")


def _warn_of_versions(first: Manifest, second: Manifest) -> None:
    before, after = ({each.versions["levis-jax"] for each in side.environments} for side in (first, second))
    if after - before:
        warnings.warn(
            f"This study pools seeds from levis-jax {' and '.join(sorted(before | after))}.", stacklevel=2
        )
