"""python -m scripts.planted_faults: plants a fault in each of ten of Arm's passes, and sees which pass is named."""

import sys
from typing import NamedTuple

from benchmarks.timing import temporary_bench
from scripts.checkout import PASSES, Checkout
from scripts.operator_suite.fetching import make_empty_workspace

MODEL = """
import torch
from torch import nn
from toolchain import Case

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 8, 3), nn.Linear(8, 6)

    def forward(self, x):
        y = self.conv(x)
        y = nn.functional.avg_pool2d(torch.tanh(y) + nn.functional.leaky_relu(y, 0.3), 2)
        return self.head(y.mean((2, 3)) + y[:, :, 1, 0]).softmax(1)

CASES = {"default": Case(Net(), torch.randn(2, 3, 8, 8), targets=("tosa-fp", "tosa-int"))}
"""


class Fault(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    target: str
    verdict: str


def _crash(name: str, file: str, line: str, target: str) -> Fault:
    indentation = line[: len(line) - len(line.lstrip())]
    return Fault(name, file, line, f"{indentation}[][0]\n{line}", target, "error")


FAULTS = (
    Fault("InsertTableOpsPass", "insert_table_ops", "x = torch_op(x)", "x = torch_op(x / 2)", "tosa-int", "fail"),
    Fault("RewriteConvPass", "rewrite_conv_pass", "(inp * w) / out", "(inp * w) / out / 2", "tosa-int", "fail"),
    Fault(
        "DecomposeSelectPass", "decompose_select", "[index, index + 1]", "[index + 1, index + 2]", "tosa-int", "fail"
    ),
    Fault("DecomposeLeakyReLUPass", "decompose_leaky_relu_pass", "scalar(slope,", "scalar(-slope,", "tosa-fp", "fail"),
    Fault("DecomposeMeanDimPass", "decompose_meandim_pass", "scalar(1 / N,", "scalar(2 / N,", "tosa-fp", "fail"),
    _crash("DecomposeLinearPass", "decompose_linear_pass", "            weights = args[1]", "tosa-int"),
    _crash("RewriteAvgPool2dPass", "rewrite_avg_pool2d_pass", "        pad = [pad_h, pad_h,", "tosa-fp"),
    _crash("DecomposeSoftmaxPass", "decompose_softmax_pass", "        _input = args[0]", "tosa-int"),
    _crash("InsertRescaleInt32Pass", "insert_rescales_pass", "        return QuantArgs(", "tosa-int"),
    _crash("MatchArgRanksPass", "match_arg_ranks_pass", "        shape = get_first_fake_tensor(arg).shape", "tosa-fp"),
)


def main() -> int:
    right = 0
    with temporary_bench() as bench:
        make_empty_workspace(bench.space, "models")
        (bench.space / "models/net.py").write_text(MODEL)
        checkout = Checkout(bench.space.parent / "checkout")
        for fault in FAULTS:
            path = checkout.edit(file := f"{PASSES}/{fault.file}.py", fault.old, fault.new)
            seconds = bench.run("doit", f"test:net:{fault.target}", **checkout.variables).seconds
            (result,) = bench.last_run()["results"]
            named = result["first_bad_pass"] or {}
            found = (result["verdict"], named.get("name"), named.get("file"), named.get("earlier_suspects"))
            right += (is_right := found == (fault.verdict, fault.name, str(path), None))
            print(f"{fault.name}: {'named' if is_right else result['message'] or 'it passes'} ({seconds:.1f} s)")
            checkout.restore(file)
    print(f"{right} of {len(FAULTS)} passes were named")
    return int(right < len(FAULTS))


if __name__ == "__main__":
    sys.exit(main())
