"""ExecuTorch's runtime and Arm's driver on QEMU's Corstone-300, with our simulator as its NPU."""

import os
import shutil
from collections.abc import Iterator

from toolchain.engine.cache.digests import Memo
from toolchain.engine.cache.packages import ABSENT
from toolchain.runners import Driver, Runner
from toolchain.runners.qemu import prebuilt
from toolchain.spec.target import TargetConfig

QEMU = "qemu-system-arm"
PREBUILT_ELF, OWN_ELF = "prebuilt.elf", "own.elf"
NO_QEMU = f"{QEMU} is not on PATH; on Debian or Ubuntu, install the package of that name"
NO_ELF = "Arm's prebuilt ExecuTorch runner is missing; `doit fetch` gets it"


def _identify(accelerator: str | None, memo: Memo) -> str:
    path = shutil.which(QEMU)
    return memo.file(path, os.stat(path))[:24] if path else ABSENT


def _files(config: TargetConfig) -> dict[str, str]:
    if config.qemu.elf:
        return {OWN_ELF: config.qemu.elf}
    return {PREBUILT_ELF: str(path)} if (path := prebuilt.location()).is_file() else {}


def _doctor() -> Iterator[tuple[str, str, str]]:
    qemu, elf = shutil.which(QEMU), prebuilt.location()
    yield ("QEMU", "ok", f"found, but not started: {qemu}") if qemu else ("QEMU", "missing", f"optional; {NO_QEMU}")
    yield "firmware for QEMU", *(("ok", str(elf)) if elf.is_file() else ("missing", f"optional; {NO_ELF}"))


RUNNER = Runner(
    "qemu",
    "ethos-u",
    driver=Driver("qemu", _identify),
    board=lambda config: config.qemu.accelerator,
    files=_files,
    doctor=_doctor,
)
