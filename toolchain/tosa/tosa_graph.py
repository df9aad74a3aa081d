"""Reads the little that we need from a .tosa file."""

from dataclasses import dataclass

from tosa.DType import DType
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

_TYPE_NAMES = {number: name for name, number in vars(DType).items() if isinstance(number, int)}
_OPERATOR_NAMES = {number: name for name, number in vars(Op).items() if isinstance(number, int)}


@dataclass(frozen=True)
class Port:
    dtype: str
    shape: tuple[int, ...]


def input_ports(tosa: bytes) -> list[Port]:
    block = TosaGraph.GetRootAs(tosa).Regions(0).Blocks(0)
    tensors = {tensor.Name(): tensor for tensor in map(block.Tensors, range(block.TensorsLength()))}
    inputs = [tensors[block.Inputs(number)] for number in range(block.InputsLength())]
    return [Port(_TYPE_NAMES[port.Type()], tuple(map(port.Shape, range(port.ShapeLength())))) for port in inputs]


def operators(tosa: bytes) -> list[tuple[str, str]]:
    """Each operator in every region, with the type of its first output."""
    graph, found = TosaGraph.GetRootAs(tosa), []
    for region in map(graph.Regions, range(graph.RegionsLength())):
        for block in map(region.Blocks, range(region.BlocksLength())):
            types = {tensor.Name(): tensor.Type() for tensor in map(block.Tensors, range(block.TensorsLength()))}
            for operator in map(block.Operators, range(block.OperatorsLength())):
                output = types.get(operator.Outputs(0), DType.UNKNOWN) if operator.OutputsLength() else DType.UNKNOWN
                found.append((_OPERATOR_NAMES[operator.Op()], _TYPE_NAMES[output]))
    return found
