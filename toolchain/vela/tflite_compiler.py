"""Compiles a .tflite with Vela's own front end, and reads what that costs and leaves to the CPU."""

import contextlib
import csv
import io
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ethosu.vela import vela
from ethosu.vela.errors import VelaError
from msgspec.structs import replace

from toolchain.ethosu.payload import read_payload
from toolchain.spec.errors import UserError
from toolchain.spec.params import Compile, RuleChoice
from toolchain.spec.stage_reports import Compiled, Fallback, Lowered, NpuSetup, NpuStep
from toolchain.tflite.file import TfliteFile
from toolchain.vela.examination import Build, examine
from toolchain.vela.finished_code import report_on
from toolchain.vela.options import hardware_options

_REJECTION = re.compile(r"ofm: '(.*)'\n(?:Reason: (.*))?")
_FOLDER = Path("output")


def compile_tflite(source: TfliteFile, params: Compile) -> tuple[TfliteFile, Lowered, Compiled]:
    """Works in the current folder. A file that has been through Vela stays as it is."""
    log = "" if source.on_the_npu else _run_vela(source, params)
    file = source if source.on_the_npu else TfliteFile((_FOLDER / "model_vela.tflite").read_bytes())
    has_fast_scratch = file is source or "Dedicated" in hardware_options(params)["--memory-mode"] or params.own_vela_ini
    builds = [Build(operator.payload(), None if has_fast_scratch else 0) for operator in file.on_the_npu]
    examined, data = [examine(build, RuleChoice() if file is source else params.choice) for build in builds], file.data
    for build, found in zip(builds, examined, strict=True):
        data = data.replace(read_payload(build.payload).commands, read_payload(found.build.payload).commands)
    compiled, reasons = report_on(examined, params), dict(_REJECTION.findall(log))
    if builds and file is not source:
        compiled = _with_cycles(compiled, params, [operator.name for operator in source.operators])
    fallbacks = tuple(
        Fallback(one.title, one.name, reasons.get(one.name) or "Vela has left it there") for one in file.on_the_cpu
    )
    origins = ({operator.name: operator.name for operator in source.operators},) * len(builds)
    # With an operator on the CPU, the arena holds its tensors too.
    ends = (
        one.arena_offset + one.size
        for operator in file.on_the_cpu
        for one in (*operator.varying_inputs, *operator.outputs)
    )
    beside_scratch = max(0, max(ends, default=0) - compiled.scratch_bytes)
    lowered = Lowered(len(builds), tuple(range(len(builds))), (), {}, fallbacks, origins, beside_scratch, "", "")
    return TfliteFile(data), lowered, compiled


def _run_vela(source: TfliteFile, params: Compile) -> str:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    Path("model.tflite").write_bytes(source.data)
    flags = [*" ".join(params.flags).split(), *map("=".join, hardware_options(params).items())]
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said), contextlib.suppress(SystemExit):
            vela.main([*flags, "--verbose-performance", f"--output-dir={_FOLDER}", "model.tflite"])
    except (VelaError, RuntimeError) as error:
        said.write(f"\nError: {error}")
    print(said.getvalue())
    if not list(_FOLDER.glob("*_summary_*.csv")):
        complaints = re.findall(r"(?i)error:? (.*)", said.getvalue())
        raise UserError(f"Vela refused the model: {complaints[-1] if complaints else 'see the log'}")
    return said.getvalue()


def _with_cycles(compiled: Compiled, params: Compile, layers: list[str]) -> Compiled:
    """Vela gives one estimate for all the delegates, and the first one carries it."""
    (summary,), options = _rows("*_summary_*.csv"), hardware_options(params)
    cycles, seconds = round(float(summary["cycles_total"])), float(summary["inference_time"])
    first = replace(compiled.costs[0], cycles=cycles, seconds=seconds, steps=tuple(_steps(layers))[::-1])
    npu = NpuSetup(options["--accelerator-config"], options["--memory-mode"], float(summary["core_clock"]))
    return replace(compiled, costs=(first, *compiled.costs[1:]), npu=npu)


def _steps(layers: list[str]) -> Iterator[NpuStep]:
    """From the last to the first. A row that has no layer's name leads up to the next one that has."""
    layer, known = "", set(layers)
    for row in reversed(_rows("*_per-layer.csv")):
        layer = row["Name"] if row["Name"] in known else layer
        if row["Target"] == "NPU":
            cycles, memory, products = (round(float(row[name])) for name in ("Op Cycles", "Staging Usage", "MAC Count"))
            yield NpuStep(layer, cycles, memory, "arithmetic", products)


def _rows(pattern: str) -> list[dict[str, str]]:
    return [row for path in _FOLDER.glob(pattern) for row in csv.DictReader(path.read_text().splitlines())]
