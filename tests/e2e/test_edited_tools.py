"""An edit to ExecuTorch reruns the stages that use it, and an edit to what we patch is never lost."""

import inspect
import re

import pytest

from scripts.checkout import Checkout
from toolchain.spec.errors import UserError


def checkout_with_an_edit(folder, edited):
    Checkout(folder).edit(edited, "", "EDITED = True\n")


def due_to_run(space, **variables):
    return re.findall(r"^(\w+):\S*\s+will run", space.doit("explain", "net:add:u55", **variables).output, re.MULTILINE)


@pytest.mark.parametrize(
    ("edited", "first_stage"),
    [
        ("backends/cortex_m/quantizer/pattern_matcher.py", ["quantize"]),
        ("backends/xnnpack/utils/utils.py", ["quantize"]),
        ("kernels/portable/functions.yaml", ["lower"]),
        ("backends/cadence/aot/compiler.py", []),
    ],
)
def test_an_edit_reruns_the_first_stage_that_imports_or_reads_the_file(built, tmp_path, edited, first_stage):
    checkout_with_an_edit(tmp_path / "checkout", edited)
    assert due_to_run(built, PYTHONPATH=str(tmp_path / "checkout")) == first_stage


def test_a_variable_that_executorch_reads_reruns_the_first_stage_that_uses_it(built):
    assert due_to_run(built, EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT="1") == ["quantize"]


def test_another_vela_reruns_nothing_before_compile(built, tmp_path):
    (tmp_path / "other/ethos_u_vela-5.1.0.dist-info").mkdir(parents=True)
    (tmp_path / "other/ethos_u_vela-5.1.0.dist-info/RECORD").write_text("ethosu/__init__.py,,\n")
    assert due_to_run(built, PYTHONPATH=str(tmp_path / "other")) == ["compile"]


def edited_copy(function, folder, old, new):
    """The method as it would be after an edit to its file."""
    (path := folder / "edited.py").write_text(
        "from __future__ import annotations\nclass Edited:\n" + inspect.getsource(function).replace(old, new, 1)
    )
    exec(compile(path.read_text(), path, "exec"), names := {})
    return vars(names["Edited"])[function.__name__]


@pytest.mark.parametrize("backend", ["EthosUBackend", "VgfBackend"])
def test_an_edit_to_a_method_that_we_replace_is_refused_by_name(tmp_path, monkeypatch, backend):
    from toolchain.internals import lowering

    owner, line = getattr(lowering, backend), "        compile_flags = "
    original = owner._compile_tosa_flatbuffer
    monkeypatch.setattr(owner, original.__name__, edited_copy(original, tmp_path, line, f"        # Why.\n{line}"))
    with lowering.keeping_tosa():
        assert owner._compile_tosa_flatbuffer(b"tosa", None)
    monkeypatch.setattr(owner, original.__name__, edited_copy(original, tmp_path, line, f"{line}['-x'] + "))
    with (
        pytest.raises(UserError, match=rf"{backend}\._compile_tosa_flatbuffer in .*backend\.py"),
        lowering.keeping_tosa(),
    ):
        pass


def test_an_edit_to_the_harness_method_that_we_replace_is_refused_by_name(tmp_path, monkeypatch):
    from toolchain.internals import harness

    owner = harness.test_pipeline.BasePipeline
    monkeypatch.setattr(owner, "run", edited_copy(owner.run, tmp_path, "stage()", "stage(); stage()"))
    with pytest.raises(UserError, match=r"BasePipeline\.run"), harness.intercepting(print):
        pass


def test_an_edit_to_how_rejections_are_reported_takes_effect(monkeypatch):
    import torch

    from toolchain.internals import lowering

    seen, node = [], torch.fx.Graph().placeholder("x")
    monkeypatch.setattr(lowering.WhyNoPartitionReporter, "report_reject", lambda *arguments: seen.append(arguments[2]))
    with lowering.rejections() as reasons:
        lowering.WhyNoPartitionReporter().report_reject(node, "too wide")
    assert (seen, reasons) == (["too wide"], {"x": "too wide"})


def test_a_speed_up_gives_way_to_any_function_that_was_put_in_the_place_of_its_own(monkeypatch):
    from toolchain.internals.speedups import applying, decomposition, files, passes, repeated, tracing

    groups = [passes._patches, tracing._patches, files.patches, decomposition.patches]
    groups += [module.patches for module in (passes.batch_norms, passes.calibration, passes.code_generation)]
    groups += [passes.fake_tensors.patches, repeated.patches]
    for group in groups:
        patching = (lambda group=group: applying(group)) if group is not passes._patches else passes.faster_passes
        for owner, name, _ in group():
            if callable(original := vars(owner)[name]):
                with patching():
                    assert vars(owner)[name] is not original, name
                with monkeypatch.context() as patch:
                    patch.setattr(owner, name, edited := lambda *_: None)
                    with patching():
                        assert vars(owner)[name] is edited, name


def test_every_record_under_the_speed_ups_depends_on_the_files_of_torch_that_they_patch(prebuilt):
    for stage in ("export", "lower"):
        stamp = next(prebuilt.root.glob(f"build/net/add/**/.{stage}.stamp")).read_text()
        assert "fx/graph_module.py" in stamp and "export/exported_program.py" in stamp
