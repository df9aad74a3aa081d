"""Links a bundle that needs no runtime into a small firmware, and runs its self-check on QEMU."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from toolchain.engine import files
from toolchain.runners.qemu import board
from toolchain.runners.qemu.elf import Elf
from toolchain.runners.qemu.firmware import Firmware
from toolchain.runners.qemu.npu import Npu
from toolchain.spec.bundle import Bundle, LinkedFirmware, Program
from toolchain.spec.cross_tools import COMPILER, SIZE, firmware_tools
from toolchain.spec.errors import CannotRunError, ProgramFaultError, UserError

_ELF = "firmware.elf"
_FLAGS = ("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard", "-Os", "-ffunction-sections", "-fdata-sections", "-I.")
_QUIET = {"ETHOSU_LOG_ENABLE": 0, "NDEBUG": 1}
_IN_RAM = (".data", ".bss", ".stack", ".scratch", ".fast_scratch")
_LINKING = ("-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections", "-Tfirmware.ld")


def link_and_check(
    bundle: Bundle,
    program: Program,
    payloads: Sequence[bytes],
    sources: Mapping[str, bytes],
    driver: Mapping[str, bytes],
    timeout: float,
) -> tuple[bytes, LinkedFirmware]:
    """`driver` has the sources of Arm's driver, if the user has them. Our own small one stands in otherwise."""
    if program.plain_c is None or (npu := program.npu) is None:
        raise UserError(f"--firmware links no runtime, and this program needs one, since {program.why_runtime}")
    if firmware_tools() != bundle.firmware_tools:
        raise UserError("this machine has another compiler or QEMU than the one that asked for the firmware")
    for name, source in {**sources, **driver}.items():
        files.write(os.path.abspath(name), source)
    parts = [f"{bundle.name}_{part}.c" for part in ("model", "golden", "self_check", "infer")]
    parts += (
        name for name in driver if re.fullmatch(rf"ethosu_((device|backend|pmu)_.*u{npu.product}.*|pmu)\.c", name)
    )
    settings = {f"ETHOSU{npu.product}": 1, "ETHOSU_ARCH": f"u{npu.product}", "ETHOSU_MACS": npu.macs}
    defines = [f"-D{name}={value}" for name, value in (settings | _QUIET | npu.port_settings).items()]
    _call(COMPILER, *_FLAGS, *defines, "-c", *parts, "main.c", "ethosu_driver.c")
    _call(COMPILER, *_FLAGS, *_LINKING, "-o", _ELF, *sorted(path.name for path in Path().glob("*.o")), "-lm")
    _run_self_check(Npu(payloads, [program.fast_scratch_bytes] * len(payloads), None, is_strict=True), timeout)
    rows = (line.split() for line in _call(SIZE, "-A", _ELF).splitlines())
    sizes = {row[0]: int(row[1]) for row in rows if row and row[0].startswith(".")}
    code, ram = (sum(sizes.get(name, 0) for name in names) for names in ((".text", ".data"), _IN_RAM))
    flash = code + sizes.get(".model", 0) + sizes.get(".golden", 0)
    return Path(_ELF).read_bytes(), LinkedFirmware(flash, code, ram, bool(driver))


def _run_self_check(npu: Npu, timeout: float) -> None:
    elf = Elf(Path(_ELF), _ELF)
    with board.started(elf.path, {}, timeout / 2) as started:
        try:
            Firmware(started, elf, npu).run_to(elf["self_check_ended"])
            npu.finish()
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
