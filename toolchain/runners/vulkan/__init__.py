"""ExecuTorch's own runtime on a Vulkan driver, with Arm's ML emulation layers."""

from toolchain.engine.cache.digests import Memo
from toolchain.runners import Driver, Runner
from toolchain.spec.tools import EXECUTORCH, Tools


def _identify(accelerator: str | None, memo: Memo) -> str:
    from toolchain.runners.vulkan.driver import identity

    return identity(memo)


RUNNER = Runner(
    "vulkan",
    "vgf",
    EXECUTORCH + Tools(("emulation_layer",)),
    Driver("vulkan-driver", _identify),
    leaves_state=True,
)
