"""Results as pandas, xarray and CSV."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from levis_jax._host.errors import StudyError, warn
from levis_jax._host.files import atomic
from levis_jax.status import Status
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.markup import spreadsheet
from levis_jax.study.storage.store import COUNTS, CURVES, FAILURES, INFO, OPTIONAL

if TYPE_CHECKING:
    import xarray

_SEEDS_AT_ONCE = 1024
_INFO_COLUMNS = 64  # the most for one array that a learner reports


def _labels(cells: Sequence[Cell]) -> pd.DataFrame:
    """One row for each cell: its labels and parameters. A list becomes its JSON text."""
    rows = [
        {"cell": cell.index, "problem": cell.problem, "learner": cell.learner, "label": cell.label}
        | {
            key: json.dumps(item) if isinstance(item, list | dict) else item
            for key, item in cell.parameters.items()
        }
        | {"value_bound_from_b_star": "learner.value_bound" in cell.derived}
        for cell in cells
    ]
    return pd.DataFrame(rows)


def _frames(cells: Sequence[Cell], folder: Path, labels: pd.DataFrame) -> Iterator[pd.DataFrame]:
    if not any(cell.count for cell in cells):
        raise StudyError(f"{folder} has no finished seeds yet.")
    text = labels.select_dtypes(exclude=["number", "bool"]).columns
    labels = labels.astype(dict.fromkeys(text, "category"))
    reported = _info_columns(cells)
    for place, cell in enumerate(cells):
        for runs in cell.chunks():
            for first in range(0, len(runs.seeds), _SEEDS_AT_ONCE):
                last = min(first + _SEEDS_AT_ONCE, len(runs.seeds))
                row, column = (each.ravel() for each in np.mgrid[first:last, : len(runs.episodes)])
                data: dict[str, Any] = {"seed": runs.seeds[row], "episode": runs.episodes[column]}
                data |= {name: getattr(runs, name)[row, column] for name in CURVES}
                data |= {name: getattr(runs, name)[row] for name in COUNTS}
                data["status"] = pd.Categorical.from_codes(data["status"], [each.name for each in Status])
                for name in OPTIONAL:
                    flags = getattr(runs, name)
                    known = np.zeros(len(row), bool) if flags is None else flags[row].astype(bool)
                    data[name] = pd.arrays.BooleanArray(known, np.full(len(row), flags is None))
                for name in FAILURES:
                    steps = getattr(runs, name)
                    known = np.zeros(len(row), np.int64) if steps is None else steps[row]
                    data[name] = pd.arrays.IntegerArray(known, np.full(len(row), steps is None))
                data |= dict.fromkeys(reported, np.nan)
                data |= {name: getattr(runs, name)[row, column] for name in cell._record.curves}
                for name, values in runs.info.items():
                    for title, index in _entries(name, values.shape[2:]):
                        data[title] = values[row, column, *index]
                yield labels.iloc[np.full(len(row), place)].reset_index(drop=True).assign(**data)


def _entries(name: str, shape: tuple[int, ...]) -> list[tuple[str, tuple[int, ...]]]:
    """The column and the index of each entry of a reported number or array."""
    indices = np.ndindex(shape) if math.prod(shape) <= _INFO_COLUMNS else ()
    return [(INFO + name + (str(list(index)) if index else ""), index) for index in indices]


def _info_columns(cells: Sequence[Cell]) -> list[str]:
    """And the curves that only some cells have."""
    reported = dict.fromkeys(item for cell in cells for item in cell.info.items())
    if wide := [name for name, shape in reported if math.prod(shape) > _INFO_COLUMNS]:
        warn(f"The table leaves out the info {wide}, of over {_INFO_COLUMNS} entries. Use `cell.runs.info`.")
    curves = dict.fromkeys(name for cell in cells for name in cell._record.curves)
    return [*curves, *(title for item in reported for title, _ in _entries(*item))]


def to_pandas(cells: Sequence[Cell], folder: Path) -> pd.DataFrame:
    return pd.concat(_frames(cells, folder, _labels(cells)), ignore_index=True)


def to_csv(cells: Sequence[Cell], folder: Path, path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise StudyError(f"The name of the table must end in .csv, and {path} does not.")
    labels = _labels(cells)
    for name in labels.select_dtypes(exclude=["number", "bool"]).columns:
        labels[name] = labels[name].map(spreadsheet)
    with atomic(path) as file:
        for index, frame in enumerate(_frames(cells, folder, labels)):
            frame.to_csv(file, header=index == 0, index=False, encoding="utf-8", lineterminator="\r\n")


def to_xarray(cells: Sequence[Cell], manifest: dict[str, Any]) -> "xarray.Dataset":
    import xarray

    seeds = np.unique(np.concatenate([cell.seeds for cell in cells]))
    episodes = np.unique(np.concatenate([cell.checkpoints for cell in cells]))
    axes, shape = ("cell", "seed", "episode"), (len(cells), len(seeds), len(episodes))
    arrays = {name: np.full(shape, np.nan) for name in CURVES}
    arrays |= {name: np.full(shape[:2], np.nan) for name in (*COUNTS, *OPTIONAL, *FAILURES)}
    arrays |= {title: np.full(shape, np.nan) for title in _info_columns(cells)}
    for place, cell in enumerate(cells):
        for runs in cell.chunks():
            rows, columns = np.searchsorted(seeds, runs.seeds), np.searchsorted(episodes, runs.episodes)
            found = vars(runs) | {
                title: np.moveaxis(values, (0, 1), (-2, -1))[index]
                for name, values in runs.info.items()
                for title, index in _entries(name, values.shape[2:])
            }
            for name, array in arrays.items():
                if (values := found.get(name)) is not None:
                    array[place][np.ix_(rows, columns) if array.ndim == 3 else rows] = values
    labels = {name: ("cell", column.to_numpy()) for name, column in _labels(cells).items()}
    return xarray.Dataset(
        {name: (axes[: array.ndim], array) for name, array in arrays.items()},
        coords=labels | {"seed": seeds, "episode": episodes},
        attrs={"dtype": manifest["dtype"], "spec": json.dumps(manifest["spec"])},
    )
