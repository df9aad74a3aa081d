"""A stand-in for a user's board: links $LOWERIT_BUNDLE, runs it on QEMU, and prints what came over the UART."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jinja2

from toolchain.ethosu.payload import locate_blocks
from toolchain.runners.qemu import board, npu
from toolchain.runners.qemu.elf import Elf
from toolchain.runners.qemu.firmware import Firmware
from toolchain.spec.bundle import Npu
from toolchain.spec.cross_tools import COMPILER, driver_sources

CYCLES = 1234
PUT = """
static void put(const char *text) {
    volatile uint32_t *uart = (volatile uint32_t *)0x59303000;
    uart[4] = 16, uart[2] = 1;
    while (*text) uart[0] = (uint8_t)*text++;
}
"""


class CountingNpu(npu.Npu):
    def _run(self):
        super()._run()
        self._board.set_word(npu.REGISTERS + 0x1A0, CYCLES)


def main():
    bundle, name = Path(os.environ["LOWERIT_BUNDLE"]), os.environ["LOWERIT_BUNDLE_NAME"]
    manifest, pte = json.loads((bundle / "manifest.json").read_text()), (bundle / "model.pte").read_bytes()
    program = SimpleNamespace(npu=Npu(**manifest["npu"]), fast_scratch_bytes=0)
    context = {"name": name, "NAME": name.upper(), "program": program, "bundle": {"options": {"section": "network_*"}}}
    for path in (Path(__file__).parents[2] / "templates/firmware").iterdir():
        text = jinja2.Template(path.read_text()).render(context).replace("static void fault", f"{PUT}static void fault")
        Path(path.stem).write_text(re.sub(r"_self_check\((.*)\);", r"_print_check(\1, put);", text))
    for file, data in (driver := driver_sources()).items():
        Path(file).write_bytes(data)
    flags = ["-mcpu=cortex-m55", "-mfloat-abi=hard", "-Os", "-ffunction-sections", "-I.", f"-I{bundle}", "-DETHOSU55"]
    flags += [f"-D{setting}={value}" for setting, value in program.npu.port_settings.items()]
    flags += [
        "-DETHOSU_ARCH=u55",
        "-DETHOSU_LOG_ENABLE=0",
        "-DNDEBUG",
        "-nostartfiles",
        "-Wl,--gc-sections",
        "-Tfirmware.ld",
    ]
    sources = ["main.c", "ethosu_driver.c", *(["ethosu_device_u55_u65.c", "ethosu_pmu.c"] if driver else [])]
    subprocess.run([COMPILER, *flags, "-c", *sources, *bundle.glob("*.c")], check=True)
    subprocess.run([COMPILER, *flags, *Path().glob("*.o"), "-lm", "-o", "firmware.elf"], check=True)
    rest, elf = pte[pte.index(b"vela_bin_stream") :], Elf(Path("firmware.elf"), "")
    payload = rest[: locate_blocks(rest)["vela_end_stream"].stop]
    with board.started(elf.path, {}, 30) as started:
        Firmware(started, elf, CountingNpu([payload], [0], None)).run_to(elf["self_check_ended"])
        print(started.log)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
