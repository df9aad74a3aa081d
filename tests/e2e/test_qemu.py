"""ExecuTorch's runtime and Arm's driver on QEMU."""

import os
import shutil

import pytest
from support.space import Space, needs
from support.stages import verdict_after_tampering

from toolchain.ethosu import read_payload
from toolchain.runners.qemu import prebuilt

pytestmark = [
    needs("qemu-system-arm", "arm-none-eabi-gcc"),
    pytest.mark.skipif(not prebuilt.location().exists() and not os.environ.get("CI"), reason="needs `doit fetch`"),
]

MODELS = """
from toolchain import Quantization, Streams

class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.full((1, 8), 0.5))
    def forward(self, x):
        self.level.copy_(0.5 * self.level + 0.5 * x)
        return self.level + x

def image():
    return torch.randn(1, 3, 12, 12)
def conv():
    return nn.Conv2d(3, 8, 3)
def split():
    return nn.Sequential(nn.Conv2d(3, 2, 1), nn.AvgPool2d(2, stride=4), nn.Conv2d(2, 8, 1))
def streams():
    return Streams([list(torch.rand(5, 1, 8)) for _ in range(2)])

CASES = {
    "conv": Case(conv, image, calibration=lambda: torch.randn(8, 1, 3, 12, 12), held_out=image),
    "integers": Case(conv, image, held_out=lambda: image() / 2, quantization=Quantization(quantized_io=True)),
    "split": Case(split, image, without_rules="wide_stride", cpu_ops=["avg_pool2d"]),
    "ports": Case(lambda x, y: (x * y, x + y.amax()), lambda: (torch.rand(2, 3), torch.rand(3))),
    "state": Case(Smoother, lambda: torch.rand(1, 8), calibration=streams, held_out=streams),
    "sorted": Case(lambda x: (x + x).sort().values, lambda: torch.rand(4), kernels=["sort"]),
    "large": Case(lambda x: (x + x).expand(1, 1, 1500, 1500) * 3, lambda: torch.rand(1, 1, 1, 1500)),
}
"""


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qemu")
    space = Space(folder / "a space", folder / "cache")
    space.model(MODELS)
    return space


def on_board(space, case, settings="", *, parent="u55", status=0, words=()):
    space.write("targets/board.toml", f'extends = "{parent}"\nrunner = "qemu"\n{settings}')
    return space.doit(f"test:net:{case}:board", *words, status=status).result


@pytest.mark.parametrize(
    ("parent", "mode"),
    [("u55", "Shared_Sram"), ("u55", "Sram_Only"), ("u65", "Dedicated_Sram_384KB"), ("u85", "Dedicated_Sram")],
)
def test_each_npu_and_memory_mode_runs_and_leaves_the_firmwares_log(space, parent, mode):
    result = on_board(space, "conv", f'ethos_u.memory_mode = "{mode}"', parent=parent)
    assert (result["verdict"], result["ran_on"]) == ("pass", "qemu")
    assert "Ethos-U device initialised" in (space / "build/net/conv/board/run.log").read_text()


def test_several_ports_and_state_agree_with_the_simulator(space):
    output = space.doit("crosscheck", "--runners", "simulator,qemu", "net:ports:u85", "net:state:u85").output
    assert output.count("values are equal") == 2


def test_instructions_are_counted_for_each_operator_and_repeat_exactly(space):
    first, again = (on_board(space, "split", words=words) for words in ((), ("-a",)))
    assert (first["cpu_instructions"], first["cpu_steps"]) == (again["cpu_instructions"], again["cpu_steps"])
    steps = {step["operator"]: step["instructions"] for step in first["cpu_steps"]}
    assert steps["aten::avg_pool2d"] > steps["delegate 0"] > 0
    assert sum(step["instructions"] for step in first["cpu_steps"]) == pytest.approx(
        first["cpu_instructions"], rel=0.05
    )
    assert first["temp_pool_bytes"] == first["cost"]["ram"]["scratch"]
    assert first["method_pool_bytes"] > first["cost"]["ram"]["planned buffers"]
    assert "ms + CPU" in space.doit("test:net:split:u55").output


def test_cortex_m_kernels_take_fewer_instructions_and_the_baseline_knows(space):
    fast = on_board(space, "conv", 'cpu_kernels = "cortex-m"')
    assert fast["cpu_steps"][0]["operator"] == "cortex_m::quantize_per_tensor"
    space.doit("diff", "--update", "test:net:conv:board")
    assert on_board(space, "conv")["cpu_steps"][0]["instructions"] > 10 * fast["cpu_steps"][0]["instructions"]
    assert "CPU instructions" in space.doit("diff", status=1).output


def test_budgets_are_kept_and_never_pass_unmeasured_in_silence(space):
    budgets = "budget = {cpu_instructions = 100, temp_pool = 16, method_pool = 16}"
    result = on_board(space, "conv", budgets, status=1)
    assert result["blame"] == "budget"
    assert all(words in result["message"] for words in ("quantize_per_tensor", "temp pool", "method pool"))
    unmeasured = space.doit("test:net:conv:board", LOWERIT_RUNNER="simulator", status=1).result
    assert unmeasured["blame"] == "budget" and "was not measured" in unmeasured["message"]


def test_a_wrong_mac_count_is_named(space):
    message = on_board(space, "conv", 'qemu.accelerator = "ethos-u55-256"', status=2)["message"]
    assert "is for an ethos-u55-128, but the board has an ethos-u55-256" in message and "invocation failed" in message


def test_a_missing_kernel_is_named(space):
    result = on_board(space, "sorted", status=1)
    assert (result["verdict"], result["reason"]) == ("not-run", "unsupported")
    assert "no kernel aten::sort" in result["message"]


@pytest.mark.thorough
def test_an_elf_of_ones_own_keeps_its_pools_and_its_faults(space):
    shutil.copy(prebuilt.location(), space / "own.elf")
    own = 'qemu.elf = "../own.elf"'
    assert on_board(space, "conv", own)["verdict"] == "pass"
    assert "Missing operator" in on_board(space, "sorted", own, status=2)["message"]
    assert "pool is too small" in on_board(space, "large", own, status=2)["message"]
    (space / "own.elf").write_bytes(prebuilt.location().read_bytes()[:5000])
    assert "damaged or cut short" in on_board(space, "conv", own, status=2)["message"]


def test_a_flipped_weight_in_the_program_is_the_compilers_fault(space):
    def flipped(payload):
        weights = read_payload(payload).weights
        at = payload.index(weights) + len(weights) - 100
        return payload[:at] + bytes([payload[at] ^ 0x10]) + payload[at + 1 :]

    on_board(space, "conv")
    result = verdict_after_tampering(space, "net:conv:board", "compile", "delegate-0.vela", flipped)
    assert (result["verdict"], result["blame"]) == ("fail", "compiler")


def test_without_the_runner_nothing_reads_as_passed(space, tmp_path):
    on_board(space, "conv")
    result = space.doit("test:net:conv:board", status=1, XDG_DATA_HOME=str(tmp_path)).result
    assert (result["verdict"], result["reason"]) == ("not-run", "missing-tool") and "doit fetch" in result["message"]


def test_the_measured_pools_go_into_the_header(space):
    result = on_board(space, "conv")
    header = (space / space.doit("bundle:net:conv:board").result["bundle"] / "net_conv_model.h").read_text()
    assert f"NET_CONV_METHOD_POOL_BYTES {result['method_pool_bytes']}\n" in header
