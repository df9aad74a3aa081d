"""A .tflite or a .pte as a model."""

import json
import shutil
import sys

import numpy as np
import pytest
from support.space import Space, call, needs

pytest.importorskip("ai_edge_litert")
from support.tflite_models import network

from toolchain.plan import rules
from toolchain.search import bad_tflite_layer
from toolchain.spec.params import Compile, Dialect
from toolchain.spec.target import ONE_OF_EACH_NPU
from toolchain.tflite.file import TfliteFile
from toolchain.tflite.reference import Reference
from toolchain.vela.options import hardware_options

DENSE = [(name, "FULLY_CONNECTED") for name in ("first", "second </b>", "third")]
INPUTS = np.random.default_rng(1).integers(-40, 40, (20, 1, 16), np.int8)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    space = Space(folder / "a space", folder / "cache")
    (space / "models/dense.tflite").write_bytes(network(DENSE))
    (space / "models/mixed.tflite").write_bytes(network([DENSE[0], ("smooth", "L2_NORMALIZATION"), DENSE[2]]))
    return space


def test_a_tflite_passes_on_each_npu_and_is_cached(files):
    run = files.doit("test:dense")
    assert [(one["target"], one["verdict"]) for one in run.report["results"]] == [
        (npu, "pass") for npu in ("u55", "u65", "u85")
    ]
    assert [layer["node"] for layer in run.report["results"][0]["cost"]["layers"]] == [name for name, _ in DENSE]
    outputs = np.load(files / "build/dense/default/u55/outputs.npz")["arr_0"]
    assert (outputs.shape, outputs.dtype) == ((1, 16), np.int8) and np.ptp(outputs.astype(int)) > 20
    assert files.doit("test:dense").ran == set()
    assert "est. cycles" in files.doit("lower:dense:u55").output


def test_its_stages_import_no_torch():

    modules = [*rules._image("tflite").modules, *rules._image("light").modules]
    call(sys.executable, "-c", f"import sys, {', '.join(modules)}; assert 'torch' not in sys.modules")


def test_an_operator_on_the_cpu_is_run_and_listed_with_its_reason(files):
    result = files.doit("bundle:mixed:u55").result
    (fallback,) = result["fallbacks"]
    assert (result["delegates"], fallback["operator"], fallback["node"]) == (
        2,
        "tflite.L2_NORMALIZATION",
        "smooth",
    ) and fallback["reason"]
    assert (
        "TensorFlow Lite Micro" in json.loads((files / result["bundle"] / "manifest.json").read_text())["why_runtime"]
    )


@needs("qemu-system-arm", "arm-none-eabi-gcc")
def test_it_is_swept_compared_reported_and_bundled(files):
    files.write("sweep.toml", 'accelerators = ["ethos-u55-64", "ethos-u85-256"]')
    assert "u85-256" in files.doit("sweep:dense").output
    files.doit("diff", "--update", "test:dense:u55")
    files.doit("diff")
    files.doit("report:dense:u55")
    assert files.doit("bundle:dense:u65", "--firmware").result["firmware"]


def test_a_difference_is_blamed_on_the_layer_by_its_name(tmp_path, monkeypatch):
    class Faulty(bad_tflite_layer.Running):
        def __call__(self, inputs):
            return [output + (self._file.outputs[0].name != "first") for output in super().__call__(inputs)]

    monkeypatch.chdir(tmp_path)
    file, params = TfliteFile(network(DENSE)), Compile(Dialect("ethos-u"), accelerator="ethos-u55-128")
    assert bad_tflite_layer.first_bad_layer(file, params, [INPUTS[0]]) is None
    monkeypatch.setattr(bad_tflite_layer, "Running", Faulty)
    assert bad_tflite_layer.first_bad_layer(file, params, [INPUTS[0]]).node == "second </b>"


def test_velas_options_are_executorchs():
    from toolchain.backends import compile_specs

    for params in (Compile(Dialect("ethos-u"), accelerator=one) for one in ONE_OF_EACH_NPU):
        assert (
            hardware_options(params).items() <= compile_specs.vela_options(compile_specs.for_compiler(params)).items()
        )


def test_a_compiled_tflite_is_judged_only_by_what_it_is_given(files, tmp_path):
    files.write("targets/wide.toml", 'extends = "u55"\nethos_u.accelerator = "ethos-u55-256"')
    files.doit("lower:dense:wide")
    (files / "targets/wide.toml").unlink()
    shutil.copy(files / "build/dense/default/wide/model.tflite", files / "models/ready.tflite")
    result = files.doit("test:ready", status=1).result
    assert (result["target"], result["verdict"], result["reason"]) == ("u55-256", "not-run", "no-reference")
    refusal = files.doit("test:ready:u55", status=3).output
    assert "ethos-u55-256" in refusal and "ethos-u55-128" in refusal
    right, other = (np.stack([Reference(network(DENSE, seed=seed))([x])[0] for x in INPUTS]) for seed in (0, 1))
    for name, values in {"x": INPUTS, "right": right, "other": other}.items():
        np.save(files / f"{name}.npy", values)
    files.model(
        f"""
        def case(**more):
            return Case("models/ready.tflite", held_out="x.npy", **more)
        CASES = {{
            "right": case(expected="right.npy"),
            "other": case(expected="other.npy"),
            "labels": case(labels={right.argmax(-1).ravel().tolist()}),
            "other_labels": case(labels={other.argmax(-1).ravel().tolist()}),
            "over": Case("models/dense.tflite", held_out="x.npy", max_cycles=10, targets="u55"),
        }}
        """
    )
    results = files.doit("bundle:net", status=1).by_case
    blames = {"right": None, "other": "compiler", "labels": None, "other_labels": "quantization", "over": "budget"}
    assert {case: result["blame"] for case, result in results.items()} == blames
    assert results["right"]["bundle"] and results["labels"]["top1"] == {"executed": 100}


def test_a_pte_is_judged_and_bundled(built):
    shutil.copy(built / "build/net/conv/u55/model.pte", built / "models/theirs.pte")
    assert built.doit("test:theirs", status=1).result["reason"] == "no-reference"
    built.model(
        """
        example = torch.export.load("build/net/conv/exported.pt2").module()
        x = torch.randn(1, 2, 6, 6) / 2
        CASES = {
            "right": Case("models/theirs.pte", x, expected=example(x).detach()),
            "other": Case("models/theirs.pte", x, expected=-example(x).detach()),
        }
        """,
        "judged",
    )
    results = built.doit("bundle:judged", status=1).by_case
    assert (results["right"]["verdict"], results["other"]["blame"]) == ("pass", "compiler")
    assert results["right"]["ram_bytes"] and not results["right"]["cycles"]
    assert (built / results["right"]["bundle"] / "judged_right_infer.c").exists()
    assert "compiled for an ethos-u55-128" in built.doit("test:theirs:u85", status=3).output


def test_bad_files_are_named_with_their_cause(built):
    whole, pte = network(DENSE), (built / "build/net/conv/u55/model.pte").read_bytes()
    bad = {
        "cut.tflite": (whole[:300], "cut short"),
        "empty.tflite": (b"", "is empty"),
        "renamed.tflite": (pte, "but a .pte"),
        "pointer.tflite": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        "floats.tflite": (network(DENSE, dtype="FLOAT32"), "integer quantization"),
        "custom.tflite": (network([("boxes", "FindBoxes")]), "custom operator FindBoxes"),
        "dynamic.tflite": (network(DENSE, signature=[1, -1]), "dynamic shape"),
        "short.pte": (pte[: len(pte) - 200], "cut short"),
        "misnamed.pte": (whole, "but a .tflite"),
    }
    (built / "models/net.py").unlink()
    for name, (data, _) in bad.items():
        (built / "models" / name).write_bytes(data)
    messages = {one["model"]: one["message"] for one in built.doit("test", status=2).report["results"]}
    for name, (_, cause) in bad.items():
        assert name in messages[name.partition(".")[0]] and cause in messages[name.partition(".")[0]]
