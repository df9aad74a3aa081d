"""`doit report`, in a real browser."""

import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright
from support.space import Space

from toolchain.config.workspace import Workspace
from toolchain.reports.details import Details
from toolchain.reports.pages import render
from toolchain.spec.result import Result

MARKUP = "</script><img src=x onerror=alert(1)>|*"
MODELS = f"""
def split():
    return nn.Sequential(nn.Conv2d(2, 2, 1), nn.AvgPool2d(2, stride=4), nn.Conv2d(2, 2, 1))
def shout():
    raise ValueError({MARKUP!r} + "\\x00")
CASES = {{
    "split": Case(split, lambda: torch.randn(1, 2, 9, 9), targets="u55", delegates=2, max_ram="1 KiB"),
    "plain": Case(torch.tanh, lambda: torch.randn(8), targets="tosa-fp"),
    "loud": Case(torch.tanh, shout, targets="tosa-fp"),
    "idle": Case(torch.tanh, shout, targets="tosa-fp", skip="later"),
}}
"""


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    space = Space(folder / "a space", folder / "cache")
    space.model(MODELS)
    space.doit("report", status=2)
    return space


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.endswith("index.html") or faults.append(request.url))
        yield page
    assert faults == []


def test_the_page_shows_a_case_in_full(space, page):
    page.goto((space / "build/_report/index.html").as_uri())
    expect(page.locator("#detail .message")).to_contain_text(MARKUP)
    page.get_by_label("net on u55").click()
    detail = page.locator("#detail")
    for words in (
        "float → quantized",
        "model → TOSA",
        "TOSA → compiled",
        "of 1.0 KiB",
        "models/net.py:5",
        "Cycles per",
    ):
        expect(detail).to_contain_text(words)
    assert [detail.locator(f".scroll rect.{place}").count() for place in ("npu", "cpu")] == [2, 1]
    links = [link.get_attribute("href") for link in detail.locator("a").all()]
    assert "../net/split/u55/model.pte" in links
    assert all((space / "build/_report" / link).exists() for link in links)


def test_filters(space, page):
    page.goto((space / "build/_report/index.html").as_uri())
    rows = page.locator("#list .row")
    expect(rows).to_have_count(4)
    page.select_option("#target", "tosa-fp")
    expect(rows).to_have_count(3)
    page.select_option("#verdict", "pass")
    expect(rows).to_have_text(["passnet:plain:tosa-fp"])
    page.fill("#text", "nothing of the kind")
    expect(rows).to_have_count(0)


def test_five_thousand_results_make_a_small_document(space, page, tmp_path):
    results = [Result(model=f"m{n % 150}", case=f"c{n}", target=f"t{n % 7}", verdict="pass") for n in range(5000)]
    html = render(Workspace(space.root), results, Details())["index.html"]
    (tmp_path / "index.html").write_bytes(html)
    page.goto((tmp_path / "index.html").as_uri())
    assert page.locator("*").count() < 5000
    page.fill("#text", "c4999")
    expect(page.locator("#detail h2")).to_contain_text("m49:c4999:t1")


def test_junit_and_markdown(space):
    suite = ElementTree.parse(space / "build/_report/junit.xml").find("testsuite")
    assert {case.get("name"): [part.tag for part in case] for case in suite} == {
        "split:u55": ["failure"],
        "plain:tosa-fp": [],
        "loud:tosa-fp": ["error"],
        "idle:tosa-fp": ["skipped"],
    }
    assert MARKUP in suite.find("testcase/error").get("message")
    summary = (space / "build/_report/summary.md").read_text()
    assert "| `net` | 1 pass, **1 error**, 1 skipped | **1 fail** |" in summary
    assert "<img" not in summary
