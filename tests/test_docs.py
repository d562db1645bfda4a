"""The docs' links lead somewhere, and their snippets run."""

import functools
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("[be]*/README.md"))]
# Their code blocks are signatures, which do not run.
REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))


def page_id(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


@functools.cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", PAGES + REFERENCE, ids=page_id)
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=page_id)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KELPDIST_DEVICE", "numpy")
    namespace = {"__name__": "__main__"}
    for number, snippet in enumerate(snippets(page)):
        exec(compile(snippet, f"{page.name}, snippet {number + 1}", "exec"), namespace)


def test_the_architecture_page_shows_the_real_output_of_explain(capsys):
    page = ROOT / "docs" / "architecture.md"
    exec(compile(snippets(page)[0], "model.py", "exec"), {})
    shown = re.findall(r"^```text\n(.*?)^```", page.read_text(), re.M | re.S)
    assert capsys.readouterr().out == "\n".join(shown)
