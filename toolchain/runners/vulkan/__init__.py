"""ExecuTorch's own runtime on a Vulkan driver, with Arm's ML emulation layers."""

from toolchain.runners import Driver, Runner
from toolchain.runners.vulkan.driver import identify
from toolchain.spec.tools import EXECUTORCH, Tools

RUNNER = Runner(
    "vulkan",
    "vgf",
    EXECUTORCH + Tools(("emulation_layer",)),
    Driver("vulkan-driver", identify),
    leaves_state=True,
)
