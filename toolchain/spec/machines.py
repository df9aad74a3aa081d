"""Where the optional runners are found on this machine. Planning keys on it, and the runners use it."""

import glob
import os

from toolchain.spec.target import product_of

VULKAN_ADVICE = "install a Vulkan driver; on Debian or Ubuntu: sudo apt-get install mesa-vulkan-drivers libvulkan1"
_FVP_BY_NPU = {
    "u55": "FVP_Corstone_SSE-300_Ethos-U55",
    "u65": "FVP_Corstone_SSE-300_Ethos-U65",
    "u85": "FVP_Corstone_SSE-320",
}


def fvp_command(accelerator: str) -> str:
    return _FVP_BY_NPU[product_of(accelerator)]


def vulkan_driver_manifests() -> list[str]:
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
