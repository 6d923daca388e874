"""The documentation's links, and its lists of settings and metrics."""

import re

import pytest
from markdown_it import MarkdownIt

from speechgate.app.config.settings import Settings
from speechgate.core.requests.metrics import Metrics
from tests.support.outside import ROOT

DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    found = tokens(page)
    headings = [
        found[at + 1].content for at, each in enumerate(found) if each.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def local_links(page):
    """Each link and image that stays in the repository, as a file and an anchor."""
    inline = [child for each in tokens(page) for child in each.children or ()]
    targets = [each.attrs.get("href") or each.attrs.get("src") for each in inline]
    for target in targets:
        if target and "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in local_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in local_links(ROOT / "README.md")}
    assert not {*DOCS.glob("*.md")} - linked


def test_every_setting_is_listed():
    page = (DOCS / "configuration.md").read_text()
    assert not [name for name in Settings.model_fields if f"`{name}`" not in page]


def test_every_metric_is_listed():
    page = (DOCS / "monitoring.md").read_text()
    names = [each.name for each in Metrics().registry.collect()]
    ours = [name.removeprefix("speechgate_") for name in names if name.startswith("speechgate_")]
    assert ours
    assert not [name for name in ours if not re.search(f"`{name}(_total)?`", page)]
