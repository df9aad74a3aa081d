"""The programs that `doit bundle --firmware` starts."""

import subprocess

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
