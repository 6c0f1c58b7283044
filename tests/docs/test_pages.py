"""The manual's tables are those that the code makes, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from restow._cli import COMMANDS
from restow._strategies import STRATEGIES
from scripts.reference import DOCS, options, renewed

ROOT = DOCS.parent
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda it: str(it.relative_to(ROOT)))


def prose(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


@each_page
def test_the_made_parts_are_current(page):
    assert page.read_text() == renewed(page.read_text()), "run: python -m scripts.reference"


@each_page
def test_every_link_resolves(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_every_flag_has_a_row():
    page = (DOCS / "reference/commands.md").read_text()
    flags = {flag for name in COMMANDS for it in options(name).values() for flag in it.opts}
    assert {flag for flag in flags if not re.search(rf"\| .*`{flag}[` =]", page)} == set()


def test_every_strategy_has_a_section():
    assert {name.lower() for name in STRATEGIES} <= anchors(DOCS / "reference/policy.md")
