"""Reads a .tosa file into blocks, and writes it again after they were edited.

A flatbuffer is built from its end, and refers only forwards. So the old file is the end of the new one, which points
into it for every tensor and attribute that is unchanged.
"""

import importlib
from collections.abc import Iterable
from typing import Any

import flatbuffers
import numpy as np
from tosa.Attribute import Attribute
from tosa.DType import DType
from tosa.Op import Op
from tosa.TosaGraph import TosaGraph

from toolchain.tosa.graph import Block, Operator, Tensor

_TYPES, _KINDS, _ATTRIBUTES = (
    {number: name for name, number in vars(enum).items() if isinstance(number, int)} for enum in (DType, Op, Attribute)
)
_ALIGNMENT = 16
_ATTRIBUTE_OF = {name.removesuffix("Attribute").upper(): name for name in _ATTRIBUTES.values()}


class TosaFile:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._root = TosaGraph.GetRootAs(data)
        self._regions = [
            (region.Name(), [*map(_read_block, _each(region, "Blocks"))]) for region in _each(self._root, "Regions")
        ]
        self.blocks = [block for _, blocks in self._regions for block in blocks]
        """The first block is the graph itself, and the others are its branches and loops."""

    def write(self) -> bytes:
        return self.part(self.blocks[0])

    def part(self, main: Block) -> bytes:
        """The file with another block in the place of its first."""
        writer, (name, blocks) = _Writer(self._data), self._regions[0]
        regions = [
            writer.table("TosaRegion", Name=name, Blocks=writer.tables(map(writer.block, blocks)))
            for name, blocks in ((name, [main, *blocks[1:]]), *self._regions[1:])
        ]
        version = writer.stored(self._root.Version())
        return writer.finish(writer.table("TosaGraph", Version=version, Regions=writer.tables(regions)))


def _each(table: Any, field: str) -> list[Any]:
    return [*map(getattr(table, field), range(getattr(table, f"{field}Length")()))]


def _read_block(stored: Any) -> Block:
    def read(table: Any, shape: Iterable[int], dtype: str) -> Tensor:
        data = table.DataAsNumpy() if table.DataLength() else None
        return Tensor(table.Name().decode(), tuple(shape), dtype, data, table)

    tensors = {
        table.Name(): read(table, _each(table, "Shape"), _TYPES[table.Type()]) for table in _each(stored, "Tensors")
    }
    tensors |= {table.Name(): read(table, [table.Rank()], "SHAPE") for table in _each(stored, "Shapes")}

    def named(table: Any, field: str) -> list[Tensor]:
        return [tensors[name] for name in _each(table, field)]

    operators = [
        Operator(_KINDS[table.Op()], named(table, "Inputs"), named(table, "Outputs"), _read_attribute(table))
        for table in _each(stored, "Operators")
    ]
    return Block(
        stored.Name().decode(), named(stored, "Inputs"), named(stored, "Outputs"), [*tensors.values()], operators
    )


def _read_attribute(operator: Any) -> Any:
    if (table := operator.Attribute()) is None:
        return {}
    name = _ATTRIBUTES[operator.AttributeType()]
    reader = getattr(importlib.import_module(f"tosa.{name}"), name)()
    reader.Init(table.Bytes, table.Pos)
    return reader


class _Writer:
    def __init__(self, old: bytes) -> None:
        self._old_size = len(old)
        self._builder = builder = flatbuffers.Builder(len(old) + 4096)
        builder.head -= len(old)
        builder.Bytes[builder.head :] = old
        builder.Prep(_ALIGNMENT, 0)

    def stored(self, reader: Any) -> int:
        return int(self._old_size - reader._tab.Pos)

    def table(self, kind: str, **fields: Any) -> int:
        """A field is a number, the offset of a table or vector, a string, or an array of numbers."""
        module = importlib.import_module(f"tosa.{kind}")
        values = {name: self._value(value) for name, value in fields.items() if value is not None}
        getattr(module, f"{kind}Start")(self._builder)
        for name, value in values.items():
            getattr(module, f"{kind}Add{name}")(self._builder, value)
        return int(getattr(module, f"{kind}End")(self._builder))

    def tables(self, offsets: Iterable[int]) -> int:
        listed = list(offsets)
        self._builder.StartVector(4, len(listed), 4)
        for offset in reversed(listed):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def block(self, block: Block) -> int:
        used = set(block.inputs).union(*(operator.inputs + operator.outputs for operator in block.operators))
        tensors = [tensor for tensor in block.tensors if tensor in used or tensor.stored]
        return self.table(
            "TosaBasicBlock",
            Name=block.name,
            Operators=self.tables(map(self._operator, block.operators)),
            Tensors=self.tables(self._tensor(tensor) for tensor in tensors if tensor.dtype != "SHAPE"),
            Shapes=self.tables(self._tensor(tensor) for tensor in tensors if tensor.dtype == "SHAPE"),
            Inputs=self._names(block.inputs),
            Outputs=self._names(block.outputs),
        )

    def finish(self, root: int) -> bytes:
        self._builder.Finish(root, file_identifier=b"TOSA")
        return bytes(self._builder.Output())

    def _value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self._builder.Prep(8, value.nbytes)  # The schema aligns data to 8 bytes.
            return self._builder.CreateNumpyVector(value)
        return self._builder.CreateString(value) if isinstance(value, str | bytes) else value

    def _names(self, tensors: list[Tensor]) -> int:
        return self.tables(self._builder.CreateString(tensor.name) for tensor in tensors)

    def _tensor(self, tensor: Tensor) -> int:
        if tensor.stored:
            return self.stored(tensor.stored)
        if tensor.dtype == "SHAPE":
            return self.table("TosaShape", Name=tensor.name, Rank=tensor.shape[0], Data=tensor.data)
        shape, dtype = np.array(tensor.shape, np.int32), getattr(DType, tensor.dtype)
        return self.table("TosaTensor", Name=tensor.name, Shape=shape, Type=dtype, Data=tensor.data)

    def _operator(self, operator: Operator) -> int:
        name, fields = _ATTRIBUTE_OF[operator.kind.replace("_", "")], operator.attribute
        return self.table(
            "TosaOperator",
            Op=getattr(Op, operator.kind),
            AttributeType=getattr(Attribute, name),
            Attribute=self.table(name, **fields) if isinstance(fields, dict) else self.stored(fields),
            Inputs=self._names(operator.inputs),
            Outputs=self._names(operator.outputs),
        )
