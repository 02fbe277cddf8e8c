"""Writing measured tables into the pages, between the lines `<!-- table: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

FOLDER = Path(__file__).parent
_PLACE = re.compile(r"^(<!-- table: (.+?) -->\n).*?^(<!-- end -->)$", re.DOTALL | re.MULTILINE)


def table(rows: Sequence[Mapping[str, str]]) -> str:
    """The keys of the first row are the headings."""
    headings = list(rows[0])
    lines = [headings, ["---"] * len(headings), *([row.get(key, "") for key in headings] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fill(tables: Mapping[str, str], folder: Path = FOLDER) -> None:
    """Replace these tables, on whichever pages they stand. Nothing is written unless all have a place."""
    pages = {path: path.read_text(encoding="utf-8") for path in folder.glob("*.md")}
    if lost := tables.keys() - {place[2] for text in pages.values() for place in _PLACE.finditer(text)}:
        raise ValueError(f"No page in {folder} has a place for the tables {sorted(lost)}.")

    def filled(place: re.Match[str]) -> str:
        return f"{place[1]}\n{tables[place[2]].strip()}\n\n{place[3]}" if place[2] in tables else place[0]

    for path, text in pages.items():
        if (new := _PLACE.sub(filled, text)) != text:
            path.write_text(new, encoding="utf-8")
