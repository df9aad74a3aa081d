"""Finds the tensors that `forward` assigns to its modules. Strict export drops such assignments in silence."""

from typing import Any

import torch

_ABSENT = object()


class Assignments:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._before = self._attributes()

    def undo(self) -> tuple[list[str], list[str]]:
        """Puts back what was there at first. Returns the names of the buffers and of the other tensors.

        A module that keeps a tensor may also have noted that it has one, so all its attributes go back together.
        """
        now, known = self._attributes(), dict(self._model.named_buffers(remove_duplicate=False))
        changed = [name for name, value in now.items() if self._before.get(name, _ABSENT) is not value]
        tensors = [name for name in changed if _holds_tensors(now[name])]
        owners = {name.rpartition(".")[0] for name in tensors}
        for name in changed:
            owner, _, attribute = name.rpartition(".")
            if owner in owners and name in self._before:
                setattr(self._model.get_submodule(owner), attribute, self._before[name])
            elif owner in owners:
                delattr(self._model.get_submodule(owner), attribute)
        buffers = [name for name in tensors if name in known and torch.is_tensor(self._before.get(name))]
        return buffers, [name for name in tensors if name not in buffers]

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
