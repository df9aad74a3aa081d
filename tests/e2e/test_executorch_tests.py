"""Files written for ExecuTorch's Arm pipelines, as models."""

import csv
import json

import pytest
from support.space import SHARED, Space

TESTS = """
import conftest
import pytest
import torch
from executorch.backends.arm.quantizer.arm_quantizer import get_symmetric_a16w8_quantization_config
from executorch.backends.arm.test import common
from executorch.backends.arm.test.tester.arm_tester import ArmTester
from executorch.backends.arm.test.tester.test_pipeline import *

SIGMOID, COMPARE = "torch.ops.aten.sigmoid.default", "run_method_and_compare_outputs"

class Net(torch.nn.Module):
    def __init__(self, function=torch.sigmoid):
        super().__init__()
        self.function = function
    def forward(self, x):
        return self.function(x)

def x():
    return (torch.linspace(-3, 3, 24).reshape(1, 2, 3, 4),)

def on_cpu():
    return Net(lambda x: torch.atan2(x, x + 1).sort().values)

def dropped_relu():
    conv = torch.nn.Conv2d(2, 2, 1)
    net = Net(lambda x: torch.cat((x, conv(x).relu()), dim=1))
    net.conv = conv
    return net

@common.parametrize(
    "op",
    {"right": SIGMOID, "wrong": "tanh", "known": "tanh", "cured": SIGMOID, "other": "tanh", "a b": ""},
    xfails={"known": "no tanh", "cured": "no tanh", "other": ("?", KeyError)},
    skips={"a b": "not today"},
)
def test_fp(op):
    TosaPipelineFP(Net(), x(), op, run_on_tosa_ref_model=conftest.is_option_enabled("tosa_ref_model")).run()

@pytest.mark.parametrize("pipeline", [EthosU55PipelineINT, EthosU65PipelineINT, EthosU85PipelineINT])
@common.XfailIfNoCorstone300
def test_npu(pipeline):
    pipeline(Net(), x(), SIGMOID).run()

@common.SkipIfNoModelConverter
def test_vgf():
    VgfPipeline(Net(), x(), SIGMOID, quantize=False).run()

def test_wide():
    pipeline = TosaPipelineINT(Net(), x(), SIGMOID, tosa_extensions=["int16"], use_to_edge_transform_and_lower=False)
    pipeline.quantizer.set_global(get_symmetric_a16w8_quantization_config(epsilon=2**-16))
    pipeline.run()

@pytest.mark.parametrize("count", [1, 2])
def test_count(count):
    TosaPipelineFP(Net(), x(), []).count_tosa_ops({"SIGMOID": count, "TANH": 0}).run()

@pytest.mark.parametrize("how", ["default", "loose", "popped"])
def test_compare(how):
    pipeline = TosaPipelineINT(dropped_relu(), x(), [])
    if how == "loose":
        pipeline.change_args(COMPARE, atol=100)
    if how == "popped" and pipeline.has_stage(COMPARE):
        pipeline.pop_stage(COMPARE)
    pipeline.run()

def test_unlike_float():
    TosaPipelineINT(Net(), x(), [], cosine_threshold=1.0).run()

def test_left_on_cpu():
    TosaPipelineFP(on_cpu(), x(), [], "edge__ops_aten_sort_default").run()

@pytest.mark.parametrize("delegates", [0, 1])
def test_rejected(delegates):
    pool = Net(lambda x: torch.nn.functional.avg_pool2d(x, 1, 4))
    OpNotSupportedPipeline(pool, x(), {"aten_avg_pool2d_default(": 1}, delegates, quantize=True, u55_subset=True).run()

@pytest.mark.parametrize("minds", [True, False])
def test_no_delegate(minds):
    pipeline = TosaPipelineFP(Net(lambda x: x.sort().values), x(), [])
    pipeline.pop_stage("check_count.exir")
    try:
        pipeline.run()
    except RuntimeError:
        if minds:
            raise

def test_fp8():
    inputs = (x()[0].to(torch.float8_e4m3fn),)
    options = dict(tosa_extensions=["fp8e4m3"], compare_tosa_ref_model_outputs=False)
    TosaPipelineFP(torch.nn.AvgPool2d(2), inputs, [], **options).run()

def test_raises():
    raise ValueError("before any pipeline")

@pytest.mark.xfail(raises=RuntimeError, reason="bad shape")
def test_crashes_as_expected():
    TosaPipelineFP(torch.nn.Linear(7, 7), x(), []).run()

def test_no_pipeline():
    assert True

def test_two_pipelines():
    for _ in range(2):
        TosaPipelineFP(Net(), x(), []).run()

def test_expects_a_raise():
    with pytest.raises(RuntimeError):
        TosaPipelineFP(Net(), x(), []).run()

def test_own_stage():
    TosaPipelineFP(Net(), x(), []).add_stage(lambda: 1 / 0).run()

def test_tester():
    ArmTester(Net(), x(), common.get_tosa_compile_spec("TOSA-1.0+FP")).export()

@common.XfailIfNoCorstone300
def test_needs_a_simulator(tmp_path):
    raise FileNotFoundError

def test_gives_up():
    pytest.xfail("not yet")

def test_fixture(tmp_path):
    TosaPipelineFP(Net(), x(), []).run()
"""
OUTCOMES = {
    "test_fp.right": "tosa-fp pass",
    "test_fp.wrong": "tosa-fp fail placement",
    "test_fp.known": "tosa-fp expected-failure placement",
    "test_fp.cured": "tosa-fp fail",
    "test_fp.other": "tosa-fp fail placement",
    "test_fp.a+20b": "tosa-fp skipped",
    "test_npu.EthosU55PipelineINT": "u55 pass",
    "test_npu.EthosU65PipelineINT": "u65 pass",
    "test_npu.EthosU85PipelineINT": "u85 pass",
    "test_vgf": "vgf-fp pass",
    "test_wide": "tosa-a16w8 pass",
    "test_count.1": "tosa-fp pass",
    "test_count.2": "tosa-fp fail placement",
    "test_compare.default": "tosa-int fail lowering",
    "test_compare.loose": "tosa-int pass",
    "test_compare.popped": "tosa-int pass",
    "test_unlike_float": "tosa-int fail quantization",
    "test_left_on_cpu": "tosa-fp fail placement",
    "test_rejected.0": "u55 pass",
    "test_rejected.1": "u55 fail placement",
    "test_no_delegate.True": "tosa-fp fail placement",
    "test_no_delegate.False": "tosa-fp pass",
    "test_fp8": "tosa-fp pass",
    "test_raises": "tosa-fp error",
    "test_crashes_as_expected": "tosa-fp expected-failure",
    "test_expects_a_raise": "tosa-fp fail",
    "test_own_stage": "tosa-fp fail",
    "test_needs_a_simulator": "tosa-fp not-run",
    "test_gives_up": "tosa-fp expected-failure",
} | dict.fromkeys(["test_no_pipeline", "test_two_pipelines", "test_tester", "test_fixture"], "tosa-fp pass")


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    space = Space(folder / "space", folder / "cache")
    space.write("elsewhere/test_ops.py", TESTS)
    space.write("lowerit.toml", 'model_folders = ["elsewhere"]')
    space.write("targets/board.toml", 'extends = "u55"')
    return space, space.doit("test", status=2)


def test_each_test_ends_as_its_pipeline_would(tested):
    _, run = tested
    found = {
        case: " ".join(filter(None, (result["target"], result["verdict"], result["blame"])))
        for case, result in run.by_case.items()
    }
    assert found == OUTCOMES
    assert len(run.report["results"]) == len(OUTCOMES)


def test_npu_and_vgf_tests_are_executed_and_messages_point_into_the_file(tested):
    _, run = tested
    assert run.by_case["test_npu.EthosU65PipelineINT"]["ran_on"] == "ethos-u-simulator"
    assert run.by_case["test_vgf"]["ran_on"] == "vulkan"
    assert run.by_case["test_fp.a+20b"]["test"] == "test_fp[a b]"
    line = TESTS.lstrip().splitlines().index('    raise ValueError("before any pipeline")') + 1
    assert run.by_case["test_raises"]["message"].startswith(f"elsewhere/test_ops.py:{line}: export: ValueError")


def test_pytest_runs_what_cannot_be_expressed_and_that_is_cached(tested):
    space, run = tested
    assert run.by_case["test_fixture"]["ran_on"] == "pytest"
    assert run.by_case["test_own_stage"]["message"].startswith("ZeroDivisionError")
    (space.root.parent / "not of the workspace").touch()
    assert space.doit("test:test_ops:test_fixture").ran == set()
    assert "the pytest fixture tmp_path" in space.doit("lower:test_ops:test_fixture", status=1).output


def test_a_selection_in_which_nothing_ran_fails(tested):
    space, _ = tested
    assert "Nothing ran for" in space.doit("test:test_ops:test_needs*", status=1).output
    assert set(space.doit("test:test_ops:test_n*i*").verdicts.values()) == {"pass", "not-run"}


@pytest.mark.skipif(not (SHARED / "upstream-tests").is_dir(), reason="Arm's test files are not beside the checkout")
def test_arms_own_files_give_the_tests_that_pytest_finds(space):
    space.write("lowerit.toml", f"model_folders = [{json.dumps(str(SHARED / 'upstream-tests'))}]")
    run = space.doit("test:test_select:*not_delegated*", "test:test_div:*op_div_rank1_rand:u85", "_list", status=1)
    assert sorted(run.verdicts.values()) == ["fail", "pass"]
    listed = {
        (f"{path.parent.name}.py", case["test"]["id"])
        for path in space.root.glob("build/*/cases.json")
        for case in json.loads(path.read_text())["cases"]
        if case["test"].get("build")
    }
    with (SHARED / "upstream-tests/outcomes.tsv").open() as file:
        assert listed == {(row["file"], row["test"]) for row in csv.DictReader(file, delimiter="\t")}
