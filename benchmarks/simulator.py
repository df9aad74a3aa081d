"""Times the Ethos-U simulator against the TOSA reference model on MobileNetV2 at 224x224.

    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python benchmarks/simulator.py

ExecuTorch lowers the network once for each accelerator. Each run then gets a fresh process that never imports torch,
so nothing is warm and its peak memory is its own. The exit status is 1 if an output differs or a limit is passed.
"""

import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import torch

ACCELERATORS = ("ethos-u55-128", "ethos-u65-512", "ethos-u85-256")
REPEATS = 3
MAX_BYTES = 2e9
# Expansion, output channels, repeats and first stride of each group of blocks (Sandler et al. 2018, table 2).
BLOCKS = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    output: bytes


def mobilenet_v2(images: "torch.Tensor") -> "torch.nn.Module":
    """The network with random weights, its batch norms fitted to the images so that no layer's output dies away."""
    from torch import nn

    def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> list[nn.Module]:
        layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        nn.init.kaiming_normal_(layer.weight)
        return [layer, nn.BatchNorm2d(outputs, momentum=1.0)]

    class Residual(nn.Sequential):
        def forward(self, x: "torch.Tensor") -> "torch.Tensor":
            return x + super().forward(x)

    layers, depth = [*conv(3, 32, 3, 2), nn.ReLU6()], 32
    for expansion, outputs, repeats, first_stride in BLOCKS:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = depth * expansion
            block = [*conv(depth, wide), nn.ReLU6()] if expansion > 1 else []
            block += [*conv(wide, wide, 3, stride, wide), nn.ReLU6(), *conv(wide, outputs)]
            layers.append(Residual(*block) if stride == 1 and depth == outputs else nn.Sequential(*block))
            depth = outputs
    model = nn.Sequential(
        *layers, *conv(depth, 1280), nn.ReLU6(), nn.AvgPool2d(7, 1), nn.Flatten(), nn.Linear(1280, 1000)
    )
    model(images)
    return model.eval()


def lower(accelerator: str) -> tuple[bytes, bytes]:
    """The network's TOSA graph, and the payload that Vela made of it."""
    import torch
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
    from executorch.exir.backend.utils import get_delegates
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    example = (torch.randn(1, 3, 224, 224),)
    with tempfile.TemporaryDirectory() as directory:
        spec = EthosUCompileSpec(accelerator)
        spec.dump_intermediate_artifacts_to(directory)
        quantizer = EthosUQuantizer(spec)
        quantizer.set_global(get_symmetric_quantization_config())
        exported = torch.export.export(mobilenet_v2(*example), example, strict=True)
        observed = prepare_pt2e(exported.module(check_guards=False), quantizer)
        observed(*example)
        edge = to_edge_transform_and_lower(
            torch.export.export(convert_pt2e(observed), example, strict=True),
            partitioner=[EthosUPartitioner(spec)],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
        module = edge.exported_program().graph_module
        (delegate,) = get_delegates(module.graph)
        return (Path(directory) / "out.tosa").read_bytes(), getattr(module, delegate.target).processed_bytes


def measure(work: Callable[[], bytes]) -> Run:
    start = time.process_time()
    output = work()
    seconds = time.process_time() - start
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return Run(seconds, 1024 * int(peak), output)


def run_reference(tosa: bytes, image: np.ndarray) -> Run:
    import tosa_reference_model

    return measure(lambda: tosa_reference_model.run(tosa, [image])[0][0].tobytes())


def run_simulator(payload: bytes, image: np.ndarray) -> Run:
    from toolchain.ethosu import simulate

    return measure(lambda: simulate(payload, [image.tobytes()]).outputs[0])


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(function, arguments).get(timeout=1800)
        pool.close()
        pool.join()
    return result


def main() -> int:
    image = np.random.default_rng(0).normal(0, 28, (1, 3, 224, 224)).clip(-128, 127).astype(np.int8)
    rows, passed = [], True
    for accelerator in ACCELERATORS:
        tosa, payload = in_fresh_process(lower, accelerator)
        pairs = [
            (in_fresh_process(run_simulator, payload, image), in_fresh_process(run_reference, tosa, image))
            for _ in range(REPEATS)
        ]
        ours, theirs = (statistics.median(run.seconds for run in runs) for runs in zip(*pairs, strict=True))
        peak = max(simulated.peak_bytes for simulated, _ in pairs)
        equal = all(simulated.output == expected.output for simulated, expected in pairs)
        passed &= equal and ours <= theirs and peak < MAX_BYTES
        outputs = f"{'equal' if equal else 'DIFFERENT'}, {len(set(pairs[0][0].output))} distinct values"
        rows.append(
            f"| {accelerator} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} | {peak / 1e6:.0f} MB | {outputs} |"
        )
    print("| accelerator | simulator | reference | ratio | simulator's peak memory | outputs |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
