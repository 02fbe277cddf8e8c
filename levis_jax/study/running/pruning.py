"""Listing and removing a study's retired cells."""

from pathlib import Path

from levis_jax._host.files import PathLike
from levis_jax.study.running.schedules import megabytes
from levis_jax.study.storage import ranges
from levis_jax.study.storage.identity import replaced_because
from levis_jax.study.storage.store import Store, writing


def prune(folder: PathLike, *, remove: bool = False) -> list[str]:
    """A line for each retired cell: one that has left the spec, or whose code has changed.

    Args:
        folder: that of a study.
        remove: delete their files. Until then, a spec that gives such a cell again gets its seeds back.

    Raises:
        StudyError: the folder has no study, or `remove` is set while another process writes to it.
    """
    store = Store(folder)
    if not remove:
        return _lines(store)
    with writing(Path(folder), store.manifest, join=lambda stored, _: stored) as store:
        lines = _lines(store)
        store.remove_retired()
    return lines


def _lines(store: Store) -> list[str]:
    cells = store.manifest.cells
    shown = [cells[slot] for slot in store.manifest.shown]
    return [
        f"{cells[slot].title}: {ranges.size(store.listed('runs', slot)):,} seeds, "
        f"{megabytes(store.size(slot))} ({replaced_because(cells[slot], shown)})"
        for slot in store.manifest.retired
    ]
