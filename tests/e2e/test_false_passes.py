"""Results that once read as green although something was wrong."""

import json
import shutil

import numpy as np
import pytest
from support.space import Space

CASES = """
import os, time
def linear(value=None):
    layer = nn.Linear(4, 4)
    if value is not None:
        layer.weight.data[0, 0] = value
    return nn.Sequential(layer)
def row():
    return torch.rand(1, 4)
def crash(function, inputs=row, **expected):
    return Case(function, inputs, targets="tosa-fp", fails=ExpectedFailure("known", stage="export", **expected))
def labelled(**options):
    return Case(linear, row, held_out=lambda: [row() for _ in range(4)], targets="tosa-fp", **options)
def on_npu(function, **options):
    return Case(function, row, targets="u55", **options)
def sort(x):
    return (x * 2).sort().values
def irfft(x):
    return torch.fft.irfft(x * 2)

CASES = {
    "nan": Case(lambda: linear(torch.nan), row, targets="tosa-fp u55"),
    "nan_waived": Case(lambda: linear(torch.nan), row, targets="tosa-fp", waive={"non-finite": "on purpose"}),
    "no_finite_output": Case(lambda x: (x + 1, (-x).log()), row, targets="tosa-fp"),
    "some_infinite": Case(lambda x: 1 / x, lambda: torch.arange(4.0), targets="tosa-fp"),

    "shape": crash(lambda x: x.view(3)),
    "named": crash(lambda x: x.view(3), raises=RuntimeError, match="invalid for input"),
    "other_class": crash(lambda x: x.view(3), raises="KeyError"),
    "other_text": crash(lambda x: x.view(3), match="something else"),
    "typo": crash(lambda x: torhc.relu(x)),
    "attribute": crash(lambda x: torch.rleu(x)),
    "typo_named": crash(lambda x: torhc.relu(x), raises=NameError),
    "typo_as_exception": crash(lambda x: torhc.relu(x), raises=Exception),
    "missing_data": crash(torch.neg, lambda: torch.load("gone.pt"), raises=FileNotFoundError),
    "missing_weights": crash(lambda: torch.load("gone.pt")),
    "abort": crash(lambda x: os.abort()),

    "labels_outside": labelled(labels=[7, 8, 9, -1]),
    "no_labels": labelled(max_top1_drop=1),
    "in_order": Case(lambda x: x * 2, lambda: torch.eye(2)[:1], held_out="pets", labels=[1, 0, 1, 0],
                     targets="tosa-fp"),

    "sort": on_npu(sort),
    "irfft": on_npu(irfft),
    "own_sort": on_npu(sort, kernels=["sort"]),
}
"""
NOT_DECLARED = "this is not the failure that the case declares"
OUTCOMES = {
    "nan:tosa-fp": ("fail", "non-finite", "the weights hold NaN: 0.weight (1 NaN of 16)"),
    "nan:u55": ("error", None, "its weights hold NaN: 0.weight"),
    "nan_waived:tosa-fp": ("pass", None, ""),
    "no_finite_output:tosa-fp": ("fail", "non-finite", "output 1 has no finite value"),
    "some_infinite:tosa-fp": ("pass", None, ""),
    **{f"{case}:tosa-fp": ("expected-failure", None, "known") for case in ("shape", "named", "typo_named")},
    **{
        f"{case}:tosa-fp": ("error", None, NOT_DECLARED)
        for case in ("other_class", "other_text", "typo", "attribute", "typo_as_exception", "abort")
    },
    **{f"{case}:tosa-fp": ("error", None, "gone.pt") for case in ("missing_data", "missing_weights")},
    "labels_outside:tosa-fp": ("error", None, "export: label 0 is 7, but the model's first output scores 4 classes"),
    "no_labels:tosa-fp": ("error", None, "export: max_top1_drop or min_top1 is set, but there are no labels"),
    "in_order:tosa-fp": ("pass", None, ""),
    "sort:u55": ("fail", "placement", "no portable kernel aten::sort.values"),
    "irfft:u55": ("fail", "placement", "no portable kernel aten::_fft_c2r.out"),
    "own_sort:u55": ("pass", None, ""),
}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("false")
    space = Space(folder / "space", folder / "cache")
    space.model(CASES)
    (space / "pets/more").mkdir(parents=True)
    for name in ("000_dog.npy", "001_cat.npy", "002_dog.npy", "003_cat.NPY", "more/004_cat.npy"):
        with (space / "pets" / name).open("wb") as file:
            np.save(file, np.float32([0, 1] if "dog" in name else [1, 0]))
    results = space.doit("test", status=2).report["results"]
    return space, {f"{result['case']}:{result['target']}": result for result in results}


@pytest.mark.parametrize("name", OUTCOMES)
def test_verdict_and_blame(judged, name):
    result, (verdict, blame, words) = judged[1][name], OUTCOMES[name]
    assert (result["verdict"], result["blame"]) == (verdict, blame), result["message"]
    assert words in result["message"]


def test_a_model_with_nan_is_not_bundled(judged):
    assert judged[0].doit("bundle:net:nan:tosa-fp", "--strict", status=1).result["bundle"] is None


def test_values_that_are_not_finite_are_warned_of_and_new_ones_are_a_regression(judged, tmp_path):
    assert judged[1]["some_infinite:tosa-fp"]["warnings"] == ["1 of the 4 output values are NaN or infinite"]
    space = judged[0].copy(tmp_path / "copy")
    space.doit("diff", "--update", "net:some_infinite")
    space.doit("diff")
    space.edit("models/net.py", "torch.arange(4.0)", "torch.arange(4.0) // 2")
    assert "regression  net:some_infinite:tosa-fp  not finite" in space.doit("diff", status=1).output


def test_files_are_read_in_counting_order_and_what_is_skipped_is_named(judged):
    result = judged[1]["in_order:tosa-fp"]
    assert result["top1"]["float"] == 100
    assert "pets also holds more/" in result["warnings"][0]


def test_a_target_may_name_its_own_kernels(judged):
    judged[0].write("targets/board.toml", 'extends = "u55"\nkernels = ["aten::sort.values"]')
    assert judged[0].doit("test:net:sort:board").result["verdict"] == "pass"


def test_a_time_out_is_never_excused(space):
    space.model("""
        import time
        CASES = {"c": Case(lambda x: time.sleep(99), (1,), fails=ExpectedFailure("known", stage="export"))}
    """)
    space.doit("_list")
    assert "timed out" in space.doit("test:tosa-fp", "--timeout", "1", status=2).result["message"]


def test_weights_count_as_ram_where_the_memory_mode_keeps_them_there(built):
    import ethosu.vela

    shutil.copy(f"{ethosu.vela.__path__[0]}/../config_files/Arm/vela.ini", built / "targets/own.ini")
    with (built / "targets/own.ini").open("a") as file:
        file.write("\n[Memory_Mode.Mine]\ninherit=Memory_Mode.Sram_Only\n")
    built.write("targets/sram.toml", 'extends = "u55"\nethos_u.memory_mode = "Sram_Only"')
    built.write("targets/own.toml", 'extends = "u55"\nethos_u = {memory_mode = "Mine", vela_ini = "own.ini"}')
    run = built.doit(*(f"test:net:conv:{target}" for target in ("u55", "u65", "sram", "own")))
    results = {result["target"]: result for result in run.report["results"]}
    assert [target for target, result in results.items() if "NPU weights" in result["cost"]["ram"]] == ["sram", "own"]
    ram, flash = (results["sram"]["cost"][part] for part in ("ram", "flash"))
    assert (ram["NPU weights"], sum(ram.values())) == (flash["NPU weights"], results["sram"]["ram_bytes"])
    built.write("targets/tight.toml", f'extends = "sram"\nbudget.ram = {ram["NPU weights"]}')
    assert built.doit("test:net:conv:tight", status=1).result["blame"] == "budget"


def test_long_names_and_names_that_are_alike_in_c(warm_space):
    long = "ж" * 55
    names = ["a-b", "a_b", "A_B", long, long + "я"]
    case = 'Case(torch.neg, lambda: torch.ones(2), targets="tosa-fp")'
    warm_space.model(f"CASES = {{name: {case} for name in {names}}}")
    warm_space.model(f'CASES = {{"b": {case}}}', "net_a")
    warm_space.model(f'CASES = {{"c": {case}}}', long)
    results = warm_space.doit("bundle", "wrappers").report["results"]
    assert [result["verdict"] for result in results] == ["pass"] * 7
    manifests = {one["case"]: json.loads((warm_space / one["bundle"] / "manifest.json").read_text()) for one in results}
    assert len({manifest["name"].upper() for manifest in manifests.values()}) == 7
    assert warm_space.doit("bundle:net:a-b").ran == set()
    program = next(result["dir"] for result in results if len(result["case"]) > 255) + "/model.pte"
    (warm_space / program).unlink()
    warm_space.doit(program)
    assert (warm_space / program).exists()
