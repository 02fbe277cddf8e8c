"""Joining the folders of a job array into one study."""

import functools
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from levis_jax._host.files import PathLike
from levis_jax.study.analysis.results import Study
from levis_jax.study.errors import StudyError
from levis_jax.study.storage import ranges
from levis_jax.study.storage.manifest import Manifest
from levis_jax.study.storage.store import Store, existing, require_same, writing


def merge(folders: Iterable[PathLike], *, out: PathLike) -> Study:
    """Copy the finished seeds of studies that differ only in their seeds into the folder `out`.

    The sources are left as they are. Seeds that `out` holds already, with equal results, are skipped,
    so a merge can be repeated as more jobs finish.
    """
    if isinstance(folders, str | os.PathLike):
        raise StudyError(
            f"merge takes a list of folders, such as [{os.fspath(folders)!r}], not a single one."
        )
    sources, target = [Store(folder) for folder in folders], Path(out)
    if not sources:
        raise StudyError("There are no folders to merge.")
    first = sources[0]
    for source in sources:
        if source.folder.resolve() == target.resolve():
            raise StudyError(f"{target} is both a source and the destination. Merge into another folder.")
        complaint = f"{source.folder} and {first.folder} hold different studies. In {source.folder}"
        require_same(first.manifest, source.manifest, complaint, "Merge only parts of one spec.")
    manifest = functools.reduce(Manifest.joined, (source.manifest for source in sources))
    parts = [_parts(sources, cell) for cell in range(len(manifest.cells))]
    # Checked before the manifest changes, and again under the lock.
    _new_parts(parts, existing(target, manifest))
    with writing(target, manifest) as store:
        for cell, seeds, source in _new_parts(parts, store):
            store.write(cell, seeds, source.read(cell, seeds, None))
    return Study(store)


def _parts(sources: list[Store], cell: int) -> list[tuple[range, Store]]:
    parts = [(seeds, source) for source in sources for seeds in source.listed("runs", cell)]
    parts.sort(key=lambda part: part[0].start)
    for (before, one), (after, other) in itertools.pairwise(parts):
        if shared := ranges.common(before, after):
            raise _overlap(one, other, shared)
    for seeds, source in parts:
        source.read(cell, seeds, None)
    return parts


def _new_parts(
    parts: list[list[tuple[range, Store]]], target: Store | None
) -> list[tuple[int, range, Store]]:
    new = []
    for cell, found in enumerate(parts):
        held = target.listed("runs", cell) if target else []
        for seeds, source in found:
            clash = next((part for part in held if ranges.common(part, seeds)), None)
            if target is None or clash is None:
                new.append((cell, seeds, source))
            elif clash != seeds or not _equal(source.read(cell, seeds), target.read(cell, seeds)):
                raise _overlap(source, target, ranges.common(clash, seeds))
    return new


def _equal(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> bool:
    same = (np.array_equal(first[name], second[name], equal_nan=True) for name in first)
    return first.keys() == second.keys() and all(same)


def _overlap(one: Store, other: Store, seeds: range) -> StudyError:
    return StudyError(
        f"{one.folder} and {other.folder} overlap: both hold seeds {ranges.describe([seeds])}, which would "
        "count twice. Nothing was changed. Give each job its own --seed-range."
    )
