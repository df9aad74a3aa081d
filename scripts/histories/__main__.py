"""python -m scripts.histories [--count 10000] [--first 0]: exits with 1 if any history differs from a clean build."""

import argparse
import functools
import os
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scripts.histories.history import live, own_fork_server


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.histories", description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--passes", action="store_true", help="every history edits passes, helpers or their order")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options, started, failed = parser.parse_args(), time.monotonic(), 0
    seeds = range(options.first, options.first + options.count)
    with own_fork_server() as scratch, ProcessPoolExecutor(options.jobs) as pool:
        for done, fault in enumerate(
            pool.map(functools.partial(_fault, scratch, options.passes), seeds, chunksize=10), 1
        ):
            if fault:
                failed += 1
                print(fault, flush=True)
            if done % 1000 == 0 or done == len(seeds):
                seconds = time.monotonic() - started
                print(f"{done - failed} of {done} histories equal a clean build, in {seconds:.0f} s", flush=True)
    return int(failed > 0)


def _fault(scratch: Path, of_passes: bool, seed: int) -> str | None:
    try:
        live(seed, scratch, of_passes=of_passes)
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    sys.exit(main())
