"""What the main fork server holds: torch and ExecuTorch, imported, and warmed by building one small model.

Much of torch loads and registers itself on first use. Left to the children, each would pay that again.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch

from toolchain.engine.job import Job
from toolchain.internals.warm_up import without_fake_devices
from toolchain.runners import fvp, simulator, vulkan
from toolchain.spec import recipe
from toolchain.stages import (
    bundle,
    compile_vela,
    compile_vgf,
    diagnose,
    execute,
    export,
    graphs,
    list_cases,
    lower,
    pack,
    quantize,
    rewrite,
)
from toolchain.stages.samples import write_samples

PRELOADED = (bundle, compile_vela, compile_vgf, diagnose, export, list_cases, pack, rewrite, fvp, simulator, vulkan)


def preload() -> None:
    torch.set_num_threads(1)  # A fork after work on several threads deadlocks.
    with tempfile.TemporaryDirectory() as name, without_fake_devices():
        _warm_up(Path(name))


def _warm_up(folder: Path) -> None:
    def run(stage: Callable[[Job], None], params: recipe.Recipe, inputs: dict[str, str]) -> None:
        paths = {name: str(folder / file) for name, file in (inputs | {"inputs.samples": "inputs.samples"}).items()}
        stage(Job(msgspec.json.encode(params), paths, str(folder), 60))

    example = (torch.linspace(-1, 1, 32).reshape(1, 2, 4, 4),)
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), torch.nn.AvgPool2d(2)).eval()
    graphs.save_graph(torch.export.export(model, example, strict=True), folder / "exported.pt2")
    write_samples(folder / "inputs.samples", [example])
    dialect = recipe.Dialect("tosa", "TOSA-1.0+INT")
    rules = (recipe.QuantizeRule("global", recipe.Scheme("int8")),)
    run(quantize.run, recipe.Quantize(dialect, rules), {"graph.pt2": "exported.pt2"})
    run(lower.run, recipe.Lower(dialect), {"graph.pt2": "quantized.pt2"})
    run(execute.run, recipe.Execute("tosa_reference"), {"model.pte": "model.pte"})
