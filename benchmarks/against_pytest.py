"""lowerit and plain pytest, one after the other, on copies of the same ExecuTorch Arm test files.

    .venv/bin/python -m benchmarks.against_pytest FILE_OR_FOLDER ...

The peer of the two networks is aot_arm_compiler.
The defaults name tests in ExecuTorch's test_div.py. Run it on an idle machine.
"""

import argparse
import re
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.networks import network_scenarios
from benchmarks.timing import Bench, Row, temporary_bench
from scripts.checkout import PASSES, Checkout
from scripts.operator_suite.fetching import make_empty_workspace
from toolchain.reports.text import Printer
from toolchain.spec.sizes import format_size

_REPEATS = 5
# Five runs with nothing to do last a second, and so would measure the machine's speed in that second.
_IDLE_REPEATS = 25
_TOSA_TESTS = "test:*:*:tosa-*"
_BOARD_MODEL = """import torch
from toolchain import Case
CASES = {"div": Case(torch.div, lambda: (torch.rand(5) * 5, torch.rand(5) * 5), targets="u55")}
"""
_MANY_CASES = """import torch
from toolchain import Case
CASES = {{f"c{{n}}": Case(torch.neg, lambda: torch.ones(4), targets="u55") for n in range({count})}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--test", default="test_div.py::test_div_tensor_tosa_INT[op_div_rank1_rand]")
    parser.add_argument("--edit", default="torch.rand(5)", help="text in that test's case whose first number is raised")
    parser.add_argument("--u55-test", default="test_div.py::test_div_tensor_u55_INT[op_div_rank1_rand]")
    parser.add_argument("--cases", type=int, default=50, help="the smaller model of the scaling scenarios")
    options = parser.parse_args()
    files = [file for path in options.paths for file in (sorted(path.glob("test_*.py")) if path.is_dir() else [path])]
    for test in (options.test, options.u55_test):
        if test.partition("::")[0] not in [file.name for file in files]:
            parser.error(f"{test} is in none of the files; name one that is with --test and --u55-test")

    with temporary_bench() as bench:
        make_empty_workspace(bench.space, "models")
        for file in files:
            shutil.copyfile(file, bench.space / "models" / file.name)
        rows = [*_all_tosa_tests(bench), *_one_test(bench, options.test, options.edit)]
        rows.append(_mac_count(bench, options.u55_test))
        rows += network_scenarios(bench)
        scaling = list(_scaling(bench, options.cases))
    printer = Printer(sys.stdout)
    printer.table(
        ("scenario", "peer", "lowerit", "times faster"),
        [(name, f"{peer:.1f} s", f"{ours:.2f} s", f"{peer / ours:.1f}") for name, peer, ours in rows],
    )
    printer.table(
        ("scenario", f"{options.cases} cases", f"{10 * options.cases} cases", "times the cost"),
        [(name, f"{few:.2f} s", f"{many:.2f} s", f"{many / few:.2f}") for name, few, many in scaling],
    )


def _median(measure: Callable[[int], float], repeats: int = _REPEATS) -> float:
    return statistics.median(map(measure, range(repeats)))


def _all_tosa_tests(bench: Bench) -> Iterator[Row]:
    cold = bench.run("doit", _TOSA_TESTS, "-n", "2", memory=True)
    results = bench.last_run()["results"]
    print(f"lowerit: {cold.output.strip().splitlines()[-1]} Peak memory {format_size(cold.peak_bytes)}.", flush=True)
    unchanged = _median(lambda _: bench.timed(_TOSA_TESTS, set()), _IDLE_REPEATS)
    after_comment, after_edit = _after_edits_to_a_pass(bench)
    bench.run("doit", "shutdown")
    peer = bench.run("pytest", "-n", "2", *(f"models/{one['model']}.py::{one['test']}" for one in results), memory=True)
    print(
        f"pytest: {peer.output.strip().splitlines()[-1].strip('= ')}. Peak memory {format_size(peer.peak_bytes)}.",
        flush=True,
    )
    yield f"{len(results)} TOSA tests, empty cache, no server", peer.seconds, cold.seconds
    yield "the same, nothing changed", peer.seconds, unchanged
    yield "the same, after a comment in a pass", peer.seconds, after_comment
    yield "the same, after an edit to a pass that every test runs", peer.seconds, after_edit


def _after_edits_to_a_pass(bench: Bench) -> tuple[float, float]:
    """The edits go to a checkout, and change no program. Its server is running, as it is in the middle of a day."""
    checkout, line = Checkout(bench.space.parent / "checkout"), "        modified = False\n"

    def after(addition: str, stages: set[str]) -> float:
        checkout.edit(f"{PASSES}/ensure_unique_output_nodes_pass.py", line, f"{line}        {addition}\n")
        return bench.timed(_TOSA_TESTS, stages, **checkout.variables)

    (bench.space / "models/starter.py").write_text(_BOARD_MODEL)
    bench.run("doit", "export:starter", **checkout.variables)
    (bench.space / "models/starter.py").unlink()
    seconds = _median(lambda repeat: after(f"# {repeat}", set())), after("edited = True", {"lower"})
    lowered = sum(action["outcome"] == "ran" for action in bench.last_run()["actions"])
    print(f"After the edit to a pass, {lowered} graphs were lowered again.", flush=True)
    return seconds


def _pytest_once(bench: Bench, test: str) -> float:
    """The faster of two runs, and without xdist, which would only slow a single test down."""
    return min(bench.run("pytest", f"models/{test}").seconds for _ in range(2))


def _one_test(bench: Bench, test: str, text: str) -> Iterator[Row]:
    file, _, name = test.partition("::")
    path, selector = bench.space / "models" / file, f"test:{Path(file).stem}:{name.replace('[', '.', 1).rstrip(']')}"
    original, peer = path.read_text(), _pytest_once(bench, test)

    def after_edit(repeat: int) -> float:
        edited = re.sub(r"\d+", lambda number: str(int(number.group()) + repeat + 1), text, count=1)
        path.write_text(original.replace(text, edited))
        return bench.timed(selector, {"list", "export", "lower", "execute", "check"}, set())

    after_edit(_REPEATS)  # Starts the server.
    yield "one test after an edit to its case, server warm", peer, _median(after_edit)
    yield "one test, nothing changed", peer, _median(lambda _: bench.timed(selector, set()))


def _mac_count(bench: Bench, test: str) -> Row:
    """Arm's tests fix their MAC count, so ours is the same operator as a model with a target file."""
    (bench.space / "models/board_model.py").write_text(_BOARD_MODEL)
    bench.run("doit", "test:board_model:u55")

    def after_change(macs: int) -> float:
        (bench.space / "targets/board.toml").write_text(f'extends = "u55"\nethos_u.accelerator = "ethos-u55-{macs}"')
        return bench.timed("test:board_model:board", {"compile", "pack", "execute", "check"})

    ours = statistics.median(map(after_change, (32, 64, 256)))
    return "one U55 case after a change of MAC count", _pytest_once(bench, test), ours


def _scaling(bench: Bench, count: int) -> Iterator[Row]:
    models = {"few": count, "many": 10 * count}
    for name, cases in models.items():
        (bench.space / f"models/{name}.py").write_text(_MANY_CASES.format(count=cases))
        bench.run("doit", f"test:{name}:u55")
    for title, selector in (("all cases, nothing changed", "test:{}:u55"), ("one of them", "test:{}:c0:u55")):
        few, many = ([bench.timed(selector.format(name), set()) for _ in range(_REPEATS)] for name in models)
        yield title, statistics.median(few), statistics.median(many)


if __name__ == "__main__":
    main()
