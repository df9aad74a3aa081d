"""The docs agree with the code, and their links lead somewhere."""

import inspect
import re
from urllib.parse import unquote, urlsplit

import msgspec
import pytest
from markdown_it import MarkdownIt
from support.space import REPOSITORY

from scripts import reference
from toolchain import Case, Expect, Quantization
from toolchain.config.settings import RemoteSettings, Thresholds
from toolchain.config.sweep import Grid
from toolchain.spec.result import Result
from toolchain.spec.target import TargetConfig
from toolchain.spec.tuning import Tuning

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    spans = (span for token in tokens(page) for span in token.children or ())
    return [span.attrs.get("href") or span.attrs["src"] for span in spans if span.type in ("link_open", "image")]


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    parsed = tokens(page)
    titles = (parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def keys(record):
    """A record's fields as a TOML file names them, with a dot after each section."""
    for field in msgspec.structs.fields(record):
        if isinstance(field.default, msgspec.Struct):
            yield from (f"{field.name}.{key}" for key in keys(field.type))
        else:
            yield field.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    broken = []
    for link in links(page):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        if not parts.scheme and (not target.exists() or (parts.fragment and parts.fragment not in anchors(target))):
            broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {REPOSITORY / urlsplit(link).path for link in links(PAGES[0])}
    assert set(PAGES[1:]) - linked == set()


def test_the_pages_that_the_source_names_exist():
    sources = (path for folder in ("toolchain", "models", "scripts") for path in (REPOSITORY / folder).rglob("*.py"))
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named and [name for name in named if not (REPOSITORY / name).exists()] == []


def test_the_generated_tables_are_current():
    assert reference.PAGE.read_text() == reference.current_page(), "run `python -m scripts.reference`"


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("models.md", set(inspect.signature(Case).parameters) - {"expect"}),
        ("models.md", set(inspect.signature(Quantization).parameters)),
        ("checks.md", set(Expect.__struct_fields__)),
        ("results.md", set(Result.__struct_fields__)),
        ("targets.md", set(keys(TargetConfig))),
        ("targets.md", {path.stem for path in REPOSITORY.glob("targets/*.toml")}),
        ("tuning.md", set(Tuning.__struct_fields__)),
        ("sweeps.md", set(Grid.__struct_fields__)),
        ("baselines.md", set(Thresholds.__struct_fields__)),
        ("shared-cache.md", set(RemoteSettings.__struct_fields__)),
    ],
)
def test_every_public_name_is_on_its_page(page, names):
    text = (REPOSITORY / "docs" / page).read_text()
    assert names - set(re.findall(r"(?:`\[?|^)([\w.-]+)(?:\]?`| ?=)", text, flags=re.M)) == set()
