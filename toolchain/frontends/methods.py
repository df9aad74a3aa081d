"""Several methods of one model, as one module that calls each in turn. fx/methods.py takes them apart again."""

from collections.abc import Mapping
from typing import Any

import torch

from toolchain.data.samples import copied
from toolchain.fx.graphs import HANDOFF
from toolchain.internals.fx import times_written
from toolchain.spec.errors import DataError, suggestion


class Methods(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self._names = model, names
        self._state: list[str] = []
        for name in (name for name in names if not callable(getattr(model, name, None))):
            known = (own for own in dir(model) if own[0] != "_" and not hasattr(torch.nn.Module(), own))
            raise DataError(f"the model has no method {name}.{suggestion(name, known)}")

    def in_order(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, Mapping) or set(inputs) != set(self._names):
            raise DataError(f"the inputs must be a dict with those of each method: {', '.join(self._names)}")
        return {name: inputs[name] for name in self._names}

    def find_state(self, calls: dict[str, Any]) -> None:
        """The state is the buffers that some method changes or replaces."""
        given = {name: buffer.clone() for name, buffer in self.named_buffers()}
        left = dict(given)
        with torch.no_grad(), torch.random.fork_rng(devices=()):
            for name in self._names:
                torch.func.functional_call(self, left, (copied(calls), name))
        self._state = [name for name in given if left[name] is not given[name] or times_written(given[name])]

    def forward(self, calls: dict[str, Any], only: str | None = None) -> Any:
        if only:
            return getattr(self.model, only)(*(calls[only] if isinstance(calls[only], tuple) else (calls[only],)))
        state, outputs = {name: self.get_buffer(name) for name in self._state}, {}
        for name in self._names:
            state = {buffer: HANDOFF(value, buffer, name) for buffer, value in state.items()}
            outputs[name] = torch.func.functional_call(self, state, (calls, name))
        for buffer, value in state.items():
            self.get_buffer(buffer).copy_(HANDOFF(value, buffer, ""))
        return outputs
