"""`doit bundle`, held against real compilers, the ExecuTorch runtime and the simulator."""

import hashlib
import json
import re
import struct

import numpy as np
import pytest
from support.firmware import Compiled, build_on_executorch, build_with_cmake
from support.space import Space, call, needs

from toolchain.firmware import c_text
from toolchain.spec.c_names import identifier

pytestmark = needs("cmake", "g++", "arm-none-eabi-gcc")

MODELS = """
from toolchain import Quantization

def small():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.MaxPool2d(2))
def split():
    return nn.Sequential(nn.Conv2d(3, 2, 1), nn.AvgPool2d(2, stride=4), nn.Conv2d(2, 8, 1))
def image():
    return torch.randn(1, 3, 12, 12)
def calmer():
    return image() / 2
def extremes():
    return torch.tensor([1e-7, 1, 6e4, torch.inf, torch.nan]).half()

CASES = {
    "floats": Case(split, image, held_out=calmer, targets="u55", without_rules="wide_stride", cpu_ops=["avg_pool2d"]),
    "integers": Case(small, image, held_out=calmer, targets="board", quantization=Quantization(quantized_io=True)),
    "cpu": Case(
        lambda: nn.AvgPool2d(2, stride=4),
        lambda: image().contiguous(memory_format=torch.channels_last),
        targets="u55",
        without_rules="wide_stride",
        delegates=0,
        waive={"quantization": "it has only its example"},
    ),
    "kinds": Case(
        lambda x, counts, offset: (x.topk(2).values, counts * counts + offset),
        lambda: (torch.rand(2, 3), torch.tensor([2**31, 5]), 7),
        targets="tosa-fp",
        delegates=0,
    ),
    "halves": Case(lambda x: x.topk(5).values, extremes, targets="tosa-fp", delegates=0),
}
"""
TINY = 'CASES = {"default": Case(lambda x: x.topk(1).values, lambda: torch.rand(4), targets="tosa-fp", delegates=0)}'
AWKWARD_NAMES = ("string", '3 "é" * $x;??(')


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    space = Space(folder / "a space", folder / "cache")
    space.model(MODELS)
    for name in AWKWARD_NAMES:
        space.model(TINY, name)
    space.write(
        "targets/board.toml",
        'extends = "u85"\nethos_u.memory_mode = "Dedicated_Sram"\nbundle = {section = ".npu", alignment = 64}',
    )
    results = space.doit("bundle").report["results"]
    space.bundles = {
        result["case"] if result["model"] == "net" else result["model"]: space / result["bundle"] for result in results
    }
    space.results = {result["case"]: result for result in results}
    return space


def manifest(bundle):
    return json.loads((bundle / "manifest.json").read_text())


@pytest.mark.parametrize("arm", [False, True], ids=["host", "cortex-m55"])
@pytest.mark.parametrize("language", ["C", "CXX"])
def test_bundles_compile_without_warnings_and_link_together(built, tmp_path, language, arm):
    assert len(built.bundles) == 7
    board = "NET_FLOATS_ASSERT_BOARD(55, 128, NET_FLOATS_PLANNED_BYTES, NET_FLOATS_SCRATCH_BYTES, 0u);"
    options = {"language": language, "arm": arm, "main": board, "definitions": ["-DNET_CPU_PTE_SECTION=.elsewhere"]}
    program, said = build_with_cmake(list(built.bundles.values()), tmp_path / "firmware", **options)
    assert "warning" not in said.lower()
    symbols = call("arm-none-eabi-objdump" if arm else "objdump", "-t", program)
    placed = {
        name: (int(at, 16), section) for at, section, name in re.findall(r"(\w+) .* O (\S+)\s.* (\w+)_pte\n", symbols)
    }
    assert [placed[f"net_{case}"][1] for case in ("floats", "integers", "cpu")] == [
        "network_model_sec",
        ".npu",
        ".elsewhere",
    ]
    assert all(at % (64 if section == ".npu" else 16) == 0 for at, section in placed.values())
    if not arm:
        call(program)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"definitions": ["-DETHOSU_TARGET_NPU_CONFIG=ethos-u55-256"]}, "but the board has"),
        ({"definitions": ["-DCMAKE_C_FLAGS=-DETHOSU85"]}, "the board has another NPU"),
        ({"definitions": ["-DCMAKE_C_FLAGS=-DETHOSU55 -DETHOSU_MACS=64"]}, "ETHOSU_MACS differs"),
        ({"main": "NET_FLOATS_ASSERT_BOARD(55, 128, 1 << 20, NET_FLOATS_SCRATCH_BYTES - 32, 0);"}, "bytes for scratch"),
    ],
)
def test_another_board_stops_the_firmwares_build(built, tmp_path, options, complaint):
    with pytest.raises(AssertionError, match=complaint.replace(" ", r"\s+")):
        build_with_cmake([built.bundles["floats"]], tmp_path / "firmware", **options)


@pytest.mark.parametrize("case", ["cpu", "kinds"])
def test_executorch_runs_an_undelegated_bundle_in_exactly_the_planned_memory(built, tmp_path, case):
    host = build_on_executorch(built.bundles[case], tmp_path)
    assert "self-check 0" in call(host, "0")
    assert "not loaded" in call(host, "16")


@pytest.mark.parametrize("case", ["cpu", "kinds"])
def test_the_generated_infer_passes_the_self_check_on_executorch(built, tmp_path, case):
    host = build_on_executorch(built.bundles[case], tmp_path, "generated_infer.cpp")
    assert "self-check 0" in call(host, "65536")
    assert "not loaded" in call(host, "500")


@pytest.mark.parametrize("case", ["floats", "integers"])
def test_the_simulator_runs_the_c_array_in_exactly_the_headers_scratch(built, tmp_path, case):
    import executorch.kernels.quantized  # noqa: F401

    from toolchain.internals.pte import read_pte
    from toolchain.program.values import raw_bytes, tensor_from
    from toolchain.runners.common.request import RunRequest
    from toolchain.runners.simulator import run as simulator
    from toolchain.spec.errors import ProgramFaultError

    bundle = Compiled(built.bundles[case], tmp_path)
    pte, (scratch, fast) = bundle.pte(), map(int, bundle.macros("SCRATCH_BYTES", "FAST_SCRATCH_BYTES"))
    assert pte == (built.bundles[case].parent / "model.pte").read_bytes()
    plan = read_pte(pte).program.execution_plan[0]
    example = [tensor_from(bundle.golden("input", 0), plan.values[plan.inputs[0]].val)]

    def run(scratch, fast):
        # Each delegate asks for its own size; the firmware has one pool, of the header's.
        program, count = re.subn(
            rb"(?s)(scratch_size.{20}).{4}", lambda found: found[1] + struct.pack("<I", scratch), pte
        )
        assert count == len(plan.delegates) == built.results[case]["delegates"]
        result = simulator.run(
            RunRequest(program, [example], lambda line: None, 60, fast_scratch_bytes=(fast,) * count)
        )
        assert result.ran_on == "ethos-u-simulator"
        return raw_bytes(result.outputs[0][0])

    output = run(scratch, fast)
    assert output == bundle.golden("output", 0)
    assert bundle.mismatches(0, output) == 0
    assert (fast > 0) == (case == "integers")
    for less in [(scratch - 32, fast), *([(scratch, fast // 2)] if fast else [])]:
        with pytest.raises(ProgramFaultError):
            run(*less)


def test_the_header_gives_the_scales_and_the_layout(built, tmp_path):
    names = ("SCALE", "ZERO_POINT", "QUANTIZED", "TYPE", "RANK", "BYTES")
    integers, ports = Compiled(built.bundles["integers"], tmp_path), built.results["integers"]["ports"]
    for side, size in (("input", 3 * 12 * 12), ("output", 8 * 4 * 4)):
        grid = ports[f"{side}s"]["0"]
        found = integers.macros(*(f"{side.upper()}_0_{name}" for name in names))
        assert found == [np.float32(grid["scale"]), grid["zero_point"], 1, 1, 4, size]
    values = (np.frombuffer(integers.golden("output", 0), np.int8).astype("f") - grid["zero_point"]) * grid["scale"]
    np.testing.assert_allclose(values, np.load(built.bundles["integers"].parent / "outputs.npz")["arr_0"].ravel(), 1e-6)

    floats = Compiled(built.bundles["floats"], tmp_path)
    scale, quantized = floats.macros("OUTPUT_0_SCALE", "OUTPUT_0_QUANTIZED")
    steps = np.frombuffer(floats.golden("output", 0), "f") / scale
    assert not quantized and np.abs(steps - steps.round()).max() < 1e-3 and np.ptp(steps) > 200
    (image,) = manifest(built.bundles["cpu"])["inputs"]
    assert (image["shape"], image["dim_order"], image["layout"]) == ([1, 3, 12, 12], [0, 2, 3, 1], "channels_last")


def test_the_self_check_counts_what_is_wrong(built, tmp_path):
    def mismatches(case, output, dtype, change):
        values = np.frombuffer(bundles[case].golden("output", output), dtype).copy()
        return bundles[case].mismatches(output, np.asarray(change(values), dtype).tobytes())

    bundles = {case: Compiled(built.bundles[case], tmp_path) for case in ("integers", "kinds", "halves", "floats")}
    assert mismatches("integers", 0, "i1", lambda values: values ^ (np.arange(128) < 3)) == 3
    assert mismatches("kinds", 0, "f", lambda values: values * 1.0005) == 0
    assert mismatches("kinds", 0, "f", lambda values: values + 0.01) == 4
    assert mismatches("kinds", 0, "f", lambda values: values * np.nan) == 4
    assert mismatches("kinds", 1, "i8", lambda values: values + 1) == 2
    assert mismatches("halves", 0, "f2", lambda _: [-np.nan, np.inf, 60032, 1.002, 0]) == 0
    assert mismatches("halves", 0, "f2", lambda _: [0, -np.inf, np.inf, -1, 0.01]) == 5
    step = manifest(built.bundles["floats"])["outputs"][0]["scale"]
    assert [mismatches("floats", 0, "f", lambda values, by=by: values + by * step) for by in (1, 2)] == [0, 72]
    assert bundles["kinds"].mismatches(0, None) == 4


def test_the_kernels_are_those_that_executorchs_selective_build_finds(built, tmp_path):
    import yaml
    from executorch.codegen.tools.gen_oplist import gen_oplist

    bundle = built.bundles["floats"]
    gen_oplist(tmp_path / "ours.yaml", root_ops=(bundle / "kernels.txt").read_text())
    gen_oplist(tmp_path / "theirs.yaml", model_file_path=str(bundle / "model.pte"))
    ours, theirs = (
        set(yaml.safe_load((tmp_path / f"{one}.yaml").read_text())["operators"]) for one in ("ours", "theirs")
    )
    assert ours == theirs > {"aten::avg_pool2d.out"}
    assert built.results["floats"]["warnings"] == []


def test_the_manifest_holds_every_file_and_a_second_checkout_makes_the_same_bytes(built, tmp_path):
    def contents(bundle):
        return {str(path.relative_to(bundle)): path.read_bytes() for path in bundle.rglob("*") if path.is_file()}

    bundle = built.bundles["integers"]
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in contents(bundle).items()}
    assert manifest(bundle)["sha256"] == {name: value for name, value in hashes.items() if name != "manifest.json"}
    assert manifest(bundle)["tools"]["vela"] == "5.2.0"
    npu = manifest(bundle)["npu"]
    assert (npu["accelerator"], npu["system_config"]) == ("ethos-u85-128", "Ethos_U85_SYS_DRAM_Mid")
    other = built.copy(tmp_path / "other", tmp_path / "other cache")
    assert contents(other / other.doit("bundle:net:integers").result["bundle"]) == contents(bundle)


def test_a_case_that_stops_passing_loses_its_bundle(built, tmp_path):
    space, selector = built.copy(tmp_path / "copy"), "net:integers:board"
    bundle = space / space.doit(f"bundle:{selector}").result["bundle"]
    assert space.doit(f"diagnose:{selector}").ran == {"diagnose"} and bundle.is_dir()
    space.edit("targets/board.toml", "bundle =", "budget.ram = 1\nbundle =")
    space.doit(f"test:{selector}", status=1)
    assert not bundle.exists()
    assert "No bundle for net:integers:board: its verdict is fail" in space.doit(f"bundle:{selector}", status=1).output
    space.edit("models/net.py", 'targets="board",', 'targets="board", fails=ExpectedFailure("small", blame="budget"),')
    assert space.doit(f"bundle:{selector}", status=1).result["verdict"] == "expected-failure"
    assert not bundle.exists()


def test_a_workspace_overrides_and_adds_templates(built, tmp_path):
    space, selector = built.copy(tmp_path / "copy"), "bundle:string"
    space.write("templates/bundle/kernels.txt.j2", "{% include '_part.j2' %}")
    space.write("templates/bundle/_part.j2", "{{ program.kernels[0] }}")
    space.write("templates/bundle/NAME.ld.j2", "{{ NAME }}")
    run = space.doit(selector)
    bundle = space / run.result["bundle"]
    assert run.ran == {"bundle"}
    assert [(bundle / name).read_text() for name in ("kernels.txt", "string.ld")] == ["aten::topk.values", "STRING"]
    assert "string.ld" in manifest(bundle)["sha256"] and not (bundle / "_part").exists()
    space.write("templates/bundle/_part.j2", "fine\n{{ 1 // 0 }}")
    assert "templates/bundle/_part.j2:2: ZeroDivisionError" in space.doit(selector, status=2).output
    assert not bundle.exists()


def test_a_kernel_that_executorch_lacks_is_named(space):
    space.model('CASES = {"a": Case(lambda x: x.cumprod(0), lambda: torch.rand(4), targets="tosa-fp", delegates=0)}')
    assert "ExecuTorch has no kernel aten::cumprod.out" in space.doit("bundle").output


@pytest.mark.parametrize("text", ['section = "a\\"b"', "alignment = 8", "alignment = 48", 'name = "__x"'])
def test_options_that_would_not_be_valid_c_are_refused(space, text):
    space.model(TINY)
    space.write("targets/board.toml", f'extends = "tosa-fp"\n[bundle]\n{text}')
    assert "targets/board.toml:2: `bundle`: the " in space.doit("bundle:board", status=3).output


def test_any_name_and_text_is_valid_c():
    names = [identifier(model, case) for model in ("+2B", "-", "9", "a__b_", "x" * 99) for case in ("default", "-.1")]
    assert all(re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9]){0,60}", name) for name in names)
    assert names[-1] != names[-2]
    assert c_text.string('é1"??/\\\n') == r'"\303\2511\042\077\077\057\134\012"'
