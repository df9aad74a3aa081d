"""The programs that `doit bundle --firmware` starts, and the driver that it links."""

import os
import subprocess
from pathlib import Path

from toolchain.spec.errors import UsageError

COMPILER, SIZE = "arm-none-eabi-gcc", "arm-none-eabi-size"
_PACKAGES = {COMPILER: "gcc-arm-none-eabi and libnewlib-arm-none-eabi", "qemu-system-arm": "qemu-system-arm"}


def firmware_tools() -> dict[str, str]:
    """The first line of each one's version."""
    versions = {}
    for program, packages in _PACKAGES.items():
        try:
            versions[program] = subprocess.check_output([program, "--version"], text=True).partition("\n")[0]
        except (OSError, subprocess.CalledProcessError):
            raise UsageError(f"--firmware needs {program}; on Debian or Ubuntu, install {packages}") from None
    return versions


def driver_sources() -> dict[str, bytes]:
    """Arm's core driver, from the checkout that LOWERIT_ETHOSU_DRIVER names. No package has it."""
    if not (folder := os.environ.get("LOWERIT_ETHOSU_DRIVER")):
        return {}
    sources = {
        path.name: path.read_bytes() for part in ("include", "src") for path in Path(folder, part).glob("*.[ch]")
    }
    if not {"ethosu_driver.c", "ethosu_driver.h"} <= sources.keys():
        raise UsageError(f"LOWERIT_ETHOSU_DRIVER: {folder} has no src/ethosu_driver.c and include/ethosu_driver.h")
    return sources
