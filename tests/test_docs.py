"""Each page's examples run, in order. A block that begins with `# name.py` or `# name.toml` is a file."""

import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks_of(page):
    return re.findall(r"^```(python|toml)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def distinct_examples():
    """Today's pages, and each released page whose examples do not begin one of today's."""
    today = {page.name: blocks_of(page) for page in PAGES}
    yield from (pytest.param(page, id=page.name) for page in PAGES if today[page.name])
    for page in sorted(ROOT.glob("tests/release/examples/*.md")):
        released = blocks_of(page)
        if all(blocks[: len(released)] != released for blocks in today.values()):
            yield pytest.param(page, id=f"released {page.name}")


@pytest.mark.optimised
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
            exec(compile(code, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", h.lower()).replace(" ", "-") for h in headings]
