"""Whatever points at a page, a heading or a file finds it."""

import re

import pytest

from tests.harness.docs import prose
from tests.harness.programs import ROOT

README = ROOT / "README.md"
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [README, *MANUAL, *ROOT.glob("clients/*/README.md"), *ROOT.glob("tests/*/README.md")]
SOURCES = (
    "benchmarks/**/*.py",
    "clients/go/**/*.go",
    "clients/python/**/*.py",
    "clients/typescript/src/**/*.ts",
    "examples/**/*.java",
    "examples/*.py",
    "neotoma_server/**/*.py",
    "proto/**/*.proto",
    "scripts/*.py",
    "tests/**/*.py",
)


def links(page):
    """The relative ones, each as a path and an anchor."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub derives them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in set(links(page))
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(MANUAL) <= {path for path, _ in links(README)}


def test_the_pages_that_code_names_exist():
    missing = [
        f"{source.relative_to(ROOT)} names {page}"
        for pattern in SOURCES
        for source in ROOT.glob(pattern)
        for page in re.findall(r"\bdocs/[\w-]+\.md", source.read_text())
        if not (ROOT / page).exists()
    ]
    assert not missing
