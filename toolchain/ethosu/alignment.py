"""The addresses, strides and lengths that the NPU needs to be multiples of something."""

from collections.abc import Iterable, Iterator

from .accelerator import Accelerator
from .footprints import Footprint
from .memory import INTERNAL, Span

_WORD = 16

Demand = tuple[str, int, int]  # what it is, its value, and what that must be a multiple of


def misaligned_in_operation(footprint: Footprint) -> Iterator[str]:
    demands: list[Demand] = []
    for name, layout, *_ in filter(None, (*footprint.inputs, footprint.output)):
        unit = layout.dtype.itemsize if layout.brick_stride is None else _WORD
        inner_stride = layout.strides[1] if layout.brick_stride is None else layout.brick_stride
        demands += [(f"the address of its {name}", tile.base, unit) for tile in layout.tiles]
        demands += [(f"a stride of its {name}", stride, unit) for stride in (layout.strides[0], inner_stride)]
    demands += [("the address of its weights", span.address, _WORD) for span in footprint.weights]
    demands += [("the length of its weights", span.shape[0], _WORD) for span in footprint.weights]
    demands += [("the length of its scales", span.shape[0], _WORD) for span in footprint.scales]
    return _unmet(demands)


def misaligned_in_transfer(hardware: Accelerator, source: Span, destination: Span) -> Iterator[str]:
    """U55 moves only whole words. Its successors need them only in the internal RAM."""
    demands: list[Demand] = []
    if hardware.product == "u55" or source.region == INTERNAL:
        demands.append(("the address of its source", source.address, _WORD))
    if hardware.product == "u55" or destination.region == INTERNAL:
        demands.append(("the address of its destination", destination.address, _WORD))
        demands.append(("its length", destination.shape[-1], _WORD))
    return _unmet(demands)


def _unmet(demands: Iterable[Demand]) -> Iterator[str]:
    return (
        f"needs {what} to be a multiple of {unit}, but it is {value:#x}"
        for what, value, unit in demands
        if value % unit
    )
