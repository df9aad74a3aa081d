"""Arm's Corstone FVP, with a semihosting runner that the user has built."""

import os
import shutil
from collections.abc import Iterator

from toolchain.engine.cache.digests import Memo, digest_lines
from toolchain.engine.cache.packages import ABSENT
from toolchain.runners import Driver, Runner
from toolchain.spec.errors import UsageError
from toolchain.spec.target import TargetConfig, product_of

ELF = "runner.elf"
COMMANDS = {
    "u55": "FVP_Corstone_SSE-300_Ethos-U55",
    "u65": "FVP_Corstone_SSE-300_Ethos-U65",
    "u85": "FVP_Corstone_SSE-320",
}
_VERSION_SECONDS = 30


def _identify(accelerator: str | None, memo: Memo) -> str:
    """The version is asked for each time: what is on PATH is often a script that starts the real model."""
    import subprocess

    path = shutil.which(COMMANDS[product_of(accelerator)])
    if path is None:
        return ABSENT
    try:
        asked = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_VERSION_SECONDS
        )
        version = asked.stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        version = type(error).__name__
    return digest_lines([version, memo.file(path, os.stat(path))])[:24]


def _files(config: TargetConfig) -> dict[str, str]:
    """Each ELF is built for one NPU, so the most particular choice comes first."""
    if config.fvp.elf:
        return {ELF: config.fvp.elf}
    for variable in (variable_for(config.ethos_u.accelerator), "LOWERIT_FVP_ELF"):
        if chosen := os.environ.get(variable):
            if not os.path.isfile(chosen):
                raise UsageError(f"{variable}: there is no file {chosen}")
            return {ELF: chosen}
    return {}


def variable_for(accelerator: str | None) -> str:
    return f"LOWERIT_FVP_ELF_{product_of(accelerator).upper()}"


def _doctor() -> Iterator[tuple[str, str, str]]:
    for npu, command in COMMANDS.items():
        if path := shutil.which(command):
            yield f"FVP for {npu}", "ok", f"found, but not started: {path}"
        else:
            yield f"FVP for {npu}", "missing", f"optional; install {command} from Arm (docs/runners.md)"


RUNNER = Runner("fvp", "ethos-u", driver=Driver("fvp", _identify), needs_accelerator=True, files=_files, doctor=_doctor)
