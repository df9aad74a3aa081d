"""Goals over the scheduler: asking for more work, cached bisection, one kind of verdict, and `doit graph`."""

import json
import os
import re
from unittest import mock

import msgspec
from msgspec.structs import replace
from support.space import call, needs

from toolchain.config.build_params import build_params
from toolchain.config.workspace import Workspace
from toolchain.goals.context import open_context
from toolchain.goals.main import plan_goal
from toolchain.spec.quantization import Choices
from toolchain.spec.result import Result

DEEP = """
class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.relu = nn.Conv2d(2, 2, 1), nn.ReLU()
    def forward(self, x):
        x = x.tanh() * 2
        return torch.cat((x, self.relu(self.conv(x))), 1).tanh().sigmoid()
CASES = {"c": Case(Deep, lambda: torch.randn(1, 2, 4, 4), steps=1)}
"""
# Bisection is for the faults that a look inside the program does not find, so this hides what that look found.
WITHOUT_A_SUSPECT = """
import msgspec
from toolchain.goals import bisection
fields = [(one.name, one.type) for one in msgspec.structs.fields(bisection.LayerErrors) if one.name != "suspect"]
bisection.LayerErrors = msgspec.defstruct("LayerErrors", fields, namespace={"suspect": None})
"""


def test_a_goal_gets_one_case_in_int8_and_then_in_16a8w(built):
    def both(planner, setup):
        found = {}
        for precision in ("int8", "16a8w", "int8"):
            build = build_params(setup.target.config, Choices(precision=precision))
            chain = planner.chain(replace(setup, build=build), "check")
            outcomes = yield list(chain.tasks.values())
            result = msgspec.json.decode(outcomes[chain.tasks["check"]].report, type=Result)
            shown = msgspec.json.decode((built / "build/net/conv/u55/verdict.json").read_bytes(), type=Result)
            assert shown == result == found.setdefault(precision, result)
        return found

    with mock.patch.dict(os.environ, built.environment):
        context = open_context(Workspace(built.root))
        setup = plan_goal("test:net:conv:u55", context).chains[0].setup
        found = context.scheduler.run(both(context.planner, setup))
    assert found["int8"].verdict == found["16a8w"].verdict == "pass"
    assert found["16a8w"].snr_db > found["int8"].snr_db + 3


def test_targets_with_equal_steps_share_them_and_each_shows_the_files(space):
    space.model('CASES = {"c": Case(torch.tanh, lambda: torch.randn(4))}')
    run = space.doit("quantize:u55", "quantize:u65")
    assert sorted(one["outcome"] for one in run.report["actions"] if one["stage"] == "quantize") == ["cached", "ran"]
    assert len(list(space.root.glob("build/net/c/*/quantized.pt2"))) == 2


def test_a_diagnosis_that_was_killed_goes_on_where_it_was(space):
    space.model(DEEP)
    space.write("dodo.py", (space / "dodo.py").read_text() + WITHOUT_A_SUSPECT)
    space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    process, finished = space.start("diagnose:plain"), set()
    for line in process.stdout:
        finished |= set(re.findall(r"ran (diagnose:\S+)", line))
        if ":compare" in line:
            break
    process.kill()
    process.communicate()
    run = space.doit("diagnose:plain", status=1)
    assert len(finished) >= 5 and finished <= {one["task"] for one in run.actions("cached")}
    assert run.ran == {"diagnose", "blame"}
    assert (run.result["blame"], run.result["first_bad_layer"]["module"]) == ("lowering", "relu")
    assert json.loads((space / "build/net/c/plain/diagnosis.json").read_text())["first_bad_layer"]["module"] == "relu"
    assert space.doit("test:plain", status=1).ran == set()
    assert ":compare" in space.doit("graph", "test:plain").output


def test_execute_excuses_only_the_fault_that_was_declared(warm_space):
    """On a U55-64, Vela 5.2.0 puts the table of this sigmoid past the end of the NPU's memory."""
    warm_space.write("targets/small.toml", 'extends = "u55"\nrewrites = false\nethos_u.accelerator = "ethos-u55-64"')
    warm_space.model("""
        def case(blame):
            layers = lambda: nn.Sequential(nn.Conv2d(2, 2, 1), nn.Sigmoid())
            return Case(layers, lambda: torch.randn(1, 2, 4, 4), seed=1, fails=ExpectedFailure("known", blame=blame))
        CASES = {blame: case(blame) for blame in ("compiler", "budget")}
    """)
    for verb in ("execute", "test"):
        run = warm_space.doit(f"{verb}:small", status=1)
        assert run.verdicts == {"compiler": "expected-failure", "budget": "fail"}
        assert {result["blame"] for result in run.report["results"]} == {"compiler"}


def test_a_file_dep_on_a_verdict_builds_it(built):
    task = '{"file_dep": ["build/net/add/u55/verdict.json"], "actions": ["cp build/net/add/u55/verdict.json mine"]}'
    built.write("dodo.py", f"def task_keep():\n    return {task}")
    built.doit("clean")
    built.doit("keep")
    assert json.loads((built / "mine").read_text())["verdict"] == "pass"


@needs("dot")
def test_graph_prints_the_steps_and_their_files_and_builds_nothing(built):
    built.write(
        "graph.dot", built.doit("graph", "test:net:add:u55", "lower:net:add:u65", "lower:net:add:vgf-fp").output
    )
    drawn = json.loads(call("dot", "-Tjson0", built / "graph.dot"))
    labels = [node["label"] for node in drawn["objects"]]
    edges = {(labels[edge["tail"]], labels[edge["head"]]) for edge in drawn["edges"]}
    assert {
        ("export:net:add", "exported.pt2"),
        ("quantized.pt2", "lower:net:add:u55\\nlower:net:add:u65"),
        ("delegate-0.tosa", "compile:net:add:u65"),
        ("compile:net:add:vgf-fp", "delegate-N.vgf"),
        ("model.pte", "execute:net:add:u55"),
        ("execute:net:add:u55", "run.log"),
    } <= edges
    assert not (built / "build/net/add/u65").exists()
    assert "no model or target matches" in built.doit("graph", "nothing", status=3).output
    assert "quantized.pt2" in built.doit("stages").output
