"""A study's folder: its manifest, its finished seeds and its saved states."""

import functools
import json
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from levis_jax._host.errors import StudyError
from levis_jax._host.files import PathLike, atomic, read_npz
from levis_jax.simulation import Runs
from levis_jax.simulation.runs import INFO
from levis_jax.study.storage import ranges
from levis_jax.study.storage.manifest import FORMAT, CellRecord, Manifest

CURVES = ("regret", "gap_regret")
REGRETS = (*CURVES, "static_regret")
EXTRA_CURVES = ("static_regret", "policy_gap")  # which only some cells have
COUNTS = ("steps", "epochs", "status", "empty_epochs", "unconverged_epochs", "overshoots")
OPTIONAL = ("covered", "optimistic")
FIELDS = ("episodes", "seeds", *CURVES, *COUNTS, *OPTIONAL)
FAILURES = {"uncovered_step": "covered", "unoptimistic_step": "optimistic"}  # which older files lack
SECONDS = "seconds"  # each seed's part of the time that its chunk ran for, which older files lack
_STATE = "state/"

Arrays = dict[str, np.ndarray]
_HELD_BYTES = 2**29  # of curves that stay in memory, since a report and its figures go over them many times


def shape_of(record: CellRecord, name: str, seeds: int) -> tuple[int, ...]:
    points = len(record.checkpoints)
    if name.startswith(INFO):
        return seeds, points, *record.info[name.removeprefix(INFO)]
    if name == "episodes":
        return (points,)
    return (seeds, points) if name in CURVES + EXTRA_CURVES else (seeds,)


class Store:
    """The files of one study. Reading needs no lock, because every file appears whole.

    A `cell` is a slot of the manifest.
    """

    def __init__(self, folder: PathLike, *, manifest: Manifest | None = None) -> None:
        self.folder = Path(folder)
        self.manifest = manifest or _read_manifest(self.folder)
        self._held: dict[tuple[Any, ...], np.ndarray] = {}
        self._room = _HELD_BYTES

    def path(self, kind: str, cell: int, seeds: range) -> Path:
        return self.cell_folder(cell) / f"{kind}-{seeds.start:010d}-{seeds.stop:010d}.npz"

    def cell_folder(self, cell: int) -> Path:
        return self.folder / "cells" / f"{cell:04d}"

    def listed(self, kind: str, cell: int) -> list[range]:
        """The seeds of each `runs` or `state` file of a cell, in order."""
        names = (path.name for path in self.cell_folder(cell).glob(f"{kind}-*.npz"))
        found = (re.fullmatch(rf"{kind}-(\d{{10}})-(\d{{10}})\.npz", name) for name in names)
        parts = ranges.ordered(range(int(each[1]), int(each[2])) for each in found if each)
        if kind == "runs" and (clash := ranges.overlapping(parts)):
            first, second = (self.path(kind, cell, part) for part in clash)
            raise StudyError(f"{first} and {second} hold overlapping seeds. Move one of them away.")
        return parts

    def read(self, cell: int, seeds: range, fields: Iterable[str] | None = None) -> Arrays:
        """Fields of a `runs` file, checked against its name and the manifest. None gives all that it has."""
        path, record = self.path("runs", cell, seeds), self.manifest.cells[cell]
        wanted = {"episodes", *(fields or (*FIELDS, *record.curves, *(INFO + name for name in record.info)))}
        arrays = self._checked(path, cell, seeds, None if fields is None else wanted)
        if "overshoots" in wanted and not record.leaps:
            arrays.setdefault("overshoots", np.zeros(len(seeds), np.int32))
        if SECONDS in wanted:
            arrays.setdefault(SECONDS, np.full(len(seeds), np.nan))
        excused = {*OPTIONAL, *FAILURES, *EXTRA_CURVES} - {*record.curves} - arrays.keys()
        for name in sorted(wanted - excused):
            if name not in arrays or arrays[name].shape != shape_of(record, name, len(seeds)):
                raise _damaged(path, f"{name} is missing or has the wrong shape")
        if arrays["episodes"].tolist() != record.checkpoints:
            raise StudyError(
                f"{path} and manifest.json disagree on the checkpoints. Restore the one that changed."
            )
        return arrays

    def held(self, cell: int, seeds: range, fields: list[str] | None) -> Arrays:
        """`read`. A curve that is asked for alone is read only once, while there is room to hold it."""
        if fields is None or len(fields) > 1 or fields[0] not in CURVES:
            return self.read(cell, seeds, fields)
        file = self.path("runs", cell, seeds).stat()
        key = cell, seeds, fields[0], file.st_mtime_ns, file.st_size
        curve = self._held[key] if key in self._held else self.read(cell, seeds, fields)[fields[0]]
        if key not in self._held and curve.nbytes <= self._room:
            curve.setflags(write=False)
            self._held[key], self._room = curve, self._room - curve.nbytes
        return {fields[0]: curve}

    def write(self, cell: int, seeds: range, arrays: Arrays, kind: str = "runs") -> None:
        record = self.manifest.cells[cell]
        stamp = {"id": f"{self.manifest.id}/{cell}", "cell": [record.token or "", record.title]}
        with atomic(self.path(kind, cell, seeds)) as file:
            np.savez(file, **arrays | stamp)  # type: ignore[arg-type]

    def finish(self, cell: int, seeds: range, runs: Runs, seconds: np.ndarray) -> None:
        """Store finished seeds, and only then drop their saved state."""
        self.write(cell, seeds, runs.arrays() | {SECONDS: seconds})
        self.drop_state(cell, seeds)

    def read_state(self, cell: int, seeds: range) -> Arrays:
        arrays = self._checked(self.path("state", cell, seeds), cell, seeds)
        return {name.removeprefix(_STATE): array for name, array in arrays.items() if name != "seeds"}

    def write_state(self, cell: int, seeds: range, snapshot: Arrays) -> None:
        arrays = {_STATE + name: array for name, array in snapshot.items()}
        self.write(cell, seeds, arrays | {"seeds": np.arange(seeds.start, seeds.stop)}, "state")

    def drop_state(self, cell: int, seeds: range) -> None:
        self.path("state", cell, seeds).unlink(missing_ok=True)

    def update(self, manifest: Manifest) -> None:
        with atomic(self.folder / "manifest.json") as file:
            file.write(manifest.model_dump_json(indent=1).encode() + b"\n")
        self.manifest = manifest

    def revise(self, slots: Collection[int], change: Callable[[CellRecord], CellRecord]) -> None:
        cells = [change(cell) if slot in slots else cell for slot, cell in enumerate(self.manifest.cells)]
        self.update(self.manifest.revised(cells=cells))

    def require_unclaimed(self, cell: int) -> None:
        """A slot that is new to the manifest may have files only if they say that they are this cell's."""
        for path in sorted(self.cell_folder(cell).glob("*.npz")):
            self._require_own(path, cell, _read_arrays(path, {"cell"}).get("cell", ["?", "another cell"]))

    def _require_own(self, path: Path, cell: int, stamp: Any) -> None:
        record = self.manifest.cells[cell]
        if stamp[0] != (record.token or ""):
            raise StudyError(
                f"{path} holds the results of {stamp[1]}, and not of {record.title}, which manifest.json "
                "has in that place. Put back the manifest that was written with these files, or move "
                f"{path.parent} away."
            )

    def _checked(self, path: Path, cell: int, seeds: range, names: Collection[str] | None = None) -> Arrays:
        arrays = _read_arrays(path, names and {"id", "cell", "seeds", *names})
        if str(arrays.pop("id", "")) != f"{self.manifest.id}/{cell}":
            raise _damaged(path, "it belongs to another study or cell; `levis-jax merge` joins studies")
        if "cell" in arrays:  # version 0.1 did not say
            self._require_own(path, cell, arrays.pop("cell"))
        if not np.array_equal(arrays.get("seeds", ()), np.arange(seeds.start, seeds.stop)):
            raise _damaged(path, "it holds other seeds than its name says")
        return arrays


def _read_manifest(folder: Path) -> Manifest:
    path = folder / "manifest.json"
    if not path.is_file():
        raise StudyError(f"{folder} is not the folder of a study: it has no manifest.json.")
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
        if not (isinstance(version, int) and version > FORMAT):
            return _coherent(Manifest.model_validate(content).migrated())
    except (ValueError, KeyError, TypeError) as error:
        fault = error.errors()[0] if isinstance(error, pydantic.ValidationError) else None
        cause = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" if fault else repr(error)
        raise StudyError(f"{path} is damaged ({cause}). Restore it, or use another folder.") from error
    raise StudyError(f"{path} has format {version}, and this version reads {FORMAT}. Upgrade levis-jax.")


def _coherent(manifest: Manifest) -> Manifest:
    present = {slot for slot, cell in enumerate(manifest.cells) if not cell.removed}
    if not manifest.shown or len(present & set(manifest.shown)) < len(manifest.shown):
        raise ValueError("`shown` must list some of its cells, each once")
    if any(cell.checkpoints[-1:] != [cell.episodes] for cell in manifest.cells):
        raise ValueError("a cell's last checkpoint must be its `episodes`")
    return manifest


def existing(folder: Path) -> Store | None:
    """The study in `folder`, if there is one."""
    if (folder / "manifest.json").exists():
        return Store(folder)
    for name in ("cells", "figures"):
        if (folder / name).exists():
            raise StudyError(f"{folder} has {name}/ but no manifest.json. Use another folder.")
    return None


def _read_arrays(path: Path, names: Collection[str] | None = None) -> Arrays:
    """The arrays of an NPZ file, or those among `names` that it has. Reading verifies their checksums."""
    return read_npz(path, functools.partial(_damaged, path), names=names)


def _damaged(path: Path, cause: str) -> StudyError:
    return StudyError(
        f"{path} is damaged ({cause}). Restore it, or delete it and run the study again to redo its seeds."
    )
