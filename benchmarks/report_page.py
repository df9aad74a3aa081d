"""How long a report of many results takes to open and to filter in Chromium.

    .venv/bin/python -m benchmarks.report_page WORKSPACE [--results 2000]

The results are copies of those in the workspace's last report. The peer is a page that only parses the same data.
"""

import argparse
import itertools
import json
import re
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import msgspec
from playwright.sync_api import sync_playwright

from toolchain.config.workspace import Workspace
from toolchain.reports.pages import render
from toolchain.reports.run_record import Details
from toolchain.spec.result import Result

_DATA = re.compile(r'<script id="data".*?>(.*?)</script>', re.DOTALL)
_TYPE = """async (text) => {
  const [field, started] = [document.getElementById("text"), performance.now()];
  field.value = text;
  field.dispatchEvent(new Event("input"));
  await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
  return performance.now() - started;
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--results", type=int, default=2000)
    options = parser.parse_args()
    text = _page_of(options.workspace, options.results)
    peer = f'<script id="data" type="text">{_DATA.findall(text)[0]}</script><script>JSON.parse(data.text)</script>'
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def seconds_to_open(source: str) -> float:
            (path := Path(folder, "index.html")).write_text(source)
            page.goto("about:blank")
            started = time.perf_counter()
            page.goto(path.as_uri())
            page.evaluate("new Promise(requestAnimationFrame)")
            return time.perf_counter() - started

        parsing, ours = (statistics.median(seconds_to_open(source) for _ in range(3)) for source in (peer, text))
        searches = ("model1:u55", "pass", "cpu", "conv")
        keys = [page.evaluate(_TYPE, search[:end]) for search in searches for end in range(len(search) + 1)]
    print(
        f"{options.results} results, {len(text) / 1e6:.1f} MB: open in {ours:.2f} s, {ours / parsing:.1f} of the peer"
    )
    print(f"a key takes {statistics.median(keys):.0f} ms to the next frame, and at most {max(keys):.0f} ms")


def _page_of(folder: Path, count: int) -> str:
    data = json.loads(_DATA.findall((folder / "build/_report/index.html").read_text())[0])
    results, details = [], Details()
    for number, row in zip(range(count), itertools.cycle(data["results"])):
        names = {"model": f"model{number // 20}", "case": f"case{number}"}
        result = msgspec.convert(row | names, Result, str_keys=True)
        details.outlines[f"{result.model}/{result.case}"] = data["outlines"].get(f"{row['model']}/{row['case']}", [])
        details.results[result.name] = {name: row.get(name) for name in ("layer_snr_db", "files")}
        results.append(result)
    return render(Workspace(folder), results, details)["index.html"].decode()


if __name__ == "__main__":
    main()
