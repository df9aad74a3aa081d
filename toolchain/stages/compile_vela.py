"""compile, for Ethos-U: each delegate's TOSA to a command stream, by Vela."""

import contextlib
import csv
import io
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ethosu.vela.errors import VelaError
from executorch.backends.arm.arm_vela import vela_compile

from toolchain.backends.ethos_u import VELA_INI
from toolchain.config.vela_ini import strict_vela_ini
from toolchain.engine import files
from toolchain.engine.job import Job
from toolchain.spec.errors import UserError
from toolchain.spec.params import Compile
from toolchain.spec.stage_reports import AppliedWorkaround, Compiled, DelegateCost, NpuSetup
from toolchain.stages.common import compile_specs
from toolchain.stages.common.vela_memory import constants_are_in_sram
from toolchain.stages.common.vela_rows import steps_of
from toolchain.stages.workarounds.search import Repaired, repair

_PAYLOAD, _LOG = "payload.bin", "vela.log"


def run(job: Job) -> None:
    params = job.params(Compile)
    if params.own_vela_ini:
        Path(VELA_INI).write_text(strict_vela_ini(job.inputs[VELA_INI], VELA_INI))
    costs, workarounds = [], []
    for number, tosa in enumerate(job.read_numbered("delegate-N.tosa")):
        # Relative, because ExecuTorch splits Vela's arguments at spaces; one each, because Vela reuses its names.
        folder = Path(f"delegate-{number}")
        folder.mkdir()
        repaired = _repaired(tosa, params, folder)
        for site in repaired.sites:
            print(f"lowerit: the workaround {site.workaround.name} applies to {site.tensor} in {folder}.tosa")
            workarounds.append(AppliedWorkaround(site.workaround.name, number, site.tensor))
        if repaired.sites or not (folder / _PAYLOAD).exists():
            _compile(repaired.tosa, repaired.vela_flags, params, folder)
        else:
            print((folder / _LOG).read_text())
        job.write(f"{folder}.vela", (folder / _PAYLOAD).read_bytes())
        costs.append(_cost(folder / "output", repaired.tosa))
    options = compile_specs.vela_options(compile_specs.for_compiler(params))
    in_ram = bool(costs) and constants_are_in_sram(options)
    clocks = [float(row["core_clock"]) for row in _rows(Path("delegate-0/output"), "*_summary_*.csv")]
    npu = NpuSetup(options["--accelerator-config"], options["--memory-mode"], clocks[0]) if clocks else None
    job.write_json("compile.json", Compiled(tuple(costs), in_ram, tuple(workarounds), npu))


def _repaired(tosa: bytes, params: Compile, folder: Path) -> Repaired:
    """The trial of the unchanged graph stays in `folder`, so that a graph which is right is compiled only once."""

    def trial(changed: bytes, flags: Sequence[str]) -> tuple[bytes, int]:
        with tempfile.TemporaryDirectory(dir=".") as temporary:
            place = folder if changed == tosa and not flags else Path(Path(temporary).name)
            _compile(changed, flags, params, place)
            return (place / _PAYLOAD).read_bytes(), _scratch_sizes(place / "output")[1]

    return repair(tosa, params.accelerator, trial) if params.workarounds and params.accelerator else Repaired(tosa)


def _compile(tosa: bytes, more_flags: Sequence[str], params: Compile, folder: Path) -> None:
    shutil.rmtree(folder / "output", ignore_errors=True)
    # The last flag is for the table of layers.
    flags = [*compile_specs.for_compiler(params).compiler_flags, *more_flags, "--verbose-performance"]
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
    (folder / _LOG).write_text(said.getvalue())
    files.write(str(folder / _PAYLOAD), result.processed_bytes)  # A trial that is killed must not leave a part of it.


def _cost(output: Path, tosa: bytes) -> DelegateCost:
    (summary,) = _rows(output, "*_summary_*.csv")
    steps = steps_of(_rows(output, "*_per-layer.csv"), tosa)
    with np.load(output / "out_vela.npz") as blocks:
        weights, commands = (blocks[name].nbytes for name in ("weight_data", "cmd_data"))
    cycles, seconds = round(float(summary["cycles_total"])), float(summary["inference_time"])
    return DelegateCost(cycles, seconds, weights, commands, steps, *_scratch_sizes(output))


def _scratch_sizes(output: Path) -> tuple[int, int]:
    with np.load(output / "out_vela.npz") as blocks:
        return int(blocks["scratch_shape"][0]), int(blocks["scratch_fast_shape"][0])


def _rows(output: Path, pattern: str) -> list[dict[str, str]]:
    return [row for path in output.glob(pattern) for row in csv.DictReader(path.read_text().splitlines())]
