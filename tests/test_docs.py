"""The examples in the README, the docs and the docstrings run, and the links lead somewhere."""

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_measured_blocks(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search(r"<!-- (\S+) -->\s*<!-- /\1 -->", text), "a table was never measured"
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_public_name_is_in_the_api_page():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    names = [
        *ellafast.__all__,
        *(name for part in ("baselines", "dask", "datasets", "plot") for name in getattr(ellafast, part).__all__),
    ]
    for model in (ellafast.ELLA, ellafast.ELLARegressor, ellafast.ELLAClassifier):
        own = [base for base in model.__mro__ if base.__module__.startswith("ellafast")]
        names += [name for base in own for name in vars(base) if not name.startswith(("_", "set_"))]
    assert [name for name in names if not re.search(rf"\b{name}\b", page)] == []
