"""The manual's links lead somewhere, and the source files that it names exist."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

TOP = Path(__file__).parent.parent
DOCS = TOP / "docs"
PAGES = [TOP / "README.md", TOP / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
# The architecture page gives a path from the top of the checkout, or from one of these two packages.
SOURCE_ROOTS = [
    TOP,
    TOP / "platform" / "batchyard",
    TOP / "scheduler" / "batchyard_scheduler",
    TOP / "frontend" / "batchyard_frontend",
]


def elements(page: Path, *types: str) -> list[SyntaxTreeNode]:
    tree = SyntaxTreeNode(MarkdownIt().enable("table").parse(page.read_text()))
    return [node for node in tree.walk() if node.type in types]


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives the page's headings."""
    headings = (heading.children[0].content for heading in elements(page, "heading"))
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


def relative_links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link or image that stays within the checkout."""
    urls = (
        urlsplit(str(node.attrs["href" if node.type == "link" else "src"]))
        for node in elements(page, "link", "image")
    )
    return [
        ((page.parent / url.path if url.path else page).resolve(), url.fragment)
        for url in urls
        if not url.scheme
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(TOP)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_every_source_path_in_the_architecture_page_exists():
    spans = (node.content for node in elements(DOCS / "architecture.md", "code_inline"))
    paths = {span for span in spans if re.fullmatch(r"[\w./-]+(/|\.py|\.txt|\.toml|\.yaml)", span)}
    assert paths
    assert {path for path in paths if not any((root / path).exists() for root in SOURCE_ROOTS)} == set()
