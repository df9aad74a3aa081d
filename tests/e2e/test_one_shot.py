"""Splitting the flow into stages, and patching torch for speed, changes no byte of a .pte."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.space import IMPORTS

EVERY_BACKEND = ["tosa-fp", "tosa-int", "u55", "u65", "u85", "u85-a16w8", "vgf-fp", "vgf-int"]
MODELS = {
    "classifier": (
        "nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 5),"
        " nn.Softmax(1))",
        "torch.randn(1, 3, 6, 6),",
        EVERY_BACKEND,
    ),
    # On a U55 the pool falls to the CPU, between two delegates.
    "split": (
        "nn.Sequential(nn.Conv2d(2, 2, 1), nn.AvgPool2d(5, stride=4, padding=2), nn.Conv2d(2, 2, 1))",
        "torch.randn(1, 2, 12, 12),",
        ["u55"],
    ),
    # It is made functional and decomposed in one retrace.
    "in_place": (
        "nn.Sequential(nn.Conv2d(2, 2, 1), nn.ReLU6(inplace=True), nn.Dropout(), nn.Flatten(), nn.Linear(8, 2))",
        "torch.randn(1, 2, 2, 2),",
        ["tosa-fp", "u55"],
    ),
    # Its batch norm follows no convolution, so it is still there when the graph is converted.
    "normalized": ("nn.Sequential(nn.BatchNorm2d(2), nn.Conv2d(2, 2, 1))", "torch.randn(1, 2, 3, 3),", ["u55"]),
    # Its histograms have a single bin, which makes the observer's search its longest.
    "constant": ("nn.Sigmoid()", "torch.full((5,), 0.3),", ["tosa-int", "u85-a16w8"]),
    # Nothing in it decomposes, so the retraces are skipped; and it has several inputs, outputs and a CPU constant.
    "plain": ("Plain()", "torch.rand(2, 3), torch.rand(2, 3) + 1", ["tosa-fp", "tosa-int", "u55", "vgf-int"]),
}
PLAIN = """
class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("shift", torch.rand(2, 3))

    def forward(self, a, b):
        return a / b, torch.atan2(a, self.shift)
"""


@pytest.mark.parametrize(
    "compared", [{"u55"}, pytest.param({*EVERY_BACKEND} - {"u55"}, marks=pytest.mark.thorough)], ids=["u55", "others"]
)
def test_our_pte_equals_that_of_the_one_shot_flow(space, tmp_path, compared):
    pairs = [(name, target) for name, (_, _, targets) in MODELS.items() for target in targets if target in compared]
    for name, (module, inputs, _) in MODELS.items():
        targets = [target for model, target in pairs if model == name]
        source = (
            f"torch.manual_seed(1)\nModelUnderTest = {module}.eval()\nModelInputs = ({inputs})\nCOMPARED_ON = {targets}"
        )
        space.write(f"models/{name}.py", f"{IMPORTS}{PLAIN}\n{source}\n")
    for target in EVERY_BACKEND:
        space.write(f"targets/{target}.toml", f'extends = "{target}"\nrewrites = false')
    script = Path(__file__).parents[1] / "support/one_shot.py"
    peer = subprocess.run([sys.executable, "-P", script, space / "models", tmp_path], capture_output=True, text=True)
    assert peer.returncode == 0, peer.stderr

    space.doit(*(f"lower:{name}:{target}" for name, target in pairs))
    assert (space / "build/split/default/u55/delegate-1.tosa").exists() == ("u55" in compared)
    differing = [
        (name, target)
        for name, target in pairs
        if (space / f"build/{name}/default/{target}/model.pte").read_bytes()
        != (tmp_path / f"{name}.{target}.pte").read_bytes()
    ]
    assert differing == []
