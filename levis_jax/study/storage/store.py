"""A study's folder: its manifest, its finished seeds and its saved states."""

import contextlib
import errno
import functools
import json
import re
import shutil
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pydantic

from levis_jax._host.errors import StudyError
from levis_jax._host.files import UNFINISHED, PathLike, atomic, read_npz
from levis_jax.simulation import Runs
from levis_jax.simulation.runs import INFO
from levis_jax.study.storage import ranges
from levis_jax.study.storage.growth import grown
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
_GATE_SECONDS = 120
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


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
        return self._cell_folder(cell) / f"{kind}-{seeds.start:010d}-{seeds.stop:010d}.npz"

    def _cell_folder(self, cell: int) -> Path:
        return self.folder / "cells" / f"{cell:04d}"

    def listed(self, kind: str, cell: int) -> list[range]:
        """The seeds of each `runs` or `state` file of a cell, in order."""
        names = (path.name for path in self._cell_folder(cell).glob(f"{kind}-*.npz"))
        found = (re.fullmatch(rf"{kind}-(\d{{10}})-(\d{{10}})\.npz", name) for name in names)
        parts = ranges.ordered(range(int(each[1]), int(each[2])) for each in found if each)
        if kind == "runs" and (clash := ranges.overlapping(parts)):
            first, second = (self.path(kind, cell, part) for part in clash)
            raise StudyError(f"{first} and {second} hold overlapping seeds. Move one of them away.")
        return parts

    def read(self, cell: int, seeds: range, fields: Iterable[str] | None = FIELDS) -> Arrays:
        """Fields of a `runs` file, checked against its name and the manifest. None gives all that it has."""
        path, record = self.path("runs", cell, seeds), self.manifest.cells[cell]
        wanted = {
            "seeds",
            "episodes",
            *(fields or (*FIELDS, *record.curves, *(INFO + name for name in record.info))),
        }
        arrays = self._checked(path, cell, None if fields is None else {"id", "cell", *wanted})
        if "overshoots" in wanted and not record.leaps:
            arrays.setdefault("overshoots", np.zeros(len(seeds), np.int32))
        if SECONDS in wanted:
            arrays.setdefault(SECONDS, np.full(len(seeds), np.nan))
        for name in sorted(
            wanted - ({*OPTIONAL, *FAILURES, *EXTRA_CURVES} - {*record.curves} - arrays.keys())
        ):
            if name not in arrays or arrays[name].shape != shape_of(record, name, len(seeds)):
                raise _damaged(path, f"{name} is missing or has the wrong shape")
        if not np.array_equal(arrays["seeds"], np.arange(seeds.start, seeds.stop)):
            raise _damaged(path, "it holds other seeds than its name says")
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

    def runs(self, cell: int, seeds: range) -> Runs:
        return Runs.from_arrays(self.read(cell, seeds, None))

    def write(self, cell: int, seeds: range, arrays: Arrays, kind: str = "runs") -> None:
        with atomic(self.path(kind, cell, seeds)) as file:
            np.savez(file, **arrays | self._stamp(cell))  # type: ignore[arg-type]

    def finish(self, cell: int, seeds: range, runs: Runs, seconds: np.ndarray) -> None:
        """Store finished seeds, and only then drop their saved state."""
        self.write(cell, seeds, runs.arrays() | {SECONDS: seconds})
        self.drop_state(cell, seeds)

    def read_state(self, cell: int, seeds: range) -> Arrays:
        path = self.path("state", cell, seeds)
        arrays = self._checked(path, cell)
        if not np.array_equal(arrays.pop("seeds", ()), np.arange(seeds.start, seeds.stop)):
            raise _damaged(path, "it holds other seeds than its name says")
        return {name.removeprefix(_STATE): array for name, array in arrays.items()}

    def write_state(self, cell: int, seeds: range, snapshot: Arrays) -> None:
        arrays = {_STATE + name: array for name, array in snapshot.items()}
        arrays["seeds"] = np.arange(seeds.start, seeds.stop)
        self.write(cell, seeds, arrays, "state")

    def drop_state(self, cell: int, seeds: range) -> None:
        self.path("state", cell, seeds).unlink(missing_ok=True)

    def update(self, manifest: Manifest) -> None:
        with atomic(self.folder / "manifest.json") as file:
            file.write(manifest.model_dump_json(indent=1).encode() + b"\n")
        self.manifest = manifest

    def size(self, cell: int) -> int:
        """The bytes of a cell's files."""
        return sum(path.stat().st_size for path in self._cell_folder(cell).glob("*.npz"))

    def remove_retired(self) -> None:
        """The manifest changes first, so that a kill leaves only files which the next call removes."""
        retired = set(self.manifest.retired)
        cells = [
            cell.model_copy(update={"removed": True}) if slot in retired else cell
            for slot, cell in enumerate(self.manifest.cells)
        ]
        if retired:
            self.update(self.manifest.changed(cells=cells))
        for slot, cell in enumerate(cells):
            if cell.removed and self._cell_folder(slot).exists():
                shutil.rmtree(self._cell_folder(slot))

    def _stamp(self, cell: int) -> Arrays:
        record = self.manifest.cells[cell]
        return {
            "id": np.array(f"{self.manifest.id}/{cell}"),
            "cell": np.array([record.token or "", record.title]),
        }

    def require_unclaimed(self, cell: int) -> None:
        """A slot that is new to the manifest may have files only if they say that they are this cell's."""
        for path in sorted(self._cell_folder(cell).glob("*.npz")):
            self._require_own(path, cell, _read_arrays(path, {"cell"}).get("cell", ["?", "another cell"]))

    def _require_own(self, path: Path, cell: int, stamp: Any) -> None:
        record = self.manifest.cells[cell]
        if stamp[0] != (record.token or ""):
            raise StudyError(
                f"{path} holds the results of {stamp[1]}, and not of {record.title}, which manifest.json "
                "has in that place. Put back the manifest that was written with these files, or move "
                f"{path.parent} away."
            )

    def _checked(self, path: Path, cell: int, names: Collection[str] | None = None) -> Arrays:
        arrays = _read_arrays(path, names)
        if str(arrays.pop("id", "")) != str(self._stamp(cell)["id"]):
            raise _damaged(path, "it belongs to another study or cell; `levis-jax merge` joins studies")
        if "cell" in arrays:  # version 0.1 did not say
            self._require_own(path, cell, arrays.pop("cell"))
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
            warnings.warn(
                f"The file system of {folder} has no locks (Lustre needs the flock mount option), so "
                "nothing keeps a second job out. Make sure that only one writes to this folder.",
                stacklevel=1,
            )
        yield


def _read_arrays(path: Path, names: Collection[str] | None = None) -> Arrays:
    """The arrays of an NPZ file, or those among `names` that it has. Reading verifies their checksums."""
    return read_npz(path, functools.partial(_damaged, path), names=names)


def _damaged(path: Path, cause: str) -> StudyError:
    return StudyError(
        f"{path} is damaged ({cause}). Restore it, or delete it and run the study again to redo its seeds."
    )
