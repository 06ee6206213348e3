"""The examples in the README, the docs and the docstrings run, the links lead somewhere, and the figures agree."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import ellafast

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MEASURED = re.compile(r"<!-- (\S+) -->(.*?)<!-- /\1 -->", re.S)
FIGURE = re.compile(r"\d+(?:[.,]\d+)*(?:[×%]| [µm]?s\b)?")


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, request):
    if "fetch_" in examples(page):
        monkeypatch.setenv("ELLAFAST_DATA", str(request.getfixturevalue("data_folder").resolve()))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "example.py").write_text(examples(page), encoding="utf-8")
    runpy.run_path(str(tmp_path / "example.py"), run_name="__main__")


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(ellafast.__path__, "ellafast.") if "._" not in module.name]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) >= 6
    assert not any(result.failed for result in results)


def links(text):
    """Each relative link, as its path and its anchor."""
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)


def sections(page):
    """From each heading's anchor to the text under it, with its subsections."""
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    found = {}
    for heading in re.finditer(r"^(#+) (.*)", text, re.M):
        anchor = re.sub(r"[^\w -]", "", heading[2]).lower().replace(" ", "-")
        found.setdefault(anchor, re.split(rf"\n#{{1,{len(heading[1])}}} ", text[heading.end() :])[0])
    return found


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_measured_blocks(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search(r"<!-- (\S+) -->\s*<!-- /\1 -->", text), "a table was never measured"
    for path, anchor in links(text):
        target = page.parent / path if path else page
        assert target.is_file()
        assert not anchor or anchor in list(sections(target))


def test_every_page_is_in_the_index():
    listed = [path for path, _ in links((ROOT / "docs/index.md").read_text(encoding="utf-8"))]
    assert sorted([*listed, "index.md"]) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_each_measured_table_stands_once():
    names = [name for page in PAGES for name, _ in MEASURED.findall(page.read_text(encoding="utf-8"))]
    assert names
    assert sorted(names) == sorted(set(names))


def test_the_readme_quotes_its_figures_from_measured_tables():
    rows = [row for row in sections(ROOT / "README.md")["figures"].splitlines() if FIGURE.search(row)]
    assert rows
    for row in rows:
        [(path, anchor)] = links(row)
        tables = "".join(table for _, table in MEASURED.findall(sections(ROOT / path)[anchor]))
        assert set(FIGURE.findall(row)) - set(FIGURE.findall(tables)) == set(), f"not in {path}#{anchor}"


def test_every_public_name_is_in_the_api_page():
    importlib.import_module("sklearn.base")  # until then, the estimators hold stand-ins for its methods
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    names = [
        *ellafast.__all__,
        *(name for part in ("baselines", "dask", "datasets", "plot") for name in getattr(ellafast, part).__all__),
    ]
    for model in (ellafast.ELLA, ellafast.ELLARegressor, ellafast.ELLAClassifier):
        own = [base for base in model.__mro__ if base.__module__.startswith("ellafast")]
        names += [name for base in own for name in vars(base) if not name.startswith(("_", "set_"))]
    assert [name for name in names if not re.search(rf"\b{name}\b", page)] == []
