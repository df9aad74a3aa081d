"""The CPU kernels that a bundle has in plain C. Each is one statement, in loops over views of its tensors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

C_TYPES = {
    torch.bool: "lowerit_uint8",
    torch.uint8: "lowerit_uint8",
    torch.int8: "lowerit_int8",
    torch.int16: "lowerit_int16",
    torch.int32: "lowerit_int32",
    torch.int64: "lowerit_int64",
    torch.float32: "lowerit_float",
}
_VIEWS = ("view", "permute", "slice", "select", "squeeze", "unsqueeze", "expand", "alias", "t", "transpose", "detach")


class NeedsRuntimeError(Exception):
    """The message says what in the program plain C does not cover."""


@dataclass(eq=False)
class Block:
    """The memory of one tensor."""

    size: int
    home: Literal["pool", "state", "input", "constant", "scratch"]
    data: bytes | None = None
    """A constant, or the start value of state."""
    offset: int = 0
    """For an input, its number."""


class View(NamedTuple):
    block: Block
    meta: torch.Tensor
    """It has no values, only the type, shape, strides and offset."""

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "View":
        return View(self.block, change(self.meta))


class Loop(NamedTuple):
    statement: str
    """`{0}` stands for an element of the first view, which is the one that is written."""
    views: tuple[View, ...]
    """The others are broadcast to the first."""


COPY = "{0} = {1};"
Kernel = Callable[..., Iterator[Loop]]


def loops_of(kernel: str, arguments: list[Any]) -> list[Loop]:
    """`arguments` end with the result, as in a .pte."""
    name, (*given, out) = kernel.partition("::")[2], arguments
    if name.removesuffix("_copy") in _VIEWS:
        source, *rest = given[:-1]
        # expand_copy has a last argument that changes nothing.
        view = getattr(torch.ops.aten, name.removesuffix("_copy"))
        return list(_cast(out, source.changed(lambda meta: view(meta, *rest[: 1 if "expand" in name else None]))))
    if name not in _KERNELS:
        raise NeedsRuntimeError(f"it calls the kernel {kernel}")
    return list(_KERNELS[name](out, *given))


def _float(value: float) -> str:
    if not math.isfinite(value := float(np.float32(value))):
        raise NeedsRuntimeError("one of its kernels takes a number that is not finite")
    return f"({value:.8e}f)"


def _floats(*views: View) -> None:
    if any(view.meta.dtype != torch.float32 for view in views):
        raise NeedsRuntimeError("it does arithmetic on the CPU in another type than float32")


def _cast(out: View, source: View, *_: Any) -> Iterator[Loop]:
    kind = out.meta.dtype
    converted = "{0} = {1} != 0;" if kind == torch.bool else f"{{0}} = ({C_TYPES[kind]}){{1}};"
    yield Loop(COPY if kind == source.meta.dtype else converted, (out, source))


def _quantize(out: View, source: View, scale: float, zero: int, low: int, high: int, *_: Any) -> Iterator[Loop]:
    _floats(source)
    scaled = f"{{1}} * {_float(1 / float(np.float32(scale)))}"
    yield Loop(f"{{0}} = ({C_TYPES[out.meta.dtype]})lowerit_round({scaled}, {zero}, {low}, {high});", (out, source))


def _dequantize(out: View, source: View, scale: float, zero: int, *_: Any) -> Iterator[Loop]:
    _floats(out)
    yield Loop(f"{{0}} = (float)({{1}} - ({zero})) * {_float(scale)};", (out, source))


def _cat(out: View, parts: list[View], axis: int, *_: Any) -> Iterator[Loop]:
    parts = [part for part in parts if part.meta.numel()]
    for place, part in zip(out.meta.split([part.meta.shape[axis] for part in parts], axis), parts, strict=True):
        yield from _cast(View(out.block, place), part)


def _split(outs: list[View], source: View, sizes: Any, axis: int, *_: Any) -> Iterator[Loop]:
    for out, part in zip(outs, source.meta.split(sizes, axis), strict=True):
        yield from _cast(out, View(source.block, part))


def _indexed(table: View, axis: int, index: View, *, wraps: bool) -> tuple[View, View, str, str]:
    """The table and the index in the shape of what is picked, the check of one index, and its distance in the table."""
    if index.meta.dtype not in (torch.int32, torch.int64):
        raise NeedsRuntimeError("it picks by a mask")
    axis %= table.meta.ndim
    sizes, strides, after = table.meta.shape, table.meta.stride(), table.meta.ndim - axis - 1
    shape = (*sizes[:axis], *index.meta.shape, *sizes[axis + 1 :])
    rows = table.changed(
        lambda meta: meta.as_strided(shape, (*strides[:axis], *[0] * index.meta.ndim, *strides[axis + 1 :]))
    )
    at = f"{{2}} < 0 ? {{2}} + {sizes[axis]} : {{2}}" if wraps else "{2}"
    check = f"const int64_t at = {at}; if (at < 0 || at >= {sizes[axis]}) return LOWERIT_BAD_INDEX;"
    return rows, index.changed(lambda meta: meta[(..., *[None] * after)]), check, f"at * {strides[axis]}"


def _index_select(out: View, table: View, axis: int, index: View, *_: Any, wraps: bool = False) -> Iterator[Loop]:
    rows, index, check, distance = _indexed(table, axis, index, wraps=wraps)
    out = out.changed(lambda meta: meta.view(rows.meta.shape))
    yield Loop(f"{check} {{0}} = (&{{1}})[{distance}];", (out, rows, index))


def _only_index(indices: list[View | None]) -> tuple[int, View]:
    first, *others = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if others:
        raise NeedsRuntimeError("it indexes with several tensors at once")
    return first


def _index_put(out: View, table: View, indices: Any, values: View, accumulates: bool, *_: Any) -> Iterator[Loop]:
    rows, index, check, distance = _indexed(out, *_only_index(indices), wraps=True)
    yield from _cast(out, table)
    yield Loop(f"{check} (&{{0}})[{distance}] {'+' * accumulates}= {{1}};", (rows, values, index))


def _rows(view: View, axis: int) -> tuple[View, int, int]:
    """The first element of each row along the axis, and the rows' length and stride."""
    return view.changed(lambda meta: meta.narrow(axis, 0, 1)), view.meta.shape[axis], view.meta.stride(axis)


def _extreme(comparison: str) -> Kernel:
    def kernel(out: View, source: View, axis: int | None, *_: Any) -> Iterator[Loop]:
        rows, length, stride = _rows(source.changed(lambda meta: meta.view(-1)) if axis is None else source, axis or 0)
        is_better = f"(&{{1}})[at * {stride}] {comparison} (&{{1}})[best * {stride}]"
        search = f"int32_t best = 0; for (int32_t at = 1; at < {length}; at++) if ({is_better}) best = at;"
        yield Loop(f"{search} {{0}} = best;", (out.changed(lambda meta: meta.view(rows.meta.shape)), rows))

    return kernel


def _softmax(is_log: bool) -> Kernel:
    def kernel(out: View, source: View, axis: int, *_: Any) -> Iterator[Loop]:
        _floats(out, source)
        (to, _length, to_stride), (rows, length, stride) = _rows(out, axis), _rows(source, axis)
        yield Loop(f"lowerit_softmax(&{{0}}, {to_stride}, &{{1}}, {stride}, {length}, {int(is_log)});", (to, rows))

    return kernel


def _arithmetic(sign: str) -> Kernel:
    def kernel(out: View, left: View, right: View | float, *rest: Any) -> Iterator[Loop]:
        views = (out, left, *([right] if isinstance(right, View) else []))
        if any(one not in (1, None) for one in rest[:-1]):
            raise NeedsRuntimeError("it scales or rounds in an operator on the CPU")
        if all(view.meta.dtype in (torch.int32, torch.int64) for view in views) and sign != "/":
            yield Loop(f"{{0}} = ({C_TYPES[out.meta.dtype]})({{1}} {sign} ({'{2}' if views[2:] else right}));", views)
        else:
            _floats(*views)
            yield Loop(f"{{0}} = {{1}} {sign} {'{2}' if isinstance(right, View) else _float(right)};", views)

    return kernel


_KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("clone", "_to_copy", "_to_dim_order_copy", "_clone_dim_order"), _cast),
    **dict.fromkeys(("copy_", "copy"), lambda out, _, source, *rest: _cast(out, source)),
    **dict.fromkeys(("split_with_sizes_copy", "split_copy"), _split),
    **{name: _arithmetic(sign) for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))},
    "quantize_per_tensor": _quantize,
    "dequantize_per_tensor": _dequantize,
    "cat": _cat,
    "index_select": _index_select,
    "embedding": lambda out, table, index, *_: _index_select(out, table, 0, index),
    "index": lambda out, table, indices, *_: _index_select(out, table, *_only_index(indices), wraps=True),
    "index_put": _index_put,
    "argmax": _extreme(">"),
    "argmin": _extreme("<"),
    "_softmax": _softmax(is_log=False),
    "_log_softmax": _softmax(is_log=True),
}
