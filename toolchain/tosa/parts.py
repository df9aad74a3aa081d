"""Parts of a TOSA graph as graphs of their own, to see the values inside it and to compile a few layers alone."""

from toolchain.tosa.graph import Block, Operator, Tensor
from toolchain.tosa.tosa_file import TosaFile

_NARROW = ("BOOL", "INT8", "INT16", "FP16", "FP32")


class Parts:
    def __init__(self, tosa: bytes) -> None:
        self._file = TosaFile(tosa)
        self._block = block = self._file.blocks[0]
        self._operators, self.inputs, self.outputs = block.operators, block.inputs, block.outputs
        varying = set(self.inputs)
        self.ends: list[Tensor] = []
        """The tensors at which a part may start or stop, in order. Sums that wait for their rescale are none."""
        for operator in self._operators:
            if not varying.isdisjoint(operator.inputs):
                varying.update(operator.outputs)
                self.ends += (tensor for tensor in operator.outputs if self._is_end(tensor, operator))
        self.shown = [*self.outputs, *(end for end in self.ends if end not in self.outputs)]

    def showing_every_end(self) -> bytes:
        """The whole graph, with all of `shown` as its outputs."""
        return self._write(self._operators, self.inputs, self.shown)

    def between(self, start: int, stop: int) -> tuple[bytes, list[Tensor], list[Tensor]]:
        """The graph that computes `ends[start:stop]` from earlier ends, with its inputs and its outputs."""
        given, own = {*self.inputs, *self.ends[:start]}, self.ends[start:stop]
        needed, operators = set(own), []
        for operator in reversed(self._operators):
            if any(tensor in needed and tensor not in given for tensor in operator.outputs):
                operators.append(operator)
                needed.update(operator.inputs)
        kept = set(operators)
        inputs = [tensor for tensor in (*self.inputs, *self.ends[:start]) if tensor in needed]
        outputs = [end for end in own if end in self.outputs or not kept.issuperset(self._block.readers(end))]
        return self._write(operators[::-1], inputs, outputs), inputs, outputs

    def _is_end(self, tensor: Tensor, writer: Operator) -> bool:
        return tensor.dtype in _NARROW or tensor in self.outputs or writer.kind in ("ARGMAX", "CAST")

    def _write(self, operators: list[Operator], inputs: list[Tensor], outputs: list[Tensor]) -> bytes:
        used = {*inputs, *outputs}.union(*(operator.inputs + operator.outputs for operator in operators))
        tensors = [tensor for tensor in self._block.tensors if tensor in used]
        return self._file.part(Block(self._block.name, inputs, outputs, tensors, operators))
