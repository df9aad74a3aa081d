"""What `list` and `export` need of a model file, whatever its kind."""

import contextlib
import importlib.machinery
import importlib.util
import os
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from toolchain.spec.errors import TORCHSCRIPT_ADVICE, UserError
from toolchain.spec.listing import Listing

# One name for all: it ends up in exported graphs, and a file's own name could shadow the standard library.
_MODULE_NAME = "lowerit_model"


@dataclass
class LoadedCase:
    """A case that is ready to export."""

    module: torch.nn.Module
    inputs: tuple[Any, ...]
    calibration: Iterable[Any] | None = None
    held_out: Iterable[Any] = ()
    exported: torch.export.ExportedProgram | None = None
    labels: Callable[[], Any] = lambda: None
    """Gives the labels. It is called once the held-out data has been read, since that may hold them."""
    calibration_labels: Callable[[], list[Any] | None] = lambda: None
    """Once the calibration data has been read, this gives a label or None for each sample, or None if it had none."""
    needs_labels: bool = False
    classes: Sequence[str] | None = None
    feedback: tuple[tuple[int, int], ...] = ()
    has_streams: bool = True
    """False for one of ExecuTorch's tests, whose samples each meet the start state."""
    warnings: list[str] = field(default_factory=list)
    training: bool = False
    is_compared: bool = True
    """False for a test that only asks that its program run, as those in 8-bit floats do: torch lacks their kernels."""


class ModelSource(Protocol):
    has_samples: bool
    """One of its cases has calibration or held-out data, which the file may have read as it was imported."""

    def listing(self) -> Listing: ...

    def line(self, case: str) -> int | None: ...

    def subject(self, case: str) -> LoadedCase: ...


class Function(torch.nn.Module):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def adopt_networks(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Makes submodules of the networks that the function calls, so that their weights and state are the model's."""
        networks, buffers = torch.nn.ModuleList(), list[tuple[torch.Tensor, torch.Tensor]]()

        def adopt(module: torch.nn.Module, inputs: Any) -> None:
            if module not in networks.modules():
                with contextlib.suppress(NotImplementedError):  # What torch.export gave refuses to change its mode.
                    module.eval()
                if module.state_dict() or list(module.buffers()):
                    networks.append(module)
                    buffers.extend((buffer, buffer.clone()) for buffer in module.buffers())

        with torch.no_grad(), torch.random.fork_rng(devices=()), register_module_forward_pre_hook(adopt):
            self.function(*arguments, **keywords)
            for buffer, first in buffers:
                buffer.copy_(first)
        if networks:
            self.networks = networks


def refuse_torchscript(*modules: Any) -> None:
    if any(isinstance(module, torch.jit.ScriptModule | torch.jit.ScriptFunction) for module in modules):
        raise UserError(f"the model is TorchScript, or has a part that is. {TORCHSCRIPT_ADVICE}")


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def _observed(read: Callable[..., Any]) -> Callable[..., Any]:
    """Makes one of torch's native readers look at its file in Python, for machines that observe only Python."""

    def look_and_read(filename: str, *args: Any, **kwargs: Any) -> Any:
        os.path.exists(filename)
        return read(filename, *args, **kwargs)

    return look_and_read


def import_file(path: Path) -> ModuleType:
    # Last on the path, so that models/select.py never stands in for the standard library's `select`.
    sys.path += [str(path.parent), str(Path.cwd())]
    sys.argv = [str(path)]
    torch.from_file = _observed(torch.from_file)
    torch.UntypedStorage.from_file = staticmethod(_observed(torch.UntypedStorage.from_file))
    loader = importlib.machinery.SourceFileLoader(_MODULE_NAME, str(path))
    spec = importlib.util.spec_from_file_location(_MODULE_NAME, path, loader=loader)
    assert spec is not None
    module = sys.modules[_MODULE_NAME] = importlib.util.module_from_spec(spec)
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module
