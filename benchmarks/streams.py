"""The time and the peak memory of a cold test of a GRU, over one stream and over another ten times as long.

.venv/bin/python -m benchmarks.streams [--frames 1000]
"""

import argparse
import sys

from benchmarks.timing import temporary_bench
from scripts.operator_suite.fetching import make_empty_workspace

_MODEL = """import torch
from toolchain import Case

class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = torch.nn.GRU(16, 32)
        self.register_buffer("state", torch.zeros(1, 1, 32))

    def forward(self, x):
        y, state = self.gru(x, self.state)
        self.state.copy_(state)
        return y

CASES = {{
    "gru": Case(
        Recurrent,
        lambda: (torch.randn(1, 1, 16),),
        calibration=lambda: torch.randn(300, 1, 1, 16),
        held_out=lambda: (torch.randn(1, 1, 16) for _ in range({frames})),
    )
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=1000)
    usual = parser.parse_args().frames
    for frames in (usual, 10 * usual):
        with temporary_bench() as bench:
            make_empty_workspace(bench.space, "models")
            (bench.space / "models/stream.py").write_text(_MODEL.format(frames=frames))
            run = bench.run("doit", "test:stream:gru:u55", memory=True)
            if [result["verdict"] for result in bench.last_run()["results"]] != ["pass"]:
                sys.exit(run.output)
        print(f"{frames} frames: {run.seconds:.1f} s, peak memory {run.peak_bytes >> 20} MiB", flush=True)


if __name__ == "__main__":
    main()
