"""Joining studies, and removing their retired cells. Neither runs any code."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from levis_jax._host.errors import StudyError
from levis_jax._host.files import PathLike
from levis_jax.simulation.runs import COMMON
from levis_jax.study.analysis.results import Study
from levis_jax.study.running.schedules import megabytes
from levis_jax.study.storage import ranges
from levis_jax.study.storage.growth import joined, writing
from levis_jax.study.storage.identity import Catalogue, name_clash, replaced_because
from levis_jax.study.storage.manifest import Manifest
from levis_jax.study.storage.store import CURVES, Store, existing


class _File(NamedTuple):
    store: Store
    slot: int
    seeds: range

    def rows(self, seeds: range) -> dict[str, np.ndarray]:
        """Its arrays for some of its seeds. Those without a row for each seed are whole."""
        arrays = self.store.read(self.slot, self.seeds)
        rows = slice(seeds.start - self.seeds.start, seeds.stop - self.seeds.start)
        by_seed = {name for name, x in arrays.items() if x.shape[:1] == (len(self.seeds),)} - {*COMMON}
        return {name: x[rows] if name in by_seed else x for name, x in arrays.items()}


def merge(folders: Iterable[PathLike], *, out: PathLike) -> Study:
    """Copy the finished seeds of several studies into one, which has the cells of them all.

    A seed that several have, with equal results, is copied once, so a merge can be repeated as more jobs
    finish. Retired cells are not copied.

    Args:
        folders: the studies. They are left as they are.
        out: a new folder, or that of a study to add to.

    Raises:
        StudyError: two different cells or problems have one label, a seed has two results, or two parts of
            one job array overlap. Nothing is changed.
    """
    if isinstance(folders, str | os.PathLike):
        raise StudyError(
            f"merge takes a list of folders, such as [{os.fspath(folders)!r}], not a single one."
        )
    sources, target = [Store(folder) for folder in folders], Path(out)
    if not sources:
        raise StudyError("There are no folders to merge.")
    if any(source.folder.resolve() == target.resolve() for source in sources):
        raise StudyError(f"{target} is both a source and the destination. Merge into another folder.")

    def join(stored: Manifest | None, _: object = None) -> Manifest:
        """The joined manifest, once all the files have been checked against each other."""
        first, cells = sources[0], sources[0].manifest.shown_cells
        manifest = stored or first.manifest.revised(cells=cells, shown=list(range(len(cells))))
        for source in sources:
            manifest = joined(manifest, source.manifest)
            if clash := name_clash(manifest.shown_cells):
                raise StudyError(
                    f"{target if stored else first.folder} and {source.folder} hold different studies under "
                    f"the same names: {clash}. Nothing was changed. If they are the same, run the spec into "
                    "each folder with this version. If not, give one another label in its spec, and run that "
                    "again. Neither redoes its seeds."
                )
        list(_missing(sources, Store(target, manifest=manifest)))
        return manifest

    held = existing(target)  # checked before any file is made, and again under the lock
    with writing(target, join(held.manifest if held else None), join=join) as store:
        for slot, file, seeds in list(_missing(sources, store)):
            store.write(slot, seeds, file.rows(seeds))
    return Study(store)


def _missing(sources: list[Store], target: Store) -> Iterator[tuple[int, _File, range]]:
    """Each slot of the target, with a file and the seeds to copy from it."""
    catalogue, files = Catalogue(target.manifest), dict[int, list[_File]]()
    cells_of: dict[Store, set[int | None]] = {}
    for source in sources:
        slots = catalogue.slots(source.manifest.shown_cells)
        cells_of[source] = set(slots)
        for own, slot in zip(source.manifest.shown, slots, strict=True):
            assert slot is not None
            if slot not in files:
                files[slot] = [_File(target, slot, seeds) for seeds in target.listed("runs", slot)]
            for file in (_File(source, own, seeds) for seeds in source.listed("runs", own)):
                source.read(own, file.seeds)
                shared = [other for other in files[slot] if ranges.common(file.seeds, other.seeds)]
                for other in shared:
                    _require_equal(file, other, one_array=cells_of.get(other.store) == cells_of[source])
                for seeds in ranges.without(file.seeds, [other.seeds for other in shared]):
                    yield slot, file, seeds
                files[slot].append(file)


def _require_equal(one: _File, other: _File, *, one_array: bool) -> None:
    """Between the parts of one job array, any overlap is a mistake in their ranges."""
    seeds = ranges.common(one.seeds, other.seeds)
    both = f"{one.store.folder} and {other.store.folder} overlap: both hold seeds {ranges.describe([seeds])}"
    if one_array:
        raise StudyError(
            f"{both} of the same cells. Nothing was changed. Give each job its own --seed-range."
        )
    first, second = one.rows(seeds), other.rows(seeds)
    if not all(np.array_equal(first[x], second[x], equal_nan=True) for x in (*CURVES, "steps")):
        raise StudyError(
            f"{both} of {one.store.manifest.cells[one.slot].title}, with different results, as other "
            "hardware or versions can give. Nothing was changed. Take that cell out of one spec, and run "
            "it again."
        )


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
        return _retired(store)
    with writing(Path(folder), store.manifest, join=lambda stored, _: stored) as store:
        lines = _retired(store)
        if lines:  # the manifest first, so that a kill leaves only files which the next call removes
            store.revise({*store.manifest.retired}, lambda cell: cell.changed(removed=True))
        for slot, cell in enumerate(store.manifest.cells):
            if cell.removed and store.cell_folder(slot).exists():
                shutil.rmtree(store.cell_folder(slot))
    return lines


def _retired(store: Store) -> list[str]:
    lines, shown = [], store.manifest.shown_cells
    for slot in store.manifest.retired:
        cell, seeds = store.manifest.cells[slot], ranges.size(store.listed("runs", slot))
        size = sum(path.stat().st_size for path in store.cell_folder(slot).glob("*.npz"))
        lines.append(f"{cell.title}: {seeds:,} seeds, {megabytes(size)} ({replaced_because(cell, shown)})")
    return lines
