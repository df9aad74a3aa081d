"""Writes one of PyTorch's own test samples for each of its layers and operators, as model files."""

import contextlib
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from toolchain.data.samples import copied
from toolchain.internals.trees import tree_leaves

_MODEL = """import torch

from toolchain import Case


def layer(path):
    return Case(lambda: load(path)[0], lambda: load(path)[1], waive=WAIVED)


def operator(path):
    return Case(path, waive=WAIVED)


def load(path):
    return torch.load(path, weights_only=False)


WAIVED = {{"quantization": "the sample is random"}}
CASES = {{name: {kind}(f"samples/{kind}s/{{name}}.{suffix}") for name in {names}}}
"""
_SHAPE_OPERATORS = (
    *("broadcast_to", "cat", "chunk", "diagonal", "dstack", "expand", "flatten", "flip", "fliplr", "flipud", "hstack"),
    *("movedim", "narrow", "permute", "ravel", "repeat", "reshape", "roll", "rot90", "select", "split", "squeeze"),
    *("stack", "t", "tile", "transpose", "tril", "triu", "unbind", "unflatten", "unfold", "unsqueeze", "vstack"),
)


def write_layers(workspace: Path) -> None:
    """Leaves out losses, and lazy and fractional layers."""
    from torch.testing._internal.common_modules import module_db

    folder, names = _folder(workspace, "layers"), []
    for info in module_db:
        name = info.module_cls.__name__
        if not any(word in name for word in ("Loss", "Lazy", "Fractional")):
            torch.manual_seed(0)
            samples = info.module_inputs_func(info, "cpu", torch.float32, requires_grad=False, training=False)
            calls = [(_made(info, sample), _positional(sample.forward_input)) for sample in samples]
            usual = (call for call in calls if _is_usual(call[1]) and _is_finite(call[0](*copied(call[1]))))
            torch.save(next(usual, calls[0]), folder / f"{name}.pt")
            names.append(name)
    (workspace / "models/layers.py").write_text(_MODEL.format(kind="layer", suffix="pt", names=names))


def write_operators(workspace: Path) -> None:
    """Takes the elementwise, reduction and shape operators that work on floats, export, and are not random."""
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, ReductionOpInfo, UnaryUfuncInfo

    folder, names = _folder(workspace, "operators"), []
    for info in op_db:
        is_wanted = (
            isinstance(info, UnaryUfuncInfo | BinaryUfuncInfo | ReductionOpInfo) or info.name in _SHAPE_OPERATORS
        )
        if (
            is_wanted
            and torch.float32 in info.supported_dtypes("cpu")
            and not info.name.startswith(("masked", "jiterator"))
        ):
            name = f"{info.name}_{info.variant_test_name}".replace(".", "_").strip("_")
            torch.manual_seed(0)
            samples = (sample for sample in info.sample_inputs("cpu", torch.float32) if _is_usual([sample.input]))
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                module = _Operator(info.op, next(samples))
                if name not in names and _is_finite(module(*module.tensors)):
                    program = torch.export.export(module, module.tensors)
                    if not any(map(_is_random, program.graph.nodes)):
                        torch.export.save(program, folder / f"{name}.pt2")
                        names.append(name)
    (workspace / "models/operators.py").write_text(_MODEL.format(kind="operator", suffix="pt2", names=names))


class _Operator(nn.Module):
    def __init__(self, operator: Any, sample: Any) -> None:
        super().__init__()
        self._operator, self._arguments, self._options = operator, (sample.input, *sample.args), sample.kwargs
        self.tensors = tuple(_contiguous(argument) for argument in self._arguments if _holds_tensors(argument))

    def forward(self, *tensors: Any) -> Any:
        given = iter(tensors)
        arguments = (next(given) if _holds_tensors(argument) else argument for argument in self._arguments)
        return self._operator(*arguments, **self._options)


def _made(info: Any, sample: Any) -> nn.Module:
    return info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs).eval()


def _is_random(node: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _is_finite(results: Any) -> bool:
    """Complex numbers, NaN and infinity have no integer form."""
    return all(part.isfinite().all() and not part.is_complex() for part in tree_leaves(results) if part is not None)


def _positional(call: Any) -> tuple[Any, ...]:
    return tuple(call.args or call.kwargs.values())


def _holds_tensors(argument: Any) -> bool:
    return torch.is_tensor(argument) or (isinstance(argument, list | tuple) and any(map(torch.is_tensor, argument)))


def _contiguous(argument: Any) -> Any:
    return argument.contiguous() if torch.is_tensor(argument) else list(map(_contiguous, argument))


def _is_usual(arguments: Any) -> bool:
    """Many first samples are empty, or a single number."""
    first = arguments[0]
    return _is_usual(first) if isinstance(first, list | tuple) else torch.is_tensor(first) and first.numel() > 3


def _folder(workspace: Path, name: str) -> Path:
    (folder := workspace / "samples" / name).mkdir(parents=True, exist_ok=True)
    return folder
