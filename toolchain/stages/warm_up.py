"""Warms the main fork server up by building one small model.

Much of torch loads and registers itself on first use. Left to the children, each would pay for that again.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec
import torch
from executorch.backends.arm import operators  # noqa: F401

from toolchain.data.samples import write_samples
from toolchain.engine.job import Job
from toolchain.internals.warm_up import release_graphs
from toolchain.spec.params import Dialect, Execute, Lower, Quantize, QuantizeRule, Scheme
from toolchain.stages import execute, lower, quantize
from toolchain.stages.warm_up_torch import EXAMPLE, save_small_graph

_SECONDS = 60


def warm_up() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, dialect = Path(name), Dialect("tosa", "TOSA-1.0+INT")
        save_small_graph(folder / "graph.pt2")
        write_samples(folder / "inputs.samples", [EXAMPLE])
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
