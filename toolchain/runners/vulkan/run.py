"""Executes a VGF program in ExecuTorch's own runtime, on Vulkan with Arm's ML emulation layers."""

import importlib.util
import json
import os
from pathlib import Path
from typing import Any

import torch

from toolchain.data.calls import continues, fed
from toolchain.program import Program
from toolchain.program.values import as_laid_out
from toolchain.runners.common.request import Run, RunRequest
from toolchain.runners.vulkan.device import find_device
from toolchain.spec.errors import CannotRunError, ProgramFaultError

_ADVICE = "install a Vulkan driver; on Debian or Ubuntu: sudo apt-get install mesa-vulkan-drivers libvulkan1"
# The graph layer needs the tensor layer beneath it.
_LAYERS = ("Graph", "Tensor")


def run(request: RunRequest) -> Run:
    method = Program(request.program).method
    if method.payloads:
        device = find_device()
        if device is None:
            raise CannotRunError("missing-tool", f"no Vulkan device was found; {_ADVICE}")
        request.log(f"device {device}")
        _enable_emulation_layers()
    # Imported here, after the fork: the runtime starts threads, which a fork server must not have.
    import executorch.kernels.quantized  # noqa: F401
    from executorch.runtime import Runtime

    result = Run("vulkan" if method.payloads else "cpu")
    stateful, loaded = method.changes_buffers, None
    latest: list[Any] = []
    for call in request.counting(request.samples):
        sample = fed(call, latest)
        inputs = [as_laid_out(value, method.values[index]) for value, index in zip(sample, method.inputs, strict=True)]
        try:
            if loaded is None or (stateful and not continues(call)):
                program = Runtime.get().load_program(request.program)
                loaded = program.load_method(method.name)
            outputs = list(loaded.execute(inputs))
        except RuntimeError as error:
            raise _explained(error) from error
        latest = [output.clone() if torch.is_tensor(output) else output for output in method.user_outputs(outputs)]
        request.keep(result, latest)
    request.log(f"executed {len(method.payloads)} VGF delegates and {len(method.operators)} kinds of CPU operator")
    return result


def _explained(error: RuntimeError) -> Exception:
    if "0x14" in str(error) or "0x:14" in str(error):  # Error::OperatorMissing
        return CannotRunError("unsupported", f"executorch.runtime lacks a CPU kernel that the program needs: {error}")
    return ProgramFaultError(f"executorch.runtime could not run the program: {error}; execute.log has its reasons")


def _enable_emulation_layers() -> None:
    """Debian's loader orders layers as it finds them, so each gets a folder of its own on the search path."""
    package = importlib.util.find_spec("emulation_layer")
    if package is None or not package.submodule_search_locations:
        raise CannotRunError("missing-tool", "the emulation layers are missing: pip install 'executorch[vgf]'")
    deployed = Path(package.submodule_search_locations[0], "deploy")
    names = []
    for layer in _LAYERS:
        manifest = json.loads((deployed / f"share/vulkan/explicit_layer.d/VkLayer_{layer}.json").read_text())
        manifest["layer"]["library_path"] = str(deployed / f"lib/libVkLayer_{layer}.so")
        names.append(manifest["layer"]["name"])
        Path(layer).mkdir(exist_ok=True)
        Path(layer, "layer.json").write_text(json.dumps(manifest))
    os.environ["VK_LAYER_PATH"] = os.pathsep.join(f"./{layer}" for layer in _LAYERS)
    os.environ["VK_INSTANCE_LAYERS"] = os.pathsep.join(names)
