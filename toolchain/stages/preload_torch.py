"""What the main fork server holds: torch and ExecuTorch, imported, and warmed by building one small model.

Much of torch loads and registers itself on first use. Left to the children, each would pay that again.
"""

import tempfile
from pathlib import Path

import torch

from toolchain.internals.warm_up import without_fake_devices
from toolchain.runners import fvp, simulator, vulkan
from toolchain.spec import params
from toolchain.stages import (
    bundle,
    compile_vela,
    compile_vgf,
    diagnose,
    execute,
    export,
    list_cases,
    lower,
    pack,
    quantize,
    rewrite,
)
from toolchain.stages.common import graphs
from toolchain.stages.common.samples import write_samples
from toolchain.stages.in_folder import run_in_folder

_WARM_UP_SECONDS = 60
PRELOADED = (bundle, compile_vela, compile_vgf, diagnose, export, list_cases, pack, rewrite, fvp, simulator, vulkan)


def preload() -> None:
    torch.set_num_threads(1)  # A fork after work on several threads deadlocks.
    with tempfile.TemporaryDirectory() as name, without_fake_devices():
        _warm_up(Path(name))


def _warm_up(folder: Path) -> None:
    example = (torch.linspace(-1, 1, 32).reshape(1, 2, 4, 4),)
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), torch.nn.AvgPool2d(2)).eval()
    graphs.save_graph(torch.export.export(model, example, strict=True), folder / "exported.pt2")
    write_samples(folder / "inputs.samples", [example])
    dialect = params.Dialect("tosa", "TOSA-1.0+INT")
    rules = (params.QuantizeRule("global", params.Scheme("int8")),)
    for stage, chosen, graph in (
        (quantize.run, params.Quantize(dialect, rules), "exported.pt2"),
        (lower.run, params.Lower(dialect), "quantized.pt2"),
        (execute.run, execute.ON_THE_REFERENCE_MODEL, "quantized.pt2"),
    ):
        run_in_folder(stage, chosen, folder, _WARM_UP_SECONDS, {"graph.pt2": folder / graph})
