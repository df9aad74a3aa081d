"""`doit shrink`."""

import shutil
import subprocess
import sys

import pytest
import torch

DEEP = """
class Difference(nn.Module):
    def forward(self, x):
        return x[..., 1:] - x[..., :-1]

def net():
    layers = [one for _ in range(%d) for one in (nn.Conv2d(12, 12, 3, padding=1), nn.ReLU())]
    layers.insert(len(layers) * 2 // 3 | 1, Difference())
    return nn.Sequential(*layers)

CASES = {"deep": Case(net, lambda: torch.randn(1, 12, 10, 20), waive={"quantization": "it is random"})}
"""
NEGATED = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 16)
        self.second.weight.data[8:] *= 5
    def forward(self, x):
        return -self.second(self.first(x).tanh())[:, :8]

CASES = {"negated": Case(Net, lambda: torch.randn(4, 8))}
"""
CRASHING = """
def net():
    return nn.Sequential(nn.Tanh(), nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4, track_running_stats=False), nn.ReLU(True))

CASES = {"crashing": Case(net, lambda: torch.randn(1, 3, 9, 9)), "fine": Case(nn.ReLU, lambda: torch.randn(4))}
"""
WITHOUT_US = "import runpy, sys; sys.modules['toolchain'] = None; runpy.run_path('repro.py')"


def shrink(space, model, case, *words):
    space.model(model)
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    return space.doit(f"shrink:net:{case}:plain", *words), space / f"build/net/{case}/plain/shrunk"


def reproduce(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "report")
    return subprocess.run([sys.executable, "-c", WITHOUT_US], cwd=copy, capture_output=True, text=True)


@pytest.mark.thorough
def test_a_miscompiled_network_becomes_a_few_operators_that_fail_alike(warm_space, tmp_path):
    run, folder = shrink(warm_space, DEEP % 4, "deep")
    source = (folder / "model.py").read_text()
    assert run.result["blame"] == "compiler" and 1 <= source.count("torch.ops.") <= 4
    assert "12, 10" not in source and sorted(path.name for path in folder.iterdir()) == ["model.py", "repro.py"]
    assert warm_space.doit("shrink:net:deep:plain").ran == set()

    warm_space.write("models/small.py", source)
    assert warm_space.doit("test:small", status=1).result["blame"] == "compiler"
    assert "'vela': '5.2.0'" in (folder / "repro.py").read_text()
    assert reproduce(folder, tmp_path).returncode == 0
    assert {"model.pte", "input_0.bin", "expected_0.bin"} <= {path.name for path in (tmp_path / "report").iterdir()}

    warm_space.edit("targets/plain.toml", "false", "true")
    assert "Did not shrink net:deep:plain" in warm_space.doit("shrink:net:deep:plain", status=1).output
    assert not folder.exists()


def test_the_script_shows_a_fault_of_lowering_and_weights_are_written_on_request(warm_space, tmp_path):
    run, folder = shrink(warm_space, NEGATED, "negated", "--weights")
    assert run.result["blame"] == "lowering" and "neg" in run.output.splitlines()[-1]
    assert all(map(torch.is_tensor, torch.load(folder / "values.pt").values()))
    assert "AssertionError: the lowered program has" in reproduce(folder, tmp_path).stderr


def test_a_crash_is_shrunk_and_a_pass_is_not(warm_space):
    run, _ = shrink(warm_space, CRASHING, "crashing")
    assert run.result["stage"] == "quantize" and run.output.endswith("with the operators conv2d, batch_norm\n")
    assert "that takes a failure" in warm_space.doit("shrink:net:fine:plain", status=1).output
    assert "goes with the verb shrink" in warm_space.doit("test:net:fine:plain", "--weights", status=3).output
