"""The identity of this machine's Vulkan driver, for the key of `execute`."""

import contextlib
import glob
import json
import os

from toolchain.engine.cache.digests import Memo, digest_lines
from toolchain.engine.cache.packages import ABSENT

_VULKAN_VARIABLES = ("VK_LOADER_", "VMEL_", "MESA_VK_", "LP_")


def identify(accelerator: str | None, memo: Memo) -> str:
    """The loader, every driver that it could choose, and the variables that steer the choice."""
    parts = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith(_VULKAN_VARIABLES))
    parts.append(_library_digest("libvulkan.so.1", "", memo))
    for manifest in _manifests():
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


def _manifests() -> list[str]:
    """The manifests that the Vulkan loader would consider, by its documented search on Linux."""
    variable = os.environ.get
    places = (variable("VK_DRIVER_FILES") or variable("VK_ICD_FILENAMES") or "").split(":")
    if places == [""]:
        roots = [variable("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]
        roots += [*(variable("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
        roots += [variable("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")]
        roots += (variable("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
        places = [*variable("VK_ADD_DRIVER_FILES", "").split(":"), *(f"{root}/vulkan/icd.d" for root in roots)]
    manifests = []
    for place in filter(None, places):
        manifests += sorted(glob.glob(f"{glob.escape(place)}/*.json")) if os.path.isdir(place) else [place]
    return [manifest for manifest in manifests if os.path.isfile(manifest)]
