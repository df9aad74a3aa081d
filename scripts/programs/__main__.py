"""Builds, executes and checks random programs, and counts how they end.

    .venv/bin/python -m scripts.programs [--first 0] [--count 1000] [--without-rewrites]

The workspace stays, so that each program can be read and repeated there.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from scripts.programs.workspace import write_programs
from toolchain.cli.init import write_workspace
from toolchain.ethosu import find_hazards
from toolchain.vela.block_dependency import LOWER_BLOCK_DEPENDENCY


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--without-rewrites", action="store_true", help="as ExecuTorch and Vela alone would build them")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "build/_programs")
    options = parser.parse_args()
    if not (options.folder / "dodo.py").exists():
        write_workspace(options.folder)
    seeds = range(options.first, options.first + options.count)
    write_programs(options.folder, seeds, rewrites=not options.without_rewrites)
    command = [sys.executable, "-P", "-m", "doit", "test:programs_*:*:npu-*"]
    if subprocess.run(command, cwd=options.folder).returncode not in (0, 1, 2):
        sys.exit("doit did not finish")
    results = json.loads((options.folder / "build/last-run.json").read_text())["results"]
    endings = Counter(result["blame"] or result["verdict"] for result in results)
    print(f"Of {len(results)} programs: {', '.join(f'{count} {ending}' for ending, count in endings.most_common())}.")
    print(f"{sum(bool(result['cpu_ops']) for result in results)} have an operator on the CPU.")
    racy = [result["dir"] for result in results if _has_a_hazard(options.folder / result["dir"])]
    cured = sum(LOWER_BLOCK_DEPENDENCY.name in [used["name"] for used in result["workarounds"]] for result in results)
    print(f"{len(racy)} have a hazard, and {cured} needed a lower block dependency.", *racy, sep="\n")
    return int(endings["pass"] != len(seeds) or bool(racy))


def _has_a_hazard(folder: Path) -> bool:
    """The built commands show a hazard even in a program that another check has failed first."""
    return any(find_hazards(path.read_bytes()) for path in folder.glob("delegate-*.vela"))


if __name__ == "__main__":
    sys.exit(main())
