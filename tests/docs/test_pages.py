import re
import subprocess
import sys

import pytest
from manual import CONTRIBUTING, PAGES, TOP, lines_missing, name_of, prose_of, text_of

PACKAGE = TOP / "src/extsmith"
DATA = PACKAGE / "knowledge/data"
NOT_IN_THE_REPOSITORY = {"setup.py", "site/"}


def anchors_of(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        linked = page.parent / file if file else page
        assert linked.exists(), file
        assert not anchor or anchor in anchors_of(linked), f"{file}#{anchor}"


def missing_files(prose):
    """Paths are recognised by their form, so that one in a removed package is still checked."""
    paths = set(
        re.findall(r"`(\w[\w./-]*(?:/|\.py|\.toml|\.index)|(?:src|tests|tools|benchmarks)/[\w./-]+)`", prose)
    )
    data_files = {file.name for file in DATA.rglob("*")}
    return {
        path
        for path in paths - NOT_IN_THE_REPOSITORY - data_files
        if not any((folder / path).exists() for folder in (TOP, PACKAGE, DATA))
    }


@pytest.mark.parametrize("page", [*PAGES, CONTRIBUTING], ids=name_of)
def test_the_files_that_are_named_exist(page):
    assert missing_files(prose_of(page)) == set()


@pytest.mark.parametrize(
    "path", ["gone/", "gone/limits.py", "model/gone.py", "src/extsmith/gone.py", "tests/gone", "gone.toml"]
)
def test_a_missing_file_is_noticed(path):
    assert missing_files(f"See `{path}`, `tests/docs/`, `model/`, `cuda.toml` and `setup.py`.") == {path}


def test_the_readme_lists_every_page():
    assert [page for page in map(name_of, PAGES[1:]) if f"(docs/{page})" not in text_of(PAGES[0])] == []


def test_the_chart_shows_the_figures_of_its_table():
    drawn = subprocess.check_output([sys.executable, TOP / "benchmarks/chart.py"], encoding="utf-8")
    assert drawn == text_of(TOP / "docs/reference/speed.svg"), (
        "run: python benchmarks/chart.py > docs/reference/speed.svg"
    )


def test_the_readmes_figures_are_those_of_the_benchmarks():
    def ratios(page):
        return set(re.findall(r"(?m)^\| (`[^|]*) \|.* ([\d.]+) \|$", text_of(page)))

    assert ratios(PAGES[0]) and ratios(PAGES[0]) <= ratios(TOP / "docs/reference/benchmarks.md")


def test_output_that_differs_from_the_page_is_noticed():
    printed = "note: one\nnote: two in /some/folder\ndone (1 min 03 s)\n"
    assert lines_missing(["note: two in …", "done (4.5 s)"], printed) == []
    assert lines_missing(["note: two in …", "note: one", "note: three"], printed) == [
        "note: one",
        "note: three",
    ]
