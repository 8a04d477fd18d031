"""The manual's links lead somewhere, and the messages that it quotes are the program's."""

import re

import pytest
from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [
        f"{target.name}#{anchor}"
        for target, anchor in targets
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in listed] == []


def test_the_page_of_errors_quotes_real_messages():
    files = [path for top in ("server", "engine") for path in (ROOT / top).rglob("*.c")]
    source = re.sub(r'"\s+"', "", "".join(path.read_text() for path in files))
    quoted = re.findall(
        r"^\|(?: \d+ \|)? `([^`]+)` \|", (ROOT / "docs/errors.md").read_text(), re.M
    )
    assert len(quoted) > 20 and [words for words in quoted if words not in source] == []
