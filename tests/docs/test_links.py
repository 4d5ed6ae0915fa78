"""The manual's links, and the pages that the source points to."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
SOURCE_FOLDERS = "bpf", "experiments", "kernel", "spark", "tests", "userspace"
SOURCE_SUFFIXES = ".c", ".h", ".ipynb", ".mk", ".pxd", ".py", ".pyi", ".pyx", ".toml"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def relative_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def resolves(link, start):
    """Whether the file exists and has the heading, whose anchor is spelt as GitHub spells it."""
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.M)
    return anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL], ids=lambda page: page.name
)
def test_every_relative_link_resolves(page):
    assert [link for link in relative_links(page) if not resolves(link, page)] == []


def test_the_readme_lists_every_page():
    assert set(MANUAL) - {ROOT / link for link in relative_links(ROOT / "README.md")} == set()


def test_every_page_that_the_source_names_exists():
    sources = [ROOT / "Makefile", ROOT / "pyproject.toml", ROOT / "setup.py"] + [
        path
        for folder in SOURCE_FOLDERS
        for path in (ROOT / folder).rglob("*")
        if path.suffix in SOURCE_SUFFIXES and "node_modules" not in path.parts
    ]
    named = [
        (path, link)
        for path in sources
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text())
    ]
    assert named
    assert [(path, link) for path, link in named if not resolves(link, ROOT / "README.md")] == []
