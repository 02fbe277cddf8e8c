"""What makes two cells the same: their content, and not their labels or places."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

from levis_jax.study.storage.manifest import CellRecord, Manifest, Part


def differences(old: CellRecord, new: CellRecord, *, code: bool = True) -> Iterator[str]:
    """Why the seeds of `new` cannot be pooled with those of `old`. The learner's `code` may be left out."""
    yield from problem_differences(old.problem, new.problem)
    yield from learner_differences(old.learner, new.learner, code=code)
    if old.dtype != new.dtype:
        yield f"dtype is {new.dtype}, not {old.dtype}"
    if old.episodes != new.episodes:
        yield f"episodes is {new.episodes}, not {old.episodes}"
    elif old.checkpoints != new.checkpoints:
        yield "the checkpoints differ"
    if old.info != new.info:
        yield f"the info of the learner {old.learner.label!r} is {new.info}, not {old.info}"
    if old.visits != new.visits:
        yield f"visits is {str(new.visits).lower()}"
    if ("policy_gap" in old.curves) != (evaluated := "policy_gap" in new.curves):
        yield f"policy_gap is {str(evaluated).lower()}"
    if old.time_limit != new.time_limit:
        yield "the time limit differs"
    if old.leaps != new.leaps:
        yield f"the engine is {new.engine}, not {old.engine}"
    if (old.max_steps_given or new.max_steps_given) and old.max_steps != new.max_steps:
        yield f"max_steps is {new.max_steps}, not {old.max_steps}"


def problem_differences(old: Part, new: Part) -> Iterator[str]:
    if old.hashes != new.hashes:
        yield from _parameter_differences("problem", old, new) if old.name == new.name else ()
        yield f"the content of the problem {old.label!r} has changed"


def learner_differences(old: Part, new: Part, *, code: bool = True) -> Iterator[str]:
    if _name(old) != _name(new):
        yield f"the learner is {new.label!r} ({new.name}), not {old.label!r} ({old.name})"
        return
    yield from _parameter_differences("learner", old, new)
    if old.revision != new.revision:
        yield f"this version has changed what the learner {old.label!r} does"
    if not code:
        return
    if old.patched != new.patched:
        how = "with" if old.patched else "without"
        yield f"the learner {old.label!r} was run {how} a patch to JAX or levis_jax"
    elif old.computes != new.computes if comparable(old, new) else not _same_source(old, new):
        yield f"the code of the learner {old.label!r} has changed"
    elif old.traced_with != new.traced_with:
        yield f"the learner {old.label!r} was last run with another version, and may have changed since"


def comparable(old: Part, new: Part) -> bool:
    """Whether their traces say if two learners are the same."""
    return bool(old.computes and new.computes and old.traced_with == new.traced_with)


def _same_source(old: Part, new: Part) -> bool:
    """By the best hash that both have."""
    for name in ("source", "code"):
        if getattr(old, name) and getattr(new, name):
            return getattr(old, name) == getattr(new, name)
    return old.hashes == new.hashes


def _name(part: Part) -> str:
    return part.name.replace(".py:", ":")


def _parameter_differences(role: str, old: Part, new: Part) -> Iterator[str]:
    # A parameter that a later version adds does not count until it is set. A derived value can differ
    # between machines in its last bit, and the problem's hash already settles it.
    compared = (old.parameters.keys() & new.parameters.keys()) | {*old.given, *new.given}
    for key in sorted(compared - (set(old.derived) & set(new.derived))):
        before, after = old.parameters.get(key), new.parameters.get(key)
        if before == after:
            continue
        reason = f"{key} of the {role} {old.label!r} is {after!r}, not {before!r}"
        unnamed = key not in (*old.given, *new.given, *old.derived, *new.derived)
        if unnamed and ":" not in new.name:
            reason += f", since its default has changed. Set {key} = {before!r} to keep the stored cells"
        yield reason


def summary(reasons: Iterable[str], most: int = 5) -> str:
    found = list(dict.fromkeys(reasons))
    return "; ".join(found[:most]) + f"; and {len(found) - most} more" * (len(found) > most)


class Catalogue:
    """A study's cells, shown or retired, to be found by their content."""

    def __init__(self, manifest: Manifest | None) -> None:
        self._cells: dict[tuple[str, str, int], dict[int, CellRecord]] = collections.defaultdict(dict)
        if manifest:
            for slot in manifest.shown + manifest.retired:
                cell = manifest.cells[slot]
                self._near(cell.problem, cell.learner, cell.episodes)[slot] = cell

    def _near(self, problem: Part, learner: Part, episodes: int) -> dict[int, CellRecord]:
        """By slot, the cells that may be such a cell."""
        return self._cells[problem.hashes.get("content", ""), _name(learner), episodes]

    def engine(self, problem: Part, learner: Part, episodes: int, dtype: str, *, leaps: bool) -> str | None:
        """The engine that such a cell was begun with. An edited learner leaps only if it still `leaps`."""
        for cell in self._near(problem, learner, episodes).values():
            same = cell.dtype == dtype and not any(learner_differences(cell.learner, learner, code=False))
            if same and (leaps or not cell.leaps or cell.learner.hashes == learner.hashes):
                return cell.engine
        return None

    def uncertain(self, cell: CellRecord, *, edited: bool) -> list[int]:
        """The slots that hold this cell if their seeds come out again. With `edited`, any code may."""
        new, near = cell.learner, self._near(cell.problem, cell.learner, cell.episodes)
        alike = {slot: x.learner for slot, x in near.items() if not any(differences(x, cell, code=False))}
        same = [slot for slot, old in alike.items() if old.patched == new.patched]
        traced = [slot for slot in same if not new.traced_with or comparable(alike[slot], new)]
        if any(alike[slot].computes == new.computes for slot in traced):
            return []
        unsure = [slot for slot in same if slot not in traced and _same_source(alike[slot], new)]
        return list(dict.fromkeys([*unsure, *alike])) if edited else unsure

    def slots(self, cells: Sequence[CellRecord]) -> list[int | None]:
        """Where each cell is stored, if it is. No two get one slot, and equal titles are paired first."""
        found: list[int | None] = [None] * len(cells)
        taken: set[int] = set()
        for by_title, (index, cell) in itertools.product((True, False), enumerate(cells)):
            for slot, old in self._near(cell.problem, cell.learner, cell.episodes).items():
                if found[index] is not None:
                    break
                likely = slot not in taken and (not by_title or old.learner.title == cell.learner.title)
                if likely and cell.replayed.get(slot, not any(differences(old, cell))):
                    found[index] = slot
                    taken.add(slot)
        return found


def replaced_because(old: CellRecord, cells: Iterable[CellRecord]) -> str:
    """Why a retired cell is not among `cells`."""
    if (heir := next((cell for cell in cells if cell.title == old.title), None)) is None:
        return "it is not in the spec"
    return summary(differences(old, heir)) or "its seeds did not come out again"


def name_clash(cells: Iterable[CellRecord]) -> str | None:
    """Among the cells of two studies, the first two cells or problems that differ and have one title."""
    titled, problems = dict[str, CellRecord](), dict[str, Part]()
    for cell in cells:
        twin = titled.setdefault(cell.title, cell)
        problem = problems.setdefault(cell.problem.title, cell.problem)
        if twin is not cell or problem.hashes != cell.problem.hashes:
            name = cell.problem.title if twin is cell else cell.title
            reasons = summary([*problem_differences(problem, cell.problem), *differences(twin, cell)])
            return f"both have {name}, but in the second {reasons or 'it is another cell'}"
    return None
