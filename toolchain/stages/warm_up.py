"""Warms the main fork server up by building one small model.

Much of torch loads and registers itself on first use. Left to the children, each would pay for that again.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch
from torch import nn

from toolchain.data.samples import write_samples
from toolchain.engine.job import Job
from toolchain.fx import graphs
from toolchain.internals.speedups import tracing
from toolchain.internals.warm_up import forgo_fake_devices, release_graphs
from toolchain.spec.params import Dialect, Execute, Lower, Quantize, QuantizeRule, Scheme
from toolchain.stages import execute, lower, quantize

_SECONDS = 60


def warm_up() -> None:
    torch.set_num_threads(1)  # A fork after work on several threads deadlocks.
    forgo_fake_devices()
    with tempfile.TemporaryDirectory() as name:
        folder, dialect = Path(name), Dialect("tosa", "TOSA-1.0+INT")
        example = (torch.linspace(-1, 1, 32).reshape(1, 2, 4, 4),)
        layers = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(8, 2)
        model = nn.Sequential(*layers).eval()
        graphs.save_graph(tracing.export(model, example), folder / "graph.pt2")
        write_samples(folder / "inputs.samples", [example])
        _run(quantize.run, Quantize(dialect, (QuantizeRule("global", Scheme("int8")),)), folder)
        (folder / "quantized.pt2").replace(folder / "graph.pt2")
        _run(lower.run, Lower(dialect), folder)
        _run(execute.run, Execute("tosa_reference"), folder)
    reset()


def reset() -> None:
    release_graphs()
    # Training-aware quantization may run dropout, whose values must not depend on the actions before it.
    torch.default_generator.manual_seed(0)


def _run(stage: Callable[[Job], None], params: object, folder: Path) -> None:
    inputs = {path.name: str(path) for path in folder.iterdir()}
    stage(Job(msgspec.json.encode(params), inputs, str(folder), _SECONDS))
