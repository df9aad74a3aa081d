"""The peak memory of a cold build of many cases, all of different sizes.

.venv/bin/python -m benchmarks.memory [--cases 2000]
"""

import argparse

from benchmarks.timing import temporary_bench
from scripts.operator_suite.fetching import make_empty_workspace
from toolchain.spec.sizes import format_size

_MODEL = """import torch
from toolchain import Case
OPERATORS = (torch.add, torch.mul, torch.sub, torch.maximum)
CASES = {{
    f"c{{n}}": Case(
        OPERATORS[n % 4],
        lambda n=n: (torch.rand(n + 2), torch.rand(n + 2)),
        targets="tosa-fp" if n % 3 else "tosa-int",
    )
    for n in range({count})
}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=2000)
    with temporary_bench() as bench:
        make_empty_workspace(bench.space, "models")
        (bench.space / "models/many.py").write_text(_MODEL.format(count=parser.parse_args().cases))
        run = bench.run("doit", "test:many", "-n", "2", memory=True)
    print(f"{run.output.strip().splitlines()[-1]} Peak memory {format_size(run.peak_bytes)}.")


if __name__ == "__main__":
    main()
