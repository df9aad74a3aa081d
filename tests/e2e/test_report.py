"""`doit report`, in a real browser."""

import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect
from support.space import Space

from toolchain.config.workspace import Workspace
from toolchain.reports.pages import render
from toolchain.reports.run_record import Details
from toolchain.spec.result import Result

MARKUP = "</script><img src=x onerror=alert(1)>|*"
MODELS = f"""
def split():
    return nn.Sequential(nn.Conv2d(2, 2, 1), nn.AvgPool2d(2, stride=4), nn.Conv2d(2, 2, 1))
class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(64, 64)
    def forward(self, x):
        return x + x, (self.head(x) * 40).softmax(-1) + x * 0.001 - 1e3 + 1e3
def shout():
    raise ValueError({MARKUP!r} + "\\x00")
ON_A_U55 = dict(u55=Expect(delegates=2))
CASES = {{
    "split": Case(split, lambda: torch.randn(1, 2, 9, 9), targets="u55 u85", max_ram=1024, on=ON_A_U55,
                  without_rules="wide_stride"),
    "größe": Case(Pair, lambda: torch.randn(1, 64), targets="u55"),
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


def visit(page, space, address=""):
    page.goto("about:blank")
    page.goto((space / "build/_report/index.html").as_uri() + address)
    return page.locator("#detail")


def test_the_page_shows_a_case_in_full(space, page):
    detail = visit(page, space)
    expect(detail.locator(".message")).to_contain_text(MARKUP)
    expect(page.locator("header")).to_contain_text(re.compile(r"report on net.*2023-11-14.*vela 5", re.DOTALL))
    detail = visit(page, space, "#net:split:u55")
    for words in ("model → TOSA", "of 1.0 KiB", "models/net.py:5", "s + CPU", "Ship none of these"):
        expect(detail).to_contain_text(words)
    expect(detail.locator(".graph li")).to_have_text(
        [re.compile(one) for one in ("input", "0 conv2d", "pool2d CPU", "2 conv2d")]
    )
    expect(detail.locator("section", has_text="Cycles per")).not_to_contain_text("avg_pool2d")
    links = [link.get_attribute("href") for link in detail.locator(".files a").all()]
    assert "../net/split/u55/model.pte" in links
    assert all((space / "build/_report" / link).exists() for link in links)


def test_the_blamed_layer_comes_first_and_only_the_failed_comparison_is_red(space, page):
    detail = visit(page, space, "#net:gr+C3+B6+C3+9Fe:u55")
    expect(detail.locator("h2")).to_contain_text("net:größe:u55")
    expect(detail.locator(".message dt")).to_have_text(["Where", "To do", "To do", "What"])
    expect(detail.locator(".message dd").first).to_contain_text("models/net.py:11")
    expect(detail.locator("tr", has_text="failed").locator("td").first).to_have_text("1")
    expect(detail.locator("tr", has_text="failed")).to_have_count(2)  # The program fails as the quantized model does.


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("net u55", 2),
        ("plain ", 1),
        ("AVG_POOL2D", 2),
        ("budget", 2),
        ("größe", 1),
        ("nowhere", 0),
        ("pass", 1),
        ("cpu", 1),
        ("net:u55", 2),
        ("n*:split:u8", 1),
        ("u55:net", 0),
    ],
)
def test_search(space, page, text, count):
    visit(page, space)
    page.fill("#text", text)
    expect(page.locator("#list .row")).to_have_count(count)


def test_back_undoes_each_step_and_an_address_can_be_shared(space, page):
    detail, rows = visit(page, space), page.locator("#list .row")
    page.get_by_label("net on u85").click()
    expect(rows).to_have_count(1)
    page.go_back()
    expect(rows).to_have_count(6)
    expect(detail.locator("h2")).to_contain_text("net:loud")

    rows.filter(has_text="split:u85").click()
    page.select_option("#target", "tosa-fp")
    page.select_option("#verdict", "pass")
    expect(detail.locator("h2")).to_contain_text("net:plain:tosa-fp")
    shared = "#" + page.url.partition("#")[2]
    page.go_back()
    expect(page.locator("#verdict")).to_have_value("")
    expect(rows).to_have_count(3)

    visit(page, space, shared)
    expect(rows).to_have_text(["passnet:plain:tosa-fp"])
    expect(visit(page, space, "#net:gone:u55").locator("h2")).to_have_text(
        "This report has no result named net:gone:u55."
    )


def test_the_keyboard_keeps_its_place(space, page):
    detail = visit(page, space)
    page.locator("#list .row").nth(1).focus()
    for name in ("split:u55", "split:u85"):
        page.keyboard.press("Enter")
        expect(detail.locator("h2")).to_contain_text(name)
        expect(page.locator(":focus")).to_contain_text(name)
        page.keyboard.press("ArrowDown")
    page.keyboard.press("Tab")
    assert page.evaluate("Boolean(document.activeElement.closest('#detail'))")
    visit(page, space, "#net:split:u55")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(detail.locator("h2")).to_be_focused()


@pytest.mark.parametrize("address", ["#net:split:u55", "#net:split:u55?compare=u55,u85", ""])
def test_a_phone_needs_no_sideways_scrolling_and_has_no_small_text(space, page, address):
    page.set_viewport_size({"width": 390, "height": 700})
    visit(page, space, address)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    sizes = "[...document.querySelectorAll('main *')].map((one) => parseFloat(getComputedStyle(one).fontSize))"
    assert min(page.evaluate(sizes)) >= 12


def test_a_phone_opens_the_case_on_screen_and_goes_back_to_its_row(space, page):
    page.set_viewport_size({"width": 390, "height": 400})
    detail = visit(page, space)
    page.locator("#list .row").last.click()
    expect(detail.locator("h2")).to_be_in_viewport()
    expect(detail.locator("h2")).to_be_focused()
    page.go_back()
    expect(page.locator("#list .row").last).to_be_focused()


def test_targets_stand_side_by_side_on_one_scale(space, page):
    detail = visit(page, space, "#net:split:u55")
    page.get_by_text("Compare its targets").click()
    for row, cells in (
        ("clock", ["500 MHz", "1,000 MHz"]),
        ("MACs", ["128", "128"]),
        ("memory", ["Shared_Sram", "Sram_Only"]),
    ):
        expect(detail.locator("tr", has_text=row).locator("td")).to_have_text(cells)
    bars = detail.locator("tr", has_text="NPU cycles")
    widths = [bar.bounding_box()["width"] for bar in bars.locator(".track span").all()]
    cycles = [int(text.replace(",", "")) for text in bars.locator(".figure").all_inner_texts()]
    assert len({round(track.bounding_box()["width"]) for track in bars.locator(".track").all()}) == 1
    assert widths[0] / widths[1] == pytest.approx(cycles[0] / cycles[1], rel=0.03)
    detail.get_by_label("u85").uncheck()
    expect(bars.locator("td")).to_have_count(1)


def test_five_thousand_results_make_a_small_document(space, page, tmp_path):
    results = [Result(model=f"m{n % 150}", case=f"c{n}", target=f"t{n % 7}", verdict="pass") for n in range(5000)]
    (tmp_path / "index.html").write_bytes(render(Workspace(space.root), results, Details())["index.html"])
    page.goto((tmp_path / "index.html").as_uri() + "#m100:c4000:t3")
    assert page.locator("*").count() < 5000
    expect(page.locator("#detail h2")).to_be_in_viewport()
    expect(page.locator("[aria-current]")).to_be_in_viewport()
    page.fill("#text", "c4999")
    expect(page.locator("#detail h2")).to_contain_text("m49:c4999:t1")


def test_the_reason_for_the_cpu_fits_a_phone(space, page):
    page.set_viewport_size({"width": 390, "height": 700})
    reason = visit(page, space, "#net:split:u55").locator("section", has_text="On the CPU").locator("dd").nth(2)
    box = reason.bounding_box()
    assert "stride" in reason.inner_text() and box["x"] + box["width"] <= 390


def test_the_top_of_a_case_has_its_memory_and_a_time_that_says_something(space, page):
    detail = visit(page, space, "#net:split:u85")
    expect(detail.locator("dl").nth(1)).to_contain_text(re.compile(r"[1-9][\d.]* µs.*of RAM.*of flash", re.DOTALL))
    expect(detail.locator(".message code")).to_have_text("doit tune:net:split:u85")
    assert "`" not in detail.inner_text()


def test_junit_and_markdown(space):
    suite = ElementTree.parse(space / "build/_report/junit.xml").find("testsuite")
    assert {case.get("name"): [part.tag for part in case] for case in suite} == {
        "split:u55": ["failure"],
        "split:u85": ["failure"],
        "gr+C3+B6+C3+9Fe:u55": ["failure"],
        "plain:tosa-fp": [],
        "loud:tosa-fp": ["error"],
        "idle:tosa-fp": ["skipped"],
    }
    assert MARKUP in suite.find("testcase/error").get("message")
    summary = (space / "build/_report/summary.md").read_text()
    assert "| `net` | 1 pass, **1 error**, 1 skipped | **2 fail** | **1 fail** |" in summary
    assert "<img" not in summary
