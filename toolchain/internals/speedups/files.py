"""Loading a graph looks at the schema's types anew for every value, and saving one sorts a copy for nothing."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from torch._export.serde import schema, serialize
from torch._export.serde.union import _Union

from toolchain.internals.speedups import Patch
from toolchain.internals.speedups.fake_tensors import new_fake

_tensor_of = serialize.GraphModuleDeserializer.deserialize_tensor_meta
_to_dict = serialize._dataclass_to_dict


def patches() -> Iterator[Patch]:
    yield serialize, "_dict_to_dataclass", lambda kind, data: _reader(kind)(data)
    yield serialize, "_dataclass_to_dict", _quickly_to_dict
    yield serialize.GraphModuleDeserializer, "deserialize_tensor_meta", _quick_tensor
    yield serialize, "canonicalize", lambda program, constants: program


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """Makes a value of this type of the schema from its JSON. Types refer to each other, so they are looked up late."""
    kind = serialize._resolve_schema_cls(kind)
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return _reader(parts[0])
    if origin in (typing.Union, types.UnionType):
        return lambda data: None if data is None else _reader(parts[0])(data)
    if origin is list:
        return lambda data: list(map(_reader(parts[0]), data))
    if origin is dict:
        return lambda data: {name: _reader(parts[1])(item) for name, item in data.items()}
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        return float if kind is float else lambda data: data
    hints = typing.get_type_hints(kind, globalns=vars(schema))
    make, field = getattr(kind, "create", kind), functools.cache(lambda name: _reader(hints[name]))
    # Each union has one field, so an unknown one is an error there. Elsewhere, it is from a later release of torch.
    is_union = issubclass(kind, _Union)
    return lambda data: make(**{name: field(name)(item) for name, item in data.items() if is_union or name in hints})


def _quickly_to_dict(value: Any) -> Any:
    """The original calls this again for each part."""
    return value if type(value) in (int, str, bool, type(None)) else _to_dict(value)


def _quick_tensor(loader: Any, tensor: Any) -> Any:
    shape, stride = (tuple(size.value for size in sizes) for sizes in (tensor.sizes, tensor.strides))
    if (tensor.device.type, tensor.device.index) != ("cpu", None) or any(type(n) is not int for n in shape + stride):
        return _tensor_of(loader, tensor)
    dtype = serialize._SERIALIZE_TO_TORCH_DTYPE[tensor.dtype]
    return new_fake(loader.fake_tensor_mode, shape, stride, dtype, tensor.requires_grad)
