"""A sweep of 24 configurations, and then ExecuTorch's aot_arm_compiler once for each of them.

    .venv/bin/python -m benchmarks.sweep [MODEL.py]

The file defines ModelUnderTest and ModelInputs. Without one it is this checkout's DS-CNN. Run it on an idle machine.
"""

import argparse
import json
import shutil
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.networks import compile_alone
from benchmarks.timing import REPOSITORY, temporary_bench
from toolchain.cli.init import write_workspace
from toolchain.reports.text import Printer

# The peer has no option for Vela's strategy, so the grid varies only what both can.
_GRID = """accelerators = ["ethos-u65-*", "ethos-u85-128", "ethos-u85-256", "ethos-u85-512", "ethos-u85-1024"]
memory_modes = ["Shared_Sram", "Sram_Only", "Dedicated_Sram_256KB", "Dedicated_Sram_512KB"]
strategies = ["Performance"]
"""
_DS_CNN = """import sys
import torch
sys.path.insert(0, {models!r})
from ds_cnn import ds_cnn
torch.manual_seed(0)
ModelUnderTest, ModelInputs = ds_cnn().eval(), (torch.randn(1, 1, 49, 10),)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--peer-jobs", type=int, default=1, help="how many runs of the peer go on at once")
    options = parser.parse_args()
    with temporary_bench() as bench:
        write_workspace(bench.space)
        if options.model:
            shutil.copyfile(options.model, bench.space / "models/net.py")
        else:
            (bench.space / "models/net.py").write_text(_DS_CNN.format(models=str(REPOSITORY / "models")))
        (bench.space / "sweep.toml").write_text(_GRID)
        ours = bench.run("doit", "sweep:net").seconds
        ran = Counter(action["stage"] for action in bench.last_run()["actions"] if action["outcome"] == "ran")
        rows = json.loads((bench.space / "build/net/default/_sweep/sweep.json").read_text())["rows"]
        if ran["lower"] != 2 or sum(row["verified"] for row in rows) != 24:
            sys.exit(f"not the scenario: it ran {dict(ran)}; {[row['reason'] for row in rows if row['reason']]}")
        bench.run("doit", "shutdown")
        started = time.perf_counter()
        with ThreadPoolExecutor(options.peer_jobs) as pool:
            options_of = [(row["accelerator"], "--memory_mode", row["memory_mode"]) for row in rows]
            list(pool.map(lambda words: compile_alone(bench, "models/net.py", *words), options_of))
        peer = time.perf_counter() - started
    figures = (f"{len(rows)}", f"{ran['lower']}", f"{peer:.0f} s", f"{ours:.1f} s", f"{peer / ours:.1f}")
    Printer(sys.stdout).table(("configurations", "lowered", "aot_arm_compiler", "lowerit", "times faster"), [figures])


if __name__ == "__main__":
    main()
