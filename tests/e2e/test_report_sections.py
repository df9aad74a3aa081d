"""Each section of the report's page, and moving through a long list, in a real browser."""

import re
from typing import get_args

import pytest
from playwright.sync_api import expect
from support.space import Space

from toolchain.config.workspace import Workspace
from toolchain.reports.pages import render
from toolchain.reports.run_record import Details
from toolchain.spec.errors import BadPass
from toolchain.spec.params import Limits
from toolchain.spec.result import Cost, LayerCost, Result, Saving, StreamErrors, Verdict
from toolchain.spec.stage_reports import AppliedRewrite, CpuStep, NpuSetup
from toolchain.spec.tuning import Tried, Tuning

MODELS = """
class Masked(nn.Module):
    def forward(self, x):
        mask = torch.full((4, 4), -1e9).triu(1)
        return (x @ x.transpose(1, 2) + mask).softmax(-1) @ x
def boxes(x):
    return torch.cat([x[..., :4] * 300, x[..., 4:].sigmoid()], -1)
def samples():
    return torch.randn(12, 1, 8, 5)
def attention():
    return nn.Sequential(nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)).eval()

CASES = {
    "attention": Case(attention, lambda: torch.randn(1, 4, 8), targets="u55"),
    "masked": Case(Masked, lambda: torch.randn(1, 4, 8), targets="plain"),
    "boxes": Case(boxes, lambda: samples()[0], calibration=samples, held_out=samples, targets="u55"),
}
"""
LAYERS = [LayerCost(f"layer_{n}", "aten.conv2d.default", "", 100 + n, 64, 6400) for n in range(40)]
NPU = NpuSetup("ethos-u55-128", "Shared_Sram", 5e8)
FULL = {
    "cycles": 4780,
    "ram_bytes": 4096,
    "flash_bytes": 2048,
    "cost": Cost(1e-3, {"scratch": 4096}, {"NPU weights": 2048}, LAYERS, npu=NPU, cycles=4780, ram_bytes=4096),
    "budget": Limits(ram=1024),
    "top1": {"float": 90.0, "executed": 87.5},
    "cpu_steps": [CpuStep("aten::avg_pool2d", 64556)],
    "streams": [StreamErrors(320, 16, [35.0 - n for n in range(20)], 259, 20.0)],
    "tuning": Tuning(weight_steps={"head": 4}, tried=(Tried("a", 30, 100, 900, 2000), Tried("b", 22, 100, 500, 1000))),
    "rewrites": [AppliedRewrite("unfused", "x")],
    "optimizations": [Saving("more_channels", "x", 1000), Saving("more_channels", "y", 234)],
    "methods": ("encode", "decode"),
    "waived": {"state": "<b>reset</b> often"},
    "unmeasured": "one example",
    "first_bad_pass": BadPass("DecomposeDivPass", "/arm/div.py", 41),
}


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """A page of results that no build made."""
    space = Space(tmp_path_factory.mktemp("sections") / "space", None)
    results = [Result(model="m", case=verdict, target="u55", verdict=verdict, **FULL) for verdict in get_args(Verdict)]
    results += (Result(model=f"n{n % 30}", case=f"c{n}", target="u85", verdict="pass", **FULL) for n in range(300))
    (space / "index.html").write_bytes(render(Workspace(space.root), results, Details())["index.html"])
    return (space / "index.html").as_uri()


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sections")
    space = Space(folder / "space", folder / "cache")
    space.model(MODELS)
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    space.write("models/net.tuning.toml", 'format = 1\n[boxes.u55]\nprecision = "16a8w"')
    space.doit("report:net:attention:u55", "report:net:masked", "report:net:boxes:u55", status=1)
    return (space / "build/_report/index.html").as_uri()


def section(page, title):
    return page.locator("#detail section", has=page.locator("h3", has_text=title))


@pytest.mark.parametrize("verdict", get_args(Verdict))
def test_each_verdict_has_its_badge_and_its_search(made_up, page, verdict):
    page.goto(f"{made_up}#?text={verdict}&target=u55")
    expect(page.locator("#list .row")).to_have_count(1)
    expect(page.locator("#detail h2 .badge")).to_contain_text(verdict)


def test_the_sections_show_their_figures(made_up, page):
    page.goto(f"{made_up}#m:fail:u55")
    for words in ("float 90%, executed 87.5%", "encode, decode", "<b>reset</b> often", "not measured: one example"):
        expect(page.locator("#detail")).to_contain_text(words)
    expect(page.locator("#detail .message dd").first).to_have_text("DecomposeDivPass at /arm/div.py:41")
    expect(section(page, "on QEMU")).to_contain_text("aten::avg_pool2d64,556")
    expect(section(page, "Memory").locator("tr", has=page.locator(".fail"))).to_contain_text("4.0 KiB of 1.0 KiB")
    expect(section(page, "Rules").locator("tbody tr")).to_have_text(
        ["unfusedrewrite1", "more_channelsoptimization21,234"]
    )
    expect(section(page, "Cycles per")).to_contain_text(re.compile("The 12 slowest of 40.*139.*36% of the peak rate"))
    tuning = section(page, "Tuning")
    expect(tuning.locator("figcaption")).to_have_text([re.compile("900 cycles"), re.compile("2.0 KiB of flash")])
    expect(tuning).to_contain_text(re.compile("weights 4 times as coarse.*22.0 dB500"))


def test_a_stream_is_in_order_with_its_limit_and_its_first_failure(made_up, page):
    page.goto(f"{made_up}#m:fail:u55")
    stream = section(page, "each stream")
    expect(stream.locator("tbody th")).to_have_text([f"from call {16 * n}" for n in range(20)])
    expect(stream).to_contain_text("the limit, 20.0 dB. It fails from call 259.")
    assert (stream.locator(".limit").count(), stream.locator(".fail").count()) == (20, 4)


def test_a_filter_that_brings_another_case_shows_its_heading(made_up, page):
    for address in ("#m:fail:u55", ""):
        page.goto("about:blank")
        page.goto(made_up + address)
        section(page, "Memory").scroll_into_view_if_needed()
        page.fill("#text", "n7:")
        expect(page.locator("#detail h2")).to_contain_text("n7:c7:u85")
        expect(page.locator("#detail h2")).to_be_in_viewport()


@pytest.mark.parametrize("width", [390, 1280])
def test_back_returns_to_the_list_where_it_was(made_up, page, width):
    page.set_viewport_size({"width": width, "height": 600})
    page.goto(made_up)
    page.get_by_text("show more").click()
    row = page.locator("#list .row").nth(150)
    row.scroll_into_view_if_needed()
    place = row.bounding_box()["y"]
    row.click()
    expect(page.locator("#detail h2")).to_contain_text("c145")
    page.go_back()
    expect(row).to_be_focused()
    assert row.bounding_box()["y"] == pytest.approx(place, abs=1)


def test_the_chosen_cell_stays_in_sight_and_can_be_cleared(made_up, page):
    page.goto(made_up)
    page.get_by_label("n29 on u85").click()
    page.fill("#text", "fail")
    expect(page.locator("#list")).to_contain_text("Nothing matches")
    expect(page.locator("#chosen-cell")).to_be_in_viewport()
    page.locator("#chosen-cell").click()
    expect(page.locator("#list .row")).to_have_count(1)


def test_any_two_results_stand_side_by_side(made_up, page):
    page.goto(f"{made_up}#m:pass:u55")
    page.get_by_label("Compare with").fill("n3:c33:u85")
    expect(page.locator("#detail thead").first).to_have_text("figurem:pass:u55n3:c33:u85")
    expect(page.locator("#detail h4")).to_have_count(2)


def test_attention_is_under_its_module_and_no_two_layers_have_one_name(real, page):
    page.goto(f"{real}#net:attention:u55")
    names = section(page, "Cycles per").locator("table").last.locator("tbody th").all_text_contents()
    assert len(set(names)) == len(names) > 3 and not any("no known layer" in name for name in names)
    assert any(name.startswith("0") and ("attention" in name or "encoder" in name) for name in names)


def test_a_mask_has_one_figure(real, page):
    page.goto(f"{real}#net:masked:plain")
    figures = re.findall(r"(\d+\.\d) dB", page.locator("#detail").inner_text())
    assert max(map(float, figures)) == 120


def test_a_tuned_case_shows_its_worst_parts_and_what_it_was_before(real, page):
    page.goto(f"{real}#net:boxes:u55")
    expect(section(page, "The worst")).to_contain_text(re.compile("held-out sample.*at index 4 of axis 2"))
    page.get_by_text("before and after tuning").click()
    expect(page.locator("#detail tr", has_text="verdict").locator("td")).to_have_text(["fail: quantization", "pass"])
