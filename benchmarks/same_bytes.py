"""Whether the patches and the warm workers change a byte, for one test from each file of Arm's suite.

    .venv/bin/python -m scripts.operator_suite fetch
    .venv/bin/python -m benchmarks.same_bytes

It builds them once with LOWERIT_SPEEDUPS=0, which gives every action a fresh and unpatched process, and then from an
empty cache in each of two shuffled orders.
"""

import argparse
import hashlib
import random
import shutil
import sys
from pathlib import Path

from benchmarks.timing import REPOSITORY, Bench, temporary_bench
from scripts.operator_suite.sampling import Test, listed_tests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=REPOSITORY / "build/_suite", help="the suite's own workspace")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with temporary_bench() as bench:
        shutil.copytree(options.folder, bench.space, ignore=shutil.ignore_patterns("build"))
        bench.run("doit", "_list")
        by_file: dict[str, list[Test]] = {}
        for test in listed_tests(bench.space):
            if test.runs:
                by_file.setdefault(test.model, []).append(test)
        selectors = [chance.choice(tests).selector.replace("test:", "lower:", 1) for tests in by_file.values()]
        wanted, differences = _digests(bench, selectors, "unpatched", LOWERIT_SPEEDUPS="0"), 0
        for order in ("first", "second"):
            found = _digests(bench, chance.sample(selectors, len(selectors)), order)
            differing = sorted({name for name, _ in wanted.items() ^ found.items()})
            differences += len(differing)
            print(f"The {order} order: {len(differing)} of {len(wanted)} files differ.", *differing, sep="\n  ")
    sys.exit(1 if differences or not wanted else 0)


def _digests(bench: Bench, selectors: list[str], name: str, **variables: str) -> dict[str, str]:
    build = bench.space / "build"
    shutil.rmtree(build)
    run = bench.run("doit", *selectors, LOWERIT_CACHE=str(bench.space.parent / name), **variables)
    print(f"{len(selectors)} tests, {name}: {run.output.strip().splitlines()[-1]}", flush=True)
    paths = (path for pattern in ("*.tosa", "*.pte") for path in build.rglob(pattern))
    return {str(path.relative_to(build)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


if __name__ == "__main__":
    main()
