"""One step of a recurrent layer."""

from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, replacement, shape
from toolchain.fx.rewrites.constants import constant_value
from toolchain.internals.fx import is_whole_program
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_ACTIVATIONS = {aten.rnn_tanh_cell.default: aten.tanh.default, aten.rnn_relu_cell.default: aten.relu.default}


@rewrite()
def recurrent_cell_as_layers(node: Node) -> Found:
    """`nn.RNNCell` and `nn.GRUCell` are not quantized, and stay on the CPU."""
    if node.target not in (*_ACTIVATIONS, aten.gru_cell.default) or not is_whole_program(node.graph):
        return None
    given = arguments(node)
    tensors = {name: constant_value(given[name]) for name in ("w_ih", "b_ih", "w_hh", "b_hh") if given[name]}
    if any(tensor is None for tensor in tensors.values()):
        return "a recurrent cell becomes linear layers only if its weights are constant"
    # Each gate has layers of its own, and so its own scale.
    gates = [(name, part) for name, tensor in tensors.items() for part in tensor.split(shape(node)[-1])]

    def step(x: Any, state: Any, *parts: Any) -> Any:
        def layer(source: Any, side: str, gate: int) -> Any:
            found = (
                [part for (name, _), part in zip(gates, parts, strict=True) if name == kind + side]
                for kind in ("w_", "b_")
            )
            return aten.linear.default(source, *(of_kind[gate] for of_kind in found if of_kind))

        def both(gate: int) -> Any:
            return aten.add.Tensor(layer(x, "ih", gate), layer(state, "hh", gate))

        if node.target in _ACTIVATIONS:
            return _ACTIVATIONS[node.target](both(0))
        reset, update = (aten.sigmoid.default(both(gate)) for gate in (0, 1))
        new = aten.tanh.default(aten.add.Tensor(layer(x, "ih", 2), aten.mul.Tensor(reset, layer(state, "hh", 2))))
        return aten.add.Tensor(new, aten.mul.Tensor(update, aten.sub.Tensor(state, new)))

    return replacement(node, step, given["input"], given["hx"], *(part for _, part in gates))
