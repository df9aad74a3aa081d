"""The identity of the programs outside Python that execute a .pte, for the key of `execute`."""

import contextlib
import json
import os
import shutil
import subprocess

from toolchain.engine.cache.digests import Memo, digest_lines
from toolchain.engine.cache.packages import ABSENT
from toolchain.spec.machines import fvp_command, vulkan_driver_manifests

_VERSION_SECONDS = 30
_VULKAN_VARIABLES = ("VK_LOADER_", "VMEL_", "MESA_VK_", "LP_")


def fvp_identity(accelerator: str, memo: Memo) -> str:
    """The version is asked for each time: what is on PATH is often a script that starts the real model."""
    path = shutil.which(fvp_command(accelerator))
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


def vulkan_identity(memo: Memo) -> str:
    """The loader, every driver that it could choose, and the variables that steer the choice."""
    parts = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith(_VULKAN_VARIABLES))
    parts.append(_library_digest("libvulkan.so.1", "", memo))
    for manifest in vulkan_driver_manifests():
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError), open(manifest) as file:
            driver = json.load(file)["ICD"]
            parts += (str(driver.get("api_version")), _library_digest(driver["library_path"], manifest, memo))
    return digest_lines(parts)[:24]


def _library_digest(library: str, manifest: str, memo: Memo) -> str:
    if "/" in library:
        folders = [os.path.dirname(manifest)]
    else:
        folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), "/usr/local/lib"]
        folders += (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/usr/lib")
    for path in (os.path.join(folder, library) for folder in folders):
        if os.path.isfile(path):
            return memo.file(path, os.stat(path))
    return ABSENT
