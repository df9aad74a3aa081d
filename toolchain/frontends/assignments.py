"""Finds the tensors that `forward` assigns to its modules. Strict export drops such assignments in silence."""

from typing import Any

import torch

_ABSENT = object()


class Assignments:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._before = self._attributes()

    def undo(self) -> tuple[list[str], list[str]]:
        """Puts back what was there at first. Returns the names of the buffers and of the other attributes."""
        buffers: list[str] = []
        others: list[str] = []
        known = dict(self._model.named_buffers(remove_duplicate=False))
        for name, value in self._attributes().items():
            if (first := self._before.get(name, _ABSENT)) is not value and _holds_tensors(value):
                (buffers if name in known and torch.is_tensor(first) else others).append(name)
                owner, _, attribute = name.rpartition(".")
                if first is _ABSENT:
                    delattr(self._model.get_submodule(owner), attribute)
                else:
                    setattr(self._model.get_submodule(owner), attribute, first)
        return buffers, others

    def _attributes(self) -> dict[str, Any]:
        found = dict(self._model.named_buffers(remove_duplicate=False))
        for path, module in self._model.named_modules():
            # torch's recurrent layers renew this list of their own weights.
            found |= {
                f"{path}.{name}".lstrip("."): value for name, value in vars(module).items() if name != "_flat_weights"
            }
        return found


def _holds_tensors(value: Any) -> bool:
    return torch.is_tensor(value) or (isinstance(value, tuple | list) and any(map(torch.is_tensor, value)))
