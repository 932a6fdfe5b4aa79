"""The Markdown pages link only to what exists, and the README lists them all."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from freeride_api.states import EvictionReason

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def relative_links(page):
    parts = [part for token in tokens(page) for part in token.children or []]
    links = [part.attrGet("href") or part.attrGet("src") for part in parts]
    return [link for link in links if link and not urlsplit(link).scheme]


def resolves(link, page):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in relative_links(page) if not resolves(link, page)] == []


def test_a_missing_page_picture_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# In `Shared` mode\n\n```sh\n# comment\n```\n\n"
        "| [a](#in-shared-mode) | [b](page.md#comment) |\n|---|---|\n| [c](gone.md) | ![d](gone.png) |\n"
    )
    broken = [link for link in relative_links(page) if not resolves(link, page)]
    assert broken == ["page.md#comment", "gone.md", "gone.png"]


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    linked = {ROOT / link.partition("#")[0] for link in relative_links(readme)}
    assert [page for page in PAGES if page not in {readme, *linked}] == []


def test_every_reason_for_which_a_sidecar_evicts_is_in_the_table():
    page = (ROOT / "docs/side-tasks.md").read_text()
    assert [each for each in EvictionReason if each.by_sidecar and f"`{each}`" not in page] == []
