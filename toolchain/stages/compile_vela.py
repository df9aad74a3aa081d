"""compile, for Ethos-U: each delegate's TOSA to a command stream, by Vela."""

import contextlib
import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
from ethosu.vela.errors import VelaError
from executorch.backends.arm.arm_vela import vela_compile

from toolchain.backends.ethos_u import VELA_INI
from toolchain.engine.job import Job
from toolchain.spec.errors import UserError
from toolchain.spec.params import Compile
from toolchain.spec.stage_reports import Compiled, DelegateCost, NpuStep
from toolchain.stages.common import compile_specs
from toolchain.stages.common.vela_memory import constants_are_in_sram


def run(job: Job) -> None:
    params = job.params(Compile)
    if params.own_vela_ini:
        shutil.copyfile(job.inputs[VELA_INI], VELA_INI)
    costs = []
    for number, tosa in enumerate(job.read_numbered("delegate-N.tosa")):
        # Relative, because ExecuTorch splits Vela's arguments at spaces; one each, because Vela reuses its names.
        folder = Path(f"delegate-{number}")
        folder.mkdir()
        job.write(f"{folder}.vela", _compile(tosa, params, folder))
        costs.append(_cost(folder / "output"))
    options = compile_specs.vela_options(compile_specs.for_compiler(params))
    job.write_json("compile.json", Compiled(tuple(costs), bool(costs) and constants_are_in_sram(options)))


def _compile(tosa: bytes, params: Compile, folder: Path) -> bytes:
    flags = [*compile_specs.for_compiler(params).compiler_flags, "--verbose-performance"]  # For the table of layers.
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            result = vela_compile(tosa, flags, intermediate_path=str(folder), max_scratch_size=params.max_scratch_size)
    except VelaError as error:
        raise UserError(f"Vela refused {folder}.tosa: {error.data.removeprefix('Error: ')}") from error
    except (SystemExit, FileNotFoundError) as error:  # Vela prints its complaint, and exits or writes nothing.
        complaints = re.findall(r"(?i)error:? (.*)", said.getvalue())
        raise UserError(f"Vela refused {folder}.tosa: {complaints[-1] if complaints else 'see the log'}") from error
    finally:
        print(said.getvalue())
    return bytes(result.processed_bytes)


def _cost(output: Path) -> DelegateCost:
    (summary,) = _rows(output, "*_summary_*.csv")
    steps = tuple(
        NpuStep(row["Name"], round(float(row["Op Cycles"])), round(float(row["Staging Usage"])))
        for row in _rows(output, "*_per-layer.csv")
    )
    with np.load(output / "out_vela.npz") as blocks:
        scratch, fast_scratch = (int(blocks[name][0]) for name in ("scratch_shape", "scratch_fast_shape"))
        weights, commands = (blocks[name].nbytes for name in ("weight_data", "cmd_data"))
    cycles, seconds = round(float(summary["cycles_total"])), float(summary["inference_time"])
    return DelegateCost(cycles, seconds, weights, commands, steps, scratch, fast_scratch)


def _rows(output: Path, pattern: str) -> list[dict[str, str]]:
    return [row for path in output.glob(pattern) for row in csv.DictReader(path.read_text().splitlines())]
