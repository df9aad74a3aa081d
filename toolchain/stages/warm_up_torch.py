"""What the main fork server keeps through an edit to Arm's backend. Nothing here may import that backend."""

import tempfile
from pathlib import Path

import ethosu.vela.vela  # noqa: F401
import pytest  # noqa: F401
import torch
import tosa_reference_model  # noqa: F401
from torch import nn

from toolchain.internals.speedups.imports import without_inductor

with without_inductor():
    from executorch import devtools  # noqa: F401
    from executorch.exir import to_edge
    from torchao.quantization.pt2e import quantize_pt2e  # noqa: F401

from toolchain.fx import graphs
from toolchain.internals.speedups import tracing
from toolchain.internals.speedups.passes import faster_passes
from toolchain.internals.warm_up import forgo_fake_devices, release_graphs
from toolchain.stages import export, rewrite  # noqa: F401

EXAMPLE = (torch.linspace(-1, 1, 32).reshape(1, 2, 4, 4),)


def save_small_graph(path: Path) -> None:
    layers = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(8, 2)
    graphs.save_graph(tracing.export(nn.Sequential(*layers).eval(), EXAMPLE), path)


def warm_up() -> None:
    torch.set_num_threads(1)  # A fork after work on several threads deadlocks.
    forgo_fake_devices()
    with tempfile.TemporaryDirectory() as folder, faster_passes():
        save_small_graph(path := Path(folder, "graph.pt2"))
        to_edge(graphs.load_graph(path)).to_executorch()
    release_graphs()
