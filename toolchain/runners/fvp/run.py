"""Executes the final .pte on Arm's Corstone FVP, through ExecuTorch's semihosting runner.

A run counts only if it prints the runner's closing line and leaves fresh outputs of the right size.
"""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
from executorch.exir import schema

from toolchain.data.calls import fed
from toolchain.program import Method, Program
from toolchain.program.values import as_laid_out, byte_size, load, raw_bytes, tensor_from
from toolchain.runners.common.request import Run, RunRequest
from toolchain.runners.fvp import COMMANDS, ELF, variable_for
from toolchain.spec.errors import CannotRunError, UserError
from toolchain.spec.target import product_of

_LONGEST_COMMAND_LINE = 256
_CLOSING_LINE = "Program complete, exiting."
_FAULT = re.compile(r"^[EF][: ].*|.*(Hard fault|Assertion|\[critical\]|CPU time has been exceeded).*", re.MULTILINE)
# The driver's messages hold the name of its source file, of which there is one for each kind of NPU.
_DRIVER = re.compile(rb"ethosu_device_(u55_u65|u85)\.c")
_CYCLES = re.compile(r"ethosu_pmu_cycle_cntr\s*:\s*(\d+)")


def run(request: RunRequest) -> Run:
    assert request.accelerator is not None
    name = COMMANDS[product_of(request.accelerator)]
    if shutil.which(name) is None:
        raise CannotRunError("missing-tool", f"{name} is not on PATH; install it from Arm (docs/runners.md)")
    advice = f"set `elf` under [fvp] in the target, or {variable_for(request.accelerator)} (docs/runners.md)"
    if ELF not in request.files:
        raise CannotRunError("missing-tool", f"the FVP needs your semihosting runner; {advice}")
    drivers = set(_DRIVER.findall(request.files[ELF].read_bytes()))
    if drivers and product_of(request.accelerator).encode() not in b" ".join(drivers):
        raise CannotRunError(
            "missing-tool", f"the ELF has the driver of another NPU than {request.accelerator}; {advice}"
        )
    shutil.copyfile(request.files[ELF], ELF)
    method = Program(request.program).method
    result = Run("fvp")
    if request.has_streams and method.changes_buffers:
        raise CannotRunError("unsupported", "ExecuTorch's runner makes one call, so it cannot carry state in buffers")
    latest: list[Any] = []
    for number, call in enumerate(request.counting(request.samples)):
        sample = fed(call, latest)
        folder = Path(f"sample-{number}").absolute()
        folder.mkdir()
        (folder / "program.pte").write_bytes(request.program)
        command_line = _write_inputs(folder, method, sample)
        output = _simulate([name, *_options(request.accelerator, folder, command_line)], request.timeout)
        request.log(output)
        if number == 0 and (cycles := _CYCLES.findall(output)):
            result.cycles = sum(map(int, cycles))
        (constants,) = load(method.program)
        outputs = [
            _read_output(folder / f"out-{position}.bin", described)
            if isinstance(described := method.values[index], schema.Tensor)
            else constants[index]
            for position, index in enumerate(method.outputs)
        ]
        request.keep(result, latest := method.user_outputs(outputs))
    return result


def _write_inputs(folder: Path, method: Method, sample: list[Any]) -> str:
    command_line = "executor_runner -m program.pte -o out"
    for number, (value, index) in enumerate(zip(sample, method.inputs, strict=True)):
        laid_out = as_laid_out(value, method.values[index])
        data = raw_bytes(laid_out) if isinstance(value, torch.Tensor) else np.array(value or 0).tobytes()
        (folder / f"i{number}.bin").write_bytes(data)
        command_line += f" -i i{number}.bin"
    if len(command_line) > _LONGEST_COMMAND_LINE:
        limit = f"the FVP's command line of {_LONGEST_COMMAND_LINE} characters"
        raise CannotRunError("unsupported", f"{len(sample)} inputs do not fit {limit}")
    return command_line


def _options(accelerator: str, folder: Path, command_line: str) -> list[str]:
    corstone_320 = "u85" in accelerator
    board = "mps4_board" if corstone_320 else "mps3_board"
    chip = "mps4_board.subsystem." if corstone_320 else ""
    settings = {
        f"{chip}ethosu.num_macs": accelerator.rpartition("-")[2],
        f"{chip}ethosu.extra_args": "'--fast'",
        f"{board}.visualisation.disable-visualisation": "1",
        f"{board}.telnetterminal0.start_telnet": "0",
        f"{board}.uart0.out_file": "'-'",
        f"{chip}cpu0.semihosting-enable": "1",
        f"{chip}cpu0.semihosting-stack_base": "0",
        f"{chip}cpu0.semihosting-heap_limit": "0",
        f"{chip}cpu0.semihosting-cwd": str(folder),
        f"{chip}cpu0.semihosting-cmd_line": f"'{command_line}'",
    }
    if corstone_320:
        settings["vis_hdlcd.disable_visualisation"] = "1"
        settings |= {f"{board}.uart0.unbuffered_output": "1", f"{board}.uart0.shutdown_on_eot": "1"}
    return [word for key, value in settings.items() for word in ("-C", f"{key}={value}")]


def _simulate(command: list[str], timeout: float) -> str:
    """The stage's own time limit ends the whole process group; the FVP's is shorter, so that it can say why."""
    command = [*command, "-a", ELF, "--timelimit", str(max(1, int(timeout * 0.9)))]
    try:
        process = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise UserError(f"{command[0]} did not start: {error.strerror}") from None
    output = process.stdout.decode(errors="replace").replace("\r", "")
    print(output)
    if fault := _FAULT.search(output):
        raise UserError(f"{command[0]} reported: {fault.group().strip()}")
    if process.returncode != 0:
        last_line = output.strip().rpartition("\n")[2]
        raise UserError(f"{command[0]} exited with status {process.returncode}: {last_line}")
    if _CLOSING_LINE not in output:
        raise UserError(f'{command[0]} ended without the runner\'s closing line, "{_CLOSING_LINE}"')
    return output


def _read_output(path: Path, described: schema.Tensor) -> torch.Tensor:
    if not path.exists():
        raise UserError(f"the runner on the FVP wrote no {path.name}; was its ELF built with semihosting?")
    data = path.read_bytes()
    if len(data) != byte_size(described):
        raise UserError(f"the runner on the FVP wrote {len(data)} bytes to {path.name}, not {byte_size(described)}")
    return tensor_from(data, described)
