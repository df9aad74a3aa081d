"""Writes to a part of a tensor, as in `y[:, 0] = 0`.

Such a write reaches `y` only because the slice shares its memory. The quantizer puts a rounded copy between the two, so
the write would be lost. Here it becomes a new tensor, put together from the written part and the rest.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from toolchain.fx.editing import constant, erase_unused, insert, replacement, shape
from toolchain.fx.rewrites.constants import CASTS, constant_value
from toolchain.internals.fx import is_changed, is_erased, is_view, is_whole_program, written_arguments
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
_FILLS = (aten.zero_.default, aten.copy_.default, aten.fill_.Tensor, aten.fill_.Scalar)
_BY_INDEX = (aten.index_put_.default, aten.index_copy_.default)
_KNOWN_IN_PLACE = (
    *(aten.add_.Tensor, aten.sub_.Tensor, aten.mul_.Tensor, aten.div_.Tensor, aten.relu_.default),
    *(aten.hardtanh_.default, aten.hardswish_.default, aten.silu_.default, aten.leaky_relu_.default),
    *(aten.dropout_.default, *_BY_INDEX),
)
_REPLACES = "replaces"
"""Marks a new tensor with those that it replaces, newest first, each with the numbers of the elements written to."""
PutBack = Callable[[Any, Any], Any]
"""Takes a tensor and new values for one of its views, and gives the tensor with those values."""


@rewrite()
def assignment_as_concatenation(node: Node) -> Found:
    """The quantizer drops a write to a part of a tensor, as in `y[:, 0] = 0`."""
    if written_arguments(node) != list(node.args[:1]) or not node.args or not is_whole_program(node.graph):
        return None
    if not isinstance(node.args[0], Node) or not torch.is_tensor(node.meta.get("val")):
        return None
    views = _down_to_its_memory(node.args[0])
    base = views[-1]
    # Another name for the same memory, made before the write and read after it.
    aliases = [alias for alias in (base, *_views_of(base)) if alias < node]
    is_state = base.op != "call_function"
    if node.target == aten.copy_.default and _is_same_view(*node.args[:2]):  # `y[0] += 1` ends with such a copy.
        return replacement(node, lambda same: same, node.args[0])
    if not (
        (is_state and (_is_part(views) or node.target in _BY_INDEX)) or _has_later_readers(aliases, node, is_state)
    ):
        return None
    steps = list(filter(None, map(_put_back, views[:-1])))
    if len(steps) < len(views) - 1 or not (node.target in _FILLS or without_writing(node)):
        return "this write in place is to no plain slice; build the result with torch.cat"

    def concatenate() -> None:
        last_old, value = node.prev, _written_value(node)
        for put_back, parent in zip(steps, views[1:], strict=True):
            value = insert(node, put_back, parent, value)
        # A later write to the new tensor must not reach the one that it was copied from.
        if (memory := _down_to_its_memory(value)[-1]).op != "call_function" or not last_old < memory:
            value = insert(node, aten.clone.default, value)
        value.meta[_REPLACES] = [(base, _seen_through(views).flatten()), *base.meta.get(_REPLACES, ())]
        node.replace_all_uses_with(node.args[0])
        _read_anew(aliases, value, node)
        if is_state:
            _store_at_the_end(base, value, node)
        erase_unused(node)

    return concatenate


@rewrite()
def read_before_assignment(node: Node) -> Found:
    """A part that such a write left alone would take the coarser scale of the whole."""
    source = node.args[0] if node.target in (aten.slice.Tensor, aten.select.int) else None
    if source is None or _REPLACES not in source.meta or is_changed(source):
        return None
    seen, earliest = _seen_through([node, source]), source
    for older, written in source.meta[_REPLACES]:
        if torch.isin(seen.flatten(), written).any() or is_changed(older):
            break
        earliest = earliest if is_erased(older) else older
    return None if earliest is source else replacement(node, node.target, earliest, *node.args[1:])


@rewrite()
def write_in_place_as_new_tensor(node: Node) -> Found:
    """Most operators that work in place, such as `sigmoid_` or `clamp_`, are not quantized, and stay on the CPU."""
    if node.target in _KNOWN_IN_PLACE or not writes_over_a_spent_tensor(node):
        return None

    def compute_anew() -> None:
        node.replace_all_uses_with(_written_value(node))
        erase_unused(node)

    return compute_anew


def writes_over_a_spent_tensor(node: Node) -> bool:
    """Whether the node works in place on memory that no input or buffer has, and that nothing else reads later."""
    if not node.args or written_arguments(node) != [node.args[0]] or not isinstance(node.args[0], Node):
        return False
    if (
        not without_writing(node)
        or not torch.is_tensor(node.meta.get("val"))
        or torch.Tag.inplace_view in node.target.tags
    ):
        return False
    base = _down_to_its_memory(node.args[0])[-1]
    aliases = [alias for alias in (base, *_views_of(base)) if alias < node]
    return base.op == "call_function" and not _has_later_readers(aliases, node, False)


def _seen_through(views: list[Node]) -> torch.Tensor:
    """The numbers of those elements of the last tensor that the first, a view of it, holds."""
    seen = torch.arange(views[-1].meta["val"].numel()).reshape(shape(views[-1]))
    for view in reversed(views[:-1]):
        seen = seen if view.target in CASTS else _viewed(view, seen)
    return seen


def _down_to_its_memory(node: Node) -> list[Node]:
    views = [node]
    while source := _memory_of(views[-1]):
        views.append(source)
    return views


def _is_same_view(first: Any, second: Any) -> bool:
    if first is second or not (isinstance(first, Node) and isinstance(second, Node)):
        return first is second
    is_alike = (first.target, first.args[1:], first.kwargs) == (second.target, second.args[1:], second.kwargs)
    return is_alike and _memory_of(first) is not None and _is_same_view(first.args[0], second.args[0])


def _memory_of(node: Node) -> Node | None:
    """The node whose memory this one shares. A reshape or a cast may share it or not, so the operator is tried."""
    if _REPLACES in node.meta:  # Nothing else reads the memory behind it.
        return None
    view = node.args[0] if node.target == operator.getitem else node
    if not (is_view(view) and isinstance(source := view.args[0], Node) and torch.is_tensor(source.meta.get("val"))):
        return None
    if written_arguments(view):
        return source
    value = source.meta["val"]
    stand_in = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype)
    try:
        shares = _viewed(node, stand_in).untyped_storage().data_ptr() == stand_in.untyped_storage().data_ptr()
    except (RuntimeError, AttributeError):  # It takes another tensor too, or gives a list.
        return None
    return source if shares else None


def _viewed(node: Node, source: Any) -> Any:
    """What the node makes of another tensor in the place of its own."""
    if node.target == operator.getitem:
        return _viewed(node.args[0], source)[node.args[1]]
    if written_arguments(node):
        return source
    args, kwargs = map_arg((node.args[1:], node.kwargs), lambda given: torch.empty(shape(given)))
    return (aten.reshape.default if node.target == aten.view.default else node.target)(source, *args, **kwargs)


def _views_of(node: Node) -> Iterator[Node]:
    for user in node.users:
        for view in list(user.users) if isinstance(user.meta.get("val"), list | tuple) else [user]:
            if _memory_of(view) is node:
                yield view
                yield from _views_of(view)


def _is_part(views: list[Node]) -> bool:
    return any(not written_arguments(view) for view in views[:-1])


def _has_later_readers(aliases: list[Node], write: Node, is_state: bool) -> bool:
    """A buffer that is written as a whole and then read by its own name is understood by the quantizer."""
    return any(user > write for alias in aliases[is_state and write.args[0] is aliases[0] :] for user in alias.users)


def without_writing(node: Node) -> Any:
    """The operator that computes the same into a new tensor, as `add` does for `add_`."""
    name, _, overload = node.target.__name__.partition(".")
    name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    return getattr(getattr(aten, name, None), overload, None)


def _written_value(node: Node) -> Node:
    target, like = node.args[0], node.meta["val"]
    if node.target == aten.zero_.default:
        return constant(node, torch.zeros(like.shape, dtype=like.dtype))
    if node.target in _FILLS:
        source = node.args[1]
        if (known := constant_value(source) if isinstance(source, Node) else torch.tensor(source)) is not None:
            return constant(node, known.to(like.dtype).expand(like.shape))
        return insert(node, lambda given: _like(given, source.meta["val"], like), source)
    pure = without_writing(node)
    result = insert(node, lambda *args: pure(*args[:-1], **args[-1]), target, *node.args[1:], node.kwargs)
    return insert(node, lambda given: _like(given, result.meta["val"], like), result)


def _like(given: Any, value: torch.Tensor, like: torch.Tensor) -> Any:
    if value.dtype != like.dtype:
        given = aten.to.dtype(given, like.dtype)
    if value.numel() == like.numel():
        return given if value.shape == like.shape else aten.reshape.default(given, list(like.shape))
    return aten.expand.default(given, list(like.shape))


def _put_back(view: Node) -> PutBack | None:
    """Finds what a view does by looking through it at the numbers of the elements."""
    source = _memory_of(view)
    assert source is not None
    whole, numbers, seen = shape(source), _seen_through([source]), _seen_through([view, source])
    if not seen.numel():
        return lambda old, new: old
    if torch.equal(seen.flatten(), numbers.flatten()):
        return lambda old, new: new if seen.shape == whole else aten.reshape.default(new, list(whole))
    order = sorted(range(seen.dim()), key=lambda axis: -seen.stride(axis))
    if torch.equal(seen.permute(order).flatten(), numbers.flatten()):
        return lambda old, new: aten.reshape.default(aten.permute.default(new, order), list(whole))
    for axis, places in enumerate(torch.unravel_index(seen.flatten(), whole)):
        first, last, count = int(places.min()), int(places.max()), len(places.unique())
        kept = range(first, last + 1, max(1, (last - first) // max(1, count - 1)))
        if torch.equal(numbers.index_select(axis, torch.tensor(kept)).flatten(), seen.flatten()):
            return functools.partial(_with_view, list(seen.shape), list(whole), axis, kept)
    return None


def _with_view(seen: list[int], sizes: list[int], axis: int, places: range, old: Any, new: Any) -> Any:
    part = [*sizes[:axis], len(places), *sizes[axis + 1 :]]
    return _with_slice(old, new if seen == part else aten.reshape.default(new, part), sizes, axis, places)


def _with_slice(old: Any, new: Any, sizes: list[int], axis: int, places: range) -> Any:
    """Uses slices, views and concatenations alone, since a U55 has no scatter."""
    count, step, length = len(places), places.step, sizes[axis]
    if step == 1 or count == 1:
        return _between(old, new, axis, places[0], places[-1] + 1, length)
    start = max(0, places[0] - step + 1)
    if start + count * step > length:  # The last element has no whole group of its own.
        old = _with_slice(old, aten.slice.Tensor(new, axis, 0, count - 1), sizes, axis, places[:-1])
        return _with_slice(old, aten.slice.Tensor(new, axis, count - 1, count), sizes, axis, places[-1:])

    def resized(tensor: Any, *middle: int) -> Any:
        wanted, node = (*sizes[:axis], *middle, *sizes[axis + 1 :]), tensor.node
        if "val" in node.meta and node.target == aten.reshape.default and shape(node.args[0]) == wanted:
            return tensor.tracer.proxy(node.args[0])
        return aten.reshape.default(tensor, list(wanted))

    region = old if count * step == length else aten.slice.Tensor(old, axis, start, start + count * step)
    offset = places[0] - start
    groups = _between(resized(region, count, step), resized(new, count, 1), axis + 1, offset, offset + 1, step)
    return _between(old, resized(groups, count * step), axis, start, start + count * step, length)


def _between(old: Any, new: Any, axis: int, start: int, stop: int, length: int) -> Any:
    pieces = [*_pieces(old, axis, 0, start), new, *_pieces(old, axis, stop, length)]
    return aten.cat.default(pieces, axis) if len(pieces) > 1 else new


def _pieces(tensor: Any, axis: int, start: int, stop: int) -> Iterator[Any]:
    """Looks through an earlier concatenation, so that what was overwritten has no say in the scale of the result."""
    node, offset = tensor.node, 0
    if not ("val" in node.meta and node.target == aten.cat.default and node.args[1:] == (axis,)) or any(
        map(is_changed, node.args[0])
    ):
        yield from [aten.slice.Tensor(tensor, axis, start, stop)] if start < stop else []
        return
    for piece in node.args[0]:
        length, whole = shape(piece)[axis], tensor.tracer.proxy(piece)
        first, end = max(start - offset, 0), min(stop - offset, length)
        yield from [whole] if end - first == length else _pieces(whole, axis, first, end)
        offset += length


def _read_anew(aliases: list[Node], value: Node, write: Node) -> None:
    """Has whatever reads the old memory after the write read the new tensor, through the same views."""
    made = {aliases[0]: value}

    def anew(alias: Node) -> Node:
        if alias not in made:
            source = anew(alias.args[0])
            with write.graph.inserting_before(write):
                is_write = written_arguments(alias)
                made[alias] = source if is_write else write.graph.node_copy(alias, lambda given: made.get(given, given))
        return made[alias]

    for alias in aliases:
        for user in [user for user in alias.users if user > write]:
            user.replace_input_with(alias, anew(alias))


def _store_at_the_end(state: Node, value: Node, write: Node) -> None:
    """A buffer or an input keeps what was written. Later writes go to `value`, and move this store along."""
    with write.graph.inserting_before(write.graph.output_node()):
        store = write.graph.call_function(aten.copy_.default, (state, value))
    store.meta = write.meta | {"val": state.meta["val"]}
