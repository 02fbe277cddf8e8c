"""Results as pandas, xarray and CSV."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from levis_jax.status import Status
from levis_jax.study.errors import StudyError
from levis_jax.study.files import atomic
from levis_jax.study.store import COUNTS, CURVES, OPTIONAL

if TYPE_CHECKING:
    import xarray

    from levis_jax.study.results import Study

_SEEDS_AT_ONCE = 1024
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _cells(study: "Study") -> pd.DataFrame:
    """One row for each cell: its labels and parameters. A list becomes its JSON text."""
    rows = [
        {"cell": cell.index, "problem": cell.problem, "learner": cell.learner, "label": cell.label}
        | {
            key: json.dumps(item) if isinstance(item, list | dict) else item
            for key, item in cell.parameters.items()
        }
        | {"value_bound_from_b_star": "learner.value_bound" in cell.derived}
        for cell in study.cells
    ]
    return pd.DataFrame(rows)


def _frames(study: "Study", cells: pd.DataFrame) -> Iterator[pd.DataFrame]:
    if not any(cell.count for cell in study.cells):
        raise StudyError(f"{study.folder} has no finished seeds yet.")
    text = cells.select_dtypes(exclude=["number", "bool"]).columns
    cells = cells.astype(dict.fromkeys(text, "category"))
    for cell in study.cells:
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
                yield cells.iloc[np.full(len(row), cell.index)].reset_index(drop=True).assign(**data)


def to_pandas(study: "Study") -> pd.DataFrame:
    return pd.concat(_frames(study, _cells(study)), ignore_index=True)


def to_csv(study: "Study", path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise StudyError(f"The name of the table must end in .csv, and {path} does not.")
    cells = _cells(study)
    for name in cells.select_dtypes(exclude=["number", "bool"]).columns:
        cells[name] = cells[name].map(_as_text)
    with atomic(path) as file:
        for index, frame in enumerate(_frames(study, cells)):
            frame.to_csv(file, header=index == 0, index=False, encoding="utf-8", lineterminator="\r\n")


def _as_text(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def to_xarray(study: "Study") -> "xarray.Dataset":
    import xarray

    seeds = np.unique(np.concatenate([cell.seeds for cell in study.cells]))
    episodes = np.unique(np.concatenate([cell.checkpoints for cell in study.cells]))
    axes, shape = ("cell", "seed", "episode"), (len(study.cells), len(seeds), len(episodes))
    arrays = {
        name: np.full(shape if name in CURVES else shape[:2], np.nan) for name in CURVES + COUNTS + OPTIONAL
    }
    for cell in study.cells:
        for runs in cell.chunks():
            rows, columns = np.searchsorted(seeds, runs.seeds), np.searchsorted(episodes, runs.episodes)
            for name, array in arrays.items():
                if (values := getattr(runs, name)) is not None:
                    array[cell.index][np.ix_(rows, columns) if name in CURVES else rows] = values
    labels = {name: ("cell", column.to_numpy()) for name, column in _cells(study).items()}
    return xarray.Dataset(
        {name: (axes[: array.ndim], array) for name, array in arrays.items()},
        coords=labels | {"seed": seeds, "episode": episodes},
        attrs={"dtype": study.manifest["dtype"], "spec": json.dumps(study.manifest["spec"])},
    )
