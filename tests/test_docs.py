"""Each page's examples run, in order. A block that begins with `# name.py` or `# name.toml` is a file."""

import re
import sys
from pathlib import Path

import pytest

from docs import tables

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks_of(page):
    return re.findall(r"^```(python|toml)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def example(page, name):
    runs_long = page in (ROOT / "README.md", ROOT / "docs/readers.md")
    return pytest.param(page, id=name, marks=pytest.mark.optimised if runs_long else pytest.mark.slow)


def distinct_examples():
    """Today's pages, and each released page whose examples do not begin those of another, comments apart."""
    run = []
    for page in (*PAGES, *sorted(ROOT.glob("tests/release/examples/*/*.md"), reverse=True)):
        blocks = [re.sub(r"^# .* .*\n", "", code, flags=re.MULTILINE) for _, code in blocks_of(page)]
        if blocks and all(other[: len(blocks)] != blocks for other in run):
            run.append(blocks)
            yield example(page, page.name if page in PAGES else f"{page.name} of {page.parent.name}")


@pytest.mark.parametrize("page", list(distinct_examples()))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": "example"}
    for language, code in blocks_of(page):
        if name := re.match(r"# (\w+)\.(py|toml)\n", code):
            Path(f"{name[1]}.{name[2]}").write_text(code, encoding="utf-8")
            monkeypatch.delitem(sys.modules, name[1], raising=False)
        elif language == "python":
            code = code.replace("lj.Betting(), episodes=10**6", "lj.Betting(), episodes=10")  # which is slow
            exec(compile(code, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]


def test_measured_tables_replace_only_their_own_places(tmp_path):
    page = tmp_path / "page.md"
    before = "Text\n<!-- table: a -->\nold\n<!-- end -->\n<!-- table: b -->\nkept\n<!-- end -->\n"
    page.write_text(before)
    new = tables.table([{"x": "1", "y": r"\1"}, {"x": "2"}])
    with pytest.raises(ValueError, match="nowhere"):
        tables.fill({"a": new, "nowhere": new}, tmp_path)
    assert text_of(page) == before
    tables.fill({"a": new}, tmp_path)
    assert text_of(page) == before.replace("old", "\n| x | y |\n| --- | --- |\n| 1 | \\1 |\n| 2 |  |\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_measured_table_is_empty(page):
    assert not re.findall(r"<!-- table: (.+) -->\s*<!-- end -->", text_of(page))
