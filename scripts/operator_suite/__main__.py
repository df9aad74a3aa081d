"""python -m scripts.operator_suite {fetch,run,upstream,report} [--folder DIR]; see docs/operators.md."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from scripts.operator_suite import fetching, page, sampling

REPOSITORY = Path(__file__).parents[2]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.operator_suite")
    parser.add_argument("step", choices=["fetch", "run", "upstream", "report"])
    parser.add_argument("--folder", type=Path, default=REPOSITORY / "build/_suite", help="the suite's own workspace")
    parser.add_argument("--size", type=int, default=1500, help="how many tests to draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", default=str(os.cpu_count()))
    parser.add_argument("--again", action="store_true", help="for `run`: keep the passes, and repeat the rest")
    parser.add_argument("--speedups", action="store_true", help="for `upstream`: quicker, but compares no bytes")
    options = parser.parse_args()
    folder = options.folder.absolute()
    if options.step == "fetch":
        fetching.fetch(folder)
    elif not (folder / fetching.TESTS).is_dir():
        sys.exit(f"{folder} holds no tests; run the step `fetch` first")
    elif options.step == "report" and not (folder / "results.json").exists():
        sys.exit(f"{folder} holds no results; run the step `run` first")
    elif options.step == "report":
        (folder / "operators.md").write_text(page.render(folder))
        print(f"Wrote {folder / 'operators.md'}")
    else:
        unlisted = _doit(folder, options.jobs, "_list")
        tests = sampling.listed_tests(folder)
        sample = sampling.draw(tests, options.size, options.seed)
        if options.step == "upstream":
            _upstream(folder, sample, ["-n", options.jobs, *["--speedups"] * options.speedups])
            return
        earlier = json.loads((folder / "results.json").read_text())["results"] if options.again else []
        results = _run(folder, sample, [result for result in earlier if result["verdict"] == "pass"], options.jobs)
        counts = {"seed": options.seed, "listed": len(tests), "unsupported": sum(test.unsupported for test in tests)}
        (folder / "results.json").write_text(json.dumps(counts | {"unlisted": unlisted, "results": results}))


def _run(folder: Path, sample: list[sampling.Test], kept: list[dict[str, Any]], jobs: str) -> list[dict[str, Any]]:
    by_name = {(result["model"], result["case"]): result for result in kept}
    wanted = [test.selector for test in sample if (test.model, test.case) not in by_name]
    for result in _doit(folder, jobs, *wanted) if wanted else ():
        program = folder / result["dir"] / "model.pte"
        digest = hashlib.sha256(program.read_bytes()).hexdigest() if program.exists() else None
        by_name[result["model"], result["case"]] = result | {"pte": digest}
    return [by_name[test.model, test.case] for test in sample]


def _doit(folder: Path, jobs: str, *words: str) -> list[dict[str, Any]]:
    command = [sys.executable, "-P", "-m", "doit", "-n", jobs, *words]
    if subprocess.run(command, cwd=folder).returncode not in (0, 1, 2):
        sys.exit("doit did not finish")
    return list(json.loads((folder / "build/last-run.json").read_text())["results"])


def _upstream(folder: Path, sample: list[sampling.Test], pytest_options: list[str]) -> None:
    """Goes on from where it stopped; delete upstream.jsonl to start again."""
    done = page.upstream_outcomes(folder)
    wanted = [page.node_id(test.model, test.id) for test in sample if test.runs]
    (folder / "wanted.txt").write_text("\n".join(node for node in wanted if node not in done))
    files = sorted({node.partition("::")[0] for node in wanted if node not in done})
    if files:
        plugin = [
            "-p",
            "scripts.operator_suite.upstream_plugin",
            "--rootdir",
            ".",
            "--confcutdir",
            ".",
            "-c",
            os.devnull,
        ]
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", *plugin, *pytest_options, *files]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # The harness looks there for flatc.
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(REPOSITORY), "PATH": path})


if __name__ == "__main__":
    main()
