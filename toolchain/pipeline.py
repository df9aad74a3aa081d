"""The pipeline: every stage, the files that it takes and makes, and the tools in its key.

The order of a build, its tasks, what the fork servers preload, `doit graph` and the clean-up of build/ all follow
from this page. config/stage.py explains each field, and each stage's function is `run` in stages/.
"""

from typing import Any

from msgspec.structs import replace

from toolchain.config.setup import Setup
from toolchain.config.stage import Latest, Pipeline, Stage
from toolchain.spec import tools
from toolchain.spec.bundle import Bundled
from toolchain.spec.diagnosis import CutComparison, LayerErrors
from toolchain.spec.errors import BadPass
from toolchain.spec.listing import Listing
from toolchain.spec.program_files import Kind
from toolchain.spec.result import Result
from toolchain.spec.shrinking import Reduced
from toolchain.spec.tuning import GivenData, Measured

FLOAT_GRAPH = Latest("graph.pt2", of=("exported.pt2", "rewritten.pt2"))
GRAPH = Latest("graph.pt2", of=(*FLOAT_GRAPH.of, "quantized.pt2", "cut.pt2"))
GRAPHS_OUTPUTS = Latest("expected.npz", of=("float.npz", "quantized.npz", "expected.npz"))
COMPILED_CODE = Latest("compiled-N.bin", of=("delegate-N.vela", "delegate-N.vgf"))
COMPILED = ("ethos-u", "vgf")
TFLITE: tuple[Kind, ...] = ("tflite", "tflite case")
EVERY_KIND: tuple[Kind, ...] = ("graph", "pte", *TFLITE)
FOR_TFLITE: dict[str, Any] = {"kinds": TFLITE, "light": True, "tools": tools.TFLITE}
CASE_DATA = ("inputs.samples", "calibration.samples", "labels.npy", "float.npz", "export.json")

# A .tflite or a .pte has stages of these names too, which differ in a few fields.
LIST = Stage(
    name="list",
    module="list_cases",
    per="model",
    on_request=True,
    runs_users_code=True,
    makes=("listing.json",),
    report=("listing.json", Listing),
    goal_writes="cases.json",
    tools=tools.TORCH,
)
EXPORT = Stage(
    name="export",
    kinds=("graph", "pte", "tflite case"),
    per="case",
    runs_users_code=True,
    params=Setup.export_params,
    shows=("exported.pt2",),
    makes=(*CASE_DATA, "sources.json", "source.bin", "inputs.npz"),
    tools=tools.TORCH + tools.NATSORT,
)
EXECUTE = Stage(
    name="execute",
    uses_runner=True,
    params=Setup.execute_params,
    takes=("model.pte", "skeleton.pte", "inputs.samples", "ports.json", "compile.json", GRAPH, GRAPHS_OUTPUTS),
    reads=Setup.runner_files,
    shows=("run.log", "outputs.npz", "held_out.npz"),
    makes=("reference.npz", "compiled.npz", "execute.json"),
    only_on={"compiled.npz": COMPILED},
    tools=tools.TORCH + tools.TOSA_REFERENCE_MODEL + tools.EXECUTORCH,
)
BUNDLE = Stage(
    name="bundle",
    kinds=("graph", "pte"),
    on_request=True,
    leaves_state=True,
    takes=(
        *("model.pte", "verdict.json", "export.json", "compile.json"),
        *("inputs.samples", "reference.npz", "compiled.npz"),
    ),
    templates="bundle",
    subfolder="bundle",
    names_are_open=True,
    makes=("bundle.json",),
    report=("bundle.json", Bundled),
    tools=tools.TORCH + tools.JINJA + tools.EXECUTORCH,
)
DIAGNOSE = Stage(
    name="diagnose",
    on_request=True,
    takes=(
        *(FLOAT_GRAPH, "quantized.pt2", "inputs.samples", "export.json", "verdict.json"),
        *("float.npz", "quantized.npz", "reference.npz", "compiled.npz"),
        *("model.pte", "skeleton.pte", "ports.json", "lower.json", "compile.json", "execute.json"),
    ),
    reads=Setup.compiler_files,
    makes=("layers.json",),
    report=("layers.json", LayerErrors),
    goal_writes="diagnosis.json",
    tools=tools.TORCH + tools.EXECUTORCH_PASSES + tools.TOSA_REFERENCE_MODEL + tools.VELA + tools.TOSA_EDITING,
)

PIPELINE = Pipeline(
    LIST,
    replace(LIST, module="list_tflite", kinds=("tflite",), light=True, tools=tools.TFLITE),
    EXPORT,
    replace(EXPORT, module="export_tflite", kinds=("tflite",), light=True, tools=tools.TFLITE),
    Stage(
        name="rewrite",
        per="case",
        when=lambda setup: setup.build.choice.are_on,
        params=lambda setup: setup.build.choice,
        takes=(FLOAT_GRAPH, "inputs.samples"),
        shows=("rewritten.pt2",),
        makes=("rewritten.npz", "rewrite.json"),
        tools=tools.TORCH,
    ),
    Stage(
        name="quantize",
        when=lambda setup: setup.build.quantize,
        params=lambda setup: setup.build.quantize,
        takes=(FLOAT_GRAPH, "inputs.samples", "calibration.samples"),
        shows=("quantized.pt2",),
        makes=("adapted.npz", "quantized.npz", "quantize.json"),
        tools=tools.TORCH + tools.EXECUTORCH_PASSES,
    ),
    Stage(
        name="lower",
        params=Setup.lower_params,
        takes=(GRAPH,),
        shows=("delegate-N.tosa", "skeleton.pte", "model.pte"),
        makes=("ports.json", "lower.json"),
        only_on={"skeleton.pte": COMPILED, "model.pte": ("tosa",)},
        tools=tools.TORCH + tools.EXECUTORCH_PASSES + tools.TOSA_SERIALIZER,
    ),
    Stage(
        name="compile",
        module="compile_vela",
        backend="ethos-u",
        when=lambda setup: setup.build.compile,
        params=Setup.compile_params,
        takes=("delegate-N.tosa", "skeleton.pte", "lower.json"),
        reads=Setup.compiler_files,
        shows=("delegate-N.vela",),
        makes=("compile.json",),
        tools=tools.VELA + tools.TOSA_EDITING + tools.PTE_WRITER,
    ),
    Stage(
        name="compile",
        module="compile_vgf",
        backend="vgf",
        when=lambda setup: setup.build.compile,
        params=lambda setup: setup.build.compile,
        takes=("delegate-N.tosa",),
        shows=("delegate-N.vgf",),
        makes=("compile.json",),
        tools=tools.MODEL_CONVERTER,
    ),
    Stage(
        name="compile",
        module="compile_tflite",
        kinds=TFLITE,
        light=True,
        params=lambda setup: setup.build.compile,
        takes=("source.bin",),
        reads=Setup.compiler_files,
        shows=("model.tflite", "delegate-N.vela"),
        makes=("lower.json", "compile.json"),
        tools=tools.TFLITE,
    ),
    Stage(
        name="compile",
        module="examine_pte",
        kinds=("pte",),
        params=lambda setup: setup.build.compile,
        takes=("source.bin",),
        reads=Setup.compiler_files,
        shows=("model.pte",),
        makes=("lower.json", "compile.json"),
        tools=tools.TORCH + tools.VELA,
    ),
    Stage(
        name="pack",
        when=lambda setup: setup.build.compile,
        params=lambda setup: setup.build.compile,
        takes=("skeleton.pte", COMPILED_CODE),
        shows=("model.pte",),
        tools=tools.PTE_WRITER,
    ),
    EXECUTE,
    replace(EXECUTE, kinds=("pte",), takes=("model.pte", "inputs.samples", "compile.json")),
    replace(EXECUTE, module="execute_tflite", takes=("model.tflite", "inputs.npz", "compile.json"), **FOR_TFLITE),
    Stage(
        name="board",
        kinds=("graph", "pte"),
        when=lambda setup: setup.runner.name == "board",
        runs_users_code=True,
        params=Setup.board_params,
        takes=(
            *("model.pte", "export.json", "lower.json", "compile.json", "execute.json", "ports.json"),
            *("inputs.samples", "reference.npz", "compiled.npz"),
        ),
        templates="bundle",
        makes=("board.json",),
        tools=tools.TORCH + tools.JINJA + tools.EXECUTORCH,
    ),
    Stage(
        name="score",
        when=lambda setup: setup.case.has_metric,
        runs_users_code=True,
        params=Setup.export_params,
        takes=("float.npz", "quantized.npz", "reference.npz", "compiled.npz"),
        makes=("score.json",),
        tools=tools.TORCH + tools.NATSORT,
    ),
    Stage(
        name="check",
        kinds=EVERY_KIND,
        light=True,
        params=Setup.check_params,
        takes=(
            *("export.json", "rewrite.json", "quantize.json", "lower.json", "compile.json", "execute.json"),
            *("float.npz", "rewritten.npz", "adapted.npz", "quantized.npz", "reference.npz", "compiled.npz"),
            *("model.pte", "model.tflite", "ports.json", "labels.npy", "score.json", "board.json"),
        ),
        shows=("verdict.json",),
        report=("verdict.json", Result),
        goal_writes="result.json",
        tools=tools.NUMPY,
    ),
    BUNDLE,
    replace(
        BUNDLE,
        module="bundle_tflite",
        takes=("model.tflite", "verdict.json", "compile.json", "inputs.npz", "compiled.npz"),
        **FOR_TFLITE | {"tools": tools.TFLITE + tools.JINJA},
    ),
    DIAGNOSE,
    replace(
        DIAGNOSE,
        module="diagnose_tflite",
        takes=("source.bin", "inputs.npz", "float.npz", "compiled.npz", "verdict.json"),
        **FOR_TFLITE,
    ),
    Stage(
        name="blame",
        on_request=True,
        takes=(GRAPH, GRAPHS_OUTPUTS, "inputs.samples", "model.pte", "skeleton.pte", "ports.json", "reference.npz"),
        shows=("before-pass.txt", "after-pass.txt"),
        makes=("blame.json",),
        report=("blame.json", BadPass | None),
        tools=tools.TORCH + tools.EXECUTORCH_PASSES + tools.TOSA_SERIALIZER + tools.TOSA_REFERENCE_MODEL,
    ),
    # It takes the place of all other stages, for a test of ExecuTorch's that they cannot express.
    Stage(
        name="pytest",
        module="run_pytest",
        on_request=True,
        runs_users_code=True,
        makes=("pytest.json",),
        report=("pytest.json", Result),
        tools=tools.TORCH + tools.EXECUTORCH_PASSES + tools.TOSA_SERIALIZER + tools.TOSA_REFERENCE_MODEL + tools.VELA,
    ),
    # Where `diagnose` cannot name the layer, bisection cuts the model off after one, builds that, and compares outputs.
    Stage(
        name="cut",
        on_request=True,
        takes=(GRAPH, "inputs.samples"),
        makes=("cut.pt2", "inputs.samples", "expected.npz"),
        tools=tools.TORCH + tools.EXECUTORCH_PASSES,
    ),
    Stage(
        name="compare",
        on_request=True,
        light=True,
        takes=("expected.npz", "reference.npz", "compiled.npz"),
        makes=("comparison.json",),
        report=("comparison.json", CutComparison),
        tools=tools.NUMPY,
    ),
    # Shrinking takes parts of the model from `reduce`, which stands in for `export`, to `check`.
    Stage(
        name="reduce",
        on_request=True,
        takes=("exported.pt2", "inputs.samples"),
        makes=("exported.pt2", *CASE_DATA, "reduce.json"),
        report=("reduce.json", Reduced),
        tools=tools.TORCH + tools.EXECUTORCH_PASSES,
    ),
    Stage(
        name="shrink",
        on_request=True,
        takes=("exported.pt2", "inputs.samples", "verdict.json"),
        subfolder="shrunk",
        makes=("shrink.json",),
        names_are_open=True,
        report=("shrink.json", list[str]),
        tools=tools.TORCH + tools.EXECUTORCH_PASSES + tools.JINJA,
    ),
    # Tuning puts other samples in the place of the held-out ones, and measures candidates without lowering them.
    Stage(
        name="search_data",
        on_request=True,
        takes=("exported.pt2", "inputs.samples", "calibration.samples"),
        makes=("inputs.samples", "calibration.samples", "labels.npy", "float.npz", "data.json"),
        report=("data.json", GivenData),
        tools=tools.TORCH,
    ),
    Stage(
        name="measure",
        on_request=True,
        takes=(FLOAT_GRAPH, "inputs.samples", "calibration.samples", "float.npz", "export.json"),
        makes=("measured.json",),
        report=("measured.json", Measured),
        tools=tools.TORCH + tools.EXECUTORCH_PASSES,
    ),
    Stage(name="wrappers", per="model", on_request=True, light=True, names_are_open=True, tools=tools.JINJA),
)
