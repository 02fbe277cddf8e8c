"""From the text of a CSV file to columns of numbers and names, with the row of each."""

import collections
import contextlib
import decimal
import fractions
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems.names import Names, cleaned
from levis_jax.problems.readers.headers import Header, find_header

SAMPLE = 2**18  # characters
CELLS_AT_ONCE = 2**20
ROW_BYTES, FEATURE_BYTES = 300, 100  # at the peak of building a problem, for a row and each of its features
_SPARE = 2  # columns past the header, which must stay empty
_WHOLE = re.compile(r"(0|[1-9]\d{0,17})(?:[.,]0*)?")
_UNAVAILABLE = {"cost": np.inf, "reward": -np.inf}
_TRUTH = dict.fromkeys(("true", "1", "1.0", "yes", "y", "t"), 1.0) | dict.fromkeys(
    ("false", "0", "0.0", "no", "n", "f", ""), 0.0
)
# Numbers as spreadsheets save them. One file has one decimal mark.
MARKS = (".", ",")
_NOISE = str.maketrans(dict.fromkeys("$€£¥") | {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"})
_FRACTION = re.compile(r"([-+]?)(?:(\d+) +)?(\d+) */ *(0*[1-9]\d*)")
_INFINITY = re.compile(r"([-+]?)(?:inf|infinity|∞)", re.IGNORECASE)
_NUMERALS = {
    mark: re.compile(
        rf"([-+]?) ?([1-9]\d{{0,2}}(?:[{other}\s'’]\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}](\d*))?([eE][-+]?\d{{1,4}})?\s?(%?)"
    )
    for mark, other in zip(MARKS, reversed(MARKS), strict=True)
}


def read_sheet(
    path: Path, headers: Mapping[str, str], features: Sequence[str] | None, decimal: str | None, encoding: str
) -> "Sheet":
    import pandas as pd

    try:
        with path.open(encoding=encoding) as file:
            sample = file.read(SAMPLE)
            header = find_header(sample, headers, features)
            rows = path.stat().st_size * (sample.count("\n") + 1) // len(sample.encode(encoding))
            _require_room(rows, header)
            file.seek(0)
            return Sheet(file, header, decimal)
    except UnicodeError as error:
        raise ValueError(
            f'it is not text in the encoding {encoding}. Save it as "CSV UTF-8", or pass its `encoding`, '
            'such as "cp1252" or "utf-16"'
        ) from error
    except LookupError as error:
        raise ValueError(str(error)) from error
    except pd.errors.ParserError as error:
        # pandas counts from the header.
        said = re.sub(
            r"\b(line|row) (\d+)", lambda at: f"row {int(at[2]) + header.row - (at[1] == 'line')}", str(error)
        )
        cause = said.rpartition("error: ")[2].strip()
        raise ValueError(f"{cause}. Check its quotes and delimiters") from error


def _require_room(rows: int, header: Header) -> None:
    each = ROW_BYTES + FEATURE_BYTES * len(header.features)
    require_memory(rows * each, f"A table of about {rows:,} rows")


def _numbering() -> dict[str, int]:
    """Numbers each text as it is first looked up."""
    return collections.defaultdict(itertools.count().__next__)


class Sheet:
    """E rows. States or actions that are all whole numbers from 0 keep them, and have no names."""

    def __init__(self, file: TextIO, header: Header, mark: str | None) -> None:
        self.header, self.mark = header, mark
        self.places: dict[Any, int] = {**header.roles, **dict(enumerate(header.features))}
        states = _numbering()
        self.texts = {"state": states, "next_state": states, "action": _numbering(), "model": _numbering()}
        parts, count = collections.defaultdict(list), 0
        for rows, cells in self._chunks(file):
            _require_room(count := count + len(rows), self.header)
            self._choose_mark(rows, cells)
            parts["row"].append(rows)
            for role, (codes, texts) in cells.items():
                parts[role].append(self._values(role, rows, codes, texts)[codes])
        if not count:
            raise ValueError(f"there are no transitions under the header in row {self.header.row}")
        columns: dict[Any, np.ndarray] = {role: np.concatenate(parts.pop(role)) for role in list(parts)}
        self.columns = columns  # [E], by role. Those of states and actions hold numbers.
        self.row, width = columns.pop("row"), len(header.features)  # [E], in the file
        self.features = np.column_stack([columns.pop(index) for index in range(width)]) if width else None
        if "model" in columns:
            self._number("model")
        self.names = Names(self._number("state", "next_state"), self._number("action"))

    def _chunks(self, file: TextIO) -> Iterator[tuple[np.ndarray, dict[Any, tuple[np.ndarray, np.ndarray]]]]:
        """The rows that hold a transition, and each column as codes into its distinct texts."""
        import pandas as pd

        header, width = self.header, len(self.header.cells)
        for _ in range(header.lines):
            file.readline()
        options: dict[str, Any] = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        for chunk in pd.read_csv(
            file,
            sep=header.delimiter,
            names=range(width + _SPARE),
            dtype=object,
            chunksize=CELLS_AT_ONCE // width + 1,
            **options,
        ):
            rows, table = chunk.index.to_numpy() + header.row, [chunk[place].to_numpy() for place in chunk]
            # A row that lacks its probability may be empty, or a comment.
            keep = rows > header.row
            codes, texts = pd.factorize(table[header.roles["probability"]])
            for at in np.flatnonzero(np.array([not text.strip() for text in texts])[codes]):
                comment = table[0][at].lstrip().startswith("#")
                keep[at] &= not comment and any(table[place][at].strip() for place in self.places.values())
            for spare in table[width:]:
                if wide := [at for at in np.flatnonzero(keep & (spare != "")) if spare[at].strip()]:
                    raise ValueError(
                        f"row {rows[wide[0]]}: it has more cells than the header's {width}. A name or a "
                        f"number with {header.delimiter!r} in it needs quotes"
                    )
            if keep.any():
                cells = {role: pd.factorize(table[place][keep]) for role, place in self.places.items()}
                yield rows[keep], cells

    def _choose_mark(self, rows: np.ndarray, cells: dict[Any, tuple[np.ndarray, np.ndarray]]) -> None:
        doubt = None
        for role, (codes, texts) in cells.items():
            if self.mark is None and role not in (*self.texts, "terminated"):
                self.mark, cell = _mark_shown(texts, small=role == "probability")
                doubt = doubt or (cell and (role, rows[np.argmax(texts[codes] == cell)], cell))
        if self.mark is None and doubt:
            role, row, cell = doubt
            if "," in cell or self.header.delimiter == ";":
                raise self._fault(
                    role, row, f'is {cell!r}, which is ambiguous. Pass decimal="." or decimal=","'
                )
            self.mark = "."

    def _values(self, role: Any, rows: np.ndarray, codes: np.ndarray, texts: np.ndarray) -> np.ndarray:
        """One for each distinct text."""
        if (known := self.texts.get(role)) is not None:
            return np.fromiter(map(known.__getitem__, texts), np.int32, len(texts))
        percent = role == "probability" and "%" in self.header.cells[self.places[role]]
        mark, values = self.mark or ".", None
        if role == "terminated":
            values = np.array([_TRUTH.get(text.strip().casefold()) for text in texts], float)
        elif mark == "." and not percent:
            with contextlib.suppress(ValueError):  # unless Python reads them all
                values = texts.astype(float)
        if values is None:
            values = np.array([_number(text, mark, percent=percent) for text in texts], float)
        if (wrong := ~np.isfinite(values) & (values != _UNAVAILABLE.get(role, 0))).any():
            at = wrong[codes].argmax()
            text = texts[codes[at]].strip()
            kind = "true or false" if role == "terminated" else "a number"
            if "," in text or "." in text:
                kind += f" with the decimal mark {mark!r}"
            raise self._fault(role, rows[at], f"is {text!r}, which is not {kind}" if text else "is empty")
        return values

    def _number(self, *roles: str) -> np.ndarray | None:
        """Put the final numbers into these columns, and return the names."""
        import pandas as pd

        columns, names = self.columns, [cleaned(text) for text in self.texts[roles[0]]]
        for role in roles if "" in names else ():
            if (empty := np.array([not name for name in names])[columns[role]]).any():
                raise self._fault(role, self.row[empty.argmax()], "is empty")
        wholes = [_WHOLE.fullmatch(name) for name in names]
        numbers = np.array([int(found[1]) for found in wholes if found], np.int64)
        # Numbers that are far apart, such as keys from a database, are names.
        if len(numbers) == len(names) and numbers.max() < 1000 + 10 * len(names):
            found = None
        else:
            codes, distinct = pd.factorize(np.array(names, object))
            order = pd.unique(codes[np.concatenate([columns[role] for role in roles])])
            require_memory(4 * len(distinct) * max(map(len, distinct)), "Holding the names")
            numbers, found = np.argsort(order)[codes], distinct[order].astype(str)
        columns |= {role: numbers[columns[role]] for role in roles}
        return found

    def _fault(self, role: Any, row: int, fault: str) -> ValueError:
        return ValueError(f"row {row}: {self.header.cells[self.places[role]].strip()!r} {fault}")


def _number(cell: str, mark: str, *, percent: bool = False) -> float | None:
    """None if it is no number under this mark. `percent` is for a column whose header has the sign."""
    text = cell.translate(_NOISE).strip().removeprefix("'")
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        text = f"-{text[1:-1]}"
    if found := _INFINITY.fullmatch(text):
        return float(f"{found[1]}inf")
    if found := _NUMERALS[mark].fullmatch(text):
        sign, whole, part, exponent, hundredths = found.groups("")
        number = f"{sign}{whole if whole.isdigit() else re.sub(r'[^0-9]', '', whole)}.{part}0{exponent}"
        return float(decimal.Decimal(number).scaleb(-2)) if hundredths or percent else float(number)
    if found := _FRACTION.fullmatch(text):
        sign, whole, above, below = found.groups("0")
        size = float((int(whole) + fractions.Fraction(int(above), int(below))) / (100 if percent else 1))
        return -size if sign == "-" else size
    return None


def _mark_shown(cells: Iterable[str], *, small: bool) -> tuple[str | None, str | None]:
    """The mark that some cell is certain of, or else a cell such as 1,234 that depends on it.

    With `small`, no value can be in the thousands.
    """
    doubtful = None
    for cell in cells:
        if "." in cell or "," in cell:
            readings = {mark: x for mark in MARKS if (x := _number(cell, mark)) is not None}
            if small and len(readings) > 1:
                return min(readings, key=lambda mark: abs(readings[mark])), None
            if len(readings) == 1:
                return next(iter(readings)), None
            doubtful = doubtful or (cell if readings else None)
    return None, doubtful
