"""How a folder takes in a changed spec or another study, under a lock. No file moves, no slot is reused."""

import collections
import contextlib
import errno
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from levis_jax._host.errors import StudyError, warn
from levis_jax._host.files import UNFINISHED
from levis_jax.study.storage import ranges
from levis_jax.study.storage.identity import Catalogue
from levis_jax.study.storage.manifest import CellRecord, Manifest
from levis_jax.study.storage.store import Store, existing

_GATE_SECONDS = 120
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


def grown(stored: Manifest, new: Manifest) -> Manifest:
    """The study that shows the cells of `new`, under their labels. Stored cells that it lacks are retired."""
    cells, shown = list(stored.cells), []
    for slot, cell in zip(Catalogue(stored).slots(new.cells), new.cells, strict=True):
        shown.append(len(cells) if slot is None else slot)
        if slot is None:
            cells.append(cell.changed(replayed={}))
        else:
            cells[slot] = _renewed(cells[slot], cell)
    if min(shown) < len(stored.cells):
        _warn_of_versions(stored, new)
    return _pooled(new, stored).revised(id=stored.id, cells=cells, shown=shown)


def joined(stored: Manifest, other: Manifest) -> Manifest:
    """The study that shows the cells of both. Where they share a cell or a problem, its first label stays."""
    cells, shown, theirs = list(stored.cells), list(stored.shown), other.shown_cells
    problems = {cell.problem.title: cell.problem for cell in stored.shown_cells}
    by_content = {part.hashes.get("content"): part for part in reversed(problems.values())}
    for slot, cell in zip(Catalogue(stored).slots(theirs), theirs, strict=True):
        if slot is None:
            same = cell.problem.title not in problems and by_content.get(cell.problem.hashes.get("content"))
            shown.append(len(cells))
            cells.append(cell.changed(problem=same or cell.problem))
        else:
            old = cells[slot].asking(cell.requested)
            cells[slot] = old.changed(looks=max(old.looks, cell.looks), goal=old.goal or cell.goal)
            if slot not in stored.shown:
                shown.append(slot)
    _warn_of_versions(stored, other)
    groups: dict[str, dict[int, list[int]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for slot in shown:
        groups[cells[slot].problem.title][cells[slot].episodes].append(slot)
    shown = [slot for horizons in groups.values() for slots in horizons.values() for slot in slots]
    return _pooled(stored, other).revised(cells=cells, shown=shown)


def _renewed(old: CellRecord, new: CellRecord) -> CellRecord:
    """`new`, with the seeds of `old`, and with whatever a later version wrote there."""
    problem, learner = new.problem.changed(**old.problem.unknown), new.learner.changed(**old.learner.unknown)
    cell = new.changed(**old.unknown, problem=problem, learner=learner, token=old.token, replayed={})
    cell = cell.asking(old.requested)
    # A count that a goal chose stays chosen by the data, until a fixed count covers it.
    if old.goal and (new.goal or ranges.size(cell.requested) > ranges.size(new.requested)):
        return cell.changed(looks=max(old.looks, new.looks), goal=new.goal or old.goal)
    return cell


def _pooled(main: Manifest, other: Manifest) -> Manifest:
    """`main`, with the environments and the unknown keys of both."""
    counts = [each.spec["seeds"] for each in (main, other)]
    spec = main.spec | ({"seeds": max(counts)} if all(isinstance(each, int) for each in counts) else {})
    extra = [each for each in main.environments if each not in other.environments]
    return main.changed(**other.unknown | main.unknown, spec=spec, environments=other.environments + extra)


def _warn_of_versions(first: Manifest, second: Manifest) -> None:
    before, after = ({each.versions["levis-jax"] for each in side.environments} for side in (first, second))
    if after - before:
        warn(f"This study pools seeds from levis-jax {' and '.join(sorted(before | after))}.")


@contextlib.contextmanager
def writing(
    folder: Path,
    manifest: Manifest,
    *,
    team: str = "alone",
    member: int = 0,
    join: Callable[[Manifest, Manifest], Manifest] = grown,
) -> Iterator[Store]:
    """Create the study in `folder`, or `join` the stored one with `manifest`, and keep other writers out.

    The members of one team may write at once: they run disjoint seeds.
    """
    with contextlib.ExitStack() as held:
        try:
            with _claiming(folder, team, member, held):
                old = existing(folder)
                store = Store(folder, manifest=join(old.manifest, manifest) if old else manifest)
                for slot in range(len(old.manifest.cells) if old else 0, len(store.manifest.cells)):
                    store.require_unclaimed(slot)
                if old is None or store.manifest != old.manifest:
                    store.update(store.manifest)
        except filelock.Timeout as error:
            raise StudyError(
                f"Another process is writing to {folder}. Wait for it to end, or give each job its own "
                "folder (--out) and join them with `levis-jax merge`."
            ) from error
        except OSError as error:
            raise StudyError(f"Cannot write to {folder}: {error.strerror}.") from error
        for path in folder.glob(f"cells/*/{UNFINISHED}") if team == "alone" else ():
            path.unlink()
        yield store


@contextlib.contextmanager
def _claiming(folder: Path, team: str, member: int, held: contextlib.ExitStack) -> Iterator[None]:
    """Keep other teams out until `held` ends, and even teammates while the block runs.

    The system frees the locks of a process that dies. A lock that is only a file would outlive it, so a file
    system without locks gets none.
    """
    locks, lock = folder / "locks", functools.partial(filelock.FileLock, fallback_to_soft=False)
    locks.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as gate:
        try:
            gate.enter_context(lock(locks / "gate", timeout=_GATE_SECONDS))
            for path in locks.glob("*.lock"):
                if not path.name.startswith(f"{team}."):
                    lock(path, timeout=0).acquire().lock.release()
            held.enter_context(lock(locks / f"{team}.{member}.lock", timeout=0))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            warn(
                f"The file system of {folder} has no locks (Lustre needs the flock mount option), so "
                "nothing keeps a second job out. Make sure that only one writes to this folder."
            )
        yield
