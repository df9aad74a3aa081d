"""The scenarios on whole networks, against one run of ExecuTorch's aot_arm_compiler on the same file."""

import statistics
import sys
from collections.abc import Iterator

from benchmarks.timing import REPOSITORY, Bench, Row

_NETWORK = """import sys
import torch
sys.path.insert(0, {models!r})
from {name} import {name}
torch.manual_seed(0)
ModelUnderTest, ModelInputs = {name}().eval(), (torch.randn{shape},)
ModelUnderTest.load_state_dict(torch.load("{name}.pt"))
"""
_TRAINING = """import sys
import torch
sys.path.insert(0, {models!r})
from {name} import {name}
for seed in range({count}):
    torch.manual_seed(seed)
    torch.save({name}().state_dict(), f"{name}.{{seed}}.pt")
"""
_EVERY_STAGE = {"list", "export", "rewrite", "quantize", "lower", "compile", "pack"}


def network_scenarios(bench: Bench) -> Iterator[Row]:
    """Each run has new weights, so every stage runs. The server is warm."""
    yield "DS-CNN retrained, to a verdict", *_compare(bench, "test", "ds_cnn", (1, 1, 49, 10), 5)
    yield "MobileNetV2, nothing cached, to a .pte", *_compare(bench, "lower", "mobilenet_v2", (1, 3, 224, 224), 1)


def _compare(bench: Bench, verb: str, name: str, shape: tuple[int, ...], count: int) -> tuple[float, float]:
    fields = {"name": name, "models": str(REPOSITORY / "models"), "shape": shape, "count": count}
    (bench.space / f"models/net_{name}.py").write_text(_NETWORK.format(**fields))
    (bench.space / "training.py").write_text(_TRAINING.format(**fields))
    bench.run("training", PYTHONPATH=str(bench.space))

    def after_training(seed: int) -> float:
        (bench.space / f"{name}.{seed}.pt").replace(bench.space / f"{name}.pt")
        return bench.timed(f"{verb}:net_{name}:u55", _EVERY_STAGE, set())

    ours = statistics.median(map(after_training, range(count)))
    return min(compile_alone(bench, f"models/net_{name}.py", "ethos-u55-128") for _ in range(min(count, 2))), ours


def compile_alone(bench: Bench, model: str, accelerator: str, *options: str) -> float:
    program = bench.space / f"{'.'.join((accelerator, *options))}.pte"
    program.unlink(missing_ok=True)
    words = ("-m", model, "--delegate", "--quantize", "-t", accelerator, *options, "-o", str(program))
    done = bench.run("executorch.backends.arm.scripts.aot_arm_compiler", *words)
    if not program.exists():
        sys.exit(done.output)
    return done.seconds
