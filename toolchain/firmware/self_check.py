"""Links a bundle that needs no runtime into a small firmware, and runs its self-check on QEMU."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from toolchain.program import Program as CompiledProgram
from toolchain.runners.qemu import board
from toolchain.runners.qemu.elf import Elf
from toolchain.runners.qemu.firmware import Firmware
from toolchain.runners.qemu.npu import Npu
from toolchain.spec.bundle import Bundle, LinkedFirmware, Program
from toolchain.spec.cross_tools import COMPILER, SIZE, firmware_tools
from toolchain.spec.errors import CannotRunError, ProgramFaultError, UserError

_ELF = "firmware.elf"
_FLAGS = ("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard", "-Os", "-ffunction-sections", "-fdata-sections", "-I.")
_LINKING = ("-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections", "-Tfirmware.ld")


def link_and_check(
    bundle: Bundle, program: Program, sources: Mapping[str, bytes], timeout: float
) -> tuple[bytes, LinkedFirmware]:
    if program.driver_call is None:
        needs = f"the kernels {', '.join(program.kernels)}" if program.kernels else "ExecuTorch's runtime"
        advice = "it takes one Ethos-U delegate with Quantization(quantized_io=True)"
        raise UserError(f"--firmware links no runtime, and this program needs {needs}; {advice}")
    if firmware_tools() != bundle.firmware_tools:
        raise UserError("this machine has another compiler or QEMU than the one that asked for the firmware")
    for name, source in sources.items():
        Path(name).write_bytes(source)
    parts = [f"{bundle.name}_{part}.c" for part in ("model", "golden", "self_check", "infer")]
    _call(COMPILER, *_FLAGS, "-c", *parts, "main.c", "ethosu_driver.c")
    _call(COMPILER, *_FLAGS, *_LINKING, "-o", _ELF, *sorted(path.name for path in Path().glob("*.o")))
    _run_self_check(program, timeout)
    rows = (line.split() for line in _call(SIZE, "-A", _ELF).splitlines())
    sizes = {row[0]: int(row[1]) for row in rows if row and row[0].startswith(".")}
    code, model, golden, data, zeroed, stack = (
        sizes.get(name, 0) for name in (".text", ".model", ".golden", ".data", ".bss", ".stack")
    )
    return Path(_ELF).read_bytes(), LinkedFirmware(code + data + model + golden, code + data, data + zeroed + stack)


def _run_self_check(program: Program, timeout: float) -> None:
    elf = Elf(Path(_ELF), _ELF)
    npu = Npu(CompiledProgram(program.pte).method.payloads, [program.fast_scratch_bytes], None)
    with board.started(elf.path, {}, timeout / 2) as started:
        try:
            Firmware(started, elf, npu).run_to(elf["self_check_ended"])
        except (CannotRunError, ProgramFaultError) as error:
            raise UserError(str(error)) from None
        mismatches = started.register(0)
    if mismatches >= 1 << 31:
        raise UserError("the firmware failed its self-check on QEMU: its inference returned an error")
    if mismatches:
        raise UserError(f"the firmware failed its self-check on QEMU: {mismatches} values differ from the golden ones")


def _call(*command: str) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(done.stderr)
    if done.returncode:
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        raise UserError(f"{command[0]} failed: {next((line for line in lines if 'error' in line), lines[0])}")
    return done.stdout
