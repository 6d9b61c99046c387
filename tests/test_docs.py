"""The manual's links lead somewhere, and its users' pages fit in a sitting."""

import re

import pytest

from tests.harness.servers import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
REFERENCE = ("commands.md", "performance.md")
CODE = (".ci", ".github", "bench", "examples", "packaging", "sandboxmount", "scripts", "systemd", "tests")
# Tests also make repositories with a directory named docs, so only pages and pictures count.
NAMED_PAGE = re.compile(rb"\bdocs/[\w/-]+\.(?:md|svg)\b")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_every_link_resolves(page):
    broken = [(file, at) for file, at in links(page) if not file.exists() or (at and at not in anchors(file))]
    assert broken == []


@pytest.mark.parametrize(("index", "folder"), [("README.md", "docs"), ("docs/internals/README.md", "docs/internals")])
def test_every_page_is_in_its_index(index, folder):
    listed = {file for file, _ in links(REPOSITORY / index)} | {REPOSITORY / index}
    assert set((REPOSITORY / folder).glob("*.md")) - listed == set()


def test_every_page_that_the_code_names_exists():
    files = [REPOSITORY / "Makefile", REPOSITORY / "pyproject.toml"]
    files += [file for top in CODE for file in (REPOSITORY / top).rglob("*") if "__pycache__" not in file.parts]
    named = {
        (file, name.decode()) for file in files if file.is_file() for name in NAMED_PAGE.findall(file.read_bytes())
    }
    assert named
    assert {(file, name) for file, name in named if not (REPOSITORY / name).exists()} == set()


def test_the_users_pages_have_under_ten_thousand_words():
    pages = [REPOSITORY / "README.md", *(page for page in REPOSITORY.glob("docs/*.md") if page.name not in REFERENCE)]
    assert sum(len(page.read_text().split()) for page in pages) < 10_000
