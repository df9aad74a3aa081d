"""Each kind of model file, and programs that are more than one delegate."""

import json

import numpy as np
import pytest
import torch
from support.space import TWO_CASES


def outputs(space, path):
    return [array.tolist() for array in np.load(space / f"build/{path}/outputs.npz").values()]


@pytest.mark.thorough
def test_a_file_for_the_aot_compiler_has_one_case_on_every_target(space):
    space.model("""
        ModelUnderTest = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
        ModelInputs = (torch.ones(1, 4),)
        CalibrationInputs = [(torch.randn(1, 4),) for _ in range(32)]
        HeldOutInputs = (torch.randn(1, 4) / 2,)
    """)
    results = space.doit("test").report["results"]
    assert {(result["case"], result["verdict"]) for result in results} == {("default", "pass")}
    assert {result["target"]: result["ran_on"] for result in results} == {
        **dict.fromkeys(["tosa-fp", "tosa-int", "tosa-a16w8"], "tosa-reference"),
        **dict.fromkeys(["u55", "u55-a16w8", "u65", "u85", "u85-a16w8"], "ethos-u-simulator"),
        **dict.fromkeys(["vgf-fp", "vgf-int"], "vulkan"),
    }
    assert all("held-out" in {one["data"] for one in result["comparisons"]} for result in results)


class Scaled(torch.nn.Module):
    def forward(self, x, gain):
        return x * gain


def test_a_pt2_with_keywords_or_dynamic_shapes_runs_at_its_examples_shapes(space):
    x, gain, size = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0]), {0: torch.export.Dim("size")}
    programs = {
        "plain": torch.export.export(Scaled(), (x, gain)),
        "keywords": torch.export.export(Scaled(), (x,), {"gain": gain}),
        "dynamic": torch.export.export(Scaled(), (x, gain), dynamic_shapes=(size, size)),
    }
    for name, program in programs.items():
        torch.export.save(program, space / f"models/{name}.pt2")
    space.doit("test:tosa-fp", "test:u55")
    assert [outputs(space, f"{name}/default/tosa-fp") for name in programs] == [[[3, 8]]] * 3


def test_awkward_programs_give_the_models_own_values(space):
    space.model("""
        class Counter(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("total", torch.zeros(2))
            def forward(self, x):
                self.total += x
                return self.total * 2
        def in_place(x):
            x.add_(1)
            return x * 2
        def two():
            return torch.tensor([1.0, 2.0])
        def grid():
            return torch.arange(8.0).reshape(1, 2, 2, 2).to(memory_format=torch.channels_last)
        CASES = {
            "state": Case(Counter, two, held_out=lambda: [two(), two()]),
            "in_place": Case(in_place, two),
            "nested": Case(lambda pair, k: {"sum": pair[0] + pair[1], "big": pair[0] > k}, lambda: ((two(), two()), 1)),
            "cpu_between": Case(lambda x: torch.sort(-x).values * 2, two, cpu_ops=["sort"], delegates=2),
            "channels_last": Case(lambda x: x + 1, grid),
        }
    """)
    space.doit("test:tosa-fp")
    assert {case: outputs(space, f"net/{case}/tosa-fp") for case in ("state", "in_place", "nested", "cpu_between")} == {
        "state": [[2, 4]],
        "in_place": [[4, 6]],
        "nested": [[2, 4], [False, True]],
        "cpu_between": [[-4, -2]],
    }
    space.doit("test:net:channels_last:u55")
    for target in ("tosa-fp", "u55"):
        assert np.ravel(outputs(space, f"net/channels_last/{target}")).round().tolist() == list(range(1, 9))


def test_a_model_may_be_trained_as_it_is_made(space):
    space.model("""
        def trained():
            layer = nn.Linear(1, 1, bias=False)
            nn.init.zeros_(layer.weight)
            layer(torch.ones(1)).backward()
            torch.optim.SGD(layer.parameters(), lr=3).step()
            return layer
        CASES = {"c": Case(trained, lambda: torch.ones(1, 1))}
    """)
    space.doit("test:tosa-fp")
    assert outputs(space, "net/c/tosa-fp") == [[[-3]]]


def test_a_cases_values_depend_on_its_own_name_alone(space):
    case = "Case(lambda x: x + 0, lambda: torch.rand(2))"
    space.model(f'CASES = {{"a": {case}, "b": {case}}}')
    space.doit("execute:tosa-fp", status=None)
    a, b = outputs(space, "net/a/tosa-fp"), outputs(space, "net/b/tosa-fp")
    space.model(f'torch.rand(5)\nCASES = {{"b": {case}}}')
    space.doit("execute:tosa-fp", status=None)
    assert a != b == outputs(space, "net/b/tosa-fp")


def test_a_model_may_share_its_name_with_the_standard_library(space):
    space.model("import select\nselect.poll" + TWO_CASES, "select")
    space.doit("export:select")
    assert [case["name"] for case in json.loads((space / "build/select/cases.json").read_text())["cases"]] == [
        "conv",
        "add",
    ]


def test_quantization_settings_reach_the_graph(space):
    space.model('CASES = {"c": Case(lambda: nn.Conv2d(2, 2, 1), lambda: torch.rand(1, 2, 4, 4))}')
    space.write("targets/coarse.toml", 'extends = "u55"\n[quantization]\nper_channel = false')
    space.doit("quantize:u55", "quantize:coarse", "quantize:u55-a16w8")
    import executorch.exir  # noqa: F401  (registers the quantize operators)

    code = {
        target: torch.export.load(space / f"build/net/c/{target}/quantized.pt2").graph_module.code
        for target in ("u55", "coarse", "u55-a16w8")
    }
    assert {target: "per_channel" in text for target, text in code.items()} == {
        "u55": True,
        "coarse": False,
        "u55-a16w8": True,
    }
    assert {target for target, text in code.items() if "torch.int16" in text} == {"u55-a16w8"}
